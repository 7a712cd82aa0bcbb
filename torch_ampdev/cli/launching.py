"""What `ampdev run` and `ampdev fit` share: the card's options, and finding the program."""

import argparse
import contextlib
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Iterator

from ampdev_plugins.launch import OPTIONS, enter_cuda_mode, how_to_parse, naming_the_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | command) [its arguments]"
    parser.allow_abbrev = False
    for option, (_, placeholder, text) in OPTIONS.items():
        parser.add_argument(f"--{option}", help=text, **how_to_parse(placeholder))
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a Python module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="what to run, and its arguments")


def program(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.program
    return words[1:] if words[:1] == ["--"] else words


@contextlib.contextmanager
def checking(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> Iterator[None]:
    """Sets the options' variables. A bad setting that the block finds is a usage error."""
    if not program(arguments):
        parser.error("name a script, a module with -m, or a command")
    if not importlib.metadata.entry_points(group="torch.backends", name="ampdev"):
        parser.error(
            "torch_ampdev is importable but not installed, so the program would see no GPU. "
            "Run `pip install .` in its checkout."
        )
    enter_cuda_mode(vars(arguments))
    try:
        yield
    except (ValueError, OSError, ModuleNotFoundError) as error:
        parser.error(naming_the_option(error, vars(arguments), "--"))


def command(arguments: argparse.Namespace) -> list[str]:
    name, *rest = program(arguments)
    if arguments.is_module:
        return [sys.executable, "-m", name, *rest]
    name = os.path.expanduser(name)
    if name.endswith(".py"):
        return [sys.executable, "--", name, *rest]
    # This environment's own python and torchrun come first: another's would lack the package.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.environ["PATH"] = path
    found = shutil.which(name)
    if found is None and os.path.isfile(name):
        return [sys.executable, "--", name, *rest]
    return [found or name, *rest]
