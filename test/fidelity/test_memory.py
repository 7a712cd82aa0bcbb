"""Peak memory against the H100's: a sample, or every case with AMPDEV_WHOLE_PASSES=1."""

import functools
import statistics

import pytest
from conformance.passes import is_whole_pass
from fidelity import recording
from fidelity.replay import run_emulated

RECORDINGS = {suite: recording.load(recording.H100, suite) for suite in ("memory", "large_memory")}
GPU = {name: case["result"] for _, cases in RECORDINGS.values() for name, case in cases.items()}

# The most that a figure may be off, over training steps.
LIMITS = {
    "max allocated": {statistics.median: 0.01, max: 0.05},
    "max reserved": {statistics.median: 0.03, max: 0.12},
}

SAMPLE = {
    "step_unet_bf16",
    "gpt2_124m_fp16",
    "op_workspaces",
    "op_convolutions_float16_channels_last",
}

# The blocks' counts of digits, under 1 MiB here, are not charged.
KNOWN = {"op_sorting_and_scans": {"topk rows", "topk flat"}}

# On a GPU too, it varies whether a thread that was joined has left its cuBLAS handle yet.
RACY = "addmm in a later thread"


def chosen(suite, prefix=""):
    names = [name for name in RECORDINGS[suite].cases if name.startswith(prefix)]
    return names if is_whole_pass() else [name for name in names if name in SAMPLE]


STEPS = {"memory": chosen("memory", "step_"), "large_memory": chosen("large_memory")}
OPS = chosen("memory", "op_")
CONVOLUTIONS = chosen("memory", "op_convolutions")


@functools.cache
def results_of(suite):
    names = STEPS[suite] + OPS * (suite == "memory")
    card = RECORDINGS[suite].machine["card"]
    outcomes = run_emulated({suite: names}, card, is_strict=False, jobs=1)[suite]
    return {name: outcome["result"] for name, outcome in outcomes.items()}


def error_of(suite, name, figure):
    stage = "end" if suite == "memory" else "step 3"
    here = results_of(suite)[name]
    assert stage in here, f"{name} failed: {here}"
    return abs(here[stage][figure] / GPU[name][stage][figure] - 1)


@pytest.mark.parametrize("figure", LIMITS)
@pytest.mark.parametrize("suite", STEPS)
def test_the_peak_of_training_steps_is_the_cards(suite, figure):
    errors = {name: error_of(suite, name, figure) for name in STEPS[suite]}
    table = "\n".join(f"{error:7.2%} {name}" for name, error in errors.items())
    print(table)
    for summary, limit in LIMITS[figure].items():
        assert summary(errors.values()) <= limit, f"The {summary.__name__} is too high:\n{table}"


def peak_of(trace):
    """Of what the op itself allocates. Autograd's thread may free an earlier result late."""
    live, peak = {}, 0
    for action, size, *place in trace:
        if action == "alloc":
            live[tuple(place)] = size
        elif action == "free_completed":
            live.pop(tuple(place), None)
        peak = max(peak, sum(live.values()))
    return peak


def peaks_of(case):
    """The card's and ours, for each op that the case measures."""
    here = results_of("memory")[case]
    assert here.keys() == GPU[case].keys(), here
    return {
        op: (peak_of(gpu["_trace"]), peak_of(here[op]["_trace"]))
        for op, gpu in GPU[case].items()
        if "_trace" in gpu and op != RACY
    }


@pytest.mark.parametrize("case", [case for case in OPS if case not in CONVOLUTIONS])
def test_the_peak_of_a_single_op_is_the_cards(case):
    different = {
        op: (gpu, here)
        for op, (gpu, here) in peaks_of(case).items()
        if abs(here - gpu) > max(0.02 * gpu, 2**16)
    }
    assert different.keys() == KNOWN.get(case, set()), different


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_most_convolutions_have_the_cards_peak(case):
    """cuDNN's choice of kernel is not published, so the rule is only fitted to it."""
    errors = {op: abs(here / gpu - 1) for op, (gpu, here) in peaks_of(case).items()}
    print(*(f"{error:7.2%} {case} {op}" for op, error in errors.items()), sep="\n")
    assert statistics.median(errors.values()) <= 0.03, errors
    assert statistics.mean(errors.values()) <= 0.2, errors
