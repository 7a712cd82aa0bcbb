"""`watch`, and what it gives."""

import html
import os
import warnings
from pathlib import Path

from torch import nn

from torch_ampdev.numerics import files
from torch_ampdev.numerics.advice import Advice
from torch_ampdev.numerics.findings import Overflow
from torch_ampdev.numerics.listener import Listener
from torch_ampdev.numerics.report import Report
from torch_ampdev.numerics.statistics import ModuleStatistics


class Watch:
    """Watches every op on the device, on every thread, inside its `with` block.

    It can be read during the block and after it.
    """

    def __init__(
        self, model: nn.Module | None, raise_on_overflow: bool, path: Path | None = None
    ) -> None:
        self._model = model
        self._raises = raise_on_overflow
        self._path = path
        self._started: Listener | None = None

    def __enter__(self) -> "Watch":
        if self._started is not None:
            raise RuntimeError("A watch runs once. Call watch() again for a new one.")
        # The process may not live to leave the block.
        self._started = Listener(self._model, self._raises, on_first_overflow=self._try_to_save)
        self._model = None
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.stop()
        if exception[0] is not None:
            self._try_to_save()
        elif self._path is not None:
            self.save(self._path)

    @property
    def first_overflow(self) -> Overflow | None:
        """The first op that made inf or NaN from finite inputs, masks and routine ones aside."""
        return self._listener.first_overflow

    @property
    def first_nan(self) -> Overflow | None:
        """Where a NaN first showed, if it reached the gradients although no op had overflowed."""
        return self._listener.first_nan

    @property
    def routine_overflows(self) -> int:
        """How many steps a scaler skipped and then recovered from."""
        return self._listener.loss_scale.routine_overflows

    @property
    def scale_collapsed(self) -> bool:
        return self._listener.loss_scale.has_collapsed

    @property
    def modules(self) -> dict[str | None, ModuleStatistics]:
        return Report.of(self._listener).modules

    @property
    def advice(self) -> Advice:
        return Report.of(self._listener).advice

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as a page (.html) or as data (.json)."""
        files.write(Report.of(self._listener), files.checked_path(path))

    def __str__(self) -> str:
        return str(Report.of(self._listener))

    def __repr__(self) -> str:
        return "<a watch that has not started>" if self._started is None else str(self)

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        if self._started is None:
            return None
        if not files.has_plotly():
            return f"<pre>{html.escape(str(self))}\nFor the charts, run `pip install plotly`.</pre>"
        from torch_ampdev.numerics import page

        return page.render_in_frame(Report.of(self._listener))

    @property
    def _listener(self) -> Listener:
        if self._started is None:
            raise RuntimeError("This watch has not started. Use it as `with watch(model) as w:`.")
        self._started.catch_up()
        return self._started

    def _try_to_save(self) -> bool:
        """A full disk must neither stop the program nor hide its own exception."""
        if self._path is None:
            return False
        try:
            self.save(self._path)
        except OSError as error:
            warnings.warn(f"The numerics report was not written: {error}", stacklevel=2)
            return False
        return True


def watch(
    model: nn.Module | None = None,
    *,
    raise_on_overflow: bool = False,
    report: str | os.PathLike[str] | None = None,
) -> Watch:
    """A context manager that finds overflow and underflow in the ops that run inside it.

    `model` gives the modules their names. `report` is a .html or .json file that is written at the
    first overflow, and again when the block is left, even by an exception.
    """
    if model is not None and not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module or None, not {type(model).__name__}.")
    return Watch(model, raise_on_overflow, None if report is None else files.checked_path(report))
