"""Folds a model's repeated blocks into one row each, and puts the worst rows first."""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping

from torch_ampdev.numerics.advice import LARGEST_FP16
from torch_ampdev.numerics.findings import module_label
from torch_ampdev.numerics.report import Report
from torch_ampdev.numerics.statistics import ModuleStatistics

# Two layers of one class, such as an MLP's, are seldom copies of each other.
_FEWEST_REPEATS = 3

# Each part of a module's path, with the class of the module that it leads to.
_Pattern = tuple[tuple[str, str | None], ...]


@dataclasses.dataclass(frozen=True)
class Row:
    label: str
    members: list[str | None]  # The worst first.


def worst_first(report: Report) -> list[str | None]:
    """The finding's module, and then those that come closest to losing their values."""
    culprits = _culprits(report)
    return sorted(report.modules, key=lambda n: (n not in culprits, -_risk(report.modules[n])))


def fold(report: Report) -> list[Row]:
    """A row stands where its worst member would. The finding's module has a row to itself."""
    patterns = _patterns(filter(None, report.modules), report.module_classes)
    culprits = _culprits(report)
    groups: dict[_Pattern | str | None, list[str | None]] = collections.defaultdict(list)
    for name in worst_first(report):
        groups[patterns[name] if name and name not in culprits else name].append(name)
    rows = []
    for pattern, members in groups.items():
        label = report.label(members[0])
        if isinstance(pattern, tuple) and len(members) > 1:
            label = _label_of_copies(pattern, len(members))
        rows.append(Row(label, members))
    return rows


def folded_labels(
    names: Collection[str | None], classes: Mapping[str | None, str]
) -> dict[str | None, str]:
    """A label for each module, which its copies share."""
    patterns = _patterns(filter(None, names), classes)
    copies = collections.Counter(patterns.values())
    labels: dict[str | None, str] = {
        name: module_label(name, classes.get(name)) for name in names if name is not None
    }
    for name, pattern in patterns.items():
        if copies[pattern] > 1:
            labels[name] = _label_of_copies(pattern, copies[pattern])
    return labels


def _label_of_copies(pattern: _Pattern, copies: int) -> str:
    path = ".".join(part for part, _ in pattern)
    return f"{module_label(path, pattern[-1][1])} \N{MULTIPLICATION SIGN}{copies}"


def _culprits(report: Report) -> set[str | None]:
    finding = report.first_nan or report.first_overflow
    return {finding.module} if finding else set()


def _risk(module: ModuleStatistics) -> float:
    """1 at fp16's largest value, and 1 if every value underflows."""
    both = module.activations, module.gradients
    return max(max(sizes.largest / LARGEST_FP16, sizes.underflow_share) for sizes in both)


def _patterns(names: Iterable[str], classes: Mapping[str | None, str]) -> dict[str, _Pattern]:
    """A number becomes "*" where enough siblings of one class differ in nothing else."""
    paths = {name: name.split(".") for name in names}
    patterns: dict[str, _Pattern] = dict.fromkeys(paths, ())
    for depth in range(max(map(len, paths.values()), default=0)):
        kinds = collections.defaultdict(list)
        for name, path in paths.items():
            if depth < len(path):
                module_class = classes.get(".".join(path[: depth + 1]))
                kinds[patterns[name], re.sub(r"\d+", "*", path[depth]), module_class].append(name)
        for (parent, starred, module_class), members in kinds.items():
            is_repeated = len({paths[name][depth] for name in members}) >= _FEWEST_REPEATS
            for name in members:
                part = starred if is_repeated else paths[name][depth]
                patterns[name] = (*parent, (part, module_class))
    return patterns
