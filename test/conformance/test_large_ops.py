"""The speed sweep's cases, for their values. Several kernels take only large tensors."""

import pytest
import torch
from conformance.comparison import RANDOM, CpuReference, gradients, moved
from conformance.databases import op_db
from conformance.ties import ties_as_cuda

from benchmarks import _sweep_cases

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

CASES = _sweep_cases.all_cases()
RANDOM_POOLS = {"fractional_max_pool2d", "fractional_max_pool3d"}
# CUDA holds these sums in 16 bits, and the CPU does not. test_stepwise_sums.py has their values.
STEPWISE = {"cumsum", "logcumsumexp", "cummax", "cummin", "cumulative_trapezoid", "grid_sample"}
# In fp16 their sum overflows, and CUDA rounds their count to inf as well, where the CPU does not.
OVERFLOWING = {"nanmean", "masked.mean"}
CUDA_DTYPES = {op.name: op.supported_dtypes("cuda") for op in op_db}


def evaluate(name, arguments, device, widen=False):
    leaves = moved(arguments, device, widen=widen)
    with ties_as_cuda(name, device):
        result = CASES[name][0](*leaves)
    try:
        return result, gradients(result, leaves)
    except RuntimeError as error:
        if "derivative for" not in str(error):
            raise
        return result, []


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name in CASES
        for dtype in (torch.float16, torch.bfloat16)
        if dtype in CUDA_DTYPES.get(name, [dtype])
        and not (name.startswith("fft.") and dtype == torch.bfloat16)  # test_ops.py has the rule.
    ],
    ids=str,
)
def test_a_large_case_matches_the_cpu(device, name, dtype):
    arguments = _sweep_cases.make_arguments(CASES[name][1:], "cpu", dtype)
    actual = evaluate(name, arguments, device)
    CpuReference(
        lambda widen: evaluate(name, arguments, "cpu", widen),
        dtype,
        values=name.split()[0] not in RANDOM | RANDOM_POOLS | STEPWISE
        and not (name in OVERFLOWING and dtype == torch.float16),
    ).check_all(actual)
