"""Writes a report in the format that its file's name asks for."""

import importlib.util
import os
from pathlib import Path

from torch_ampdev.numerics.report import Report


def has_plotly() -> bool:
    return importlib.util.find_spec("plotly") is not None


def writable_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path. What would make saving fail raises now, before a long run."""
    path = Path(os.path.expanduser(path)).absolute()
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write the report: {str(path)!r} is a directory.")
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write the report: there is no directory {str(path.parent)!r}. Create it first."
        )
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"Cannot write the report: {str(path.parent)!r} is read-only.")
    return path


def checked_path(path: str | os.PathLike[str]) -> Path:
    """A writable path whose name asks for a format that can be written."""
    if (name := Path(path)).suffix.lower() not in (".html", ".json"):
        raise ValueError(f"A report's name must end in .html or .json, and {name.name!r} does not.")
    path = writable_path(path)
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
    write_whole(path, text)


def write_whole(path: Path, text: str) -> None:
    """An interruption must not cost the earlier file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
