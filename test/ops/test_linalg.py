import pytest
import torch
from torch.testing import assert_close

import torch_ampdev

in_cuda_mode = torch_ampdev.device_type == "cuda"


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 3, 6), (2, 1, 6, 3)], ids=str)
def test_lu_without_pivots_is_lapacks_where_that_swaps_no_rows(device, dtype, shape):
    matrices = torch.randn(shape, dtype=dtype) + 20 * torch.eye(*shape[-2:])
    factored = torch.linalg.lu_factor_ex(matrices.to(device), pivot=False)
    expected = torch.linalg.lu_factor_ex(matrices)
    assert_close(tuple(factored), tuple(expected), check_device=False, check_stride=True)
    permutation, *triangles = torch.linalg.lu(matrices.to(device), pivot=False)
    assert permutation.numel() == 0
    assert_close(triangles, list(torch.linalg.lu(matrices)[1:]), check_device=False)


def test_lu_without_pivots_reports_the_first_zero_pivot(device):
    matrices = torch.tensor([[[0.0, 1], [1, 0]], [[1, 2], [2, 4]], [[1, 2], [3, 4]]], device=device)
    assert torch.linalg.lu_factor_ex(matrices, pivot=False).info.tolist() == [1, 2, 0]
    with pytest.raises(RuntimeError, match=r"U\[2,2\] is zero"):
        torch.linalg.lu_factor_ex(matrices[1], pivot=False, check_errors=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_16_bit_matrix_exponential_is_a_hazard(device, dtype):
    torch.eye(3, device=device).matrix_exp()
    with pytest.warns(torch_ampdev.HazardWarning, match="Call it in float32"):
        torch.eye(3, dtype=dtype, device=device).matrix_exp()


@pytest.mark.skipif(in_cuda_mode, reason="cuda_mode/inside has what a GPU does")
def test_lapacks_errors_stay_under_ampdev(device):
    with pytest.raises(torch.linalg.LinAlgError, match="non-finite"):
        torch.linalg.svdvals(torch.full((3, 3), torch.nan, device=device))
    with pytest.raises(torch.linalg.LinAlgError, match="full rank"):
        torch.linalg.lstsq(torch.arange(3.0, device=device).diag(), torch.ones(3, device=device))
