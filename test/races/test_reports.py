import inspect
import re

import pytest
import torch
from support import run_python

from torch_ampdev import HazardWarning, ampdev


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def test_a_report_names_both_ops_their_streams_and_lines(device, ready, side, hazards):
    (x,) = ready(1)
    with hazards() as texts:
        first = next_line()
        torch.nn.init.normal_(x)
        with ampdev.stream(side):
            second = next_line()
            x.sum()
    assert texts[0].splitlines()[1:3] == [
        f"  first:  aten::normal_ writes it on the default stream of {device}:0, at {first}",
        f"  second: aten::sum reads it on stream {side.stream_id} of {device}:0, at {second}",
    ]


def test_an_op_of_backward_has_the_line_that_called_it(ready, side, hazards):
    (weight,) = ready(1)
    loss = weight.requires_grad_().square().sum()
    with hazards() as texts:
        line = next_line()
        loss.backward()
        with ampdev.stream(side):
            weight.grad.sum()
    assert texts[0].splitlines()[1].endswith(line)


def test_in_strict_mode_the_second_op_raises(ready, side, strict):
    (x,) = ready(1)
    x.zero_()
    with ampdev.stream(side), pytest.raises(HazardWarning, match="wait_stream"):
        x.sum()


@pytest.mark.parametrize("use", [torch.sum, torch.Tensor.numpy, torch.Tensor.zero_, torch.clone])
def test_in_strict_mode_the_hosts_op_raises_and_changes_nothing(ready, strict, use):
    target = ready(1)[0].to("cpu", non_blocking=True)
    with pytest.raises(HazardWarning, match="on the host"):
        use(target)
    ampdev.synchronize()
    assert target.sum() == 64
    use(target)
    leaf = torch.ones(1, requires_grad=True)
    torch._neg_view(leaf).resolve_neg().clone().sum().backward()
    assert leaf.grad == -1


LATE_STREAM = """
    import warnings, torch, torch_ampdev
    from torch_ampdev import ampdev, device_type
    warnings.simplefilter("always")

    def time(wait):
        start, end = ampdev.Event(enable_timing=True), ampdev.Event(enable_timing=True)
        start.record()
        for _ in range(LAUNCHES):
            x.add_(1)
        end.record()
        wait()
        start.elapsed_time(end)

    x, y = torch.zeros(2, 4, device=device_type)
    time(x.cpu)
    time(ampdev.synchronize)
    time(lambda: None)
    y.fill_(1)
    y.cpu()
    x.fill_(1)
    with ampdev.stream(ampdev.Stream()):
        y.sum()
        x.sum()
"""


def test_what_came_before_the_second_stream_counts():
    errors = run_python(LATE_STREAM.replace("LAUNCHES", "1")).stderr
    timing, race = errors.split("HazardWarning: ")[1:]
    assert "elapsed_time" in timing
    assert re.search(r"fill_ writes it on the default stream.*:21\n.*sum.*:24", race)


@pytest.mark.slow
def test_a_long_run_on_one_stream_still_has_its_timers_checked():
    errors = run_python(LATE_STREAM.replace("LAUNCHES", "2000")).stderr
    assert errors.count("second: elapsed_time") == 1


@pytest.mark.slow
def test_the_checker_can_be_turned_off():
    run_python(LATE_STREAM.replace("LAUNCHES", "1"), AMPDEV_CHECK_RACES=" Off", AMPDEV_STRICT="1")
