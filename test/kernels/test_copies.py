import random

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

OTHERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
OTHERS += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]


def test_reordering_keeps_every_bit(device, isa, dtype):
    rng = random.Random(0)
    for _ in range(30):
        shape = [*rng.choices([16, 31, 33, 70, 600], k=2), *rng.choices([1, 2, 3], k=2)]
        rng.shuffle(shape)
        bits = torch.randint(-(2**15), 2**15, (*shape[:-1], shape[-1] + 1), dtype=torch.int16)
        order = rng.sample(range(4), 4)
        moved = bits.view(dtype).to(device)[..., 1:].permute(order).contiguous()
        assert torch.equal(moved.cpu().view(torch.int16), bits[..., 1:].permute(order))


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("other", OTHERS, ids=str)
def test_large_casts_match_the_cpu_in_any_layout(device, isa, dtype, other):
    values = torch.rand(67, 67).mul(127).mul(torch.randint(2, (67, 67)))
    values = values if other == torch.uint8 else values * torch.randn(67).sign()
    for source_type, target_type in ((dtype, other), (other, dtype)):
        source = values.to(source_type)
        for view in (torch.clone, torch.t, lambda x: x[:, ::2], lambda x: x[0].expand(67, 67)):
            expected = view(source).to(target_type)
            target = torch.empty(expected.shape, dtype=target_type, device=device)
            assert_close(target.copy_(view(source.to(device))).cpu(), expected, rtol=0, atol=0)
