"""The `ampdev` command imports the package, which reads the settings, before its own code runs."""

import contextlib
import os
import sys
from collections.abc import Iterator

_USAGE_ERROR = 2


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Until Python has imported the package and found its __main__.
        return sys.orig_argv[-len(sys.argv) :][0].removeprefix("-m") == __package__
    return os.path.basename(program) == "ampdev"


IS_THE_COMMAND = _is_the_command()


@contextlib.contextmanager
def starting_the_backend() -> Iterator[None]:
    """In the command, a failure is one line. In any other program, this does nothing."""
    if not IS_THE_COMMAND:
        yield
        return
    # Only `info` uses the device. Elsewhere an option may yet replace a variable's bad value.
    names = [] if sys.argv[1:2] == ["info"] else [n for n in os.environ if n.startswith("AMPDEV_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    except (ImportError, ValueError) as error:
        print(f"ampdev: error: {error}", file=sys.stderr)
        sys.exit(_USAGE_ERROR)
    finally:
        os.environ.update(hidden)
