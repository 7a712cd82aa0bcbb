import time

import pytest
import torch

from torch_ampdev import ampdev


def test_a_stream_block_selects_and_restores(device):
    side = ampdev.Stream(1)
    assert side.device == torch.device(device, 1)
    assert side not in (ampdev.default_stream(1), ampdev.Stream(1))
    with ampdev.stream(side):
        assert (ampdev.current_device(), ampdev.current_stream()) == (1, side)
        assert torch.accelerator.current_stream() == side
        torch.ones(1, device=device).record_stream(side)
    assert ampdev.current_device() == 0
    assert ampdev.current_stream(1) == ampdev.default_stream(1)


def test_streams_wait_on_each_other():
    side = ampdev.Stream()
    side.wait_stream(ampdev.current_stream())
    event = side.record_event()
    ampdev.current_stream().wait_event(event)
    torch.accelerator.current_stream().wait_event(event)
    event.wait(side)
    side.synchronize()
    assert isinstance(event, ampdev.Event)
    assert event.query()
    assert side.query()


def test_events_measure_real_time():
    start, end = ampdev.Event(enable_timing=True), ampdev.Event(enable_timing=True)
    began = time.monotonic()
    start.record()
    time.sleep(0.01)
    end.record()
    end.synchronize()
    assert 10 <= start.elapsed_time(end) <= (time.monotonic() - began) * 1000


def test_timing_needs_timed_and_recorded_events():
    untimed, timed = ampdev.Event(), ampdev.Event(enable_timing=True)
    untimed.record()
    with pytest.raises((RuntimeError, ValueError), match="enable_timing=True"):
        untimed.elapsed_time(untimed)
    with pytest.raises((RuntimeError, ValueError), match="must be recorded"):
        timed.elapsed_time(timed)


@pytest.mark.parametrize(("asked", "granted"), [(5, 0), (0, 0), (-1, -1), (-3, -3), (-100, -3)])
def test_a_stream_gets_the_priority_that_an_h100_grants(asked, granted):
    with ampdev.stream(ampdev.Stream(priority=asked)):
        assert ampdev.current_stream().priority == granted


def test_streams_and_recorded_events_have_handles():
    side = ampdev.Stream()
    assert side.__cuda_stream__() == (0, side._as_parameter_.value) != (0, None)
    assert ampdev.Event().cuda_event == 0 != side.record_event().cuda_event
