import time

import pytest
import torch
from support import refused_on_a_gpu, run_python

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


def test_reprs_have_cudas_form(device):
    stream, event = ampdev.default_stream(1), ampdev.Event()
    assert repr(stream) == f"<torch.{device}.Stream device={device}:1 cuda_stream=0x0>"
    assert repr(event) == f"<torch.{device}.Event uninitialized>"
    assert event.device == (None if device == "cuda" else torch.device(device))
    event.record(stream)
    assert repr(event) == f"<torch.{device}.Event {event.cuda_event:#x}>"
    assert event.device == stream.device


def test_each_priority_has_32_streams():
    low, high = ({ampdev.Stream(priority=p) for _ in range(40)} for p in (0, -1))
    assert (len(low), len(high), len(low | high)) == (32, 32, 64)


def test_an_external_stream_is_one_of_ours():
    side = ampdev.Stream(1, priority=-3)
    assert ampdev.ExternalStream(side.cuda_stream, 1) == side
    with pytest.raises(NotImplementedError, match="0x7f0012345600 is not the cuda_stream"):
        ampdev.ExternalStream(0x7F0012345600)


def test_events_that_a_gpu_refuses():
    with refused_on_a_gpu("invalid argument"):
        ampdev.Event(enable_timing=True, interprocess=True).record()
    events = [ampdev.default_stream(i).record_event(ampdev.Event(True)) for i in (0, 1)]
    for event in events:
        event.synchronize()
    with refused_on_a_gpu("two events of one device"):
        events[0].elapsed_time(events[1])


@pytest.mark.parametrize("wait", [ampdev.synchronize, lambda: torch.ones(1).to(0)])
def test_a_sleep_takes_its_cycles_of_the_cards_clock(wait):
    start, end = ampdev.Event(enable_timing=True), ampdev.Event(enable_timing=True)
    began = time.monotonic()
    start.record()
    ampdev._sleep(ampdev.get_device_properties().clock_rate * 20)
    end.record()
    wait()
    assert end.query()
    assert 20 <= start.elapsed_time(end) <= (time.monotonic() - began) * 1000


@pytest.mark.slow
def test_a_sleep_keeps_its_stream_busy_and_those_that_wait_for_it():
    run_python("""
        import pytest, torch_ampdev
        from torch_ampdev import ampdev
        main, waiter, idle = ampdev.current_stream(), ampdev.Stream(), ampdev.Stream()
        before = main.record_event(ampdev.Event(enable_timing=True))
        ampdev._sleep(1 << 62)
        after = main.record_event(ampdev.Event(enable_timing=True))
        waiter.wait_event(after)
        assert [work.query() for work in (before, idle, ampdev.default_stream(1))] == [True] * 3
        assert [work.query() for work in (after, main, waiter)] == [False] * 3
        pytest.raises(RuntimeError, before.elapsed_time, after).match("must be completed")
    """)
