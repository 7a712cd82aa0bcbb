"""The usual ways to save what is largest, and the cards that might do instead."""

import shlex
from collections.abc import Sequence
from typing import TypedDict

from torch_ampdev._native import _C
from torch_ampdev.fit.measurement import Kind, Measurement

_NOTABLE_SHARE = 0.15
_MOST_CANDIDATES = 3

_SAVINGS: dict[Kind, str] = {
    "weights": "Load them in bf16 or fp16, quantize a frozen model to 8 or 4 bits, as QLoRA does, "
    "or shard them over several cards with FSDP.",
    "gradients": "Train fewer weights, by freezing layers or with LoRA, or shard them with FSDP or "
    "ZeRO. Under DDP, gradient_as_bucket_view=True saves a copy.",
    "optimizer state": "Use an 8-bit optimizer or Adafactor, train fewer weights with LoRA, or "
    "shard the state with FSDP or ZeRO.",
    "activations": "Use a smaller batch with gradient accumulation, shorter inputs, gradient "
    "checkpointing, or autocast.",
    "workspace": "Use a smaller batch or shorter inputs.",
}
_ACTIVATIONS_WITHOUT_STEPS = (
    "Use a smaller batch, shorter inputs or 16 bits, and run inference under torch.no_grad()."
)
_OPTIMIZER_TEMPORARIES = (
    "Give the optimizer fused=True or foreach=False. By default it makes temporary copies for all "
    "weights at once."
)
_FRAGMENTATION = (
    "Reserved but unused: PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may win it back."
)


class Candidate(TypedDict):
    model: str
    memory: int
    command: str


def savings(measured: Measurement) -> list[str]:
    ways = dict(_SAVINGS)
    if measured["peak_at"]["phase"] == "optimizer step":
        ways["workspace"] = _OPTIMIZER_TEMPORARIES
    if measured["steps"] == 0 and not measured["kinds"]["gradients"]:
        ways["activations"] = _ACTIVATIONS_WITHOUT_STEPS
    by_size = sorted(measured["kinds"].items(), key=lambda item: -item[1])
    least = min(_NOTABLE_SHARE * measured["peak_allocated"], by_size[0][1])
    lines = [f"{kind.capitalize()}: {ways[kind]}" for kind, size in by_size if size >= least]
    room = measured["total"] - measured["context"]
    if measured["out_of_memory_at"] and measured["peak_allocated"] <= room:
        lines.insert(0, _FRAGMENTATION)
    return lines


def candidates(worst: Measurement, arguments: Sequence[str]) -> list[Candidate]:
    """The smallest other cards that hold the peak. Each has its own kernels, so none is certain."""
    cards = {name: _C.find_model(name, "") for name in _C.model_names()}
    roomy = [
        Candidate(
            model=name,
            memory=card.memory,
            command=shlex.join(["ampdev", "fit", "--model", name, *arguments]),
        )
        for name, card in cards.items()
        if card.memory - card.context_memory >= worst["peak_reserved"]
        and (card.full_name, card.memory) != (worst["card"], worst["total"])
    ]
    return sorted(roomy, key=lambda candidate: candidate["memory"])[:_MOST_CANDIDATES]
