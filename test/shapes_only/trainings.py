"""Trains small models for two steps, and prints the allocator's figures and trace for each.

python trainings.py LARGEST_FLOATS CASE...    where a case is as in llama:bf16:adamw
"""

import gc
import json
import sys

import torch
from fidelity import nets

import torch_ampdev
from torch_ampdev.shapes_only import values

DEVICE = torch_ampdev.device_type
MODULE = torch.get_device_module(DEVICE)


def statistics():
    """Autocast frees its casts in the order of their addresses, which these counts depend on."""
    return {k: v for k, v in MODULE.memory_stats().items() if not k.startswith("inactive_split")}


def train(name, precision, optimizer, *options):
    sizes = {"dropout": 0.1} if "dropout" in options else {}
    is_last = "channels_last" in options
    model = nets.configured(nets.MODELS[name](**sizes).to(DEVICE), "checkpoint" in options, is_last)
    inputs, target = nets.drawn_batch(model, 4, is_last, DEVICE)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = nets.OPTIMIZERS[optimizer](weights)
    scaler = torch.amp.GradScaler(DEVICE, 1.0, enabled=precision == "fp16")
    figures = []
    for _ in range(2):
        with torch.autocast(DEVICE, nets.PRECISIONS[precision], enabled=precision != "fp32"):
            loss = model.loss(model(*inputs), target)
        figures.append(statistics())
        scaler.scale(loss).backward()
        figures.append(statistics())
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        figures.append(statistics())
    return {"figures": figures, "is_computed": torch_ampdev._C.values_of(loss) == values.KNOWN}


def run(case):
    if DEVICE == "cuda":
        torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    seen = train(*case.split(":"))
    if DEVICE == "cuda":
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        seen["trace"] = [
            (e["action"], e["addr"], e["size"]) for e in trace if "alloc" in e["action"]
        ]
    gc.collect()
    return seen


if __name__ == "__main__":
    values.LARGEST_FLOATS = int(sys.argv[1])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    gc.disable()  # It would free at other moments, since the mode makes objects of its own.
    print(json.dumps({case: run(case) for case in sys.argv[2:]}))
