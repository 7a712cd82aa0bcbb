"""`ampdev fit`: runs a program by shapes only, and says whether it fits the card."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ampdev_plugins.launch import OPTIONS
from torch_ampdev._native import _C
from torch_ampdev.cli import launching
from torch_ampdev.fit import whole_program
from torch_ampdev.fit.report import EXIT_CODES, Report
from torch_ampdev.numerics import files

_USUAL_STEPS = 3
_USAGE_ERROR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launching.add_arguments(parser)
    parser.add_argument(
        "--steps",
        metavar="N",
        type=_positive,
        default=_USUAL_STEPS,
        help="stop after this many optimizer steps (default: %(default)s)",
    )
    parser.add_argument("--json", metavar="FILE", help="write the answer as data")
    parser.add_argument(
        "--report", metavar="FILE", help="write it as a .html page, with a timeline of memory"
    )
    parser.epilog = "It exits with 0 if the program fits, 1 if not, and 3 if the program failed."
    parser.set_defaults(handler=lambda arguments: _fit(parser, arguments))


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _fit(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    os.environ["AMPDEV_SHAPES_ONLY"] = "1"
    os.environ.pop("AMPDEV_REPORT", None)  # The values mean nothing.
    as_page = {}
    with launching.checking(parser, arguments):
        _C.check_environment()
        if arguments.json is not None:
            as_page[files.writable_path(arguments.json)] = False
        if arguments.report is not None:
            path = files.checked_path(arguments.report)
            as_page[path] = path.suffix.lower() == ".html"
    program = launching.program(arguments)
    if scripts := {Path(word).expanduser().absolute() for word in program[:1]} & as_page.keys():
        parser.error(f"{str(*scripts)!r} is the program itself. Name another file for the answer.")

    with tempfile.TemporaryDirectory(prefix="ampdev-fit-") as folder:
        whole_program.request(Path(folder), arguments.steps)
        try:
            code = _run_to_its_end(launching.command(arguments))
        except OSError as error:
            print(f"ampdev fit: cannot run {program[0]!r}: {error.strerror}", file=sys.stderr)
            return EXIT_CODES["failed"]
        report = Report(whole_program.collect(Path(folder)), code, _for_another_card(arguments))

    print(f"\n{report}", flush=True)
    for path, is_page in as_page.items():
        try:
            files.write_whole(path, _page(report) if is_page else report.to_json())
        except OSError as error:
            print(f"ampdev fit: cannot write {str(path)!r}: {error.strerror}", file=sys.stderr)
            return _USAGE_ERROR
    return EXIT_CODES[report.outcome]


def _run_to_its_end(command: list[str]) -> int:
    with subprocess.Popen(command) as process:
        # A terminal interrupts the program too, which then ends as it sees fit.
        signal.signal(signal.SIGINT, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda received, _: process.send_signal(received))
        return process.wait()


def _page(report: Report) -> str:
    from torch_ampdev.fit import page

    return page.render(report)


def _for_another_card(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = []
    for option, (_, placeholder, _) in OPTIONS.items():
        if option not in ("model", "memory") and (value := getattr(arguments, option)) is not None:
            words += [f"--{option}", value] if placeholder else [f"--{option}"]
    if arguments.steps != _USUAL_STEPS:
        words += ["--steps", str(arguments.steps)]
    return [*words, *["-m"] * arguments.is_module, *arguments.program]
