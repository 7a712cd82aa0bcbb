import pytest
import torch
from attention_reference import assert_close_with_gradients, attention
from support import refused_on_a_gpu
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.testing import assert_close

from torch_ampdev.numerics import watch

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")


def sequences(device, lengths, dtype=torch.half, heads=2):
    return [torch.randn(n, heads, 8).to(device, dtype).requires_grad_() for n in lengths]


def nest(rows, layout=torch.strided):
    return torch.nested.as_nested_tensor(rows, layout=layout).transpose(1, 2)


def one_by_one(queries, keys, values, **window):
    return [
        attention(*(x.transpose(0, 1) for x in row), **window)
        for row in zip(queries, keys, values, strict=True)
    ]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("layout", "dtype", "backend"),
    [
        (torch.strided, torch.half, SDPBackend.FLASH_ATTENTION),
        (torch.jagged, torch.half, SDPBackend.FLASH_ATTENTION),
        (torch.jagged, torch.half, SDPBackend.CUDNN_ATTENTION),
        (torch.jagged, torch.float, SDPBackend.EFFICIENT_ATTENTION),
    ],
)
def test_each_backend_trains(device, layout, dtype, backend, is_causal):
    queries, keys = (3, 1, 129), (4, 2, 131)  # Newer releases give cuDNN no shorter batch.
    rows = [sequences(device, lengths, dtype) for lengths in (queries, keys, keys)]
    with sdpa_kernel(backend):
        actual = attend(*(nest(x, layout) for x in rows), is_causal=is_causal)
    window = {"after": 0, "ends_align": backend == SDPBackend.FLASH_ATTENTION} if is_causal else {}
    leaves = [leaf for x in rows for leaf in x]
    assert_close_with_gradients(actual.unbind(), one_by_one(*rows, **window), leaves)


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
@torch.no_grad()
def test_strided_keys_broadcast_over_the_batch_and_the_heads(device, dtype):
    queries, keys = sequences(device, (3, 5), dtype), sequences(device, [4], dtype, heads=1)
    actual = attend(nest(queries), nest(keys), nest(keys))
    expected = one_by_one(queries, keys * 2, keys * 2)
    assert_close([x.cpu().double() for x in actual.unbind()], expected, rtol=0, atol=2e-3)
    assert actual.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_scores_past_fp16s_range_stay_finite(device, layout):
    x = nest([row * 400 for row in sequences(device, (3, 5))], layout)
    assert all(row.isfinite().all() for row in attend(x, x, x).unbind())


def test_efficient_attention_does_not_train_on_strided_tensors(device):
    x = nest(sequences(device, (3, 5))).contiguous()
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION), refused_on_a_gpu("training with NT"):
        attend(x, x, x)


def test_jagged_attention_compiles_whole(device):
    rows = sequences(device, (3, 5))
    compiled = torch.compile(lambda x: attend(x, x, x), fullgraph=True, backend="aot_eager")
    actual = compiled(nest(rows, torch.jagged))
    assert_close_with_gradients(actual.unbind(), one_by_one(rows, rows, rows), rows, 1e-2)


def test_the_padding_of_the_log_sums_is_no_overflow(device):
    x = nest(sequences(device, (3, 5), torch.float), torch.jagged)
    with watch() as seen:
        attend(x, x, x)
    assert seen.first_overflow is None
