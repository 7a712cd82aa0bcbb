"""For random convolutions: which passes cuDNN ran in TF32, and each one's workspace.

On a GPU: python convolutions.py | xz > convolution_survey.jsonl.xz
"""

import json
import random

import torch


def survey(draw):
    inputs, outputs = (draw.choice([1, 2, 3, 4, 6, 8, 16, 20, 32, 64, 128, 256]) for _ in range(2))
    batch, side, kernel, stride = (
        draw.choice([1, 2, 4, 16, 64]),
        draw.choice([5, 8, 16, 32, 64]),
        draw.choice([1, 3, 3, 5]),
        draw.choice([1, 1, 2]),
    )
    groups = inputs if draw.random() < 0.1 else 1
    outputs, last = inputs if groups > 1 else outputs, draw.random() < 0.3
    layout = torch.channels_last if last else torch.contiguous_format
    options = ([stride] * 2, [kernel // 2] * 2, [1, 1], False, [0, 0], groups)
    x, w = (
        torch.randn(shape, device="cuda").to(memory_format=layout)
        for shape in ((batch, inputs, side, side), (outputs, inputs // groups, kernel, kernel))
    )
    g = torch.randn_like(torch.convolution(x, w, None, *options))
    passes = [lambda x, w, g: torch.convolution(x, w, None, *options)]
    passes += [
        lambda x, w, g, i=i: torch.ops.aten.convolution_backward(
            g, x, w, None, *options, [i == 0, i == 1, False]
        )[i]
        for i in (0, 1)
    ]
    row = {
        "batch": batch,
        "inputs": inputs,
        "outputs": outputs,
        "side": side,
        "kernel": kernel,
        "stride": stride,
        "groups": groups,
        "channels_last": last,
    }
    exact = [run(x.double(), w.double(), g.double()) for run in passes]
    row["tf32"] = [
        ((run(x, w, g) - want).norm() / want.norm()).item() > 3e-5
        for run, want in zip(passes, exact, strict=True)
    ]
    for name, tensors in (
        ("fp32 workspace", (x, w, g)),
        ("fp16 workspace", (x.half(), w.half(), g.half())),
    ):
        row[name] = []
        for run in passes:
            torch.cuda.reset_peak_memory_stats()
            result = run(*tensors)
            row[name].append(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
            del result
    return row


if __name__ == "__main__":
    draw = random.Random(0)
    for _ in range(1200):
        print(json.dumps(survey(draw)), flush=True)
