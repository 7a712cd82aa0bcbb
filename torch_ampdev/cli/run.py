"""`ampdev run`: replaces this process with the user's program, in CUDA mode.

Nothing stays behind to relay signals or the exit code, so nothing can alter them.
"""

import argparse
import importlib.metadata
import os
import shutil
import signal
import sys

from ampdev_plugins.launch import OPTIONS, enter_cuda_mode, how_to_parse, naming_the_option
from torch_ampdev._native import _C
from torch_ampdev.numerics import whole_program

_COMMAND_NOT_FOUND = 127
_CANNOT_EXECUTE = 126


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | command) [its arguments]"
    parser.allow_abbrev = False
    for option, (_, placeholder, text) in OPTIONS.items():
        parser.add_argument(f"--{option}", help=text, **how_to_parse(placeholder))
    parser.add_argument(
        "--report", metavar="FILE", help="watch for overflow, and write a .html or .json report"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a Python module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="what to run, and its arguments")
    parser.set_defaults(handler=lambda arguments: _run(parser, arguments))


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    program = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not program:
        parser.error("name a script, a module with -m, or a command")
    if not importlib.metadata.entry_points(group="torch.backends", name="ampdev"):
        parser.error(
            "torch_ampdev is importable but not installed, so the program would see no GPU. "
            "Run `pip install .` in its checkout."
        )
    enter_cuda_mode(vars(arguments))
    try:
        _C.check_environment()
        whole_program.request(arguments.report)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        parser.error(naming_the_option(error, vars(arguments), "--"))

    command = _command(program, arguments.is_module)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        print(f"ampdev run: cannot run {program[0]!r}: {error.strerror}", file=sys.stderr)
        return _COMMAND_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE


def _command(program: list[str], is_module: bool) -> list[str]:
    name, *rest = program
    if is_module:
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
