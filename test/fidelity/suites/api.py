"""Facts of torch.cuda, its backends, the allocator, the profiler, shared tensors, and NCCL."""

import contextlib
import datetime
import json
import os
import re
import tempfile
from functools import partial, reduce

import torch
import torch.distributed as dist
from fidelity.kit import BF16, F16, F32, F64, add, attempt, case, data, integers, short
from torch import accelerator, cuda
from torch.profiler import ProfilerActivity, profile, record_function

MIB = 1 << 20


def each(**calls):
    return {name: attempt(call) for name, call in calls.items()}


def read(root, paths):
    """Attributes by dotted path. Those that are functions are called."""

    def one(path):
        value = reduce(getattr, path.split("."), root)
        return value() if callable(value) else value

    return {path: attempt(partial(one, path)) for path in paths.split()}


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@case
def device_properties():
    properties, particular = cuda.get_device_properties(), ("name", "total_memory", "uuid", "pci_")
    names = [name for name in dir(properties) if not name.startswith("_")]
    return {
        "attributes": names,
        "_repr": repr(properties),
        "fields in repr": re.findall(r"(\w+)=", repr(properties)),
        **{
            "_" * name.startswith(particular) + name: attempt(partial(getattr, properties, name))
            for name in names
        },
    }


SETTINGS = {
    "device": (
        cuda,
        "is_available device_count current_device get_device_capability "
        "is_bf16_supported is_tf32_supported",
    ),
    "matmul_precision": (
        torch.backends.cuda.matmul,
        "allow_tf32 fp32_precision allow_fp16_reduced_precision_reduction "
        "allow_bf16_reduced_precision_reduction allow_fp16_accumulation "
        "allow_fp16_reduced_precision_reduction_split_k "
        "allow_bf16_reduced_precision_reduction_split_k",
    ),
    "global_precision": (
        torch,
        "get_float32_matmul_precision backends.fp32_precision are_deterministic_algorithms_enabled",
    ),
    "cudnn": (
        torch.backends.cudnn,
        "is_available enabled benchmark benchmark_limit deterministic allow_tf32 fp32_precision "
        "conv.fp32_precision rnn.fp32_precision",
    ),
    "attention": (
        torch.backends.cuda,
        "flash_sdp_enabled mem_efficient_sdp_enabled math_sdp_enabled cudnn_sdp_enabled "
        "fp16_bf16_reduction_math_sdp_allowed is_flash_attention_available",
    ),
    "libraries": (
        torch.backends,
        "cuda.is_built cuda.preferred_blas_library cuda.preferred_linalg_library "
        "cusparselt.is_available mha.get_fastpath_enabled cuda.cufft_plan_cache.max_size",
    ),
    "allocator": (
        cuda,
        "get_allocator_backend get_per_process_memory_fraction get_sync_debug_mode",
    ),
    "tunable": (cuda, "tunable.is_enabled tunable.tuning_is_enabled"),
    "accelerator": (
        accelerator,
        "is_available device_count current_accelerator current_device_index",
    ),
    "distributed": (dist, "is_available is_nccl_available is_gloo_available"),
}
for name, (root, paths) in SETTINGS.items():
    add(f"defaults_{name}", partial(read, root, paths))


def pinned_after(change):
    return change(torch.ones(4).pin_memory()).is_pinned()


FACTS = {
    "build": lambda: {
        "_facts": read(
            torch,
            "version.cuda backends.cudnn.version cuda.nccl.version cuda.get_arch_list "
            "cuda.get_gencode_flags cuda.has_magma _C._get_sdp_priority_order",
        )
    },
    "monitoring": lambda: {
        "_facts": read(
            cuda, "utilization memory_usage temperature power_draw clock_rate device_memory_used"
        )
    },
    "autocast_defaults": lambda: [
        torch.get_autocast_dtype("cuda"),
        torch.is_autocast_cache_enabled(),
    ],
    "scaler_defaults": lambda: torch.amp.GradScaler().state_dict(),
    "peer_access": lambda: each(
        itself=lambda: cuda.can_device_access_peer(0, 0),
        missing=lambda: cuda.can_device_access_peer(0, 1),
    ),
    "mem_get_info": lambda: {
        "total is the card's": cuda.mem_get_info()[1] == cuda.get_device_properties().total_memory,
        "some is taken": cuda.mem_get_info()[0] < cuda.mem_get_info()[1],
        "_bytes": cuda.mem_get_info(),
    },
    "memory_stats_keys": lambda: (allocate(1), list(cuda.memory_stats()))[1],
    "host_memory_stats_keys": lambda: (
        allocate(1),
        torch.ones(1).pin_memory(),
        list(cuda.host_memory_stats()),
    )[2],
    "accelerator_memory_stats_keys": lambda: (allocate(1), list(accelerator.memory_stats()))[1],
    "memory_summary_rows": lambda: (
        allocate(1),
        re.findall(r"^\| +([A-Za-z][A-Za-z -]*?) +\|", cuda.memory_summary(), re.M),
    )[1],
    "memory_fraction_out_of_range": lambda: [
        attempt(partial(cuda.set_per_process_memory_fraction, f)) for f in (-0.1, 1.5)
    ],
    "pointer_alignment": lambda: [
        tensor.data_ptr() % 512 for tensor in [allocate(size) for size in (1, 513, 3 * MIB + 1)]
    ],
    "empty_tensor_pointer": lambda: allocate(0).data_ptr(),
    "pinning_survives": lambda: each(
        view=partial(pinned_after, lambda x: x[1:]),
        clone=partial(pinned_after, torch.clone),
        half=partial(pinned_after, torch.Tensor.half),
        like=partial(pinned_after, torch.empty_like),
    ),
    "downloads_are_pinned": lambda: [
        data(4).to("cpu", non_blocking=flag).is_pinned() for flag in (False, True)
    ],
    "gpu_tensor_flags": lambda: read(data(4), "is_cuda is_pinned is_shared get_device device"),
    "cuda_array_interface": lambda: data(2, 3).T.__cuda_array_interface__ | {"data": None},
    "dlpack": lambda: [
        [int(part) for part in data(4).__dlpack_device__()],
        torch.from_dlpack(data(4)),
    ],
    "generator_state": lambda: [
        cuda.get_rng_state(),
        (torch.rand(4, device="cuda"), cuda.get_rng_state())[1],
        cuda.initial_seed(),
    ],
    "new_generator": lambda: read(
        torch.Generator("cuda"), "device initial_seed get_offset get_state"
    ),
    "generator_offset_not_a_multiple_of_four": lambda: (
        torch.Generator("cuda").set_offset(3).get_offset()
    ),
    "nvtx": lambda: [
        cuda.nvtx.range_push("a"),
        cuda.nvtx.range_push("b"),
        cuda.nvtx.range_pop(),
        cuda.nvtx.range_pop(),
    ],
    "accelerator_stream": lambda: each(
        type=lambda: type(accelerator.current_stream()).__name__,
        id=lambda: accelerator.current_stream().stream_id,
        module=lambda: torch.get_device_module().__name__,
        event=lambda: torch.Event(enable_timing=True).device,
    ),
    "accelerator_missing_card": lambda: accelerator.set_device_index(7),
    "error_classes": lambda: [
        [base.__name__ for base in kind.__mro__]
        for kind in (cuda.OutOfMemoryError, torch.AcceleratorError)
    ],
}
for name, function in FACTS.items():
    add(name, function)


@case(fresh=True)
def what_initializes_the_device():
    steps = {
        "import": lambda: None,
        "device_count": cuda.device_count,
        "is_available": cuda.is_available,
        "manual_seed": lambda: cuda.manual_seed(1),
        "memory_allocated": cuda.memory_allocated,
        "empty_cache": cuda.empty_cache,
        "get_device_name": cuda.get_device_name,
    }
    return {name: (step(), cuda.is_initialized())[1] for name, step in steps.items()}


@case(fresh=True)
def precision_switches_are_linked():
    def state():
        return read(
            torch,
            "get_float32_matmul_precision backends.cuda.matmul.allow_tf32 "
            "backends.cuda.matmul.fp32_precision "
            "backends.cudnn.allow_tf32 backends.cudnn.conv.fp32_precision",
        )

    steps = {
        "high": lambda: torch.set_float32_matmul_precision("high"),
        "medium": lambda: torch.set_float32_matmul_precision("medium"),
        "old switch off": lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", False),
        "new switch on": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        "conv in ieee": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    }
    return {name: (step(), state())[1] for name, step in steps.items()}


# The allocator.


@case(fresh=True)
def memory_snapshot_structure():
    _kept = allocate(1000), allocate(3 * MIB)
    segments = sorted(cuda.memory_snapshot(), key=lambda segment: segment["total_size"])
    return {
        "segment keys": sorted(segments[0]),
        "block keys": sorted(segments[0]["blocks"][0]),
        "segments": [
            [
                segment["segment_type"],
                segment["total_size"],
                segment["stream"],
                segment["segment_pool_id"],
                [(block["state"], block["size"]) for block in segment["blocks"]],
            ]
            for segment in segments
        ],
    }


@case(fresh=True)
def memory_history_structure():
    cuda.init()
    cuda.memory._record_memory_history(stacks="python", max_entries=100)
    _kept = allocate(1000)
    allocate(3 * MIB)
    cuda.empty_cache()
    snapshot = cuda.memory._snapshot()
    cuda.memory._record_memory_history(None)
    trace = snapshot["device_traces"][0]
    return {
        "keys": sorted(snapshot),
        "settings keys": sorted(snapshot["allocator_settings"]),
        "entry keys": sorted(trace[0]),
        "frame keys": sorted(next(entry["frames"][0] for entry in trace if entry["frames"])),
        "actions": [(entry["action"], entry["size"]) for entry in trace],
        "_settings": snapshot["allocator_settings"],
    }


def out_of_memory(size):
    error = attempt(lambda: allocate(size).shape)
    return {
        "error": error,
        "_whole text": str(error),
        "asked for": re.findall(r"Tried to allocate (.*?B)", str(error)),
        "counts": [cuda.memory_stats()[key] for key in ("num_ooms", "num_alloc_retries")],
        "works afterwards": data(2) + 1,
    }


@case(fresh=True)
def out_of_memory_past_the_fraction():
    cuda.set_per_process_memory_fraction(256 * MIB / cuda.mem_get_info()[1])
    _kept = allocate(100 * MIB)
    return out_of_memory(200 * MIB)


add("out_of_memory_past_the_card", partial(out_of_memory, 1 << 42), fresh=True)


@case(fresh=True)
def memory_pool():
    _outside, pool = allocate(1000), cuda.MemPool()
    seen = {"id": pool.id, "uses": pool.use_count()}
    with cuda.use_mem_pool(pool):
        _inside = allocate(1000)
        seen["uses inside"] = pool.use_count()
    return seen | {
        "segments": [segment["total_size"] for segment in pool.snapshot()],
        "reserved": cuda.memory_reserved(),
    }


@case(fresh=True)
def raw_allocation():
    pointer = cuda.caching_allocator_alloc(1000)
    held = cuda.memory_allocated()
    cuda.caching_allocator_delete(pointer)
    return held, cuda.memory_allocated()


@case(fresh=True)
def host_memory_counts():
    cuda.init()
    _kept = torch.empty(1000, dtype=torch.uint8, pin_memory=True)
    torch.empty(3 * MIB, dtype=torch.uint8, pin_memory=True)
    return {key: value for key, value in cuda.host_memory_stats().items() if "time" not in key}


# The profiler.


def profiled(**options):
    x = data(256, 256)
    (x @ x).relu().cpu()
    with profile(**options) as recording:
        with record_function("region"):
            (x @ x).relu().cpu()
        cuda.synchronize()
    return recording


@case(fresh=True)
def profiler_events():
    recording = profiled(
        activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
        profile_memory=True,
        with_flops=True,
    )
    ops = {event.name: event for event in recording.events() if event.name.startswith("aten::")}
    header = next(line for line in recording.key_averages().table().splitlines() if "Name" in line)
    return {
        "supported": sorted(map(str, torch.profiler.supported_activities())),
        "columns": re.split(r"\s{2,}", header.strip()),
        "device types": sorted({str(event.device_type) for event in recording.events()}),
        "ops": {
            name: {
                "device time": ops[name].device_time_total > 0,
                "own device time": ops[name].self_device_time_total > 0,
                "kernels": len(ops[name].kernels) > 0,
                "memory": ops[name].device_memory_usage,
                "flops": ops[name].flops,
            }
            for name in ("aten::matmul", "aten::mm", "aten::relu", "aten::copy_")
        },
        "_events": [(event.name[:120], str(event.device_type)) for event in recording.events()],
    }


@case(fresh=True)
def profiler_trace_categories():
    with tempfile.NamedTemporaryFile("r", suffix=".json") as file:
        profiled().export_chrome_trace(file.name)
        with open(file.name) as written:
            trace = json.load(written)
    events = [event for event in trace["traceEvents"] if "cat" in event]
    return {
        "categories": sorted({event["cat"] for event in events} - {"overhead", "cuda_driver"}),
        "_keys": sorted(trace),
        "copies": sorted({event["name"] for event in events if event["cat"] == "gpu_memcpy"}),
        "_arguments": {event["cat"]: sorted(event.get("args", ())) for event in events},
    }


# Other processes.


def add_one(tensor):
    tensor.add_(1)
    cuda.synchronize()


def run_child(method, target, *arguments):
    child = torch.multiprocessing.get_context(method).Process(
        target=target, args=arguments, daemon=True
    )
    child.start()
    child.join(60)
    return child.exitcode


@case(fresh=True)
def tensor_shared_with_a_spawned_process():
    x = data(4)
    return {"exit code": run_child("spawn", add_one, x), "tensor": x}


@case(fresh=True)
def device_in_a_forked_process():
    data(4)
    receiver, sender = torch.multiprocessing.Pipe(duplex=False)
    run_child("fork", lambda: sender.send(attempt(lambda: data(4).tolist())))
    return receiver.recv() if receiver.poll() else "no answer"


# NCCL, with one rank.


@contextlib.contextmanager
def process_group(backend):
    os.environ.update(
        NCCL_SOCKET_IFNAME="lo",
        GLOO_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE="1",
        MASTER_ADDR="127.0.0.1",
    )
    with tempfile.TemporaryDirectory() as folder:
        cuda.set_device(0)
        dist.init_process_group(
            backend,
            store=dist.FileStore(f"{folder}/store", 1),
            rank=0,
            world_size=1,
            timeout=datetime.timedelta(seconds=30),
        )
        try:
            yield
        finally:
            dist.destroy_process_group()


def in_group(calls, backend="nccl"):
    with process_group(backend):
        seen = each(**calls)
        cuda.synchronize()
        return seen


def first(collective, tensor, *arguments, **options):
    """Runs a collective, and returns the argument that it writes."""
    collective(tensor, *arguments, **options)
    return tensor


def reduced(dtype=F32, op="SUM"):
    return first(dist.all_reduce, (integers(4, 4) + 1).to(dtype), op=getattr(dist.ReduceOp, op))


def blank(*shape, dtype=F32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def gathered():
    dist.gather(data(4), parts := [blank(4)])
    return parts


def asynchronous():
    work = dist.all_reduce(data(4), async_op=True)
    return [work.wait(), work.get_future().wait(), (cuda.synchronize(), work.is_completed())[1]]


def distributed_data_parallel(**options):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2, **options))
    model(data(3, 4).to(model.module.weight.device)).sum().backward()
    return model.module.weight.grad


COLLECTIVES = {
    "all_reduce": reduced,
    "broadcast": lambda: first(dist.broadcast, data(4), 0),
    "reduce": lambda: first(dist.reduce, data(4), 0),
    "all_gather": lambda: first(dist.all_gather, [blank(4)], data(4)),
    "all_gather_into_tensor": lambda: first(dist.all_gather_into_tensor, blank(4), data(4)),
    "all_gather_stacked": lambda: first(dist.all_gather_into_tensor, blank(1, 4), data(4)),
    "reduce_scatter": lambda: first(dist.reduce_scatter, blank(4), [data(4)]),
    "reduce_scatter_tensor": lambda: first(dist.reduce_scatter_tensor, blank(4), data(4)),
    "all_to_all": lambda: first(dist.all_to_all, [blank(4)], [data(4)]),
    "all_to_all_single": lambda: first(dist.all_to_all_single, blank(4), data(4)),
    "gather": gathered,
    "scatter": lambda: first(dist.scatter, blank(4), [data(4)]),
    "all_gather_object": lambda: first(dist.all_gather_object, [None], {"a": 1}),
    "broadcast_object_list": lambda: first(dist.broadcast_object_list, ["a", 1]),
    "asynchronous": asynchronous,
    "barrier": dist.barrier,
    "monitored_barrier": dist.monitored_barrier,
    "distributed_data_parallel": partial(distributed_data_parallel, device="cuda"),
}
DTYPES = (
    F16,
    BF16,
    F32,
    F64,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.uint16,
    torch.uint32,
    torch.complex64,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
)
MISUSE = {
    "cpu tensor": lambda: first(dist.all_reduce, torch.ones(4)),
    "cpu model": distributed_data_parallel,
    "transposed": lambda: first(dist.all_reduce, data(2, 3).T),
    "strided": lambda: first(dist.all_reduce, data(8)[::2]),
    "strided broadcast": lambda: first(dist.broadcast, data(8)[::2], 0),
    "strided all_gather": lambda: first(dist.all_gather, [blank(4)], data(8)[::2]),
    "transposed all_gather_into_tensor": lambda: first(
        dist.all_gather_into_tensor, blank(3, 2), data(2, 3).T
    ),
    "transposed all_to_all_single": lambda: first(
        dist.all_to_all_single, blank(3, 2), data(2, 3).T
    ),
    "channels last": lambda: first(
        dist.all_reduce, data(1, 2, 2, 2).to(memory_format=torch.channels_last)
    ),
    "sparse": lambda: first(dist.all_reduce, data(4).to_sparse()),
    "empty": lambda: first(dist.all_reduce, data(0)),
    "wrong output size": lambda: first(dist.all_gather_into_tensor, blank(8), data(4)),
    "wrong output dtype": lambda: first(dist.all_gather_into_tensor, blank(4, dtype=F16), data(4)),
    "wrong input size": lambda: first(dist.reduce_scatter_tensor, blank(4), data(8)),
    "missing root": lambda: first(dist.broadcast, data(4), 1),
}
GROUP_FACTS = {
    "backend": dist.get_backend,
    "config": dist.get_backend_config,
    "gpu tensor": reduced,
    "cpu tensor": MISUSE["cpu tensor"],
    "average": partial(reduced, op="AVG"),
}
GROUPS = {
    "nccl_collectives": partial(in_group, COLLECTIVES),
    "nccl_dtypes": partial(
        in_group,
        {
            f"{name} {short(dtype)}": partial(call, dtype)
            for dtype in DTYPES
            for name, call in {
                "all_reduce": reduced,
                "broadcast": lambda dtype: first(dist.broadcast, integers(4, 4).to(dtype), 0),
            }.items()
        },
    ),
    "nccl_reduce_ops": partial(
        in_group,
        {
            f"{op} {short(dtype)}": partial(reduced, dtype, op)
            for op in ["SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"]
            for dtype in (F32, torch.int64, torch.bool, torch.complex64)
        },
    ),
    "nccl_misuse": partial(in_group, MISUSE),
    "group_with_no_backend_named": partial(in_group, GROUP_FACTS, None),
    "group_with_both_backends": partial(in_group, GROUP_FACTS, "cpu:gloo,cuda:nccl"),
    "gloo_collectives_on_gpu_tensors": partial(in_group, COLLECTIVES, "gloo"),
}
for name, function in GROUPS.items():
    add(name, function, fresh=True, seconds=60)
