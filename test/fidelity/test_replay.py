"""The device against the H100's recordings: a sample, or every case with AMPDEV_WHOLE_PASSES=1."""

import collections
import fnmatch
import importlib.util
import re
from pathlib import Path

import pytest
import torch
from conformance.passes import is_whole_pass, sampled
from fidelity import recording
from fidelity.known_differences import CHANGED, KINDS, KNOWN, cases_in, changed_by_torch
from fidelity.replay import SUITES, replay
from fidelity.verdicts import Verdict

RECORDINGS = {suite: recording.load(recording.H100, suite) for suite in SUITES}

# Each suite's share takes a few seconds. Triton comes only with a CUDA build of torch.
SAMPLE = collections.defaultdict(lambda: 0.1, ops=0.04, training=0.04, triton_kernels=0)

# The most that may differ.
LIMITS = {
    "ops": 0.004,
    "numerics": 0.015,
    "products": 0.07,
    "random_numbers": 0.03,
    "mistakes": 0.1,
    "training": 0.04,
    "reports": 0,
    "streams": 0,
    "graphs": 5 / 62,
    "syncs": 6 / 198,
}


class KnownDifference(AssertionError):
    pass


def chosen_cases():
    for suite, (machine, cases) in RECORDINGS.items():
        is_recorded_release = torch.__version__.split(".")[:2] == machine["torch"].split(".")[:2]
        is_recorded_build = is_recorded_release and torch.backends.cuda.is_built()
        changed = () if is_recorded_build else changed_by_torch(suite, cases)
        if suite == "triton_kernels" and not importlib.util.find_spec("triton"):
            continue
        names = [name for name in cases if name not in changed]
        for name in sampled(names, SAMPLE[suite], "replay"):
            kind, marks = KNOWN.get((suite, name)), ()
            if kind and kind.worst > Verdict.HAZARD:
                marks = pytest.mark.xfail(reason=kind.reason, raises=KnownDifference)
            yield pytest.param((suite, name), id=f"{suite}-{name}", marks=marks)


@pytest.fixture(scope="module")
def findings(request):
    """Of the cases that pytest has selected, so that -k saves time."""
    names = collections.defaultdict(list)
    for item in request.session.items:
        if getattr(item, "function", None) is test_the_device_does_what_the_h100_did:
            suite, name = item.callspec.params["case"]
            names[suite].append(name)
    return replay(RECORDINGS, names, jobs=2 if is_whole_pass() else 1)


@pytest.mark.parametrize("case", list(chosen_cases()))
def test_the_device_does_what_the_h100_did(findings, case):
    suite, name = case
    found, kind = findings[suite][name], KNOWN.get(case)
    assert found.verdict <= (kind.worst if kind else Verdict.CLOSE), str(found)
    if kind and kind.worst == Verdict.HAZARD:
        assert found.verdict == Verdict.HAZARD, "The case is listed as garbage, and it matches."
    elif kind and found.verdict > (Verdict.CLOSE if kind.worst.agrees else Verdict.MESSAGE):
        raise KnownDifference(str(found))


def test_each_listed_case_is_recorded_and_listed_once():
    listed = collections.Counter(case for kind in KINDS for case in cases_in(kind.lines))
    assert [case for case, count in listed.items() if count > 1] == []
    assert [(s, n) for s, n in listed if n not in RECORDINGS[s].cases] == []
    assert [(s, p) for s, p in CHANGED if not fnmatch.filter(RECORDINGS[s].cases, p)] == []


def count_different(suite):
    return sum(case[0] == suite and not kind.worst.agrees for case, kind in KNOWN.items())


@pytest.mark.parametrize("suite", LIMITS)
def test_few_cases_are_listed(suite):
    assert count_different(suite) / len(RECORDINGS[suite].cases) <= LIMITS[suite]


def test_the_docs_give_the_listed_shares():
    page = (Path(__file__).parents[2] / "docs/fidelity.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \| (\d+) \| [\d.]+% \|$", page, re.MULTILINE)
    assert rows == [
        (suite, f"{len(cases):,}", str(count_different(suite)))
        for suite, (_, cases) in RECORDINGS.items()
    ]
