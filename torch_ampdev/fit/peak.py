"""Follows one device's allocations, and keeps the blocks that made up its peak."""

import collections
import dataclasses
from collections.abc import Callable

from torch_ampdev.fit.measurement import Holder, Kind, Point
from torch_ampdev.fit.sites import Site

_MOST_POINTS = 1000
_MOST_HOLDERS = 5


@dataclasses.dataclass(slots=True)
class Block:
    size: int
    number: int
    site: Site
    kind: Kind
    module: str | None


class Peak:
    """A block's kind may be learnt after the peak, so the blocks are summed only at the end."""

    def __init__(self) -> None:
        self.allocated = self.reserved = 0
        self.site: Site | None = None
        self.out_of_memory_site: Site | None = None
        self.timeline: list[Point] = []
        self.live: dict[int, Block] = {}  # By address.
        self._freed_since: list[Block] = []
        self._now = self._events = self._peak_event = 0
        self._events_per_point = 1
        self._step = 1

    def allocate(
        self, address: int, size: int, reserved: int, site: Site, is_workspace: bool
    ) -> None:
        kind = "workspace" if is_workspace else site.kind
        self.live[address] = Block(size, self._events, site, kind, site.module)
        self._now += size
        self._step = site.step
        if self._now > self.allocated:
            self.allocated, self.site, self._peak_event = self._now, site, self._events
            self._freed_since.clear()
        self._advance(reserved)

    def free(self, address: int, reserved: int) -> None:
        if (block := self.live.pop(address, None)) is None:
            return
        self._now -= block.size
        if block.number <= self._peak_event:
            self._freed_since.append(block)
        self._advance(reserved)

    def blocks(self) -> list[Block]:
        still_live = (block for block in self.live.values() if block.number <= self._peak_event)
        return [*self._freed_since, *still_live]

    def _advance(self, reserved: int) -> None:
        self.reserved = max(self.reserved, reserved)
        point = Point(step=self._step, allocated=self._now, reserved=reserved)
        if self._events % self._events_per_point:
            point = _higher(self.timeline.pop(), point)
        elif len(self.timeline) == _MOST_POINTS:
            self.timeline = list(map(_higher, self.timeline[::2], self.timeline[1::2]))
            self._events_per_point *= 2
        self.timeline.append(point)
        self._events += 1


def _higher(first: Point, second: Point) -> Point:
    return Point(
        step=second["step"],
        allocated=max(first["allocated"], second["allocated"]),
        reserved=max(first["reserved"], second["reserved"]),
    )


def largest_holders(blocks: list[Block], name_of: Callable[[Block], str | None]) -> list[Holder]:
    sizes = collections.defaultdict[str, collections.Counter[Kind]](collections.Counter)
    for block in blocks:
        if name := name_of(block):
            sizes[name][block.kind] += block.size
    holders = [
        Holder(name=name, bytes=kinds.total(), kind=kinds.most_common(1)[0][0])
        for name, kinds in sizes.items()
    ]
    return sorted(holders, key=lambda holder: -holder["bytes"])[:_MOST_HOLDERS]
