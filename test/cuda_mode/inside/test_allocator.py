"""What the recordings leave out of the allocator. The rules are those of torch's manual."""

import contextlib
import gc
import itertools
import random
import threading

import pytest
import torch
from torch import cuda

from torch_ampdev import _C, ampdev

MIB = 2**20
configure = torch._C._accelerator_setAllocatorSettings


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def stat(key):
    return cuda.memory_stats()[key]


def allow(size):
    cuda.set_per_process_memory_fraction((size + 0.5) / cuda.mem_get_info()[1])


def address(tensor):
    return _C.ledger_address(tensor.untyped_storage())


@pytest.fixture(autouse=True)
def _an_empty_card():
    with cuda.device(1):
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        cuda.reset_accumulated_memory_stats()
        assert cuda.memory_reserved() == 0
        yield
        cuda.set_per_process_memory_fraction(1.0)
        configure("expandable_segments:False")
        _C.allow_overdraft(False)


def check_the_books(live):
    segments = [segment for segment in cuda.memory_snapshot() if segment["device"] == 1]
    blocks = [block for segment in segments for block in segment["blocks"]]
    for first, second in itertools.pairwise(blocks):
        assert 0 < first["size"] <= second["address"] - first["address"]
    for segment in segments:
        for first, second in itertools.pairwise(segment["blocks"]):
            assert first["address"] + first["size"] == second["address"]
            assert (first["state"], second["state"]) != ("inactive", "inactive")
    held = {b["address"]: b["requested_size"] for b in blocks if b["state"] == "active_allocated"}
    assert held == {address(tensor): tensor.nbytes for tensor in live}
    split = [s for s in segments if len(s["blocks"]) > 1 and not s["is_expandable"]]
    stats = cuda.memory_stats()
    for key, field in [("allocated", "allocated"), ("active", "active"), ("reserved", "total")]:
        assert stats[f"{key}_bytes.all.current"] == sum(s[f"{field}_size"] for s in segments)
    assert stats["inactive_split_bytes.all.current"] == sum(
        segment["total_size"] - segment["active_size"] for segment in split
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_books_balance_whatever_is_done(seed):
    choose = random.Random(seed)
    streams, live, pool = [cuda.current_stream(), cuda.Stream()], [], cuda.MemPool(use_on_oom=True)
    settings = [
        "expandable_segments:True",
        "expandable_segments:False",
        "max_split_size_mb:21",
        "garbage_collection_threshold:0.3,roundup_power2_divisions:4",
    ]
    allow(150 * MIB)
    for step in range(1500):
        move = choose.random()
        if move < 0.02:
            configure(choose.choice(settings))
        elif move < 0.04:
            cuda.empty_cache()
        elif move < 0.1 and live:
            choose.choice(live).record_stream(choose.choice(streams))
        elif move < 0.5 and live:
            del live[choose.randrange(len(live))]
        else:
            route = cuda.use_mem_pool(pool) if move > 0.98 else contextlib.nullcontext()
            stream = cuda.stream(choose.choice(streams))
            with contextlib.suppress(torch.OutOfMemoryError), route, stream:
                live.append(block(int(2 ** choose.uniform(0, 26))))
        if step % 10 == 0:
            check_the_books(live)
    assert stat("num_ooms") > 0
    assert cuda.max_memory_reserved() <= 170 * MIB  # An expandable page may pass the fraction.
    del pool, route, live
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0


@pytest.mark.parametrize(
    ("setting", "asked", "given"),
    [
        ("4", 1200 * 1024, 1280 * 1024),
        ("4", 84 * MIB, 96 * MIB),
        ("4", 1500, 1536),
        ("[64:8,128:2,>:1]", 65 * MIB, 72 * MIB),
        ("[64:8,128:2,>:1]", 129 * MIB, 192 * MIB),
    ],
)
def test_sizes_round_to_divisions_of_a_power_of_two(setting, asked, given):
    configure(f"roundup_power2_divisions:{setting}")
    block(asked)
    assert cuda.max_memory_allocated() == given


def test_the_garbage_collector_releases_the_segment_that_is_idle_longest():
    configure("garbage_collection_threshold:0.5")
    allow(100 * MIB)
    block(22 * MIB)
    block(30 * MIB)
    block(40 * MIB)
    assert (cuda.memory_reserved(), stat("num_alloc_retries")) == (70 * MIB, 0)


def test_a_setting_that_only_cuda_has_is_accepted():
    configure("pinned_use_cuda_host_register:True")
    assert cuda.memory._snapshot()["allocator_settings"]["pinned_use_cuda_host_register"]
    configure("pinned_use_cuda_host_register:False")
    with pytest.raises((ValueError, RuntimeError), match="expandible"):
        configure("expandible:True")


def test_new_streams_come_from_a_pool_of_32():
    for _ in range(100):
        with cuda.stream(cuda.Stream()):
            block(1)
    assert cuda.memory_reserved() == 32 * 2 * MIB


def test_a_pool_takes_only_its_own_threads_blocks_and_keeps_them_until_it_dies():
    pool, elsewhere = cuda.MemPool(), []
    with cuda.use_mem_pool(pool):
        block(30 * MIB)
        thread = threading.Thread(target=lambda: elsewhere.append(torch.ones(1, device="cuda:1")))
        thread.start()
        thread.join()
    cuda.empty_cache()
    assert [segment["total_size"] for segment in pool.snapshot()] == [30 * MIB]
    del pool
    assert cuda.memory_reserved() == 2 * MIB


def test_a_tensor_may_outlive_its_pool():
    with cuda.use_mem_pool(cuda.MemPool(no_split=True)):
        kept = torch.ones(1, device="cuda")
    assert (kept.item(), cuda.memory_allocated()) == (1, 2 * MIB)
    del kept
    cuda.empty_cache()
    assert cuda.memory_reserved() == 0


@pytest.mark.parametrize("lends", [True, False])
def test_a_pool_lends_its_cache_to_a_full_card_if_asked_to(lends):
    allow(50 * MIB)
    pool = cuda.MemPool(use_on_oom=lends)
    with cuda.use_mem_pool(pool):
        block(40 * MIB)
    refusal = pytest.raises(torch.OutOfMemoryError, match=r"40\.00 MiB allocated in private pools")
    with contextlib.nullcontext() if lends else refusal:
        block(30 * MIB)


def test_misused_pools_and_pointers_are_errors():
    pool = cuda.MemPool()
    with cuda.use_mem_pool(pool), pytest.raises(RuntimeError, match="already recording"):
        torch._C._cuda_beginAllocateToPool(1, pool.id)
    with pytest.raises(RuntimeError, match="not currently recording"):
        torch._C._cuda_endAllocateToPool(1, pool.id)
    with pytest.raises(RuntimeError, match="released more often"):
        torch._C._cuda_releasePool(1, (7, 7))
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        cuda.caching_allocator_delete(4096)


def test_a_card_has_its_own_memory_less_the_context():
    free, total = cuda.mem_get_info()
    assert (total, total - free) == (85017493504, 518 * MIB)  # As recorded.
    kept = block(1)
    assert free - cuda.mem_get_info()[0] == 2 * MIB
    with ampdev.use_model("t4"):
        with pytest.raises(torch.OutOfMemoryError, match=r"GPU 1 has a total capacity of 14\.56"):
            kept.new_empty(15 * 2**30)
        with pytest.raises(torch.OutOfMemoryError, match="more than 1EB"):
            kept.new_empty(2**62)


def test_a_result_too_large_for_the_host_too_gets_the_cards_error():
    x = torch.ones(1, device="cuda").expand(2**22)
    with pytest.raises(torch.OutOfMemoryError, match=r"65536\.00 GiB\. GPU 1 has a total capacity"):
        x[:, None] * x
    assert (stat("num_ooms"), stat("num_alloc_retries")) == (1, 1)


def test_an_overdraft_is_counted_logged_and_granted():
    allow(50 * MIB)
    _C.allow_overdraft(True)
    _C.set_memory_log(itertools.count(1).__next__)
    block(30 * MIB)
    first, second = block(40 * MIB), block(20 * MIB)
    _C.set_memory_log(None)
    assert (stat("num_ooms"), cuda.max_memory_reserved()) == (1, 60 * MIB)
    assert _C.take_memory_log()[2:] == [
        (1, address(first), 40 * MIB, 40 * MIB, 2, False, False),
        (1, address(second), 20 * MIB, 60 * MIB, 3, False, True),
    ]


def test_threads_keep_one_set_of_books():
    def churn():
        for size in range(1, 2000):
            torch.empty(size, device="cuda:1").neg()

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert stat("allocation.all.freed") == 4 * 2 * 1999
    check_the_books([])


def test_pinned_blocks_are_cached_by_powers_of_two():
    def change(key):
        return cuda.host_memory_stats()[key] - before[key]

    torch._C._host_emptyCache()
    before = cuda.host_memory_stats()
    for size in (3 * MIB, 4 * MIB):
        torch.empty(size, dtype=torch.uint8, pin_memory=True)
    assert (change("allocated_bytes.current"), change("num_host_alloc")) == (4 * MIB, 1)
    torch._C._host_emptyCache()
    assert (change("allocated_bytes.current"), change("num_host_free")) == (0, 1)


def test_a_tensor_can_be_marked_as_cached():
    x = block(1)
    torch._C._set_cached_tensors_enabled(True)
    torch._C._add_cached_tensor(x)
    assert torch._C._is_cached_tensor(x)
    torch._C._remove_cached_tensor(x)
    assert not torch._C._is_cached_tensor(x)
    torch._C._set_cached_tensors_enabled(False)
