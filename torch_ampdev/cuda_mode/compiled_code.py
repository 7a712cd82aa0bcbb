"""Compiled CUDA: building it is refused, and a loaded library's CPU kernels stand in for it."""

import functools
import inspect
from types import ModuleType
from typing import Any, NoReturn

import torch

from torch_ampdev._compat.patching import provide, replace
from torch_ampdev._import_hooks import when_imported
from torch_ampdev._native import _C


def install() -> None:
    provide(torch._C, _cuda_jiterator_compile_and_launch_kernel=_refuse)
    replace(torch.cuda, _compile_kernel=_refuse)
    when_imported("torch.utils.cpp_extension", _refuse_cuda_extensions)
    _cover_loaded_kernels()


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "Compiled CUDA kernels cannot run here, on torch_ampdev's emulated GPU. Use the library's "
        "plain PyTorch path, a Triton kernel, or a C++ extension with a CPU kernel."
    )


def _refuse_cuda_extensions(module: ModuleType) -> None:
    """Refuse before anything looks for nvcc, so that the message is the same without it."""
    build = module._jit_compile

    @functools.wraps(build)
    def build_without_cuda(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        if given["with_cuda"] or any(map(module._is_cuda_file, given["sources"])):
            _refuse()
        return build(*args, **kwargs)

    join_cuda_home = module._join_cuda_home

    def path_in_toolkit(*args: Any, **kwargs: Any) -> str:
        """Without a toolkit torch would ask for one, which would not help."""
        return (_refuse if module.CUDA_HOME is None else join_cuda_home)(*args, **kwargs)

    replace(
        module,
        _join_cuda_home=path_in_toolkit,
        _jit_compile=build_without_cuda,
        CUDAExtension=_refuse,
        # BuildExtension calls these for CUDA sources in any other kind of extension.
        _check_cuda_version=_refuse,
        _get_cuda_arch_flags=_refuse,
    )


def _cover_loaded_kernels() -> None:
    load_library = type(torch.ops).load_library

    def load_library_without_cuda_kernels(*args: Any, **kwargs: Any) -> None:
        registered = torch._C._dispatch_get_registrations_for_dispatch_key
        before = set(registered("CUDA"))
        load_library(*args, **kwargs)
        _C.cover_cuda_kernels([name for name in registered("CUDA") if name not in before])

    replace(type(torch.ops), load_library=load_library_without_cuda_kernels)
