"""Recording the ledger's history through `torch.cuda.memory`."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ampdev._compat.patching import provide
from torch_ampdev._native import _C
from torch_ampdev.ampdev.snapshots import ACTIONS, Entry, memory_snapshot, take_snapshot

# In the order of its enum in C++.
_CONTEXTS = (None, "state", "alloc", "all")


class _Recorder:
    is_on = False
    metadata = ""

    def record(
        self,
        enabled: str | None,
        context: str | None,
        stacks: str,
        max_entries: int,
        clear_history: bool = False,
        compile_context: bool = False,
        global_record_annotations: bool = False,
        skip_actions: Sequence[str] = (),
        *_: Any,
    ) -> None:
        _check_choice("enabled", enabled, (None, "state", "all"))
        _check_choice("context", context, _CONTEXTS)
        _check_choice("stacks", stacks, ("python", "all"))
        for action in skip_actions:
            _check_choice("each of skip_actions", action, ACTIONS)
        if max_entries < 0:
            raise ValueError(f"max_entries is {max_entries}, but it cannot be negative.")
        if enabled == "state":
            max_entries, context = 1, context and "state"
        skipped = sum(1 << ACTIONS.index(action) for action in set(skip_actions))
        torch.cuda.init()
        self.is_on = enabled is not None
        _C.record_history(self.is_on, _CONTEXTS.index(context), max_entries, skipped, clear_history)

    def record_by_flags(
        self,
        enabled: bool,
        with_stacks: bool,
        max_entries: int,
        with_stacks_in_events: bool,
        with_cpp_frames: bool,
        *others: Any,
    ) -> None:
        context = ("alloc" if with_stacks_in_events else "state") if with_stacks else None
        self.record("all" if enabled else None, context, "python", max_entries, *others)

    def set_metadata(self, text: str) -> None:
        _C.set_history_metadata(text)
        self.metadata = text


def install() -> None:
    recorder = _Recorder()
    provide(
        torch._C,
        _cuda_record_memory_history=recorder.record,
        _cuda_record_memory_history_legacy=recorder.record_by_flags,
        _cuda_isHistoryEnabled=lambda: recorder.is_on,
        _cuda_setMemoryMetadata=recorder.set_metadata,
        _cuda_getMemoryMetadata=lambda: recorder.metadata,
        _cuda_memorySnapshot=take_snapshot,
        _cuda_allocationTraceback=_allocation_traceback,
    )


def _check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise RuntimeError(f"expected {name} to be one of {choices}, but got {value!r}")


def _allocation_traceback(data_ptr: int) -> list[Entry] | None:
    address = _C.ledger_address_of_data(data_ptr)
    blocks = (block for segment in memory_snapshot() for block in segment["blocks"])
    return next((block["frames"] or None for block in blocks if block["address"] == address), None)
