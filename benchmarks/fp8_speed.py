"""_scaled_mm against fp16's mm, and the demo's step against fp16's."""

import functools

import torch

from benchmarks import timing
from benchmarks._fp8_trainers import make_trainer
from torch_ampdev import device_type

STEP_TARGET = 1.3
# The two products share a microkernel, so they tie, and this much is the timer's noise.
MM_NOISE = 0.02
TRAINING_SHAPES = [(768, 1536, 384), (1024, 1024, 1024), (512, 4096, 1024)]
# Each value of the weight is used so seldom that widening it shows, unless memory is the limit.
DECODING_SHAPES = [(rows, 11008, 4096) for rows in (64, 16, 4, 1)] + [(1, 1024, 1024)]
E4M3 = torch.float8_e4m3fn


def _product_cases(m: int, n: int, k: int) -> dict[str, timing.Case]:
    a, b = torch.randn(m, k).to(device_type), torch.randn(n, k).to(device_type).t()
    one = a.new_ones(())
    scaled_mm = functools.partial(torch._scaled_mm, a.to(E4M3), b.to(E4M3), out_dtype=torch.float16)
    return {
        "fp16": functools.partial(torch.mm, a.half(), b.half()),
        "per tensor": functools.partial(scaled_mm, one, one),
        "per row": functools.partial(scaled_mm, a.new_ones(m, 1), a.new_ones(1, n)),
    }


def products() -> bool:
    speeds = {}
    for shape in TRAINING_SHAPES + DECODING_SHAPES:
        cases = _product_cases(*shape)
        speeds[shape] = timing.median_speeds(cases.pop("fp16"), cases, rounds=41).values()
    timing.print_table(
        ["speed against fp16", "per tensor", "per row"],
        [[" x ".join(map(str, s)), *(f"{x:.2f}x" for x in pair)] for s, pair in speeds.items()],
    )
    slowest = min(min(speeds[shape]) for shape in TRAINING_SHAPES)
    return timing.headline("_scaled_mm in training, slowest", "our fp16", slowest, 1 - MM_NOISE)


def steps() -> bool:
    trainers = {level: make_trainer(level) for level in ("fp16", "O1", "O2")}
    seconds = timing.interleave({level: t.step for level, t in trainers.items()}, 10, warmups=2)
    if any(trainer.steps_skipped for trainer in trainers.values()):
        raise RuntimeError("The scaler skipped a step, which would flatter the timing.")
    timing.print_table(
        ["", "ms a step", "time against fp16"],
        [
            [level, f"{1000 * time:.0f}", f"{time / seconds['fp16']:.2f}x"]
            for level, time in seconds.items()
        ],
    )
    is_met = seconds["O2"] <= STEP_TARGET * seconds["fp16"]
    return timing.verdict(f"an O2 step takes at most {STEP_TARGET}x of fp16's", is_met)


def main() -> bool:
    verdicts = [products(), steps()]
    return all(verdicts)
