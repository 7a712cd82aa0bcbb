"""Programs that race on a GPU unless they are given `mended`, and ones that only seem to."""

import functools
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader

from torch_ampdev import ampdev

main = ampdev.default_stream
RACY, SAFE = [], []


def racy(cure):
    return lambda program: RACY.append(pytest.param(program, cure, id=program.__name__))


safe = SAFE.append


def pinned():
    return torch.ones(8, 8).pin_memory()


def hand_over(side, mended, first, second):
    """`first` runs on the side stream, and `second` on the default one."""
    with ampdev.stream(side):
        result = first()
    if mended:
        main().wait_stream(side)
    second(result)


@racy("wait_stream")
def a_new_result_is_read(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, lambda: x @ x, torch.sum)


@racy("wait_stream")
def both_write(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, x.zero_, lambda _: x.normal_())


@racy("wait_stream")
def a_row_crosses_a_column(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, x[:, 3].zero_, lambda _: x[5].sum())


@racy("wait_stream")
def a_view_of_another_dtype(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, x[0, 1].zero_, lambda _: x.view(torch.uint8)[0, 7].clone())


@racy("wait_stream")
def one_item_of_a_list(ready, side, mended):
    x, y, z = ready(3)
    hand_over(side, mended, lambda: torch._foreach_add_([x, y], 1), lambda _: torch.cat([z, y]))


@racy("wait_stream")
def an_out_argument(ready, side, mended):
    x, y = ready(2)
    hand_over(side, mended, lambda: torch.mm(x, x, out=y), lambda _: y.cpu())


@racy("wait_stream")
def running_statistics(ready, side, mended):
    x, y = ready(2)
    hand_over(side, mended, lambda: F.batch_norm(x, y[0], y[1], training=True), lambda _: y + 1)


@racy("wait_stream")
def a_lookup_in_a_table_that_is_being_written(ready, side, mended):
    (x,) = ready(1)
    rows = torch.tensor([1, 2], device=x.device)
    hand_over(side, mended, x.zero_, lambda _: F.embedding(rows, x))


@racy("wait_stream")
def a_sparse_tensor(ready, side, mended):
    (x,) = ready(1)
    sparse = x.to_sparse()
    ampdev.synchronize()
    hand_over(side, mended, sparse.values().zero_, lambda _: torch.sparse.mm(sparse, x))


@racy("wait_stream")
def an_optimizer_steps_on_another_stream(ready, side, mended):
    weight, x = ready(2)
    options = dict.fromkeys(["weight_decay", "momentum", "lr", "dampening"], 0)
    options |= {"nesterov": False, "maximize": False}
    step = functools.partial(torch._fused_sgd_, [weight], [x], [], is_first_step=True, **options)
    hand_over(side, mended, step, lambda _: x @ weight)


@racy("wait_stream")
def backward_reads_what_another_stream_overwrites(ready, side, mended):
    weight, x = ready(2)
    (weight.requires_grad_() * x).sum().backward()
    if mended:
        side.wait_stream(main())
    with ampdev.stream(side):
        x.zero_()


@racy("wait_stream")
def a_pageable_upload_does_not_wait(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, lambda: x.copy_(torch.ones(8, 8), non_blocking=True), torch.sum)


@racy("wait_stream")
def another_thread_uses_a_stream(ready, side, mended):
    (x,) = ready(1)

    def write():
        with ampdev.stream(side):
            x.zero_()

    thread = threading.Thread(target=write)
    thread.start()
    thread.join()
    hand_over(side, mended, lambda: x, torch.sum)


@racy("wait_stream")
def only_another_stream_is_queried(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, False, x.zero_, lambda _: (side if mended else main()).query() and x.sum())


@racy("wait_stream")
def only_an_earlier_event_is_queried(ready, side, mended):
    (x,) = ready(1)
    early = side.record_event()
    with ampdev.stream(side):
        x.zero_()
    assert (side.record_event() if mended else early).query()
    x.sum()


@racy("wait_stream")
def only_another_device_is_synchronized(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, False, x.zero_, lambda _: (ampdev.synchronize(0 if mended else 1), x.sum()))


@racy("wait_stream")
def a_copy_between_devices_waits_only_for_current_streams(ready, side, mended):
    (x,) = ready(1)
    hand_over(side, mended, x.zero_, lambda _: x.to(1))


@racy("wait_stream")
def a_copy_between_devices_is_read_on_a_third_stream(ready, side, mended):
    (x,) = ready(1)
    there, reader = x.to(1), ampdev.Stream(1)
    if mended:
        reader.wait_event(main(0).record_event())
    with ampdev.stream(reader):
        there.sum()


@racy("wait_stream")
def empty_memory_is_still_used_by_its_own_stream(ready, side, mended):
    (x,) = ready(1)
    x + 1
    empty = torch.empty_like(x)
    if mended:
        side.wait_stream(main())
    with ampdev.stream(side):
        empty.zero_()


@racy("record_stream")
def a_result_takes_a_freed_block(ready, side, mended):
    x, y = ready(2)
    with ampdev.stream(side):
        x.sum()
    x.record_stream(side if mended else main())
    del x
    y @ y


@racy("record_stream")
def a_small_tensor_takes_part_of_a_freed_block(ready, side, mended):
    (y,) = ready(1)
    # The gaps that other tests have left would be filled first.
    gaps = ampdev.memory_stats()["inactive_split_bytes.small_pool.current"] // 512
    x = torch.ones(4096, device=y.device)
    side.wait_stream(main())
    with ampdev.stream(side):
        x[2048:].sum()
    if mended:
        x[:1].record_stream(side)
    del x
    return [y + 1 for _ in range(gaps + 32)]


@racy("record_stream")
def a_storage_is_emptied(ready, side, mended):
    x, y = ready(2)
    with ampdev.stream(side):
        x.sum()
    if mended:
        x.record_stream(side)
    x.untyped_storage().resize_(0)
    y + 1


def download(ready, mended, use):
    (x,) = ready(1)
    target = x.to("cpu", non_blocking=True)
    if mended:
        x.nonzero()
    use(target)


for name, use in {
    "numpy": torch.Tensor.numpy,
    "tolist": torch.Tensor.tolist,
    "item": lambda target: target[0, 0].item(),
    "clone": torch.clone,
    "print": repr,
    "cast": torch.Tensor.half,
    "list": lambda target: torch.stack([target, target]),
    "write": torch.Tensor.zero_,
    "scalar": lambda target: torch.ones(1, device=main().device) * target[0, 0],
}.items():
    RACY.append(
        pytest.param(
            lambda ready, side, mended, use=use: download(ready, mended, use),
            "synchronize",
            id=f"a_download_is_used_by_{name}",
        )
    )


@racy("synchronize")
def a_download_is_used_after_another_stream_waits(ready, side, mended):
    (x,) = ready(1)
    hand_over(
        side, True, lambda: x.to("cpu", non_blocking=True), lambda y: (mended and x.cpu(), y.sum())
    )


@racy("synchronize")
def an_upload_is_refilled_through_numpy(ready, side, mended):
    (x,), source = ready(1), torch.ones(1 << 16).pin_memory()
    source.to(x.device, non_blocking=True)
    if mended:
        main().synchronize()
    source.numpy()[12345] = 2
    main().synchronize()


@racy("synchronize")
def an_upload_is_refilled_through_an_older_array(ready, side, mended):
    (x,), source = ready(1), pinned()
    array = source.numpy()
    for value in range(2):
        array[:] = value
        x.copy_(source, non_blocking=not mended)


@racy("wait_stream")
def a_download_is_uploaded_on_another_stream(ready, side, mended):
    x, y = ready(2)
    hand_over(side, mended, lambda: x.to("cpu", non_blocking=True), y.copy_)


@racy("synchronize")
def time_is_read_too_early(ready, side, mended):
    start, end = (main().record_event(ampdev.Event(enable_timing=True)) for _ in range(2))
    (end if mended else start).synchronize()
    start.elapsed_time(end)


@safe
def both_read(ready, side):
    (x,) = ready(1)
    hand_over(side, False, x.sum, lambda _: x.sum())


@safe
def each_has_its_own_part(ready, side):
    for split in (
        lambda x: x.chunk(2),
        lambda x: x.chunk(2, dim=1),
        lambda x: (x[:, ::2], x[:, 1::2]),
        lambda x: (x.diagonal(), x[1:, 0]),
    ):
        first, second = split(*ready(1))
        hand_over(side, False, first.zero_, lambda _, second=second: second.zero_())


@safe
def each_indexes_its_own_rows(ready, side):
    x, y = ready(2)
    low, high = torch.tensor([[0, 1], [6, 7]], device=x.device)
    with ampdev.stream(side):
        x.index_copy_(0, low, y[:2])
        x[low] = y[0]
    x.index_fill_(0, high, 2)
    x[high], x[4].sum()


@safe
def only_the_shape_is_used(ready, side):
    (x,) = ready(1)
    hand_over(side, False, x.zero_, lambda _: (torch.zeros_like(x), x.t(), x[:0].sum(), x.to(0)))


@safe
def ops_that_wait_order_the_streams(ready, side):
    for wait in (torch.nonzero, torch.unique, torch.Tensor.cpu, lambda x: x[x > 0], repr):
        (x,) = ready(1)
        hand_over(side, False, lambda x=x, wait=wait: wait(x.zero_()), lambda _, x=x: x.add_(1))


@safe
def a_pageable_download_waits(ready, side):
    (x,) = ready(1)
    target = torch.empty(8, 8)
    hand_over(side, False, lambda: target.copy_(x.zero_(), non_blocking=True), lambda _: x.add_(1))


@safe
def copies_between_devices_order_both(ready, side):
    (x,) = ready(1)
    (x + 1).to(1).add_(1).to(0).add_(x.zero_())


@safe
def the_pool_gives_a_stream_out_again(ready, side):
    (x,) = ready(1)
    for stream in (side, [ampdev.Stream() for _ in range(32)][-1]):
        with ampdev.stream(stream):
            x.add_(1)


@safe
def a_freed_block_stays_with_its_stream(ready, side):
    (x,) = ready(1)
    x + 1
    with ampdev.stream(side):
        x + 1


@safe
def freed_segments_pass_to_another_stream(ready, side):
    ready(0)
    torch.ones(1 << 20, device=side.device)
    ampdev.empty_cache()
    with ampdev.stream(side):
        torch.ones(1 << 20, device=side.device)


@safe
def autograd_orders_the_streams_of_a_graph(ready, side):
    weight, x = ready(2)
    weight.requires_grad_()
    for _ in range(3):
        hidden = weight @ x
        side.wait_stream(main())
        with ampdev.stream(side):
            hidden.record_stream(side)
            branch = hidden.tanh() @ x
        main().wait_stream(side)
        branch.record_stream(main())
        (branch * hidden).sum().backward()
        with torch.no_grad():
            weight -= weight.grad


@safe
def an_upload_is_only_read_by_the_host(ready, side):
    (x,), source = ready(1), pinned()
    x.copy_(source, non_blocking=True)
    source.sum(), source.numpy().sum(), source.tolist()
    main().synchronize()


@safe
def a_download_is_only_viewed_by_the_host(ready, side):
    target = ready(1)[0].to("cpu", non_blocking=True)
    target.t()[0].detach(), target.is_pinned(), torch.ones_like(target), target.contiguous()


@safe
def a_download_is_uploaded_on_its_own_stream(ready, side):
    (x,) = ready(1)
    x.copy_(x.to("cpu", non_blocking=True), non_blocking=True)


@safe
def halves_of_a_pinned_buffer_take_turns(ready, side):
    (x,), halves, events = ready(1), pinned().chunk(2), [ampdev.Event(), ampdev.Event()]
    for step in range(6):
        events[step % 2].synchronize()
        x[:4].copy_(halves[step % 2].fill_(step), non_blocking=True)
        events[step % 2].record()


@safe
def the_host_gathers_a_strided_source_first(ready, side):
    (x,), source = ready(1), pinned()
    x[0].copy_(source[:, 0], non_blocking=True)
    source.zero_()


@safe
def a_loader_pins_its_batches(ready, side):
    (x,) = ready(1)
    for batch in DataLoader(torch.rand(64, 8), batch_size=8, pin_memory=True):
        assert batch.is_pinned()
        x += batch.to(x.device, non_blocking=True)


@pytest.mark.parametrize(("program", "cure"), RACY)
def test_a_race_is_reported_until_it_is_mended(ready, side, hazards, program, cure):
    with hazards() as texts:
        program(ready, side, mended=True)
    assert texts == []
    with hazards() as texts:
        program(ready, side, mended=False)
    assert texts
    assert cure in texts[0].splitlines()[-1]


@pytest.mark.parametrize("program", SAFE)
def test_a_safe_program_is_not_reported(ready, side, hazards, program):
    with hazards() as texts:
        program(ready, side)
    assert texts == []
