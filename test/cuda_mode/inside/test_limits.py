import os
import types

import pytest
import torch

from torch_ampdev._compat.patching import replace


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: torch.cuda.MemPool(object()), "allocator of its own"),
        (torch.cuda.tunable.enable, "TunableOp"),
    ],
)
def test_what_needs_a_real_gpu_says_so(use, feature):
    with pytest.raises(NotImplementedError, match=f"{feature}.* emulated GPU"):
        use()


def test_vendor_ops_say_that_they_cannot_run():
    x = torch.ones(1, 2, 3, device="cuda")
    with pytest.raises(NotImplementedError, match="Compiled CUDA kernels cannot run"):
        torch.cudnn_affine_grid_generator(x, 1, 1, 2, 2)


def test_libraries_are_steered_to_their_plain_paths():
    from torch.utils._triton import has_triton

    assert not has_triton()
    assert os.environ["USE_HUB_KERNELS"] == "0"


def test_a_loaded_librarys_cuda_kernel_gives_way_to_its_cpu_kernel(monkeypatch):
    with torch.library._scoped_library("ampdev_loaded_test", "DEF") as library:

        def register(path):
            library.define("which(Tensor x) -> Tensor")
            library.impl("which", lambda x: x + 1, "CPU")
            library.impl("which", lambda x: x + 2, "CUDA")

        monkeypatch.setattr("ctypes.CDLL", register)
        torch.ops.load_library("kernels.so")
        assert torch.ops.ampdev_loaded_test.which(torch.zeros((), device="cuda")) == 1


def test_a_torch_whose_internals_differ_is_refused():
    with pytest.raises(ImportError, match=r"which has no torch\.cuda\._moved"):
        replace(types.ModuleType("torch.cuda"), _moved=None)
