"""Further passes over the databases. Each takes a seeded sample, unless AMPDEV_WHOLE_PASSES=1."""

import hashlib
import itertools
import math
import os
import sys
import textwrap
from pathlib import Path

import pytest
from support import run_python

SUITES = ("ops", "large_ops", "modules", "optimizers", "autocast")


def is_whole_pass():
    return os.environ.get("AMPDEV_WHOLE_PASSES") == "1"


def sampled(cases, share, seed, name=str):
    """That share of the cases, rounded up, in their order. Give each pass a seed of its own.

    A case is chosen by its name, so the sample hardly changes when torch adds or drops an op.
    """
    cases = list(cases)
    if is_whole_pass():
        return cases
    ranks = [hashlib.sha256(f"{seed}:{name(case)}".encode()).digest() for case in cases]
    chosen = set(sorted(ranks)[: math.ceil(share * len(cases))])
    return [case for case, rank in zip(cases, ranks, strict=True) if rank in chosen]


class Sampler:
    """A pytest plugin that keeps a share of each test's cases."""

    def __init__(self, share, seed):
        self.share, self.seed = share, seed

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [
            item
            for _, cases in itertools.groupby(items, lambda item: item.function)
            for item in sampled(cases, self.share, self.seed, lambda item: item.name)
        ]


def run_conformance(seed, *, share=0.04, suites=SUITES, setup="", **environment):
    """Runs a sample of the suites in a fresh interpreter, which first runs the source `setup`."""
    files = [str(Path(__file__).with_name(f"test_{suite}.py")) for suite in suites]
    source = f"""
        import pytest
        from conformance.passes import Sampler

        arguments = ["-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider", *{files!r}]
        raise SystemExit(pytest.main(arguments, [Sampler({share!r}, {seed!r})]))
    """
    return run_python(
        textwrap.dedent(setup) + textwrap.dedent(source),
        timeout=7200,
        PYTHONPATH=os.pathsep.join(filter(None, sys.path)),
        **environment,
    )
