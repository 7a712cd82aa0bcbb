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


LATE_STREAM = """\
    import torch, torch_ampdev
    x = torch.zeros(4, device=torch_ampdev.device_type)
    with torch.Stream(x.device):
        x.sum()
"""


@pytest.mark.slow
def test_a_small_program_has_lines_from_before_its_second_stream():
    errors = run_python(LATE_STREAM).stderr
    assert re.search(r"zero_ writes it on the default stream.*:2\n.*sum.*:4", errors)


@pytest.mark.slow
def test_the_checker_can_be_turned_off():
    run_python(LATE_STREAM, AMPDEV_CHECK_RACES=" Off", AMPDEV_STRICT="1")


UNWATCHED = """
    import os, warnings, torch, torch_ampdev
    from torch_ampdev import ampdev, device_type as device

    def find_races(source):
        x, y = torch.ones(4, 4, device=device), torch.ones(4, 4, device=device)
        rows = torch.tensor([0], device=device)
        for _ in range(1000):
            y.add_(1)
        names = {"x": x, "y": y, "rows": rows, "event": ampdev.Event()} | globals()
        with warnings.catch_warnings(record=True) as caught:
            exec(source, names)
            with ampdev.stream(ampdev.Stream()):
                names["event"].wait()
                names["x"].sum()
        return [str(warning.message).split("first:")[1].split()[0] for warning in caught]

    for source in SOURCES:
        if not os.fork():  # Each needs a process that has had one stream.
            print(find_races(source), flush=True)
            os._exit(0)
        os.wait()
"""
TIMERS = "a, b = ampdev.Event(True), ampdev.Event(True); a.record(); [y + 1 for _ in range(20)]; "
FIRST_OPS = {
    "x = y @ y": ["aten::mm"],
    "x = y + 1; y.zero_()": ["aten::add"],
    "x[1].zero_()": ["aten::zero_"],
    "x.copy_(y)": ["aten::copy_"],
    "x = y.half()": ["aten::copy_"],
    "x = torch.cat([y, y])": ["aten::cat"],
    "x.zero_(); y[0, 0].item()": [],
    "x.zero_(); y.nonzero()": [],
    "x.zero_(); y.cpu()": [],
    "x.copy_(torch.ones(4, 4).half())": [],
    "x.zero_(); ampdev.synchronize()": [],
    "x.zero_(); event.record()": [],
    "x[0].zero_(); x = x[1]": [],
    "x.index_copy_(0, rows, y[:1]); x = x[1]": [],
    "y + 1; x = torch.empty_like(y)": [],
    TIMERS + "b.record(); y.cpu(); a.elapsed_time(b)": [],
    TIMERS + "b.record(); a.elapsed_time(b)": ["the"],
}


def test_a_long_run_on_one_stream_keeps_its_last_writes():
    lines = run_python(UNWATCHED.replace("SOURCES", repr(list(FIRST_OPS)))).stdout.splitlines()
    assert dict(zip(FIRST_OPS, map(eval, lines), strict=True)) == FIRST_OPS
