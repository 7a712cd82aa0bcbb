"""What a process hands to `ampdev fit`, and what `--json` holds for each of its devices."""

from typing import Literal, TypedDict, get_args

Kind = Literal["weights", "gradients", "optimizer state", "activations", "workspace"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Phase = Literal["setup", "forward", "backward", "optimizer step"]


class Moment(TypedDict):
    step: int  # From 1.
    phase: Phase
    module: str | None
    line: str | None


class Holder(TypedDict):
    name: str
    bytes: int
    kind: Kind  # Of most of them.


class Input(TypedDict):
    name: str
    shape: list[int]
    dtype: str


class Point(TypedDict):
    """The most that was in use during a stretch of allocations and frees."""

    step: int
    allocated: int
    reserved: int


class Measurement(TypedDict):
    """Of one device in one process. Sizes are in bytes."""

    process: str
    device: int
    card: str
    uuid: str
    total: int
    context: int
    peak_allocated: int
    peak_reserved: int
    peak_at: Moment
    out_of_memory_at: Moment | None
    kinds: dict[Kind, int]
    modules: list[Holder]
    lines: list[Holder]
    inputs: list[Input]
    bounds: list[str]
    steps: int
    was_stopped: bool
    start_time: float
    end_time: float
    timeline: list[Point]
