"""Devices, streams and generators behind `torch.cuda`.

Where it can, this supplies the `torch._C._cuda_*` function, and torch's own Python stays in charge.
"""

import types

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.cuda import skip_capability_check
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C
from torch_ampdev.ampdev.devices import _exchange_device

# Programs parse `torch.version.cuda`, which a CPU build leaves as None.
_CUDA_VERSION = (12, 8)

_nothing = returning(None)  # For requests that have no meaning when ops are synchronous.


def install() -> None:
    if torch.cuda.is_initialized():
        raise ImportError(
            "CUDA mode cannot start, because this process is already using a real GPU. Import "
            "torch_ampdev before the first use of CUDA, or start the program with `ampdev run`."
        )
    _install_build_facts()
    _install_devices()
    _install_streams()
    _install_generators()
    _install_monitoring()
    _install_markers()


def _install_build_facts() -> None:
    if torch.version.cuda is None:
        replace(torch.version, cuda="{}.{}".format(*_CUDA_VERSION))
        provide(
            torch._C,
            _cuda_getCompiledVersion=returning(_CUDA_VERSION[0] * 1000 + _CUDA_VERSION[1] * 10),
        )
    replace(
        torch._C,
        _has_cuda=True,
    )
    provide(torch._C, _cuda_getArchFlags=returning(" ".join(ampdev.get_arch_list())))
    skip_capability_check()
    # With no CUPTI, torch's profilers fall back on timing each op with events.
    replace(
        torch.autograd,
        torch.autograd.profiler,
        _supported_activities=lambda *_, **__: {torch.profiler.ProfilerActivity.CPU},
    )


def _install_devices() -> None:
    provide(
        torch._C,
        _cuda_isInBadFork=_C.is_in_bad_fork,
        _cuda_hasPrimaryContext=lambda index: ampdev.is_initialized(),
        _cuda_getDevice=_C.current_device,
        _cuda_setDevice=ampdev.set_device,
        _cuda_exchangeDevice=_exchange_device,
        _cuda_maybeExchangeDevice=_exchange_device,
        _cuda_canDeviceAccessPeer=ampdev.can_device_access_peer,
        _cuda_synchronize=ampdev.synchronize,
        _cuda_sleep=ampdev._sleep,
        _cuda_ipc_collect=_C.ipc_collect,
        _cuda_get_sync_debug_mode=ampdev.get_sync_debug_mode,
        _cuda_set_sync_debug_mode=ampdev.set_sync_debug_mode,
    )
    replace(
        torch.cuda,
        _is_in_bad_fork=_C.is_in_bad_fork,
        _exchange_device=_exchange_device,
        # Dynamo keys its handlers by function, so these two must not be the same one.
        _maybe_exchange_device=lambda index: _exchange_device(index),
        _CudaDeviceProperties=ampdev.DeviceProperties,
    )


def _install_streams() -> None:
    def identify(stream: torch.Stream) -> tuple[int, int, int]:
        return stream.stream_id, stream.device_index, stream.device_type

    def index_or_current(index: int) -> int | None:
        return None if index < 0 else index

    provide(
        torch._C,
        _cuda_getCurrentStream=lambda i: identify(ampdev.current_stream(index_or_current(i))),
        _cuda_getDefaultStream=lambda i: identify(ampdev.default_stream(index_or_current(i))),
        _cuda_getCurrentRawStream=lambda i: ampdev.current_stream(index_or_current(i)).cuda_stream,
        _cuda_getStreamFromExternal=lambda handle, i: identify(ampdev.ExternalStream(handle, i)),
        _cuda_setStream=lambda **identity: ampdev.set_stream(ampdev.Stream(**identity)),
    )
    replace(
        torch.cuda,
        torch.cuda.streams,
        Stream=ampdev.Stream,
        ExternalStream=ampdev.ExternalStream,
        Event=ampdev.Event,
    )


def _install_generators() -> None:
    # torch puts seeding off until first use, which would hide it from `torch.ampdev`. Ours is as
    # safe before a fork, and has already taken up any earlier torch.manual_seed.
    seeding = ("manual_seed", "manual_seed_all", "seed", "seed_all")
    replace(torch.cuda, torch.cuda.random, **{name: getattr(ampdev, name) for name in seeding})
    replace(
        torch.cuda,
        default_generators=ampdev.default_generators,
        _lazy_seed_tracker=type(torch.cuda._lazy_seed_tracker)(),
    )


def _install_monitoring() -> None:
    names = (
        "device_memory_used",
        "clock_rate",
        "utilization",
        "memory_usage",
        "temperature",
        "power_draw",
    )
    replace(torch.cuda, **{name: getattr(ampdev, name) for name in names})
    replace(torch.cuda, torch.cuda.memory, list_gpu_processes=ampdev.list_gpu_processes)


def _install_markers() -> None:
    nvtx = ampdev.nvtx
    library = types.SimpleNamespace(
        rangePushA=nvtx.range_push,
        rangePop=nvtx.range_pop,
        rangeStartA=nvtx.range_start,
        rangeEnd=nvtx.range_end,
        markA=nvtx.mark,
        deviceRangeStart=_nothing,
        deviceRangeEnd=_nothing,
    )
    replace(torch.cuda.nvtx, _nvtx=library)
