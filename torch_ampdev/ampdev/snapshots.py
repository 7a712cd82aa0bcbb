"""The ledger's snapshots, in the form that torch's viewer reads."""

import re
from collections.abc import Callable
from typing import Any

from torch_ampdev._compat.cuda import EVENTS_NAME_THEIR_POOL
from torch_ampdev._native import _C
from torch_ampdev.ampdev.streams import STREAM_HANDLE_STEP

# Each is in the order of its enum in C++.
ACTIONS = (
    "alloc",
    "free_requested",
    "free_completed",
    "segment_alloc",
    "segment_free",
    "segment_map",
    "segment_unmap",
    "snapshot",
    "oom",
)
_STATES = ("inactive", "active_allocated", "active_pending_free")

Entry = dict[str, Any]
_FindFrames = Callable[[int], list[Entry]]


def memory_snapshot(
    mempool_id: tuple[int, int] | None = None, include_traces: bool = True
) -> list[Entry]:
    """The segments of every device, or of one pool. They hold no events in either case."""
    return take_snapshot((*(mempool_id or (0, 0)), False))["segments"]


def take_snapshot(request: tuple[int, ...] | None = None) -> Entry:
    """`request` is a pool's id, and then whether to give the events."""
    request = request or (0, 0)
    pool, with_events = tuple(request[:2]), all(request[2:])
    segments, traces = [], []
    for device in range(_C.device_count()):
        views, events, stacks = _C.memory_snapshot(device, with_events)
        find_frames = _frame_finder(*stacks)
        segments += [_segment(device, find_frames, *view) for view in views]
        traces.append([_event(find_frames, *event) for event in events])
    return {
        "segments": [each for each in segments if pool in ((0, 0), each["segment_pool_id"])],
        "device_traces": traces,
        "allocator_settings": _allocator_settings(),
        "external_annotations": [],
    }


def _frame_finder(frames: list[tuple[str, int, str]], stacks: list[list[int]]) -> _FindFrames:
    """Entries share their lists and frames, which keeps the pickle small."""
    named = [{"filename": file, "line": line, "name": name} for file, line, name in frames]
    lists = [[named[index] for index in stack] for stack in stacks]
    return lambda number: lists[number] if number >= 0 else []


def _segment(
    device: int,
    find_frames: _FindFrames,
    stream: int,
    pool: tuple[int, int],
    is_small: bool,
    is_expandable: bool,
    stack: int,
    views: list[tuple[Any, ...]],
) -> Entry:
    blocks = [
        {
            "address": address,
            "size": size,
            "requested_size": requested,
            "state": _STATES[state],
            "frames": find_frames(block_stack),
        }
        | ({"workspace": purpose} if purpose else {})
        for address, size, requested, state, purpose, block_stack in views
    ]
    active = [block for block in blocks if block["state"] != "inactive"]
    return {
        "device": device,
        "address": blocks[0]["address"],
        "total_size": sum(block["size"] for block in blocks),
        "allocated_size": sum(b["size"] for b in active if b["state"] == "active_allocated"),
        "active_size": sum(block["size"] for block in active),
        "requested_size": sum(block["requested_size"] for block in active),
        "stream": stream * STREAM_HANDLE_STEP,
        "segment_type": "small" if is_small else "large",
        "segment_pool_id": pool,
        "is_expandable": is_expandable,
        "frames": find_frames(stack),
        "blocks": blocks,
    }


def _event(
    find_frames: _FindFrames,
    action: int,
    address: int,
    size: int,
    stream: int,
    pool: tuple[int, int],
    purpose: str | None,
    stack: int,
    microseconds: int,
    metadata: str,
) -> Entry:
    event = {
        "action": ACTIONS[action],
        "device_free" if ACTIONS[action] == "oom" else "addr": address,
        "size": size,
        "stream": stream * STREAM_HANDLE_STEP,
        "time_us": microseconds,
        "compile_context": "N/A",
        "user_metadata": metadata,
        "frames": find_frames(stack),
    }
    if EVENTS_NAME_THEIR_POOL:
        event["pool_id"] = pool
    if purpose:
        event["workspace"] = purpose
    return event


def _allocator_settings() -> Entry:
    text, is_expandable, max_split_size, threshold, divisions = _C.allocator_options()
    typed = dict(re.findall(r"(\w+)\s*:\s*(\w+)", text))
    switches = (
        "release_lock_on_cudamalloc",
        "pinned_use_cuda_host_register",
        "graph_capture_record_stream_reuse",
    )
    threads = typed.get("pinned_num_register_threads", "")
    return {
        "PYTORCH_CUDA_ALLOC_CONF": text,
        "max_split_size": max_split_size,
        "garbage_collection_threshold": threshold,
        "expandable_segments": is_expandable,
        "pinned_num_register_threads": int(threads) if threads.isdecimal() else 1,
        **{name: typed.get(name) == "True" for name in switches},
        "roundup_power2_divisions": {str(2**index): n for index, n in enumerate(divisions)},
    }
