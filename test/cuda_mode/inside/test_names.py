"""The corners of torch.cuda and torch.backends that a CPU build leaves out."""

import inspect

import pytest
import torch
from torch import cuda
from torch.cuda import nccl, tunable
from torch.testing import assert_close


def takes_no_arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return all(p.default is not p.empty for p in parameters)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "module", [cuda, tunable, torch.backends.cuda, torch.accelerator], ids=lambda m: m.__name__
)
def test_each_public_function_runs_or_says_that_it_needs_a_real_gpu(module):
    functions = {name: getattr(module, name) for name in module.__all__}
    faults = {}
    for name, function in functions.items():
        if inspect.isfunction(function) and takes_no_arguments(function):
            try:
                function()
            except Exception as error:
                if not (isinstance(error, NotImplementedError) and "emulated GPU" in str(error)):
                    faults[name] = error
    assert faults == {}


def test_what_needs_a_real_gpu_can_be_turned_off():
    cuda.memory._record_memory_history(enabled=None)
    cuda.set_sync_debug_mode("default")
    tunable.enable(False)
    assert (cuda.get_sync_debug_mode(), tunable.is_enabled()) == (0, False)


def test_the_build_has_kernels_for_the_card():
    assert "sm_{}{}".format(*cuda.get_device_capability()) in cuda.get_arch_list()


@pytest.mark.parametrize(
    ("prefer", "choice", "default"),
    [
        (torch.backends.cuda.preferred_blas_library, "Cublaslt", "Cublas"),
        (torch.backends.cuda.preferred_linalg_library, "Cusolver", "Default"),
    ],
)
def test_a_preferred_library_is_remembered(prefer, choice, default):
    assert prefer().name == default
    prefer(choice.lower())
    assert prefer().name == choice
    assert prefer("default").name == default


def test_each_device_has_a_limit_on_its_fft_plans(monkeypatch):
    caches = torch.backends.cuda.cufft_plan_cache
    monkeypatch.setattr(caches[1], "max_size", 3)
    caches.clear()
    assert (caches.max_size, caches[1].max_size, caches.size) == (4096, 3, 0)
    with pytest.raises(RuntimeError, match="must be non-negative"):
        caches.max_size = -1


def test_monitoring_sees_the_memory_in_use():
    before = cuda.device_memory_used()
    _held = torch.empty(2**26, dtype=torch.uint8, device="cuda")
    assert cuda.device_memory_used() - before >= 2**26
    assert cuda.clock_rate() == 1980  # As an H100 answered.


def test_a_programs_own_memory_can_be_pinned():
    runtime, x = cuda.cudart(), torch.zeros(64)
    cuda.check_error(runtime.cudaHostRegister(x.data_ptr(), x.nbytes, 0))
    assert x.is_pinned()
    for address, size in [(x.data_ptr() + 8, 8), (x.data_ptr() - 8, 9)]:
        with pytest.raises(cuda.CudaError, match=r"already mapped \(712\)"):
            cuda.check_error(runtime.cudaHostRegister(address, size, 0))
    assert runtime.cudaHostUnregister(x.data_ptr()) == 0
    assert not x.is_pinned()
    assert runtime.cudaHostUnregister(x.data_ptr()) == 713
    assert runtime.cudaHostRegister(0, 8, 0) == 1


def test_autocast_can_be_told_which_tensors_to_cache():
    if not hasattr(torch._C, "_add_cached_tensor"):
        pytest.skip("Only this release's CUDA build has the function.")
    x = torch.ones(2, device="cuda")
    torch._C._set_cached_tensors_enabled(True)
    try:
        torch._C._add_cached_tensor(x)
        assert torch._C._is_cached_tensor(x)
        torch._C._remove_cached_tensor(x)
    finally:
        torch._C._set_cached_tensors_enabled(False)


def test_the_legacy_types_are_listed_and_deprecated():
    listed = [kind for kind in torch._tensor_classes if kind.is_cuda and not kind.is_sparse]
    torch.set_warn_always(True)
    try:
        with pytest.warns(UserWarning, match="no longer recommended"):
            assert all(kind([1]).is_cuda for kind in listed)
        with pytest.warns(UserWarning, match="is deprecated"):
            torch.set_default_tensor_type(cuda.FloatTensor)
    finally:
        torch.set_warn_always(False)
        torch.set_default_tensor_type(torch.FloatTensor)
    assert cuda.HalfTensor in listed


def on_each_device(*rows):
    return [torch.as_tensor(row).to(index, copy=True) for index, row in enumerate(rows)]


@pytest.mark.parametrize(("op", "reduce"), list(enumerate(["sum", "prod", "amax", "amin"])))
def test_nccl_reduces_among_the_devices_of_one_process(op, reduce):
    rows = torch.randn(2, 6)
    expected = getattr(rows, reduce)(0)
    everywhere, at_the_root = on_each_device(*rows), on_each_device(*rows)
    halves = on_each_device(*torch.zeros(2, 3))
    nccl.all_reduce(everywhere, op=op)
    nccl.reduce(at_the_root, root=1, op=op)
    nccl.reduce_scatter(on_each_device(*rows), halves, op)
    assert_close(everywhere, on_each_device(expected, expected))
    assert_close(at_the_root, on_each_device(rows[0], expected))
    assert_close(halves, on_each_device(*expected.chunk(2)))


def test_nccl_gathers_and_broadcasts():
    parts, wholes = on_each_device([1], [2]), on_each_device([0, 0], [0, 0])
    nccl.all_gather(parts, wholes)
    nccl.broadcast(parts, root=1)
    assert_close(wholes + parts, on_each_device([1, 2], [1, 2]) + on_each_device([2], [2]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [torch.ones(1)], "CUDA tensors"),
        (lambda: [torch.ones(1).cuda()] * 2, "each on a different device"),
        (lambda: on_each_device([1], [1, 2]), "same number of elements"),
        (lambda: on_each_device([1], [1.0]), "same Tensor dtype"),
    ],
)
def test_nccl_refuses_tensors_that_do_not_go_together(make, message):
    with pytest.raises(RuntimeError, match=message):
        nccl.all_reduce(make())
