import numpy as np
import pytest
import torch
from support import refused_on_a_gpu
from torch.testing import assert_close

from torch_ampdev import ampdev

pack, multiply = torch._convert_weight_to_int4pack, torch._weight_int4pack_mm


def operands(device, rows=16, columns=256, group=32):
    levels = torch.randint(16, (rows, columns))
    factors = torch.randn(columns // group, rows, 2).bfloat16()
    pairs = (levels[:, ::2] << 4 | levels[:, 1::2]).byte()
    scale, zero = factors.double().repeat_interleave(group, 0).permute(2, 1, 0)
    return pairs.to(device), factors.to(device), ((levels - 8) * scale + zero).bfloat16()


def test_the_packed_words_are_an_h100s(device):
    pairs = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (16, 128))).byte()
    packed = pack(pairs.to(device), 2)
    assert packed.shape == (2, 8, 32, 1)
    recorded = {0: 1228677194, 2: 1697989063, 4: -765895734, 30: -809629716}
    assert {i: packed.flatten()[i].item() for i in recorded} == recorded


@pytest.mark.parametrize("inner_tiles", [2, 4, 8])
@pytest.mark.parametrize(("batch", "group"), [(1, 32), (5, 64), (17, 128), (0, 256)])
def test_the_product_is_that_of_the_weights_rounded_to_bf16(device, inner_tiles, batch, group):
    pairs, factors, weight = operands(device, 24, 512, group)
    x = torch.randn(batch, 512).bfloat16()
    actual = multiply(x.to(device), pack(pairs, inner_tiles), group, factors)
    assert_close(actual.cpu(), (x.double() @ weight.double().T).bfloat16(), rtol=2**-7, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x, pairs, factors: pack(pairs, 3), "innerKTiles must be"),
        (lambda x, pairs, factors: pack(pairs[:, :24].clone(), 2), "multiple of innerKTiles"),
        (lambda x, pairs, factors: pack(pairs.int(), 2), "contiguous Byte"),
        (lambda x, pairs, factors: multiply(x.half(), pack(pairs, 2), 32, factors), "BFloat16"),
        (lambda x, pairs, factors: multiply(x, pack(pairs, 2), 16, factors), "qGroupSize"),
        (lambda x, pairs, factors: multiply(x, pack(pairs, 2), 64, factors), "must have shape"),
        (lambda x, pairs, factors: multiply(x[:, :64], pack(pairs, 2), 32, factors), "not fit"),
    ],
)
def test_operands_that_do_not_fit_are_refused(device, call, reason):
    with pytest.raises(RuntimeError, match=reason):
        call(torch.ones(1, 256, dtype=torch.bfloat16, device=device), *operands(device)[:2])


def test_an_old_card_has_no_int4pack(device):
    with ampdev.use_model("t4"), pytest.raises(RuntimeError, match="compute capability 8"):
        pack(operands(device)[0], 2)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "reason"),
    [(16, 16, 8, "greater than 16"), (32, 12, 8, r"self.size\(1"), (32, 16, 7, r"mat2.size\(1")],
)
def test_int8_products_take_the_sizes_that_an_h100_does(device, rows, inner, columns, reason):
    ones = torch.ones(32, 32, dtype=torch.int8, device=device)
    with refused_on_a_gpu(reason):
        torch._int_mm(ones[:rows, :inner], ones[:columns, :inner].T)
