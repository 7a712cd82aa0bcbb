"""Streams and events: programs that race, their corrected twins, and facts of the API.

A program gets a `stall`, which keeps the current stream busy for long enough to make its race
certain, and says whether its result was right. Run this suite alone: other work disturbs it.
"""

import functools
import re
from functools import partial

import torch
from fidelity.kit import add, attempt, case

LONG = 150_000_000  # Clock cycles: about 80 ms.
SIZE = 32768  # Past the size of copy that the driver may read at once.


@functools.cache
def side(number=0):
    """The same few streams throughout, since many would share hardware queues and wait for each
    other."""
    return torch.cuda.Stream()


def main():
    return torch.cuda.default_stream()


def ready(*values):
    """Tensors of these values, with nothing pending."""
    tensors = [torch.full((SIZE,), float(value), device="cuda") for value in values]
    torch.cuda.synchronize()
    return tensors


def pinned(value):
    return torch.full((SIZE,), float(value)).pin_memory()


def holds(tensor, value):
    torch.cuda.synchronize()
    return bool((tensor == value).all())


def handover(stall, wait, writer=main, reader=side):
    x, y = ready(0, 0)
    with torch.cuda.stream(writer()):
        stall()
        x.fill_(1)
    wait(reader(), writer())
    with torch.cuda.stream(reader()):
        y.copy_(x)
    return holds(y, 1)


def no_wait(reader, writer):
    pass


def wait_stream(reader, writer):
    reader.wait_stream(writer)


def wait_too_early(stall, safe):
    x, y = ready(0, 0)
    event = main().record_event()
    stall()
    x.fill_(1)
    if safe:
        event.record()
    with torch.cuda.stream(side()):
        event.wait()
        y.copy_(x)
    return holds(y, 1)


def overwrite_while_read(stall, safe):
    x, y = ready(1, 0)
    with torch.cuda.stream(side()):
        stall()
        y.copy_(x)
    if safe:
        main().wait_stream(side())
    x.fill_(2)
    return holds(y, 1)


def chain_of_waits(stall):
    x, y = ready(0, 0)
    stall()
    x.fill_(1)
    side(1).wait_stream(main())
    side().wait_stream(side(1))
    with torch.cuda.stream(side()):
        y.copy_(x)
    return holds(y, 1)


def item_of_side_work(stall, safe):
    (x,) = ready(0)
    with torch.cuda.stream(side()):
        stall()
        x.fill_(1)
    with torch.cuda.stream(side() if safe else main()):
        return x[0].item() == 1


def download(stall, wait, make_target=pinned):
    (x,), target = ready(1), make_target(0)
    stall()
    target.copy_(x, non_blocking=True)
    wait(x)
    return bool((target == 1).all())


def download_with_to(stall, safe):
    (x,) = ready(0)
    x.to(
        "cpu", non_blocking=True
    )  # Leaves zeros in the cached pinned block that the next copy gets.
    torch.cuda.synchronize()
    x.fill_(1)
    stall()
    target = x.to("cpu", non_blocking=True)
    if safe:
        torch.cuda.synchronize()
    return bool((target == 1).all())


def pageable(value):
    return torch.full((SIZE,), float(value))


def upload_then_reuse(stall, make_source=pinned, non_blocking=True, wait=False):
    (x,), source = ready(0), make_source(1)
    stall()
    x.copy_(source, non_blocking=non_blocking)
    if wait:
        main().record_event().synchronize()
    source.fill_(2)
    return holds(x, 1)


def upload_then_free(stall):
    (x,) = ready(0)
    stall()
    x.copy_(pinned(1), non_blocking=True)
    pinned(2)
    return holds(x, 1)


def free_while_read(stall, protect):
    x, y = ready(1, 0)
    with torch.cuda.stream(side()):
        stall()
        y.copy_(x)
    protect(x)
    del x
    _others = [torch.full((SIZE,), 2.0, device="cuda") for _ in range(8)]
    return holds(y, 1)


def prefetcher(stall, slow, wait=True, record=True):
    """Uploads each batch on a side stream, and adds it to a total on the default one."""
    (total,), batches = ready(0), [pinned(value) for value in (1, 10, 100)]
    with torch.cuda.stream(side()):
        ready(0, 0, 0, 0)  # The blocks that the batches will get hold zeros.
    for source in batches:
        with torch.cuda.stream(side()):
            if slow == "upload":
                stall()
            batch = source.to("cuda", non_blocking=True)
        if wait:
            main().wait_stream(side())
        if record:
            batch.record_stream(main())
        if slow == "step":
            stall()
        total += batch
    return holds(total, 111)


def backward_on_a_side_stream(stall, call_on_side, wait):
    weight, gradient, seen = ready(1, 0, 0)
    with torch.cuda.stream(side()):
        weight.requires_grad_().grad = gradient
        scaled = weight * 3
        scaled.register_hook(lambda _: stall())
        loss = scaled.sum()
    torch.cuda.synchronize()
    with torch.cuda.stream(side() if call_on_side else main()):
        loss.backward()
    if wait:
        main().wait_stream(side())
    seen.copy_(weight.grad)
    return holds(seen, 3)


PROGRAMS = {
    "racy_default_to_side": partial(handover, wait=no_wait),
    "safe_default_to_side": partial(handover, wait=wait_stream),
    "racy_side_to_default": partial(handover, wait=no_wait, writer=side, reader=main),
    "safe_side_to_default": partial(handover, wait=wait_stream, writer=side, reader=main),
    "racy_side_to_side": partial(handover, wait=no_wait, writer=partial(side, 1)),
    "safe_side_to_side": partial(handover, wait=wait_stream, writer=partial(side, 1)),
    "racy_wait_in_the_wrong_direction": partial(
        handover, wait=lambda reader, writer: writer.wait_stream(reader)
    ),
    "racy_synchronize_the_wrong_stream": partial(
        handover, wait=lambda reader, writer: reader.synchronize()
    ),
    "safe_synchronize_the_writer": partial(
        handover, wait=lambda reader, writer: writer.synchronize()
    ),
    "safe_synchronize_the_device": partial(
        handover, wait=lambda reader, writer: torch.cuda.synchronize()
    ),
    "racy_event_never_recorded": partial(
        handover, wait=lambda reader, writer: reader.wait_event(torch.cuda.Event())
    ),
    "safe_event_recorded": partial(
        handover, wait=lambda reader, writer: reader.wait_event(writer.record_event())
    ),
    "racy_event_recorded_too_early": partial(wait_too_early, safe=False),
    "safe_event_recorded_again": partial(wait_too_early, safe=True),
    "safe_chain_of_waits": chain_of_waits,
    "racy_overwrite_while_read": partial(overwrite_while_read, safe=False),
    "safe_overwrite_while_read": partial(overwrite_while_read, safe=True),
    "racy_item_of_side_work": partial(item_of_side_work, safe=False),
    "safe_item_of_side_work": partial(item_of_side_work, safe=True),
    "racy_download": partial(download, wait=lambda x: None),
    "safe_download_then_synchronize": partial(download, wait=lambda x: main().synchronize()),
    "safe_download_then_item": partial(download, wait=lambda x: x[0].item()),
    "safe_download_to_pageable": partial(download, wait=lambda x: None, make_target=pageable),
    "racy_download_with_to": partial(download_with_to, safe=False),
    "safe_download_with_to": partial(download_with_to, safe=True),
    "racy_pinned_buffer_reused": upload_then_reuse,
    "safe_pinned_buffer_reused_after_an_event": partial(upload_then_reuse, wait=True),
    "safe_pinned_buffer_reused_after_a_blocking_copy": partial(
        upload_then_reuse, non_blocking=False
    ),
    "safe_pageable_buffer_reused": partial(upload_then_reuse, make_source=pageable),
    "safe_pinned_buffer_freed": upload_then_free,
    "racy_free_while_read": partial(free_while_read, protect=lambda x: None),
    "safe_free_after_record_stream": partial(
        free_while_read, protect=lambda x: x.record_stream(side())
    ),
    "safe_free_after_wait_stream": partial(
        free_while_read, protect=lambda x: main().wait_stream(side())
    ),
    "racy_prefetcher_without_wait": partial(prefetcher, slow="upload", wait=False),
    "safe_prefetcher_with_slow_uploads": partial(prefetcher, slow="upload"),
    "racy_prefetcher_without_record_stream": partial(prefetcher, slow="step", record=False),
    "safe_prefetcher_with_slow_steps": partial(prefetcher, slow="step"),
    "racy_backward_called_on_a_side_stream": partial(
        backward_on_a_side_stream, call_on_side=True, wait=False
    ),
    "safe_backward_called_on_a_side_stream": partial(
        backward_on_a_side_stream, call_on_side=True, wait=True
    ),
    "safe_backward_called_on_the_default_stream": partial(
        backward_on_a_side_stream, call_on_side=False, wait=False
    ),
}


def run(program):
    """A kernel's first launch and a new allocation both synchronize, so the first run only
    rehearses."""
    results = []
    for _ in range(4):
        results.append(program(partial(torch.cuda._sleep, LONG)))
        torch.cuda.synchronize()
    return {"right": all(results[1:]), "_runs": results}


for name, program in PROGRAMS.items():
    add(name, partial(run, program))


def timer():
    return torch.cuda.Event(enable_timing=True)


@case
def queries_while_busy_and_after():
    torch.cuda._sleep(1)
    event, idle = torch.cuda.Event(), side()
    torch.cuda.synchronize()
    seen = {"unrecorded event": event.query(), "unrecorded synchronize": event.synchronize()}
    torch.cuda._sleep(LONG)
    event.record()
    seen |= {"busy": [main().query(), event.query()], "another stream": idle.query()}
    event.synchronize()
    return seen | {"done": [main().query(), event.query()]}


@case
def elapsed_time():
    start, end, untimed = timer(), timer(), main().record_event()
    seen = {"neither recorded": attempt(lambda: start.elapsed_time(end))}
    start.record()
    seen["one recorded"] = attempt(lambda: start.elapsed_time(end))
    torch.cuda._sleep(LONG)
    end.record()
    seen["not finished"] = attempt(lambda: start.elapsed_time(end) > 0)
    end.synchronize()
    return seen | {
        "without timing": attempt(lambda: untimed.elapsed_time(end)),
        "positive": start.elapsed_time(end) > 0,
        "reversed is negative": attempt(lambda: end.elapsed_time(start) < 0),
        "_ms": start.elapsed_time(end),
    }


@case
def priorities():
    return {
        "range": attempt(lambda: torch.cuda.Stream.priority_range()),
        "default stream": main().priority,
        "granted": {
            asked: attempt(lambda asked=asked: torch.cuda.Stream(priority=asked).priority)
            for asked in (5, 0, -1, -2, -3, -4, -100)
        },
    }


@case
def reprs():
    things = {
        "default": main(),
        "side": side(),
        "new event": torch.cuda.Event(),
        "recorded event": main().record_event(),
    }
    return {
        name: re.sub(r"0x[1-9a-f][0-9a-f]*", "ADDRESS", repr(thing))
        for name, thing in things.items()
    }


@case
def identity():
    return {
        "default": [
            main().cuda_stream,
            main().stream_id,
            main().device,
            main().device_index,
            main().device_type,
        ],
        "equal": [main() == torch.cuda.current_stream(), main() == side()],
        "generic": isinstance(side(), torch.Stream),
        "event device": [torch.cuda.Event().device, main().record_event().device],
        "distinct among 100": len({torch.cuda.Stream().cuda_stream for _ in range(100)}),
        "external": attempt(
            lambda: torch.cuda.ExternalStream(side().cuda_stream).cuda_stream == side().cuda_stream
        ),
    }


@case
def backward_runs_on_the_stream_of_the_forward():
    (weight,), seen = ready(1), []
    with torch.cuda.stream(side()):
        scaled = weight.requires_grad_() * 3
        scaled.register_hook(lambda _: seen.append(torch.cuda.current_stream() == side()))
        loss = scaled.sum()
    loss.backward()
    return seen


@case
def misuse():
    calls = {
        "stream on the cpu": lambda: torch.cuda.Stream("cpu"),
        "stream on a missing card": lambda: torch.cuda.Stream(7),
        "record_stream of a cpu tensor": lambda: torch.ones(1).record_stream(side()),
        "timed interprocess event": lambda: torch.cuda.Event(
            enable_timing=True, interprocess=True
        ).record(),
        "handle of an ordinary event": lambda: len(torch.cuda.Event().ipc_handle()),
    }
    return {name: attempt(call) for name, call in calls.items()}
