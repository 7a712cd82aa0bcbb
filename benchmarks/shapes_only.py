"""The time and host memory of fine-tuning a 7B Transformers model for three steps, by shapes only.

Each case is a process of its own, timed from its start to its end.
"""

import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks import timing

MOST_SECONDS, MOST_GIB = 60, 2
BATCH, LENGTH, STEPS = 2, 2048, 3

# Where the weights come from, the loop, and its options.
CASES = [
    ("config", "loop", "bf16", "foreach"),
    ("config", "loop", "fp16", "plain", "checkpointing"),
    ("safetensors", "loop", "bf16", "fused", "checkpointing"),
    ("safetensors", "trainer", "bf16", "checkpointing"),
    ("bin", "trainer", "fp16"),
    ("safetensors", "trainer", "bf16", "lora", "checkpointing"),
]


def _write_weights(source: str, config: Any, folder: Path) -> None:
    """The files are sparse, so they take no disk."""
    import transformers

    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.AutoModelForCausalLM.from_config(config).half().state_dict()
    if source == "bin":
        on_cpu = {name: torch.empty_like(x, device="cpu") for name, x in weights.items()}
        with torch.serialization.skip_data():
            torch.save(on_cpu, folder / "pytorch_model.bin")
        return
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, x in weights.items():
        entry: Any = {"dtype": "F16", "shape": x.shape, "data_offsets": [end, end + x.nbytes]}
        header[name], end = entry, end + x.nbytes
    text = json.dumps(header).encode().ljust(1 << 16)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def _in_a_loop(model: Any, ids: torch.Tensor, options: list[str]) -> None:
    model.to("cuda").train()
    kind: Any = {"fused": True} if "fused" in options else {"foreach": "foreach" in options}
    optimizer = torch.optim.AdamW(model.parameters(), **kind)
    scaler = torch.amp.GradScaler("cuda", enabled="fp16" in options)
    for batch in ids.to("cuda").split(BATCH):
        with torch.autocast("cuda", torch.half if "fp16" in options else torch.bfloat16):
            loss = model(input_ids=batch, labels=batch).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()


def _with_trainer(model: Any, ids: torch.Tensor, options: list[str], folder: Path) -> None:
    import transformers

    arguments = transformers.TrainingArguments(
        str(folder / "out"),
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        bf16="bf16" in options,
        fp16="fp16" in options,
        report_to=[],
    )
    data: Any = [{"input_ids": row, "labels": row} for row in ids]
    transformers.Trainer(model, arguments, train_dataset=data).train()


def _fine_tune(folder: Path, source: str, loop: str, *rest: str) -> None:
    import transformers

    options, models = list(rest), transformers.AutoModelForCausalLM
    config = transformers.LlamaConfig()  # Its defaults are Llama 2 7B's.
    if source == "config":
        model = models.from_config(config)
    else:
        _write_weights(source, config, folder)
        model = models.from_pretrained(folder, dtype=torch.float32)
    if "checkpointing" in options:
        model.gradient_checkpointing_enable()
    if "lora" in options:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=32, target_modules="all-linear"))
    ids = torch.randint(config.vocab_size, (STEPS * BATCH, LENGTH))
    if loop == "trainer":
        _with_trainer(model, ids, options, folder)
    else:
        _in_a_loop(model, ids, options)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    figures = [time.process_time(), host, torch.cuda.max_memory_allocated()]
    (folder / "figures").write_text(json.dumps(figures))


def _measure(case: tuple[str, ...]) -> tuple[float, float, float, float]:
    settings = {"AMPDEV_AS_CUDA": "1", "AMPDEV_SHAPES_ONLY": "1", "AMPDEV_MEMORY": "256GiB"}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, folder, *case]
        seconds = timing.once(
            lambda: subprocess.run(
                command, env=os.environ | settings, stdout=subprocess.DEVNULL, check=True
            )
        )
        busy, host, device = json.loads(Path(folder, "figures").read_text())
    return seconds, busy, host / 2**30, device / 2**30


def main() -> bool:
    results = {" ".join(case): _measure(case) for case in CASES}
    timing.print_table(
        ["Llama 7B", "seconds", "CPU seconds", "host, GiB", "device, GiB"],
        [[name, *(f"{figure:.1f}" for figure in figures)] for name, figures in results.items()],
    )
    return timing.verdict(
        f"under {MOST_SECONDS} s and {MOST_GIB} GiB of host memory",
        all(wall < MOST_SECONDS and host < MOST_GIB for wall, _, host, _ in results.values()),
    )


if __name__ == "__main__":
    _fine_tune(Path(sys.argv[1]), *sys.argv[2:])
