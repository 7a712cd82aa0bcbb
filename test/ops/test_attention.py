"""Which attention op runs, what CUDA refuses, and tracing."""

import contextlib
import warnings

import pytest
import torch
from attention_reference import assert_close_with_gradients, attention
from functorch.compile import aot_function, nop
from support import refused_on_a_gpu
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from torch_ampdev import HazardWarning, ampdev

FLASH, EFFICIENT = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
CUDNN, MATH = SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH
TAKES_GROUPS = torch.__version__ >= "2.14"


def arguments(device, dtype=torch.float16, key_heads=4, keys=9, width=8, mask=None, **options):
    def make(heads, rows):
        values = torch.randn(2, rows, heads, width).to(device, dtype)
        return values.transpose(1, 2).requires_grad_()

    if mask:
        options["attn_mask"] = torch.randn(9, keys).to(device, mask)
    tensors = make(4, 9), make(key_heads, keys), make(key_heads, keys)
    return tensors, {"enable_gqa": key_heads != 4, **options}


def with_gradients(function, tensors, **options):
    output = function(*tensors, **options)
    return output, *torch.autograd.grad(output.square().sum(), tensors)


def is_fused(output):
    node = output.grad_fn
    if "Slice" in node.name():  # Flash attention pads the heads.
        node = node.next_functions[0][0]
    return "ScaledDotProduct" in node.name()


def assert_close_to_math(output, expected):
    """CUDA mode rounds each weight, which the math path does not."""
    step = torch.finfo(output.dtype).eps
    is_rounded = output.is_cuda and output.itemsize == 2
    torch.testing.assert_close(
        output, expected, **{"rtol": step, "atol": step} if is_rounded else {}
    )


@contextlib.contextmanager
def no_hazard():
    with warnings.catch_warnings():
        warnings.simplefilter("error", HazardWarning)
        yield


def hazard_if(is_expected, text):
    if is_expected:
        return pytest.warns(HazardWarning, match=text)
    return no_hazard()


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("model", "case", "allowed"),
    [
        ("h100", {}, {FLASH, EFFICIENT, CUDNN}),
        ("h100", {"dtype": torch.float32}, {EFFICIENT}),
        ("h100", {"dtype": torch.float64}, set()),
        ("h100", {"mask": torch.bool}, {EFFICIENT, CUDNN}),
        ("h100", {"key_heads": 2}, {FLASH, CUDNN} | ({EFFICIENT} if TAKES_GROUPS else set())),
        ("h100", {"width": 12}, {FLASH}),
        ("h100", {"width": 264}, {EFFICIENT}),
        ("h100", {"keys": 5, "is_causal": True}, {EFFICIENT, CUDNN}),
        ("t4", {}, {EFFICIENT}),
        ("t4", {"dtype": torch.bfloat16}, set()),
    ],
)
def test_each_backend_takes_what_it_takes_on_cuda(device, model, case, allowed):
    tensors, options = arguments(device, **case)
    with ampdev.use_model(model):
        with sdpa_kernel(MATH):
            expected = attend(*tensors, **options)
        assert not is_fused(expected)
        for backend in (FLASH, EFFICIENT, CUDNN):
            with sdpa_kernel(backend):
                if backend not in allowed:
                    with (
                        pytest.warns(UserWarning, match="kernel not used because"),
                        pytest.raises(RuntimeError, match="No available kernel"),
                    ):
                        attend(*tensors, **options)
                    continue
                assert torch._fused_sdp_choice(*tensors, **options) == backend.value
                output = attend(*tensors, **options)
            assert is_fused(output)
            assert_close_to_math(output, expected)


@pytest.mark.parametrize(
    ("model", "order", "chosen"),
    [
        ("h100", [], CUDNN),
        ("a100", [], FLASH),
        ("t4", [], EFFICIENT),
        ("h100", [FLASH, EFFICIENT, CUDNN], FLASH),
        ("a100", [CUDNN, FLASH], CUDNN),
    ],
)
def test_the_order_is_the_cards_unless_it_is_set(device, model, order, chosen):
    priority = sdpa_kernel(order, set_priority=True) if order else contextlib.nullcontext()
    with ampdev.use_model(model), priority:
        assert torch._fused_sdp_choice(*arguments(device)[0]) == chosen.value


def test_deterministic_algorithms_pass_over_cudnn(device):
    tensors, _ = arguments(device)
    with deterministic():
        assert torch._fused_sdp_choice(*tensors) == FLASH.value
        with sdpa_kernel(CUDNN), refused_on_a_gpu("cuDNN SDPA is not deterministic"):
            attend(*tensors)
        tensors, options = arguments(device, mask=torch.float32)
        with refused_on_a_gpu("invalid dtype for bias"):
            attend(*tensors, **options)


def test_a_mask_that_is_broadcast_over_the_keys_needs_another_backend(device):
    tensors, _ = arguments(device, torch.float32)
    with refused_on_a_gpu("last dimension must be contiguous"):
        attend(*tensors, torch.ones(9, 1, dtype=torch.bool, device=device))


@pytest.mark.parametrize(
    ("backend", "shape", "dropout", "text"),
    [
        (EFFICIENT, (2**16, 1), 0.5, "cannot produce valid seed"),
        (EFFICIENT, (1, 2**16), 0, "invalid argument"),
        (FLASH, (1, 2**16), 0.5, "invalid argument"),
    ],
)
def test_a_launch_has_room_for_65535_batch_items_or_heads(device, backend, shape, dropout, text):
    x = torch.ones(*shape, 1, 8, dtype=torch.half, device=device)
    with sdpa_kernel(backend):
        attend(*[x[:65535, :65535]] * 3, dropout_p=dropout)
        with refused_on_a_gpu(text):
            attend(x, x, x, dropout_p=dropout)


@pytest.mark.parametrize("dropout", [0, 0.25])
@pytest.mark.parametrize("width", [8, 12])
@pytest.mark.parametrize("model", ["h100", "a100"])
def test_only_cuda_mode_lays_results_out_as_the_inputs_are(device, model, width, dropout):
    tensors = [x.contiguous() for x in arguments(device, width=width)[0]]
    with ampdev.use_model(model):
        output, *gradients = with_gradients(attend, tensors, dropout_p=dropout)
    for result in (output, *gradients):
        assert (result.stride(1) > result.stride(2)) == (device == "cuda")
    assert device == "cuda" or output.transpose(1, 2).is_contiguous()


def test_cudnns_keys_and_values_may_be_grouped_differently(device):
    (query, key, value), options = arguments(device, key_heads=2)
    tensors = query, key, value[:, :1]
    actual = torch._scaled_dot_product_cudnn_attention(*tensors, None, True)[0]
    assert_close_with_gradients([actual], [attention(*tensors)], tensors)
    with sdpa_kernel(CUDNN):
        assert torch._fused_sdp_choice(*tensors, **options) == CUDNN.value


@pytest.mark.parametrize("model", ["h100", "a100"])
@pytest.mark.parametrize("kind", ["boolean", "infinite", "lowest"])
@pytest.mark.parametrize("seen_keys", [0, 1])
def test_a_row_that_booleans_hide_from_cudnn_is_zero_and_a_hazard(device, model, kind, seen_keys):
    tensors, _ = arguments(device)
    seen = torch.ones(9, 9, dtype=torch.bool, device=device)
    seen[4, seen_keys:] = False
    hidden = torch.finfo(torch.half).min if kind == "lowest" else -torch.inf
    bias = torch.where(seen, 0, hidden).half()
    is_wrong = (model, kind, seen_keys) == ("h100", "boolean", 0)
    mask = seen if kind == "boolean" else bias
    with ampdev.use_model(model):
        with hazard_if(is_wrong, "fully masked row"):
            actual = attend(*tensors, mask)
        with hazard_if(is_wrong, "fully masked row"), torch.inference_mode():
            assert torch.equal(attend(*tensors, mask), actual)
    assert_close_with_gradients([actual], [attention(*tensors, bias)], tensors, 1e-2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("queries", [1, 9])
def test_only_cuda_mode_rounds_the_weights(device, isa, dtype, queries):
    query, key, value = arguments(device, dtype, width=32)[0]
    actual = attend(query[:, :, :queries], key, value).cpu()
    scores = query[:, :, :queries].cpu().double() @ key.cpu().double().mT / 32**0.5
    weights = (scores - scores.amax(3, keepdim=True)).exp()
    used = weights.to(dtype).double() if device == "cuda" else weights
    expected = used @ value.cpu().double() / weights.sum(3, keepdim=True)
    assert (actual == expected.to(dtype)).float().mean() > 0.95  # The other way, it is about 0.7.


def test_the_math_path_can_be_put_first(device):
    with sdpa_kernel([MATH, EFFICIENT, CUDNN], set_priority=True):
        assert not is_fused(attend(*arguments(device)[0]))


def test_only_cudnn_takes_an_fp32_mask_with_half_inputs(device):
    tensors, options = arguments(device, mask=torch.float32)
    with sdpa_kernel(MATH):
        expected = attend(*tensors, **options)
    with hazard_if(torch.__version__ < "2.14", "misreads such a mask"):
        assert_close_to_math(attend(*tensors, **options), expected)
    with (
        ampdev.use_model("a100"),
        pytest.raises(RuntimeError, match="invalid dtype for bias"),
    ):
        attend(*tensors, **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda op, q, k, v: op(q[0], k, v, None, False),
        lambda op, q, k, v: op(q, k[:, :, :5], v, None, False),
        lambda op, q, k, v: op(q, k[..., :4], v, None, False),
        lambda op, q, k, v: op(q, k[:, :0], v[:, :0], None, False),
        lambda op, q, k, v: op(q, k.float(), v, None, False),
        lambda op, q, k, v: op(q, k, v, q, False),
        lambda op, q, k, v: op(q, k, v, None, False, 1.5),
    ],
)
def test_the_op_refuses_arguments_that_do_not_fit(device, call):
    with pytest.raises(RuntimeError, match=r"attention|dropout probability"):
        call(torch._scaled_dot_product_efficient_attention, *arguments(device)[0])


def test_memory_is_linear_in_the_length(device):
    def peak(length):
        x = torch.randn(1, 1, length, 8, device=device, requires_grad=True)
        ampdev.reset_peak_memory_stats()
        before = ampdev.memory_allocated()
        # The device's thread would free its last tensors during the next measurement.
        with torch.autograd.set_multithreading_enabled(False):
            attend(x, x, x, dropout_p=0.1, is_causal=True).sum().backward()
        return ampdev.max_memory_allocated() - before

    assert peak(1280) <= 10 * peak(128)


class AttentionLayouts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        if "scaled_dot_product" in op.name():
            tensors = [x for x in results if isinstance(x, torch.Tensor)]
            self.seen.append((op, [(x.shape, x.stride(), x.dtype, x.device) for x in tensors]))
        return results


@pytest.mark.parametrize("dropout", [0, 0.1, 0.25])
@pytest.mark.parametrize("case", [{}, {"key_heads": 2}, {"width": 12}, {"mask": torch.half}])
def test_fake_tensors_predict_every_result(device, case, dropout):
    tensors, options = arguments(device, **case, dropout_p=dropout)
    with AttentionLayouts() as real:
        with_gradients(attend, tensors, **options)
    with FakeTensorMode() as mode, AttentionLayouts() as fake:
        tensors, options = tree_map_only(torch.Tensor, mode.from_tensor, (tensors, options))
        with_gradients(attend, tensors, **options)
    assert len(real.seen) == 2
    assert real.seen == fake.seen


@pytest.mark.parametrize(("key_heads", "dynamic"), [(4, True), (2, False)])
def test_aot_autograd_traces_it(device, key_heads, dynamic):
    tensors, options = arguments(device, key_heads=key_heads, dropout_p=0.5, is_causal=True)
    traced = aot_function(lambda *x: attend(*x, **options), nop, dynamic=dynamic)
    torch.manual_seed(1)
    expected = with_gradients(attend, tensors, **options)
    torch.manual_seed(1)
    torch.testing.assert_close(with_gradients(traced, tensors), expected, rtol=0, atol=0)


def test_export_decomposes_it_into_the_backends_ops(device):
    class Attention(torch.nn.Module):
        def forward(self, *tensors):
            return attend(*tensors, dropout_p=0.25)

    program = torch.export.export(Attention(), arguments(device)[0]).run_decompositions()
    assert "_scaled_dot_product_cudnn_attention" in program.graph_module.code
