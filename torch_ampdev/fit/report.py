"""The answer of `ampdev fit`, as text and as JSON."""

import dataclasses
import json
import os
import signal
from collections.abc import Iterator, Sequence
from typing import Literal

from torch_ampdev.fit import advice
from torch_ampdev.fit.measurement import Holder, Measurement, Moment
from torch_ampdev.numerics.report import count, printable

FORMAT_VERSION = 1

# On the H100, processes that had loaded cuBLAS and cuDNN took up to 290 MiB beyond the context.
_LIBRARIES_MEMORY = 512 * 2**20

Outcome = Literal["fits", "does not fit", "failed"]
EXIT_CODES: dict[Outcome, int] = {"fits": 0, "does not fit": 1, "failed": 3}


@dataclasses.dataclass(frozen=True)
class Report:
    measurements: list[Measurement]
    program_exit_code: int
    arguments: Sequence[str]  # Those that ask the same of another card.

    @property
    def outcome(self) -> Outcome:
        # What a program does about being stopped is not its failure.
        if self.program_exit_code and not self._was_stopped():
            return "failed"
        is_over = any(measured["out_of_memory_at"] for measured in self.measurements)
        return "does not fit" if is_over or self._overfull_shared_cards() else "fits"

    @property
    def worst(self) -> Measurement | None:
        return max(
            self.measurements,
            key=lambda m: (bool(m["out_of_memory_at"]), m["peak_reserved"], m["peak_allocated"]),
            default=None,
        )

    def headline(self) -> str:
        if self.outcome == "failed":
            ending = (
                f"The program failed ({_ending(self.program_exit_code)}), so there is no answer."
            )
            return ending + " These figures go up to the failure." * bool(self.measurements)
        if self.worst is None:
            return "Nothing was measured: the program put no tensor on the GPU."
        verdict = "It fits" if self.outcome == "fits" else "It does not fit"
        return f"{verdict} the {self.worst['card']} ({size(self.worst['total'])})."

    def sections(self) -> dict[str, list[str]]:
        """Lines by their heading."""
        if (worst := self.worst) is None:
            return {}
        whose = f" of {label(worst)}" * (len(self.measurements) > 1)
        sections = {
            "Peak": list(self._peaks(worst)),
            f"The peak{whose}, {_when(worst['peak_at'])}, is made of": [
                f"{size(taken):>11}  {taken / worst['peak_allocated']:4.0%}  {kind}"
                for kind, taken in worst["kinds"].items()
            ],
            "Modules that hold most": list(map(_holder, worst["modules"])),
            "Lines that hold most": list(map(_holder, worst["lines"])),
            "To save memory": advice.savings(worst),
            "Other cards, as candidates": self._other_cards(worst),
            "Largest inputs": [
                f"{seen['name']}: {' x '.join(map(str, seen['shape'])) or 'a scalar'}, "
                + seen["dtype"]
                for seen in worst["inputs"]
            ]
            or ["None was seen, since no module with weights was called with a tensor."],
            "Sizes that depend on unknown values": self._bounds(),
            "Not measured": [self._limits(worst)],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def __str__(self) -> str:
        lines = [self.headline()]
        for heading, section in self.sections().items():
            lines += ["", f"{heading}:", *(f"  {line}" for line in section)]
        return "\n".join(map(printable, lines))

    def to_json(self) -> str:
        worst = self.worst
        data = {
            "format": FORMAT_VERSION,
            "outcome": self.outcome,
            "fits": None if self.outcome == "failed" else self.outcome == "fits",
            "finding": self.headline(),
            "program_exit_code": self.program_exit_code,
            "peak_allocated": worst["peak_allocated"] if worst else 0,
            "peak_reserved": worst["peak_reserved"] if worst else 0,
            "savings": advice.savings(worst) if worst else [],
            "candidates": advice.candidates(worst, self.arguments) if worst else [],
            "not_measured": self._limits(worst) if worst else None,
            "devices": self.measurements,
        }
        return json.dumps(data, indent=1) + "\n"

    def _was_stopped(self) -> bool:
        return bool(self.measurements) and all(m["was_stopped"] for m in self.measurements)

    def _peaks(self, worst: Measurement) -> Iterator[str]:
        for measured in self.measurements:
            whose = f"{label(measured)}: " * (len(self.measurements) > 1)
            yield (
                f"{whose}{size(measured['peak_allocated'])} allocated and "
                f"{size(measured['peak_reserved'])} reserved, of {size(measured['total'])}"
            )
        if worst["context"]:
            yield f"CUDA's context takes {size(worst['context'])} of the card besides."
        if moment := worst["out_of_memory_at"]:
            place = f", at {_short(moment['line'])}" if moment["line"] else ""
            yield f"The card would run out {_when(moment)}{place}."
        elif worst["context"] and (spare := _spare(worst)) < _LIBRARIES_MEMORY:
            yield (
                f"That leaves only {size(spare)}. NVIDIA's libraries, a display or another "
                "process may take that much."
            )
        yield from self._overfull_shared_cards()

    def _overfull_shared_cards(self) -> list[str]:
        """Each process has a ledger to itself, but on a real card they add up."""
        found = {}
        for measured in self.measurements:
            together = [
                other["peak_reserved"] + other["context"]
                for other in self.measurements
                if other["uuid"] == measured["uuid"]
                and other["start_time"] <= measured["start_time"] <= other["end_time"]
            ]
            if len(together) > 1 and sum(together) > measured["total"]:
                found[measured["uuid"]] = (
                    f"{len(together)} processes share cuda:{measured['device']}, and their peaks "
                    f"and contexts add up to {size(sum(together))}."
                )
        return list(found.values())

    def _other_cards(self, worst: Measurement) -> list[str]:
        found = advice.candidates(worst, self.arguments)
        if not found:
            return [f"No other card here holds {size(worst['peak_reserved'])}."]
        names = ", ".join(f"{card['model']} ({size(card['memory'])})" for card in found)
        return [f"{names}. A card's kernels change the peak, so check one:", found[0]["command"]]

    def _bounds(self) -> list[str]:
        return list(dict.fromkeys(bound for m in self.measurements for bound in m["bounds"]))

    def _limits(self, worst: Measurement) -> str:
        steps = count(worst["steps"], "optimizer step")
        if not worst["was_stopped"]:
            return f"The program ended after {steps}. Larger inputs were not measured."
        return (
            f"The program was stopped after {steps}. Later work, such as evaluation or a longer "
            "batch, was not measured."
        )


def size(bytes_: int) -> str:
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if bytes_ >= 2**power:
            return f"{bytes_ / 2**power:.2f} {unit}"
    return f"{bytes_} bytes"


def label(measured: Measurement) -> str:
    return f"{measured['process']} on cuda:{measured['device']}"


def _spare(measured: Measurement) -> int:
    return measured["total"] - measured["context"] - measured["peak_reserved"]


def _ending(code: int) -> str:
    return f"exit code {code}" if code > 0 else signal.strsignal(-code) or f"signal {-code}"


def _when(moment: Moment) -> str:
    if moment["phase"] == "setup":
        return "while the model is set up"
    module = f", in {moment['module']}" if moment["module"] else ""
    phase = moment["phase"] if moment["phase"] == "optimizer step" else f"{moment['phase']} pass"
    return f"in {phase} {moment['step']}{module}"


def _holder(holder: Holder) -> str:
    return f"{size(holder['bytes']):>11}  {holder['kind']:<15}  {_short(holder['name'])}"


def _short(place: str) -> str:
    return place.removeprefix(os.getcwd() + os.sep).split("/site-packages/", 1)[-1]
