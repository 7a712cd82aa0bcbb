"""Peak memory of three steps at real sizes. No case reads a value, so none needs arithmetic.

Each is sized to stay under 38 GB on a GPU. Do not compute them on a CPU.
"""

from functools import partial

import torch
from fidelity import kit, nets

GPT2 = {"vocabulary": 50257, "length": 1024, "dropout": 0.1}
LLAMA_7B = {
    "width": 4096,
    "depth": 32,
    "heads": 32,
    "kv_heads": 32,
    "hidden": 11008,
    "vocabulary": 32000,
}
MODELS = {  # name: (batch size, builder)
    "gpt2_124m": (8, partial(nets.GPT, width=768, depth=12, heads=12, **GPT2)),
    "gpt2_774m": (8, partial(nets.GPT, width=1280, depth=36, heads=20, **GPT2)),
    "llama_1b": (
        4,
        partial(
            nets.Llama,
            width=2048,
            depth=22,
            heads=32,
            kv_heads=4,
            hidden=5632,
            vocabulary=32000,
            length=2048,
        ),
    ),
    "llama_7b": (2, partial(nets.Llama, length=4096, **LLAMA_7B)),
    "llama_7b_lora": (2, partial(nets.adapted_llama, rank=16, length=2048, **LLAMA_7B)),
    "resnet50": (
        256,
        partial(nets.ResNet, width=64, depths=(3, 4, 6, 3), pixels=224, classes=1000),
    ),
    "vit_b16": (
        128,
        partial(nets.ViT, width=768, depth=12, heads=12, pixels=224, patch=16, classes=1000),
    ),
    "bert_base": (
        32,
        partial(
            nets.BERT, width=768, depth=12, heads=12, vocabulary=30522, length=512, dropout=0.1
        ),
    ),
    "unet_256": (16, partial(nets.UNet, width=64, levels=4, pixels=256)),
}


def three_steps(
    name,
    precision,
    optimizer="adamw",
    pure=False,
    prefill=False,
    checkpointing=False,
    channels_last=False,
):
    """With `pure`, the weights have the low precision, and there is no autocast. `prefill` only
    fills a key-value cache."""
    size, build = MODELS[name]
    torch.set_default_dtype(nets.PRECISIONS[precision] if pure else kit.F32)
    with torch.device("cuda"):
        model = nets.configured(build(), checkpointing, channels_last).train(not prefill)
    torch.set_default_dtype(kit.F32)
    precision = "fp32" if pure else precision
    seen = {"model": torch.cuda.memory_allocated()}
    inputs, target = nets.drawn_batch(model, size, channels_last)
    optimizer = nets.OPTIMIZERS[optimizer](
        weight for weight in model.parameters() if weight.requires_grad
    )
    scaler = torch.amp.GradScaler(
        "cuda", 1.0, enabled=precision == "fp16"
    )  # Low, so that no step is skipped.
    for step in (1, 2, 3):
        with torch.inference_mode(prefill), nets.autocast(precision):
            result = model(*inputs, cache={}) if prefill else model.loss(model(*inputs), target)
        after_forward = torch.cuda.memory_allocated()
        if not prefill:
            scaler.scale(result).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        del result
        seen[f"step {step}"] = {
            "after forward": after_forward,
            "allocated": torch.cuda.memory_allocated(),
            "max allocated": torch.cuda.max_memory_allocated(),
            "max reserved": torch.cuda.max_memory_reserved(),
        }
    free, total = torch.cuda.mem_get_info()
    return seen | {
        "_used on the card, by every process": total - free,
        "_stats": dict(torch.cuda.memory_stats()),
        "_parameters": sum(weight.numel() for weight in model.parameters()),
    }


for name, precision, options in [
    ("gpt2_124m", "fp16", {}),
    ("gpt2_124m", "bf16", {"optimizer": "adamw_fused"}),
    ("gpt2_124m", "bf16", {"checkpointing": True}),
    ("gpt2_774m", "bf16", {}),
    ("gpt2_774m", "fp16", {"checkpointing": True}),
    ("llama_1b", "bf16", {"pure": True}),
    ("llama_7b", "bf16", {"pure": True, "prefill": True}),
    ("llama_7b_lora", "bf16", {"pure": True, "checkpointing": True}),
    ("resnet50", "fp32", {"optimizer": "sgd"}),
    ("resnet50", "fp16", {"optimizer": "sgd"}),
    ("resnet50", "fp16", {"optimizer": "sgd", "channels_last": True}),
    ("vit_b16", "bf16", {}),
    ("bert_base", "fp16", {}),
    ("unet_256", "bf16", {}),
]:
    kit.add(
        nets.case_name(name, precision, **options),
        partial(three_steps, name, precision, **options),
        fresh=True,
        tolerance=0.05,
        seconds=150,
    )
