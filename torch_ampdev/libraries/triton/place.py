"""Where a running kernel is, for messages."""

import dataclasses
from typing import Any

from torch_ampdev import _hazards


@dataclasses.dataclass
class Place:
    function: Any
    line: int = 1  # From the function's `def`.
    _warnings: set[str] = dataclasses.field(default_factory=set)

    def __str__(self) -> str:
        function = self.function
        decorators = len(function.raw_src) - len(function.src.splitlines())
        line = function.starting_line_number + decorators + self.line - 1
        return f"Triton kernel {function.__name__} ({function.fn.__code__.co_filename}:{line})"

    def warn(self, hazard: str) -> None:
        if (message := f"{self} {hazard}") not in self._warnings:
            self._warnings.add(message)
            _hazards.warn(message)

    def unsupported(self, feature: str) -> NotImplementedError:
        return NotImplementedError(
            f"{self} uses {feature}, which cannot run on torch_ampdev's emulated GPU. Write it "
            "with other triton.language ops, or use the library's plain PyTorch path."
        )
