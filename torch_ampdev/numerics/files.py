"""Writes a report in the format that its file's name asks for."""

import importlib.util
import os
from pathlib import Path

from torch_ampdev.numerics.report import Report


def has_plotly() -> bool:
    return importlib.util.find_spec("plotly") is not None


def checked_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path. What would make saving fail raises now, before a long run."""
    path = Path(os.path.expanduser(path)).absolute()
    if path.suffix.lower() not in (".html", ".json"):
        raise ValueError(f"A report's name must end in .html or .json, and {path.name!r} does not.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write the report: {str(path)!r} is a directory.")
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write the report: there is no directory {str(path.parent)!r}. Create it first."
        )
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write the report: {str(path.parent)!r} is read-only.")
    if path.suffix.lower() == ".html" and not has_plotly():
        raise ModuleNotFoundError(
            "An HTML report needs plotly. Run `pip install plotly`, or save to a .json file.",
            name="plotly",
        )
    return path


def write(report: Report, path: Path) -> None:
    if path.suffix.lower() == ".json":
        text = report.to_json()
    else:
        from torch_ampdev.numerics import page

        text = page.render(report)
    # An interruption must not cost the earlier report.
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
