"""Recording and comparing, with the emulated card in the place of a real one."""

import json
import os
import sys

import pytest
from support import run_python

PATH = os.pathsep.join(filter(None, sys.path))

UNRULY = """
import os, time, torch
from fidelity.kit import add

SEEN = []
add("first", lambda: SEEN.append(1))
add("crashes", lambda: os._exit(3))
add("hangs", lambda: time.sleep(60), seconds=1)
add("spoils", lambda: SEEN.append(2))
add("alone", lambda: SEEN.append(3) or SEEN, fresh=True)
add("after", lambda: SEEN)
add("raises", lambda: 1 / 0)
"""


def command(*arguments, setup="", **environment):
    source = f"{setup}\nimport sys; sys.argv[1:] = {arguments!r}\n"
    source += "from fidelity.__main__ import main; main()"
    return run_python(source, check=False, PYTHONPATH=PATH, **environment)


def test_one_case_cannot_spoil_the_next(tmp_path):
    (tmp_path / "unruly.py").write_text(UNRULY)
    source = """
        import json
        from fidelity.runner import list_cases, run_cases
        print(json.dumps(run_cases("unruly", list_cases("unruly"), jobs=1)))
    """
    result = run_python(source, PYTHONPATH=f"{tmp_path}{os.pathsep}{PATH}", AMPDEV_AS_CUDA="1")
    assert {name: case["result"] for name, case in json.loads(result.stdout).items()} == {
        "first": None,
        "crashes": {"$crash": 3},
        "hangs": {"$crash": -14},
        "spoils": None,
        "alone": [3],
        "after": [],
        "raises": {"$error": "ZeroDivisionError", "text": "division by zero"},
    }


@pytest.mark.slow
def test_the_device_is_held_to_the_card_that_was_recorded(tmp_path):
    # A T4 has no TF32, and other random numbers than an H100.
    arguments = "reports", "-k", "identity_conv|seeded_dropout", f"--recordings={tmp_path}"
    recorded = command(
        "record", *arguments, setup="import torch_ampdev", AMPDEV_AS_CUDA="1", AMPDEV_MODEL="t4"
    )
    assert "reports: 2 cases, 0 raised, 0 crashed" in recorded.stdout, recorded.stderr
    assert "2 of 2 agree (2 same bits)" in command("compare", *arguments).stdout
    assert "0 of 2 agree" in command("compare", *arguments, "--model=h100").stdout


@pytest.mark.slow
@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="A real card would be recorded.")
def test_the_emulated_card_is_not_recorded_by_accident(tmp_path):
    result = command("record", "reports", f"--recordings={tmp_path}", AMPDEV_AS_CUDA="1")
    assert "finds no GPU" in result.stderr
    assert result.returncode == 1 and not any(tmp_path.iterdir())
