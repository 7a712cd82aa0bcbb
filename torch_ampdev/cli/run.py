"""`ampdev run`: replaces this process with the user's program, in CUDA mode.

Nothing stays behind to relay signals or the exit code, so nothing can alter them.
"""

import argparse
import os
import signal
import sys

from torch_ampdev._native import _C
from torch_ampdev.cli import launching
from torch_ampdev.numerics import whole_program

_COMMAND_NOT_FOUND = 127
_CANNOT_EXECUTE = 126


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launching.add_arguments(parser)
    parser.add_argument(
        "--report", metavar="FILE", help="watch for overflow, and write a .html or .json report"
    )
    parser.set_defaults(handler=lambda arguments: _run(parser, arguments))


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    with launching.checking(parser, arguments):
        _C.check_environment()
        whole_program.request(arguments.report)

    command = launching.command(arguments)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(command[0], command)
    except OSError as error:
        name = launching.program(arguments)[0]
        print(f"ampdev run: cannot run {name!r}: {error.strerror}", file=sys.stderr)
        return _COMMAND_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_EXECUTE
