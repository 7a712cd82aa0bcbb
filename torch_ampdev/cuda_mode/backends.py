"""NVIDIA's libraries, as `torch.backends` and `torch.cuda.tunable` see them.

Every GPU install has them, so programs compare versions, choose among them and tune them. ATen's
C++ is still told that there are none, and so runs our kernels. Those follow the switches
for TF32, fp16 sums and cuDNN, which ATen holds. The settings here are only remembered.
"""

import collections
from typing import Any

import torch

from torch_ampdev._compat.patching import provide, replace, returning

_CUDNN_VERSION = 91002
_CUSPARSELT_VERSION = 800
_CUDNN_RNN_MODES = ("RNN_RELU", "RNN_TANH", "LSTM", "GRU")
_MIB = 1 << 20


def install() -> None:
    cudnn: Any = torch.backends.cudnn
    replace(torch._C, _has_cudnn=True)
    replace(cudnn.m, _init=returning(True), __cudnn_version=_CUDNN_VERSION)
    replace(torch, _use_cudnn_rnn_flatten_weight=returning(True))
    replace(cudnn.rnn, get_cudnn_mode=_CUDNN_RNN_MODES.index)
    _remember("_cuda_{}_cudnn_benchmark_limit", 10)
    if cudnn.benchmark_limit is None:  # On a CPU build.
        hooks: Any = torch._C
        getter, setter = (
            hooks._cuda_get_cudnn_benchmark_limit,
            hooks._cuda_set_cudnn_benchmark_limit,
        )
        replace(type(cudnn), benchmark_limit=torch.backends.ContextProp(getter, setter))
    if not torch.backends.cusparselt.is_available():
        replace(torch._C, _has_cusparselt=True)
        cusparselt = torch.backends.cusparselt
        replace(cusparselt, _init=returning(True), __cusparselt_version=_CUSPARSELT_VERSION)
    provide(torch._C, _has_magma=True)
    provide(torch.cuda, has_magma=True)
    _remember("_{}_linalg_preferred_backend", torch._C._LinalgBackend.Default)
    _install_cublas()
    _install_cufft()
    _install_tunable_op()


def _remember(name: str, value: Any, verbs: tuple[str, str] = ("get", "set")) -> None:
    """Provide a getter and a setter in torch._C. Their names are `name` with each verb."""

    def set_value(new: Any, *_: Any) -> None:
        nonlocal value
        value = new

    getter, setter = map(name.format, verbs)
    provide(torch._C, **{getter: lambda: value, setter: set_value})


def _install_cublas() -> None:
    choices: Any = torch._C._BlasBackend
    _remember("_{}_blas_preferred_backend", choices.Cublas)
    prefer = torch._C._set_blas_preferred_backend

    def prefer_if_cuda_has(backend: Any) -> None:
        if backend == choices.Ck:
            raise RuntimeError("Cannot set preferred backend to Ck, which only ROCm has.")
        prefer(choices.Cublas if backend == choices.Default else backend)

    replace(torch._C, _set_blas_preferred_backend=prefer_if_cuda_has)
    _remember("_cuda_{}CublasWorkspaceSize", 32 * _MIB)
    _remember("_cuda_{}CublasLtWorkspaceSize", _MIB)


def _install_cufft() -> None:
    """Transforms here need no plans, so each device's cache stays empty."""
    limits: dict[int, int] = collections.defaultdict(lambda: 4096)

    def set_limit(index: int, limit: int) -> None:
        if limit < 0:
            raise RuntimeError(f"cuFFT plan cache size must be non-negative, but got {limit}")
        limits[index] = limit

    fields = vars(torch.backends.cuda.cuFFTPlanCache)
    replace(fields["size"], getter=returning(0))
    replace(fields["max_size"], getter=limits.__getitem__, setter=set_limit)
    replace(torch.backends.cuda.cuFFTPlanCache, clear=returning(None))


def _install_tunable_op() -> None:
    """TunableOp itself is refused, so these never take effect, and it has no results."""
    for switch, is_on in (("tunableop_tuning", True), ("record_untuned", False)):
        _remember(f"_cuda_{switch}_{{}}", is_on, verbs=("is_enabled", "enable"))
    _remember("_cuda_tunableop_{}_max_tuning_duration", 30)
    _remember("_cuda_tunableop_{}_max_tuning_iterations", 100)
    _remember("_cuda_tunableop_{}_rotating_buffer_size", 0)
    _remember("_cuda_tunableop_{}_filename", "")
    provide(
        torch._C,
        _cuda_tunableop_is_enabled=returning(False),
        _cuda_tunableop_get_results=returning(()),
        _cuda_tunableop_get_validators=returning(()),
    )
