import ctypes

import pytest
import torch

from torch_ampdev import ampdev


class HeapFigures(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def heap_bytes():
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("It needs glibc 2.33.")
    mallinfo.restype = HeapFigures
    counts = mallinfo().counts
    return counts[4] + counts[7]  # In use, in mappings of their own and in the arenas.


def test_the_checkers_memory_does_not_grow_in_a_loop_that_never_waits(device):
    main, steps = ampdev.current_stream(), 3000
    log, source = torch.zeros(steps, device=device), torch.ones(steps).pin_memory()
    for step in range(steps):
        if step == steps // 3:
            before = heap_bytes()
        with ampdev.stream(side := ampdev.Stream()):
            batch = source[step : step + 1 + step % 7].to(device, non_blocking=True)
        main.wait_stream(side)
        batch.record_stream(main)
        log[step] = batch.sum()
    assert heap_bytes() - before < 100_000  # One access takes about 100 bytes.
