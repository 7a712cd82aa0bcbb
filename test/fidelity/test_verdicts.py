"""The judge notices each kind of difference."""

from math import inf, nan

import pytest
import torch
from fidelity import replay
from fidelity.known_differences import Kind, cases_in
from fidelity.outcomes import encode
from fidelity.verdicts import Verdict, judge

X = torch.arange(1.0, 601.0).view(20, 30)


def missing(kernel, dtype):
    return NotImplementedError(f"\"{kernel}\" not implemented for '{dtype}'")


def with_value(value, index):
    return X.flatten().index_fill(0, torch.tensor(index), value).view_as(X)


@pytest.mark.parametrize(
    ("gpu", "here", "verdict"),
    [
        ([X, nan, "a"], [X.clone(), nan, "a"], Verdict.SAME_BITS),
        ({"x": 1, "_fact": 2}, {"x": 1, "_fact": 3}, Verdict.SAME_BITS),
        (X[:1], X[:1].as_strided((1, 30), (7, 1)), Verdict.SAME_BITS),
        (ValueError("got 3. Try this"), ValueError("got 4.5. Or that"), Verdict.SAME_BITS),
        (missing("a_cuda", "Half"), missing("a_cpu", "Half"), Verdict.SAME_BITS),
        (missing("a_cuda", "Half"), missing("a_cuda", "Long"), Verdict.MESSAGE),
        (X, X * (1 + 1e-6), Verdict.CLOSE),
        ({"$warnings": ["a"]}, {}, Verdict.WARNING),
        (ValueError("one"), ValueError("another"), Verdict.MESSAGE),
        (X, X.T.contiguous().T, Verdict.STRIDES),
        (ValueError("one"), TypeError("one"), Verdict.ERROR_TYPE),
        (X, X * (1 + 1e-4), Verdict.VALUE),
        (X.half(), X.half() * 0, Verdict.VALUE),
        (X.long(), with_value(0, 1).long(), Verdict.VALUE),  # Only the hash covers that place.
        ([1, 2], [1, 2, 3], Verdict.VALUE),
        ({"x": 1.0}, {}, Verdict.VALUE),
        ({"$errors": [3e-4]}, {"$errors": [1e-7]}, Verdict.PRECISION),
        (X, with_value(inf, 1), Verdict.NON_FINITE),
        (with_value(nan, 0), with_value(inf, 0), Verdict.NON_FINITE),
        (X, X.T, Verdict.SHAPE),
        ([X, X], [X * 2, X.double()], Verdict.DTYPE),
        (X, ValueError(), Verdict.RAISES_ONLY_HERE),
        (ValueError(), X, Verdict.RAISES_ONLY_ON_THE_GPU),
        (ValueError(), {"$crash": -11}, Verdict.CRASH),
    ],
)
def test_an_outcome_gets_the_worst_verdict_of_its_parts(gpu, here, verdict):
    assert judge(encode(gpu, 8), encode(here, 8)).verdict == verdict


@pytest.mark.parametrize(
    ("name", "here", "verdict"),
    [
        ("garbage", {"result": 0, "_hazards": ["NaN"]}, Verdict.HAZARD),
        ("garbage", {"result": 0}, Verdict.VALUE),
        ("garbage", {"result": {"$crash": -11}, "_hazards": ["NaN"]}, Verdict.CRASH),
        ("quiet", {"result": 0, "_hazards": ["NaN"]}, Verdict.VALUE),
        ("quiet", {"result": 1, "$warnings": ["given once"]}, Verdict.SAME_BITS),
        ("quiet", {"result": 1, "$warnings": ["never given"]}, Verdict.WARNING),
        ("warns", {"result": 1}, Verdict.WARNING),
    ],
)
def test_a_suite_allows_for_garbage_and_for_warnings_given_once(monkeypatch, name, here, verdict):
    monkeypatch.setitem(replay.KNOWN, ("toy", "garbage"), Kind(Verdict.HAZARD, "", ""))
    recorded = {name: {"result": 1} for name in ("garbage", "quiet")}
    recorded["warns"] = {"result": 1, "$warnings": ["given once"]}
    assert replay.judge_suite("toy", recorded, {name: here})[name].verdict == verdict


def test_a_listed_line_stands_for_each_of_its_choices():
    assert list(cases_in("\n a/[b|c]-(1, 2)[|x]\n")) == [
        ("a", f"{name}-(1, 2){end}") for name in "bc" for end in ("", "x")
    ]
