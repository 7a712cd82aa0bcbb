"""The backend name "nccl" in CUDA mode: gloo, registered for the device alone."""

import copy
import datetime
import itertools
import types
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import constants, distributed_c10d

from torch_ampdev._compat.cuda import provide_nccl
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C

_DEFAULT_TIMEOUT = datetime.timedelta(minutes=10)
# Programs compare this with 2.10 before they send bfloat16.
_VERSION = (2, 27, 5)

_stock_register_backend = dist.ProcessGroup._register_backend
# A group holds only the C++ part of its backend, and would give that back as gloo's.
_backends: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_uids = itertools.count()


class ProcessGroupNCCL(dist.ProcessGroupGloo):
    """Takes NCCL's arguments. Beyond the store and the ranks, gloo needs only the timeout."""

    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    class NCCLConfig(types.SimpleNamespace):
        pass

    class Options(dist.ProcessGroupGloo._Options):  # type: ignore[name-defined]
        def __init__(self, is_high_priority_stream: bool = False, **_: Any) -> None:
            super().__init__()
            self.is_high_priority_stream = is_high_priority_stream
            self.config = ProcessGroupNCCL.NCCLConfig()
            self._timeout = _DEFAULT_TIMEOUT

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            twin = type(self)(self.is_high_priority_stream)
            twin.config, twin._timeout = copy.copy(self.config), self._timeout
            return twin

    supports_coalescing = True
    get_build_nccl_version = get_runtime_nccl_version = staticmethod(returning(_VERSION))
    # These prepare or group NCCL's own calls, which gloo does not need.
    _group_start = _group_end = perform_nocolor_split = returning(None)
    _is_initialized = returning(True)

    def __init__(
        self, store: dist.Store, rank: int, size: int, options: Any = None, *_: Any, **__: Any
    ) -> None:
        options = options or self.Options()
        super().__init__(store, rank, size, options._timeout)
        super().options.global_ranks_in_group = options.global_ranks_in_group
        super().options.group_name = options.group_name
        self._options = options
        self._group_id = 0
        self.uid = next(_uids)

    @property
    def options(self) -> Any:
        return self._options

    def name(self) -> str:
        return "nccl"

    _get_backend_name = name

    def get_error(self) -> Any:
        return torch._C._distributed_c10d.ErrorType(_C.group_error(self._group_id))

    def _set_default_timeout(self, timeout: datetime.timedelta) -> None:
        super()._set_default_timeout(timeout)
        self._options._timeout = timeout

    def _add_ephemeral_timeout(self, timeout: datetime.timedelta) -> None:
        """NCCL takes the extension back after the next collective. This one stays."""
        self._set_default_timeout(self._options._timeout + timeout)


def _register_backend(group: Any, *args: Any, **kwargs: Any) -> None:
    _stock_register_backend(group, *args, **kwargs)
    for value in (*args, *kwargs.values()):
        if isinstance(value, ProcessGroupNCCL):
            _backends.setdefault(group, value)
            value._group_id = group._id()


def install() -> None:
    provide_nccl(ProcessGroupNCCL)
    replace(dist.ProcessGroup, _register_backend=_register_backend)
    replace(distributed_c10d, _NCCL_AVAILABLE=True)
    replace(constants, distributed_c10d, default_pg_nccl_timeout=_DEFAULT_TIMEOUT)
    major, minor, patch = _VERSION
    provide(
        torch._C,
        _nccl_version=returning(major << 32 | minor << 16 | patch),
        _nccl_version_suffix=returning(b""),
    )
