"""Tries bad calls in a forked process, and reports those that kill it or never return.

It runs in a fresh interpreter, since a process that has used the device cannot fork. Each tensor
ends at pages that cannot be touched, so that a silent read or write past its end is a crash too.
"""

import contextlib
import ctypes
import itertools
import mmap
import os
import signal
import warnings
from collections import Counter
from random import Random

import torch
from bad_arguments.mistakes import bad_calls, is_dense
from torch.utils._pytree import tree_map_only

import torch_ampdev

SECONDS_FOR_A_CALL = 3  # Of processor time, so that a busy machine does not look like a hang.
FAULTS_FOR_AN_EXAMPLE = 6
DEVICE = torch.device(torch_ampdev.device_type, 0)
# A GPU too takes these on the CPU.
ON_CPU = ("batch_sizes", "input_lengths", "target_lengths")


class GuardedMemory:
    """Device memory is host memory, so a device tensor can lie in pages that are mapped here."""

    SLOTS, ROOM = 64, 1 << 22

    def __init__(self):
        self.pages = mmap.mmap(-1, 2 * self.ROOM * self.SLOTS, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))
        self.ends = [start + (2 * slot + 1) * self.ROOM for slot in range(self.SLOTS)]
        for end in self.ends:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), self.ROOM, 0) == 0

    def place(self, call):
        ends = iter(self.ends)

        def move(value):
            if isinstance(value, list | tuple):
                return [move(item) for item in value]
            if not is_dense(value) or value.numel() == 0:
                return value.to(DEVICE) if isinstance(value, torch.Tensor) else value
            shape, strides = value.shape, value.stride()
            last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
            size = (last + 1) * value.itemsize
            assert size <= self.ROOM
            start = ctypes.memmove(next(ends) - size, value.data_ptr(), size)
            storage = torch._C._construct_storage_from_data_pointer(start, DEVICE, size)
            return torch.empty(0, dtype=value.dtype, device=DEVICE).set_(storage, 0, shape, strides)

        return {name: value if name in ON_CPU else move(value) for name, value in call.items()}


def find_op(name):
    namespace, _, name = name.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def spell(value):
    def spell_tensor(tensor):
        facts = [str(tensor.dtype).removeprefix("torch."), str(list(tensor.shape))]
        if is_dense(tensor) and not tensor.is_contiguous():
            facts.append(f"strides {list(tensor.stride())}")
        if tensor.dtype in (torch.int32, torch.int64) and tensor.numel():
            facts.append(f"{tensor.min()}..{tensor.max()}")
        return " ".join(facts)

    return str(tree_map_only(torch.Tensor, spell_tensor, value)).replace("'", "")


def calls_of(name, good):
    """The first is the good call itself."""
    return itertools.chain([good], bad_calls(good, Random(name)))


def work(examples, place):
    """Goes on from `place`, an example and one of its calls, and keeps that up to date."""
    memory = GuardedMemory()
    while place[0] < len(examples):
        name, good = examples[place[0]]
        op = find_op(name)
        for call in itertools.islice(calls_of(name, good), place[1], None):
            signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_CALL)
            placed = memory.place(call)
            with contextlib.suppress(Exception):
                op(**placed)
            place[1] += 1
        place[0], place[1] = place[0] + 1, 0


def faults(examples):
    """`examples` are pairs of an overload's name and a good call of it, on the CPU."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    place = memoryview(mmap.mmap(-1, 16)).cast("q")  # Shared with the workers.
    counts = Counter()
    while place[0] < len(examples):
        if (worker := os.fork()) == 0:
            work(examples, place)
            os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]):
            assert code < 0, "The worker itself failed."
            name, good = examples[place[0]]
            call = next(itertools.islice(calls_of(name, good), place[1], None))
            wrong = {key: value for key, value in call.items() if spell(value) != spell(good[key])}
            fate = "hangs" if -code == signal.SIGPROF else f"dies of {signal.Signals(-code).name}"
            yield f"{name} {fate} given {spell(wrong)} in {spell(good)}"
            counts[place[0]] += 1
            is_enough = counts[place[0]] == FAULTS_FOR_AN_EXAMPLE
            place[0], place[1] = (place[0] + 1, 0) if is_enough else (place[0], place[1] + 1)
