"""Every recorded case in which the device differs from the H100, by kind.

A line is "suite/case", where [a|b] stands for each of a and b. A listed case fails the run if it
starts to agree, or if its verdict is worse than its kind's.
"""

import itertools
import re
from typing import NamedTuple

from fidelity.verdicts import Verdict


class Kind(NamedTuple):
    worst: Verdict
    reason: str
    lines: str


def cases_in(lines):
    """The (suite, name) of each case."""
    for line in filter(None, map(str.strip, lines.splitlines())):
        parts = re.split(r"\[(.*?)\]", line)
        for choice in itertools.product(*(part.split("|") for part in parts)):
            yield tuple("".join(choice).split("/", 1))


KINDS = []

# Only the recorded release can be held to these.
CHANGED_BY_TORCH = {}

KNOWN = {case: kind for kind in KINDS for case in cases_in(kind.lines)}
CHANGED = {case for lines in CHANGED_BY_TORCH.values() for case in cases_in(lines)}
