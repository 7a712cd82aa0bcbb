"""Short training runs, text generation, and the dtypes and strides inside one step."""

from functools import partial

import torch
from fidelity import kit, nets
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 8e-2}
CONVOLUTIONAL = ["vit", "resnet", "mobilenet", "unet"]
USES_TF32 = [
    *CONVOLUTIONAL,
    "lstm",
    "gru",
]  # By default cuDNN rounds fp32 inputs to fp16's precision.
BATCH_SIZES = {
    "mlp": 32,
    "recommender": 64,
    "resnet": 8,
    "mobilenet": 8,
    "vit": 8,
}  # The rest take 4.
USUAL_OPTIMIZERS = {
    "mlp": "sgd",
    "gpt": "adamw",
    "llama": "adamw_fused",
    "bert": "adamw",
    "vit": "adamw_fused",
    "resnet": "sgd",
    "mobilenet": "sgd",
    "unet": "adamw",
    "lstm": "adamw",
    "gru": "sgd",
    "recommender": "adamw",
}


def prepare(name, batches, dropout=0.0, checkpointing=False, channels_last=False):
    model = nets.configured(
        kit.fill(nets.MODELS[name](dropout=dropout)).cuda(), checkpointing, channels_last
    )
    return model, [
        nets.frozen_batch(model, BATCH_SIZES.get(name, 4), seed, channels_last)
        for seed in range(batches)
    ]


def offset():
    return torch.cuda.default_generators[0].get_offset()


def some_gradients(weights):
    """Those of the first, middle and last matrices, and of the last vector."""
    matrices, vectors = (
        [name for name, weight in weights.items() if (weight.dim() > 1) == wanted]
        for wanted in (True, False)
    )
    return {
        name: weights[name].grad
        for name in [matrices[0], matrices[len(matrices) // 2], matrices[-1], *vectors[-1:]]
    }


def train(name, precision, optimizer=None, clip=None, accumulate=1, overflow=None, **options):
    """With `overflow`, the scale starts at 2**overflow, and the gradients are those of the first
    step not skipped."""
    model, batches = prepare(name, 3, **options)
    weights = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    optimizer = nets.OPTIMIZERS[optimizer or USUAL_OPTIMIZERS[name]](weights.values())
    scaler = torch.amp.GradScaler(
        "cuda", 2.0 ** (overflow or 10), growth_interval=5, enabled=precision == "fp16"
    )
    seen, losses, scales, offsets, overflowed = {}, [], [], [], []
    for step in range(24 if overflow else 12):
        optimizer.zero_grad()
        parts = []
        for part in range(accumulate):
            inputs, target = batches[(step * accumulate + part) % len(batches)]
            with nets.autocast(precision):
                logits = model(*inputs)
                loss = model.loss(logits, target) / accumulate
            scaler.scale(loss).backward()
            seen.setdefault("logits", logits.detach())
            parts.append(loss.detach().float())
        if "gradients" not in seen:
            if count := sum(not weight.grad.isfinite().all() for weight in weights.values()):
                overflowed.append(count)
            else:
                seen["gradients"] = {
                    key: grad / scaler.get_scale() for key, grad in some_gradients(weights).items()
                }
        if clip:
            scaler.unscale_(optimizer)
            norm = torch.nn.utils.clip_grad_norm_(weights.values(), clip)
            if "gradients" in seen:
                seen.setdefault("gradient norm", norm)
        scaler.step(optimizer)
        scaler.update()
        losses.append(sum(parts))
        scales.append(scaler.get_scale())
        offsets.append(offset())
    # The offsets are an integer tensor, to which the tolerance does not apply.
    return seen | {
        "losses": torch.stack(losses),
        "scales": scales,
        "offsets": torch.tensor(offsets),
        "_non-finite gradients per opening skipped step": overflowed,
    }


RUNS = [(name, precision, {}) for name in USUAL_OPTIMIZERS for precision in nets.PRECISIONS] + [
    ("mlp", "fp32", {"dropout": 0.2}),
    ("mlp", "fp16", {"dropout": 0.2, "optimizer": "sgd_fused"}),
    ("gpt", "fp32", {"dropout": 0.1}),
    ("gpt", "fp16", {"dropout": 0.1, "clip": 1.0}),
    ("gpt", "bf16", {"dropout": 0.1, "checkpointing": True}),
    ("llama", "bf16", {"dropout": 0.1}),
    ("bert", "fp16", {"dropout": 0.1, "optimizer": "adamw_fused"}),
    ("vit", "bf16", {"dropout": 0.1}),
    ("mobilenet", "bf16", {"dropout": 0.2, "channels_last": True}),
    ("resnet", "fp16", {"dropout": 0.2, "channels_last": True}),
    ("unet", "fp16", {"dropout": 0.1, "checkpointing": True}),
    ("lstm", "fp32", {"dropout": 0.2, "clip": 0.25}),
    ("gru", "fp16", {"dropout": 0.2}),
    ("recommender", "bf16", {"dropout": 0.2}),
    ("gpt", "fp16", {"accumulate": 2, "clip": 1.0, "optimizer": "adamw_fused"}),
    ("llama", "bf16", {"accumulate": 2, "clip": 1.0, "checkpointing": True}),
    ("lora", "bf16", {"optimizer": "adamw", "checkpointing": True}),
    ("bert", "fp32", {"accumulate": 2, "optimizer": "adamw_loop"}),
    ("mlp", "fp16", {"overflow": 32}),
    ("gpt", "fp16", {"overflow": 28}),
    ("llama", "fp16", {"overflow": 24}),
    ("bert", "fp16", {"overflow": 30, "clip": 1.0}),
    ("resnet", "fp16", {"overflow": 24}),
    ("unet", "fp16", {"overflow": 26}),
    ("lstm", "fp16", {"overflow": 32}),
]
for name, precision, options in RUNS:
    kit.add(
        nets.case_name(name, precision, **options),
        partial(train, name, precision, **options),
        tolerance=TOLERANCES["fp16" if precision == "fp32" and name in USES_TF32 else precision],
    )


@torch.inference_mode()
def generate(precision, sampled):
    model = kit.fill(nets.Llama()).to("cuda", nets.PRECISIONS[precision]).eval()
    latest, cache, position, tokens, scores = kit.integers(model.vocabulary, 2, 8), {}, 0, [], []
    for _ in range(24):
        scores.append(model(latest, cache, position)[:, -1])
        position += latest.shape[1]
        latest = (
            torch.multinomial((scores[-1].float() / 0.8).softmax(-1), 1)
            if sampled
            else scores[-1].argmax(-1, keepdim=True)
        )
        tokens.append(latest)
    return {
        "tokens": torch.cat(tokens, 1),
        "first logits": scores[0],
        "offset": torch.tensor(offset()),
        "_best two logits": torch.stack(scores, 1).topk(2).values,
    }  # A near tie explains a different token.


for precision in ("fp16", "bf16"):
    for way in ("greedy", "sampled"):
        kit.add(
            f"generate_{way}_{precision}",
            partial(generate, precision, way == "sampled"),
            tolerance=TOLERANCES[precision],
        )


def layouts(value):
    """Each tensor's dtype and strides. A dimension of one element has no stride worth matching."""

    def layout(x):
        steps = (str(x.stride(dim)) if size > 1 else "*" for dim, size in enumerate(x.shape))
        return f"{kit.short(x.dtype)}[{' '.join(steps)}]"

    return ", ".join(layout(leaf) for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))


class OpLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.lines = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.lines.append(f"{op} -> {layouts(result)}")
        return result


def trace(name, precision, channels_last=False):
    model, [(inputs, target)] = prepare(name, 1, dropout=0.1, channels_last=channels_last)

    def step():
        model.zero_grad()
        with nets.autocast(precision):
            loss = model.loss(model(*inputs), target)
        loss.backward()

    def logged_step():  # A step of its own, because some ops take another path under a mode.
        with OpLog() as log:
            step()
        return log.lines

    outputs = {}
    hooks = [
        module.register_forward_hook(
            lambda _, __, output, key=key: outputs.update({key or "model": layouts(output)})
        )
        for key, module in model.named_modules()
    ]
    step()
    for hook in hooks:
        hook.remove()
    gradients = {key: layouts(weight.grad) for key, weight in model.named_parameters()}
    return {"outputs": outputs, "gradients": gradients, "_ops": kit.attempt(logged_step)}


for name in USUAL_OPTIMIZERS:
    for precision in nets.PRECISIONS:
        for options in [{}, {"channels_last": True}] if name in CONVOLUTIONAL else [{}]:
            kit.add(
                nets.case_name("trace", name, precision, **options),
                partial(trace, name, precision, **options),
            )
