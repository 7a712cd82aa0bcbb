"""Judges the device's outcome against a GPU's."""

import enum
import math
import re
from typing import NamedTuple

import torch
from fidelity.outcomes import kind_of, values


class Verdict(enum.IntEnum):
    """From best to worst. An outcome gets the worst among its parts."""

    SAME_BITS = enum.auto()
    CLOSE = enum.auto()
    HAZARD = enum.auto()  # The GPU gave garbage, and the device warned of it.
    WARNING = enum.auto()
    MESSAGE = enum.auto()
    STRIDES = enum.auto()
    ERROR_TYPE = enum.auto()
    VALUE = enum.auto()
    PRECISION = enum.auto()
    NON_FINITE = enum.auto()
    SHAPE = enum.auto()
    DTYPE = enum.auto()
    RAISES_ONLY_HERE = enum.auto()
    RAISES_ONLY_ON_THE_GPU = enum.auto()
    CRASH = enum.auto()

    def __str__(self):
        return self.name.lower().replace("_", " ").replace("gpu", "GPU")

    @property
    def agrees(self):
        """Whether a program would behave alike, but for the words that it prints."""
        return self <= Verdict.MESSAGE


class Finding(NamedTuple):
    verdict: Verdict
    where: str = ""

    def __str__(self):
        return f"{self.verdict!s}: {self.where}"


# The default tolerances, relative to a tensor's largest value. Other dtypes must be equal.
TOLERANCES = {
    "float16": 4 * 2**-10,
    "bfloat16": 4 * 2**-7,
    "float32": 2e-5,
    "float64": 1e-11,
    "complex32": 4 * 2**-10,
    "complex64": 2e-5,
    "complex128": 1e-11,
}


def judge(gpu, here, tolerance=None):
    findings = _differences(gpu, here, tolerance, "")
    return max(findings, key=lambda found: found.verdict, default=Finding(Verdict.SAME_BITS))


def gist(text):
    """A message's first sentence, less its numbers and the name of a kernel."""
    sentence = re.split(r"\n|\. | \(Triggered", text.strip())[0]
    return re.sub(r'[\d.]*\d|"[^"]*"(?= not implemented for)', "#", sentence).rstrip(". ")[:90]


def _differences(gpu, here, tolerance, path):
    def found(verdict):
        return Finding(verdict, f"{path}: GPU {_brief(gpu)}; here {_brief(here)}")

    match kind_of(gpu), kind_of(here):
        case "$crash", "$crash":
            pass
        case ("$crash", _) | (_, "$crash"):
            yield found(Verdict.CRASH)
        case "$error", "$error":
            if gpu["$error"] != here["$error"]:
                yield found(Verdict.ERROR_TYPE)
            elif gist(gpu["text"]) != gist(here["text"]):
                yield found(Verdict.MESSAGE)
        case "$error", _:
            yield found(Verdict.RAISES_ONLY_ON_THE_GPU)
        case _, "$error":
            yield found(Verdict.RAISES_ONLY_HERE)
        case "$tensor", "$tensor":
            yield from _tensor_differences(gpu, here, tolerance, path)
        case None, None if isinstance(gpu, dict) and isinstance(here, dict):
            for key in gpu | here:
                yield from _entry_differences(key, gpu.get(key), here.get(key), tolerance, path)
        case _ if isinstance(gpu, list) and isinstance(here, list) and len(gpu) == len(here):
            for index, pair in enumerate(zip(gpu, here, strict=True)):
                yield from _differences(*pair, tolerance, f"{path}[{index}]")
        case _ if gpu != here and str(gpu) != str(here):  # As text, NaN equals NaN.
            are_numbers = all(type(side) in (int, float) for side in (gpu, here))
            is_close = are_numbers and math.isclose(gpu, here, rel_tol=tolerance or 0)
            yield found(Verdict.CLOSE if is_close else Verdict.VALUE)


def _entry_differences(key, gpu, here, tolerance, path):
    if key == "$warnings":
        if set(map(gist, gpu or ())) != set(map(gist, here or ())):
            yield Finding(Verdict.WARNING, f"GPU {_brief(gpu)}; here {_brief(here)}")
    elif key == "$errors":  # Distances from an exact answer, which must be alike in size.
        for index, pair in enumerate(zip(gpu, here, strict=True)):
            if max(pair) > 2 * min(pair) + 2e-6:
                where = f"{path}[{index}] is off by {pair[0]:.2g} on the GPU; here {pair[1]:.2g}"
                yield Finding(Verdict.PRECISION, where)
    elif not key.startswith("_"):  # Such a key holds a fact to read, not to match.
        yield from _differences(gpu, here, tolerance, f"{path}.{key}" if path else key)


def _tensor_differences(gpu, here, tolerance, path):
    for key in ("$tensor", "device", "layout", "shape"):
        if gpu.get(key) != here.get(key):
            verdict = Verdict.SHAPE if key == "shape" else Verdict.DTYPE
            yield Finding(verdict, f"{path}: GPU {gpu.get(key)}; here {here.get(key)}")
            return
    if _strides_that_matter(gpu) != _strides_that_matter(here):
        where = f"{path}: shape {gpu['shape']}, GPU {gpu['strides']}; here {here['strides']}"
        yield Finding(Verdict.STRIDES, where)
    if (gpu["values"], gpu.get("hash")) != (here["values"], here.get("hash")):
        yield _value_difference(gpu, here, tolerance, path)


def _strides_that_matter(tensor):
    if "strides" not in tensor or 0 in tensor["shape"]:
        return []
    return [step for step, size in zip(tensor["strides"], tensor["shape"], strict=True) if size > 1]


def _value_difference(gpu, here, tolerance, path):
    dtype = gpu["$tensor"]
    wide = torch.complex128 if "complex" in dtype else torch.float64
    want, got = values(gpu).to(wide), values(here).to(wide)
    finite = want.isfinite() & got.isfinite()
    unlike = ~finite & ~torch.isclose(want, got, equal_nan=True)
    error = torch.where(finite, (want - got).abs(), 0)
    worst = int(unlike.int().argmax() if unlike.any() else error.argmax())
    where = f"{path} {_brief(gpu)}: GPU {want[worst].item():.8g}; here {got[worst].item():.8g}"

    counts = gpu.get("non_finite"), here.get("non_finite")
    if unlike.any() or counts[0] != counts[1]:
        return Finding(Verdict.NON_FINITE, f"{where} ({counts[0]} and {counts[1]} non-finite)")
    if dtype not in TOLERANCES:
        return Finding(Verdict.VALUE, where)
    largest = torch.where(finite, want.abs(), 0).max().clamp(min=1e-30)
    is_close = error.max() <= (tolerance or TOLERANCES[dtype]) * largest
    return Finding(Verdict.CLOSE if is_close else Verdict.VALUE, where)


def _brief(value):
    if kind_of(value) == "$tensor":
        return f"{value['$tensor']}{value['shape']}"
    if kind_of(value) == "$error":
        return f"{value['$error']}({' '.join(value['text'].split())[:170]})"
    if isinstance(value, list):
        return "[" + ", ".join(map(_brief, value))[:200] + "]"
    return str(value)[:200]
