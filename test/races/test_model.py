"""Random programs, against a model that keeps every access and a set of all that precedes each."""

import collections
import random

import pytest
import torch

from torch_ampdev import ampdev

SIZE = 48


class Model:
    def __init__(self):
        self.accesses = []
        self.before = collections.defaultdict(set)  # For each stream, event, and the host.

    def order(self, later, earlier):
        self.before[later] = self.before[later] | self.before[earlier]

    def run(self, stream, reads, writes):
        """Whether it races."""
        self.order(stream, "host")
        races = any(
            number not in self.before[stream] and (written & (reads | writes) or read & writes)
            for number, (read, written) in enumerate(self.accesses)
        )
        self.before[stream].add(len(self.accesses))
        self.accesses.append((reads, writes))
        return races


def pick_view(rng, buffer, shape, is_written):
    """It, and the elements that it has."""
    while True:
        strides = [rng.choice([0, 1, 1, 2, 3, 4, 6, 8, 12]) for _ in shape]
        reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if reach >= SIZE:
            continue
        layout = shape, strides, rng.randrange(SIZE - reach)
        places = torch.arange(SIZE).as_strided(*layout).flatten().tolist()
        if not is_written or len(set(places)) == len(places):
            return buffer.as_strided(*layout), {(id(buffer), place) for place in places}


def pick_run(rng, buffer, length):
    start = rng.randrange(SIZE - length)
    return buffer[start : start + length], {(id(buffer), start + i) for i in range(length)}


def take_step(rng, model, streams, events, buffers, pinned):
    """Whether the model finds a race in it."""
    stream, other = rng.sample(streams, 2)
    event, kind = rng.choice(events), rng.randrange(14)
    source, target = rng.sample(buffers, 2)
    shape = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    with ampdev.stream(stream):
        if kind < 4:
            read, reads = pick_view(rng, source, shape, is_written=False)
            written, writes = pick_view(rng, target, shape, is_written=True)
            written.copy_(read)
            return model.run(stream, reads, writes)
        if kind < 7:
            source, target = rng.sample([source, pinned], 2)
            (read, reads), (written, writes) = (pick_run(rng, b, 6) for b in (source, target))
            written.copy_(read, non_blocking=kind < 6)
            races = model.run(stream, reads, writes)
            if kind == 6:
                model.order("host", stream)
            return races
    if kind < 9:
        view, places = pick_view(rng, pinned, shape[:2], is_written=True)
        view.add_(1) if kind == 7 else view.sum()
        return model.run("host", places, places if kind == 7 else set())
    if kind == 9:
        stream.wait_stream(other)
        model.order(stream, other)
    elif kind == 10:
        event.record(stream)
        model.before[event] = set(model.before[stream])
    elif kind == 11:
        event.wait(stream)
        model.order(stream, event)
    else:
        awaited = rng.choice([event, stream])
        awaited.synchronize() if kind == 12 else awaited.query()
        model.order("host", awaited)
    return False


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_models_races_are_reported(device, hazards, seed):
    rng, model = random.Random(seed), Model()
    streams = [ampdev.default_stream(), ampdev.Stream(), ampdev.Stream(priority=-1)]
    events = [ampdev.Event(), ampdev.Event()]
    buffers = [torch.zeros(SIZE, device=device) for _ in range(3)]
    pinned = torch.zeros(SIZE).pin_memory()
    ampdev.synchronize()
    outcomes = set()
    for step in range(150):
        with hazards() as texts:
            races = take_step(rng, model, streams, events, buffers, pinned)
        assert bool(texts) == races, (step, texts)
        outcomes.add(races)
    assert outcomes == {False, True}
