"""op_db in fp32, fp16 and bf16, where CUDA has them: forward, backward, in place and out=."""

import functools
import math

import pytest
import torch
from conformance.comparison import (
    RANDOM,
    CpuReference,
    assert_matches,
    gradients,
    moved,
    tensors_in,
)
from conformance.databases import DTYPES, onlyCPU, op_db, samples_of
from conformance.expected_failures import case
from conformance.references import NARROW_REFERENCES, REFERENCES, StepwiseLogSums, in_float64
from conformance.ties import ties_as_cuda
from torch.utils._pytree import tree_map_only

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SAMPLES = 12

UNINITIALIZED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
}
SAVES_FP32 = {
    *("native_layer_norm", "native_batch_norm", "_native_batch_norm_legit"),
    "_batch_norm_with_update",
}


def has_fixed_values(op, sample):
    name = op.name.removeprefix("nn.functional.")
    if name == "multi_head_attention_forward":
        return not (sample.args[9] and sample.kwargs.get("training", True))
    if name.startswith("fractional_max_pool"):
        return "_random_samples" in sample.kwargs
    return name not in RANDOM | UNINITIALIZED and not sample.kwargs.get("dropout_p")


def arguments_on(device, op, sample, *, widen=False):
    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), device, widen=widen)
    if op.name == "tensor_split":  # CUDA too wants the indices on the CPU.
        args = (args[0], *sample.args)
    if op.is_factory_function:
        kwargs["device"] = device
    return args, kwargs


def evaluate(device, op, sample, *, widen=False):
    args, kwargs = arguments_on(device, op, sample, widen=widen)
    if op.name == "logcumsumexp" and device == "cpu" and args[0].itemsize == 2:
        with StepwiseLogSums():
            return (result := op(*args, **kwargs)), gradients(result, args)
    if op.name in REFERENCES:
        result = (REFERENCES[op.name] if device == "cpu" else op)(*args, **kwargs)[:2]
    elif op.name in NARROW_REFERENCES and device == "cpu" and not widen:
        result = NARROW_REFERENCES[op.name](*args, **kwargs)
    elif op.name.endswith("layer_norm") and device == "cpu" and math.prod(args[1]) == 1:
        result = in_float64(op, args, kwargs)
    else:
        with ties_as_cuda(op.name, device):
            result = op(*args, **kwargs)
    if device == "cpu" and op.name.endswith(("native_batch_norm", "legit")) and not args[-3]:
        # In evaluation the CPU saves no statistics, and CUDA saves the running ones.
        result = result[0], args[3].detach(), (args[4].detach() + args[-1]).rsqrt()
    return result, gradients(sample.output_process_fn_grad(result), (args, kwargs))


def expected_in_out(op, sample, result):
    """Over one dimension, these composites never write to out=, on any device, CUDA included."""
    if op.name not in ("fft.ihfft2", "fft.ihfftn"):
        return result
    args, kwargs = arguments_on("cpu", op, sample, widen=True)
    out = torch.ones(result.shape, dtype=torch.complex64)
    op(*args, **kwargs, out=out)
    return out


@torch.no_grad()
def check_other_forms(device, op, sample, result, dtype):
    values = has_fixed_values(op, sample)
    if op.supports_out and tensors_in(result) and not sample.kwargs.get("as_tuple"):
        args, kwargs = arguments_on(device, op, sample)
        out = tree_map_only(torch.Tensor, lambda t: torch.ones_like(t.detach()), result)
        if op.name == "_batch_norm_with_update":
            kwargs |= zip(("out", "save_mean", "save_invstd", "reserve"), out, strict=True)
        else:
            kwargs["out"] = out if isinstance(out, torch.Tensor) else tuple(out)
        op(*args, **kwargs)
        assert_matches(out, expected_in_out(op, sample, result), dtype, values=values)

    fits = isinstance(result, torch.Tensor) and isinstance(sample.input, torch.Tensor)
    if op.inplace_variant and fits and not sample.broadcasts_input and result.dtype == dtype:
        args, kwargs = arguments_on(device, op, sample)
        target = args[0].detach()
        assert op.inplace_variant(target, *args[1:], **kwargs) is target
        assert_matches(target, result, dtype, values=values)


CASES = {
    f"{op.full_name}-{name}": (op, dtype)
    for op in op_db
    for name, dtype in DTYPES.items()
    if dtype in op.supported_dtypes("cuda") and onlyCPU not in op.decorators
}


def samples_with_references(op, dtype):
    has_backward = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    samples = samples_of(op, dtype, SAMPLES, requires_grad=has_backward)
    assert samples
    for sample in samples:
        run = functools.partial(evaluate, "cpu", op, sample)
        options = {"values": has_fixed_values(op, sample), "saves_fp32": op.name in SAVES_FP32}
        yield sample, CpuReference(run, dtype, **options)


@pytest.mark.parametrize(("op", "dtype"), [case("op", name, *CASES[name]) for name in CASES])
def test_op_matches_the_cpu(device, op, dtype):
    is_transform = op.name.startswith(("fft.", "stft")) and "shift" not in op.name
    for sample, reference in samples_with_references(op, dtype):
        actual = evaluate(device, op, sample)
        if op.name not in ("to", "cpu"):
            assert all(t.device.type == device for t in tensors_in(actual))
        if is_transform and dtype == torch.bfloat16:
            # CUDA gives an fp32 result for bf16, which the CPU refuses.
            assert actual[0].dtype == reference.wide[0].dtype
            assert_matches(actual, reference.wide, dtype)
        else:
            reference.check_all(actual)
        check_other_forms(device, op, sample, actual[0], dtype)
