"""Work that is spread over several streams."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch_ampdev.ampdev.streams import Stream, current_stream, stream

Result = TypeVar("Result")


def execute_on_streams(
    streams: Sequence[Stream], fn: Callable[..., Result], *inputs: Sequence[Any]
) -> list[Result]:
    """Call `fn` on each stream with its items of `inputs`, between the current stream's work."""
    if not streams or {len(items) for items in inputs} != {len(streams)}:
        raise ValueError(
            "execute_on_streams takes one or more streams, and one or more sequences that have "
            "an item for each."
        )
    caller, results = current_stream(), []
    for side in streams:
        side.wait_stream(caller)
    try:
        for side, *arguments in zip(streams, *inputs, strict=True):
            with stream(side):
                results.append(fn(*arguments))
    finally:
        for side in streams:
            caller.wait_stream(side)
    return results
