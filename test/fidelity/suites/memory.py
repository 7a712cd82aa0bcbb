"""What the caching allocator reports: for training steps, bare allocations and single ops."""

import math
import os
import threading
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from fidelity import kit, nets
from fidelity.kit import BF16, F16, F32, data, integers
from torch.nn.attention import SDPBackend, sdpa_kernel

MIB = 2**20
add = partial(kit.add, fresh=True, tolerance=0.02, seconds=300)


class History:
    """The allocator's events, as [action, size, segment, offset]. Where they are refused, the
    error."""

    def __init__(self):
        torch.cuda.init()
        self.refusal = kit.attempt(
            lambda: torch.cuda.memory._record_memory_history("all", context=None, stacks="python")
        )

    def mark(self):
        """Leaves a "snapshot" event, and returns the number of events so far."""
        return kit.attempt(lambda: len(torch.cuda.memory._snapshot()["device_traces"][0]))

    def events(self, start=0, limit=3000):
        return self.refusal or kit.attempt(lambda: self._placed()[start:][:limit])

    def _placed(self):
        segments, count, events = {}, 0, []
        for event in torch.cuda.memory._snapshot()["device_traces"][0]:
            action, size, address = event["action"], event["size"], event.get("addr", 0)
            base = max(
                (base for base, (_, span) in segments.items() if base <= address < base + span),
                default=None,
            )
            if action == "segment_alloc" or (action == "segment_map" and base is None):
                # An expandable segment owns more addresses than the card has bytes.
                base, segments[address], count = (
                    address,
                    (count, size if action == "segment_alloc" else 2**36),
                    count + 1,
                )
            events.append(
                [action, size] + ([] if base is None else [segments[base][0], address - base])
            )
            if action == "segment_free":
                segments.pop(base, None)
        return events


def usage():
    return {
        "allocated": torch.cuda.memory_allocated(),
        "max allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "max reserved": torch.cuda.max_memory_reserved(),
    }


# Training steps.

TRANSFORMER = {"width": 256, "depth": 4, "heads": 4, "vocabulary": 4096, "length": 256}
LLAMA = TRANSFORMER | {"kv_heads": 2, "hidden": 704}
RECURRENT = {"width": 256, "vocabulary": 4096, "length": 64}
SIZES = {  # name: (batch size, the model's sizes)
    "mlp": (8192, {"width": 512, "depth": 6, "dropout": 0.1}),
    "gpt": (8, TRANSFORMER | {"dropout": 0.1}),
    "llama": (8, LLAMA),
    "lora": (8, LLAMA),
    "bert": (8, TRANSFORMER | {"dropout": 0.1}),
    "vit": (48, {"width": 192, "depth": 4, "heads": 3, "pixels": 64}),
    "resnet": (32, {"width": 32, "depths": (2, 1, 1), "pixels": 128}),
    "mobilenet": (32, {"width": 16, "stages": 3, "pixels": 64}),
    "unet": (16, {"width": 16, "levels": 3, "pixels": 64}),
    "lstm": (64, RECURRENT),
    "gru": (64, RECURRENT),
    "recommender": (16384, {"width": 32, "tables": 6, "rows": 50000}),
}


def stages(
    name,
    precision,
    optimizer="adamw",
    inference=False,
    pure=False,
    checkpointing=False,
    channels_last=False,
):
    """With `pure`, the weights have the low precision, and there is no autocast."""
    history, seen, (size, sizes) = History(), {}, SIZES[name]

    def note(stage):
        seen[stage] = usage()
        history.mark()

    model = kit.fill(nets.MODELS[name](**sizes)).to(
        "cuda", nets.PRECISIONS[precision] if pure else F32
    )
    model, precision = (
        nets.configured(model, checkpointing, channels_last).train(not inference),
        "fp32" if pure else precision,
    )
    note("model")
    inputs, target = nets.frozen_batch(model, size, channels_last=channels_last)
    note("batch")
    optimizer = nets.OPTIMIZERS[optimizer](
        weight for weight in model.parameters() if weight.requires_grad
    )
    scaler = torch.amp.GradScaler(
        "cuda", 64.0, enabled=precision == "fp16"
    )  # Low, so that no step is skipped.
    for step in (1, 2, 3):
        with torch.inference_mode(inference), nets.autocast(precision):
            loss = model.loss(model(*inputs), target)
        note(f"forward {step}")
        if not inference:
            scaler.scale(loss).backward()
            note(f"backward {step}")
            scaler.step(optimizer)
            scaler.update()
            note(f"optimizer {step}")
            optimizer.zero_grad()
    note("end")
    torch.cuda.empty_cache()
    note("empty_cache")
    return seen | {"_trace": history.events()}


STEPS = [
    (name, precision, {})
    for name in ("mlp", "gpt", "llama", "bert")
    for precision in nets.PRECISIONS
] + [
    *(
        (name, precision, {})
        for name in ("vit", "unet", "recommender")
        for precision in ("fp32", "bf16")
    ),
    *(
        (name, precision, {"optimizer": "sgd"})
        for name in ("resnet", "mobilenet", "lstm")
        for precision in ("fp32", "fp16")
    ),
    ("gru", "fp16", {}),
    ("resnet", "fp16", {"optimizer": "sgd", "channels_last": True}),
    ("mobilenet", "bf16", {"channels_last": True}),
    ("unet", "fp16", {"channels_last": True}),
    ("gpt", "fp16", {"optimizer": "adamw_fused"}),
    ("recommender", "fp32", {"optimizer": "adamw_fused"}),
    ("recommender", "fp32", {"optimizer": "adamw_loop"}),
    ("llama", "bf16", {"pure": True, "optimizer": "adamw_fused"}),
    ("gpt", "bf16", {"checkpointing": True}),
    ("lora", "bf16", {"pure": True, "checkpointing": True}),
    ("resnet", "fp32", {"checkpointing": True}),
    ("gpt", "fp16", {"inference": True}),
    ("llama", "bf16", {"pure": True, "inference": True}),
    ("bert", "fp32", {"inference": True}),
    ("resnet", "fp16", {"inference": True, "channels_last": True}),
]
for name, precision, options in STEPS:
    add(
        nets.case_name("step", name, precision, **options),
        partial(stages, name, precision, **options),
    )


# The allocator alone, with no kernels.

COUNTERS = [
    "allocated_bytes.all.current",
    "reserved_bytes.all.current",
    "segment.all.current",
    "inactive_split.all.current",
    "inactive_split_bytes.all.current",
]


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def counters():
    stats = torch.cuda.memory_stats()
    return [stats.get(key) for key in COUNTERS]


def configure(settings, by_call=False):
    if by_call:
        torch.cuda.init()
        torch._C._accelerator_setAllocatorSettings(settings)
    elif settings:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = settings


def churn(seed, smallest=1, largest=200 * MIB, streams=1, lend=False, settings="", by_call=False):
    """Random allocations and frees. With `lend`, some blocks are marked as used by the second
    stream."""
    configure(settings, by_call)
    history, random, live, moves, rows = History(), np.random.RandomState(seed), [], [], []
    queues = [torch.cuda.current_stream(), *(torch.cuda.Stream() for _ in range(streams - 1))]
    for step in range(1, 301):
        if step % 100 == 0:
            torch.cuda.empty_cache()
            moves.append("empty_cache")
        elif live and (random.rand() < 0.42 or sum(map(len, live)) > 600 * MIB):
            moves.append(f"free {len(live.pop(random.randint(len(live))))}")
        else:
            size, queue = (
                round(math.exp(random.uniform(math.log(smallest), math.log(largest)))),
                random.randint(streams),
            )
            with torch.cuda.stream(queues[queue]):
                live.append(block(size))
            if lent := lend and queue == 0 and random.rand() < 0.5:
                live[-1].record_stream(queues[1])
            moves.append(f"allocate {size} on stream {queue}" + ", lent" * lent)
        torch.cuda.synchronize()  # So that a lent block comes back at a fixed step.
        rows.append(counters())
    return {
        key: list(column) for key, column in zip(COUNTERS, zip(*rows, strict=True), strict=False)
    } | {
        "end": usage(),
        "_moves": moves,
        "_stats": dict(torch.cuda.memory_stats()),
        "_trace": history.events(),
    }


EXPANDABLE, SPLIT_LIMIT = "expandable_segments:True", "max_split_size_mb:32"
CHURNS = {
    "any_size": {"seed": 0},
    "small": {"seed": 1, "smallest": 256, "largest": 2 * MIB},
    "large": {"seed": 2, "smallest": MIB // 2},
    "two_streams": {"seed": 3, "smallest": 2**14, "streams": 2},
    "record_stream": {"seed": 3, "smallest": 2**14, "streams": 2, "lend": True},
    "expandable": {"seed": 2, "smallest": MIB // 2, "settings": EXPANDABLE},
    "expandable_two_streams": {"seed": 0, "streams": 2, "settings": EXPANDABLE},
    "expandable_by_call": {
        "seed": 2,
        "smallest": MIB // 2,
        "settings": EXPANDABLE,
        "by_call": True,
    },
    "max_split_size": {"seed": 2, "smallest": MIB // 2, "settings": SPLIT_LIMIT},
    "max_split_size_by_call": {
        "seed": 2,
        "smallest": MIB // 2,
        "settings": SPLIT_LIMIT,
        "by_call": True,
    },
}
for name, options in CHURNS.items():
    add(f"churn_{name}", partial(churn, **options))


def fragmentation(settings=""):
    """Under a cap of 257 MiB, small blocks pin a large segment, and a request for less than is free
    arrives."""
    configure(settings)
    history, seen = History(), {}
    torch.cuda.set_per_process_memory_fraction(
        257 * MIB / torch.cuda.get_device_properties(0).total_memory
    )

    def request(label, mebibytes):
        outcome, stats = kit.attempt(lambda: len(block(mebibytes * MIB))), torch.cuda.memory_stats()
        seen[label] = {
            "outcome": outcome,
            "counters": counters(),
            "retries": stats.get("num_alloc_retries"),
            "ooms": stats.get("num_ooms"),
        }

    request("one large block", 200)
    pins = [block(25 * MIB) for _ in range(8)][::4]
    request("fits in a hole", 70)
    request("fits only if the holes are joined", 120)
    pins.clear()
    request("fits once the cache is released", 240)
    request("over the cap", 300)
    return seen | {"_trace": history.events()}


for name, settings in {
    "default": "",
    "expandable": EXPANDABLE,
    "max_split_size": SPLIT_LIMIT,
}.items():
    add(f"fragmentation_{name}", partial(fragmentation, settings))


# Single ops.


class Meter:
    """The bytes that an op adds: at its peak, while its result is held, and for good."""

    def __init__(self):
        self.history, self.seen = History(), {}

    def forward(self, name, op, *inputs):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        start, before = self.history.mark(), torch.cuda.memory_allocated()
        result = kit.attempt(lambda: op(*inputs))
        if isinstance(result, Exception):
            self.seen[name] = result.with_traceback(None)
            return False
        seen = self.seen[name] = {
            "peak": torch.cuda.max_memory_allocated() - before,
            "held": torch.cuda.memory_allocated() - before,
        }
        del result
        seen |= {
            "stays": torch.cuda.memory_allocated() - before,
            "_trace": self.history.events(start, limit=200),
        }
        return True

    def both(self, name, op, *inputs):
        leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        if self.forward(name, op, *inputs):
            result = op(*inputs)
            # The graph is kept, or freeing what it saved would hide what backward takes.
            self.forward(
                f"{name} backward",
                partial(torch.autograd.grad, retain_graph=True),
                result,
                leaves,
                torch.ones_like(result),
            )


def metered(measure, *arguments):
    meter = Meter()
    measure(meter, *arguments)
    return meter.seen


def in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def workspaces(meter):
    a, bias, batch = data(256, 256), data(256), data(4, 128, 128)
    for name, op, *inputs in [
        ("mm", torch.mm, a, a),
        ("mm again", torch.mm, a, a),
        ("addmm", torch.addmm, bias, a, a),
        ("bmm", torch.bmm, batch, batch),
        ("mm fp16", torch.mm, a.half(), a.half()),
        ("addmm bf16", torch.addmm, bias.bfloat16(), a.bfloat16(), a.bfloat16()),
    ]:
        meter.forward(name, op, *inputs)
    with torch.cuda.stream(torch.cuda.Stream()):
        meter.forward("mm on a second stream", torch.mm, a, a)
        meter.forward("addmm on a second stream", torch.addmm, bias, a, a)
    meter.both("linear", F.linear, a.clone(), a.clone(), bias.clone())
    meter.forward("mm in a thread", in_thread, torch.mm, a, a)
    meter.forward("addmm in a later thread", in_thread, torch.addmm, bias, a, a)
    meter.forward("clear", lambda: torch._C._cuda_clearCublasWorkspaces())
    meter.forward("addmm after clearing", torch.addmm, bias, a, a)
    meter.forward("mm after clearing", torch.mm, a, a)


CONVOLUTIONS = {  # name: (op, input shape, weight shape, options)
    "stem 7x7": (F.conv2d, (8, 3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "3x3 early": (F.conv2d, (8, 64, 56, 56), (64, 64, 3, 3), {"padding": 1}),
    "3x3 late": (F.conv2d, (8, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
    "3x3 strided": (F.conv2d, (8, 128, 56, 56), (128, 128, 3, 3), {"stride": 2, "padding": 1}),
    "3x3 dilated": (F.conv2d, (4, 64, 64, 64), (64, 64, 3, 3), {"padding": 2, "dilation": 2}),
    "5x5 odd sizes": (F.conv2d, (5, 17, 45, 37), (23, 17, 5, 5), {}),
    "1x1": (F.conv2d, (8, 256, 56, 56), (64, 256, 1, 1), {}),
    "depthwise": (F.conv2d, (8, 96, 56, 56), (96, 1, 3, 3), {"padding": 1, "groups": 96}),
    "grouped": (F.conv2d, (8, 128, 28, 28), (128, 4, 3, 3), {"padding": 1, "groups": 32}),
    "patches": (F.conv2d, (8, 3, 224, 224), (384, 3, 16, 16), {"stride": 16}),
    "transposed": (
        F.conv_transpose2d,
        (8, 128, 32, 32),
        (128, 64, 4, 4),
        {"stride": 2, "padding": 1},
    ),
    "volume": (F.conv3d, (2, 16, 16, 32, 32), (32, 16, 3, 3, 3), {"padding": 1}),
}


def convolutions(meter, dtype, channels_last):
    for name, (op, *shapes, options) in CONVOLUTIONS.items():
        layout = (
            {4: torch.channels_last, 5: torch.channels_last_3d}[len(shapes[0])]
            if channels_last
            else torch.contiguous_format
        )
        meter.both(
            name,
            partial(op, **options),
            *(data(*shape, dtype=dtype, scale=0.1).to(memory_format=layout) for shape in shapes),
        )


def warm_up_cublas():
    """Takes both threads' workspaces, so that they are not counted against the first op."""
    x = data(16, 16).requires_grad_()
    F.linear(x, x, x[0]).sum().backward()


def attention(meter):
    warm_up_cublas()
    backends = {
        "default": None,
        "math": SDPBackend.MATH,
        "flash": SDPBackend.FLASH_ATTENTION,
        "efficient": SDPBackend.EFFICIENT_ATTENTION,
        "cudnn": SDPBackend.CUDNN_ATTENTION,
    }
    variants = {
        "causal": {"is_causal": True},
        "dropout": {"dropout_p": 0.1},
        "masked": {"attn_mask": data(2, 1, 512, 512) > -1},
    }
    for name, backend in backends.items():
        for dtype in (BF16, F32) if name in ("default", "math", "efficient") else (BF16,):
            for variant, options in variants.items():
                op = partial(F.scaled_dot_product_attention, **options)
                if (name, variant) != ("flash", "masked"):
                    meter.both(
                        f"{name} {kit.short(dtype)} {variant}",
                        op if backend is None else partial(with_backend, backend, op),
                        *(data(2, 8, 512, 64, dtype=dtype, seed=seed) for seed in range(3)),
                    )


def with_backend(backend, op, *inputs):
    with sdpa_kernel(backend):
        return op(*inputs)


def recurrent(meter):
    warm_up_cublas()
    for name, cell, dtype, options in [
        ("lstm", torch.nn.LSTM, F32, {}),
        ("lstm fp16", torch.nn.LSTM, F16, {}),
        ("lstm both ways", torch.nn.LSTM, F32, {"bidirectional": True}),
        ("lstm dropout", torch.nn.LSTM, F32, {"dropout": 0.1}),
        ("gru", torch.nn.GRU, F32, {}),
    ]:
        rnn, x = (
            kit.fill(cell(128, 256, 2, **options)).to("cuda", dtype),
            data(64, 32, 128, dtype=dtype),
        )
        meter.both(name, lambda x, *weights, rnn=rnn: rnn(x)[0], x, *rnn.parameters())
        meter.forward(f"{name} inference", torch.no_grad()(rnn.eval()), x)


def sorting_and_scans(meter):
    matrix, keys = data(256, 8192), integers(50000, 2**21)
    flat, mask = matrix.flatten(), matrix > 0
    for name, op in {
        "sort flat": flat.sort,
        "sort rows": matrix.sort,
        "sort short rows": matrix.view(-1, 128).sort,
        "sort columns": lambda: matrix.sort(0),
        "sort int64": keys.sort,
        "topk rows": lambda: matrix.topk(50),
        "topk flat": lambda: flat.topk(1000),
        "median": flat.median,
        "cumsum flat": lambda: flat.cumsum(0),
        "cumsum rows": lambda: matrix.cumsum(1),
        "cumsum bool": lambda: mask.cumsum(1),
        "unique": keys.unique,
        "unique with inverse and counts": lambda: keys.unique(
            return_inverse=True, return_counts=True
        ),
        "nonzero": mask.nonzero,
        "boolean index": lambda: matrix[mask],
        "bincount": keys.bincount,
        "randperm": lambda: torch.randperm(2**20, device="cuda"),
        "multinomial": partial(torch.multinomial, matrix.abs(), 1),
    }.items():
        meter.forward(name, op)


def reductions_and_transforms(meter):
    matrix = data(2048, 2048)
    half, mask, waves = matrix.half(), matrix > 0, matrix.to(torch.complex64)
    for name, op in {
        "sum": matrix.sum,
        "sum rows": lambda: matrix.sum(1),
        "sum columns": lambda: matrix.sum(0),
        "sum fp16": half.sum,
        "sum fp16 to fp32": lambda: half.sum(dtype=F32),
        "sum bool": mask.sum,
        "var": matrix.var,
        "norm": matrix.norm,
        "logsumexp": lambda: matrix.logsumexp(1),
        "fp16 plus fp32": lambda: half + matrix,
        "fft": lambda: torch.fft.fft(waves),
        "fft of a prime length": partial(torch.fft.fft, waves[:, :2039].contiguous()),
        "rfft": lambda: torch.fft.rfft(matrix),
        "irfft": lambda: torch.fft.irfft(waves),
        "fft2": lambda: torch.fft.fft2(waves),
        "fft flat": lambda: torch.fft.fft(waves.flatten()),
    }.items():
        meter.forward(name, op)


def layers(meter, dtype):
    values = partial(data, dtype=dtype)
    rows, labels, width = values(4096, 1024), integers(1024, 4096), values(1024)
    images, channels = values(16, 64, 56, 56), values(64)
    for name, op, *inputs in [
        ("softmax", lambda x: x.softmax(1), rows),
        ("softmax to fp32", lambda x: x.softmax(1, dtype=F32), rows),
        ("softmax transposed", lambda x: x.T.softmax(1), rows),
        ("cross_entropy", F.cross_entropy, rows, labels),
        ("cross_entropy smoothed", partial(F.cross_entropy, label_smoothing=0.1), rows, labels),
        ("embedding of few", F.embedding, integers(4096, 1024), rows),
        ("embedding of many", F.embedding, integers(4096, 8192), rows),
        ("index", lambda x, index: x[index], rows, labels),
        (
            "index_put",
            lambda x, index: x.index_put((index,), x),
            rows,
            torch.arange(4096, device="cuda"),
        ),
        (
            "index_put accumulating",
            lambda x, index: x.index_put((index,), x, accumulate=True),
            rows,
            labels,
        ),
        ("layer_norm", lambda x, w, b: F.layer_norm(x, [1024], w, b), rows, width, width.clone()),
        ("rms_norm", lambda x, w: F.rms_norm(x, [1024], w), rows, width),
        (
            "batch_norm",
            lambda x, w, b: F.batch_norm(x, None, None, w, b, True),
            images,
            channels,
            channels.clone(),
        ),
        (
            "group_norm",
            lambda x, w, b: F.group_norm(x, 8, w, b),
            images,
            channels,
            channels.clone(),
        ),
        ("dropout", F.dropout, rows),
        ("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), images),
    ]:
        meter.both(name, op, *inputs)


for measure in (workspaces, attention, recurrent, sorting_and_scans, reductions_and_transforms):
    add(f"op_{measure.__name__}", partial(metered, measure))
for dtype in (F32, F16):
    add(f"op_layers_{kit.short(dtype)}", partial(metered, layers, dtype))
    for layout in ("contiguous", "channels_last"):
        add(
            f"op_convolutions_{kit.short(dtype)}_{layout}",
            partial(metered, convolutions, dtype, layout == "channels_last"),
        )
