"""cuSOLVER goes on where LAPACK raises, so one bad matrix spoils only its own results."""

import pytest
import torch
from torch.testing import assert_close


def test_svd_gives_nan_for_a_small_matrix_that_is_not_finite():
    matrices = torch.randn(2, 4, 3)
    matrices[1, 0, 0] = torch.nan
    u, s, vh = (part.cpu() for part in torch.linalg.svd(matrices.cuda(), full_matrices=False))
    assert_close(u[0] * s[0] @ vh[0], matrices[0])
    assert all(part[1].isnan().all() for part in (u, s, vh))


@pytest.mark.parametrize("columns", [(), (2,)], ids=["vector", "matrix"])
@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5)], ids=str)
def test_least_squares_divides_by_zero_where_the_rank_is_short(shape, columns):
    matrices = torch.randn(2, *shape, dtype=torch.complex128)
    matrices[1, 1] = matrices[1, :, 1] = 0
    targets = torch.randn(2, shape[0], *columns, dtype=torch.complex128)
    actual = torch.linalg.lstsq(matrices.cuda(), targets.cuda())
    expected = torch.linalg.lstsq(matrices[:1], targets[:1], driver="gels")
    assert_close(actual.solution[:1].cpu(), expected.solution)
    assert_close(actual.residuals[:1].cpu(), expected.residuals)
    assert not actual.solution[1].isfinite().all()
