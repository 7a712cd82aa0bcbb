"""The allocator against the H100's, to the byte. The replay's tolerance would hide a wrong rule."""

import re

import pytest
from fidelity import recording
from fidelity.replay import run_emulated

MACHINE, RECORDED = recording.load(recording.H100, "memory")
CHURNS = [name for name in RECORDED if name.startswith("churn")]
FRAGMENTATIONS = [name for name in RECORDED if name.startswith("fragmentation")]


@pytest.fixture(scope="module")
def results():
    names = {"memory": CHURNS + FRAGMENTATIONS}
    outcomes = run_emulated(names, MACHINE["card"], is_strict=False, jobs=1)["memory"]
    return {name: (outcomes[name]["result"], RECORDED[name]["result"]) for name in outcomes}


def events(trace):
    """Segments of one size are released in the order of addresses, which a card chooses."""
    return [event[:2] for event in trace]


@pytest.mark.parametrize("name", CHURNS)
def test_random_allocations_give_every_figure_of_the_card(results, name):
    here, gpu = results[name]
    assert {key: here["_stats"][key] for key in gpu["_stats"]} == gpu["_stats"]
    assert events(here["_trace"]) == events(gpu["_trace"])
    for key in gpu.keys() - {"_stats", "_trace"}:
        assert here[key] == gpu[key], key


def without_other_processes(outcome):
    if not isinstance(outcome, dict):
        return outcome
    others = r"Process \d+ has .*? in use\. |of which .*? is free"
    return outcome["$error"], re.sub(others, "", outcome["text"])[:450]


@pytest.mark.parametrize("name", FRAGMENTATIONS)
def test_a_full_card_retries_and_fails_in_the_same_words(results, name):
    here, gpu = results[name]
    assert events(here["_trace"]) == events(gpu["_trace"])
    for request in gpu.keys() - {"_trace"}:
        ours, theirs = (
            seen[request] | {"outcome": without_other_processes(seen[request]["outcome"])}
            for seen in (here, gpu)
        )
        assert ours == theirs, request
