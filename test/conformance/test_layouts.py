"""Each op on views with odd strides, against the same op on contiguous copies of them."""

from random import Random

import pytest
import torch
from conformance.comparison import assert_matches, gradients, tensors_in
from conformance.databases import samples_of
from conformance.expected_failures import case
from conformance.layouts import cut_to_one, packed, relaid
from conformance.passes import is_whole_pass, sampled
from conformance.test_ops import CASES, arguments_on, has_fixed_values

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Their results are defined by the strides.
READS_STRIDES = ("as_strided", "view", "resize_")
# A GPU too refuses some layouts with these words: in code that every device shares, or in the same
# check as the CPU's.
REFUSALS = {
    "more than one element of the written-to tensor": ("",),
    "view size is not compatible": ("kron", "take_along_dim", "nn.functional.max_unpool"),
    "grad_input must be contiguous": ("nn.functional.nll_loss",),
    "Expected X.is_contiguous": ("native_group_norm",),
}
# An expanded matrix is singular, and then rounding decides their results.
NEEDS_FULL_RANK = ("linalg.", "logdet", "lu", "svd", "qr", "pinverse", "cholesky", "geqrf")


def map_tensors(function, sample):
    return sample.transform(lambda x: function(x) if isinstance(x, torch.Tensor) else x)


def evaluate(device, op, sample, lay_out):
    args, kwargs = arguments_on(device, op, sample)
    result = op(*args, **kwargs)
    return result, gradients(sample.output_process_fn_grad(result), (args, kwargs), lay_out)


def with_odd_layouts(op, sample, random):
    """Few samples have a batch of one, so half of the time a dimension is cut to that."""
    shape = next((t.shape for t in tensors_in(sample.input)), ())
    if shape and all(shape) and random.random() < 0.5:
        dim = random.choice([0, random.randrange(len(shape))])
        sample = map_tensors(lambda t: cut_to_one(t, dim, shape[dim]), sample)
    whole = 2 if op.name.startswith(NEEDS_FULL_RANK) else 0
    return map_tensors(lambda t: relaid(t, random, whole) if random.random() < 0.8 else t, sample)


def is_compared(device, op, sample, dtype, seed):
    """False if the op refuses the contiguous copies, whose shapes or values may not suit it."""
    sample = with_odd_layouts(op, sample, Random(seed))
    if "batch_norm" in op.name and repeats_one_value(sample.input):
        return False

    def lay_out(cotangent):
        return relaid(cotangent, Random(f"{seed} cotangent"))

    try:
        expected = evaluate(device, op, map_tensors(packed, sample), lambda t: packed(lay_out(t)))
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False
    try:
        actual = evaluate(device, op, sample, lay_out)
        assert_matches(
            actual, expected, dtype, values=has_fixed_values(op, sample), least=least_scale(op)
        )
    except (RuntimeError, AssertionError) as error:
        if any(text in str(error) and op.name.startswith(ops) for text, ops in REFUSALS.items()):
            return False
        given = tensors_in((sample.input, sample.args, sample.kwargs))
        views = [(tuple(t.shape), t.stride()) for t in given if t.layout == torch.strided]
        raise AssertionError(f"Seed {seed!r}, shapes and strides {views}: {error}") from error
    return True


def repeats_one_value(x):
    """Whether the channels are left with no variance, so that 1/sqrt(eps) magnifies rounding."""
    strides = [x.stride(dim) for dim in range(x.dim()) if dim != 1 and x.size(dim) > 1]
    return strides in ([], [0])


def least_scale(op):
    """A norm of two or three values has a gradient that all but cancels, from terms near 1."""
    return 1 if op.name.endswith(("_norm", "_norm_legit", "_norm_with_update")) else 0


def rank_of(sample):
    return max([1, *(t.dim() for t in tensors_in(sample.input) if t.numel())])


NAMES = [
    name
    for name, (op, dtype) in CASES.items()
    if dtype != torch.bfloat16 and not op.name.startswith(READS_STRIDES)
]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [case("layout", name, *CASES[name]) for name in sampled(NAMES, 0.25, "layouts")],
)
def test_strides_do_not_change_a_result(device, op, dtype):
    has_backward = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    samples = samples_of(op, dtype, 30, requires_grad=has_backward)
    # Kernels choose their paths by layout mostly for images and volumes.
    weights = [min(rank_of(sample), 4) ** 2 for sample in samples]
    name = f"{op.full_name} {dtype}"
    chosen = Random(name).choices(
        samples, weights, k=max(weights) * (3 if is_whole_pass() else 1) + 8
    )
    assert sum(is_compared(device, op, s, dtype, f"{name} {i}") for i, s in enumerate(chosen)) > 0
