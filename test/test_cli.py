import os
import re
import subprocess
import sys
import sysconfig
from unittest import mock

import pytest
import torch

from torch_ampdev import cli


def test_info_shows_the_settings_in_force():
    settings = {"AMPDEV_MODEL": "T4", "AMPDEV_MAX_ISA": "generic", "AMPDEV_MEMORY": "2GiB"}
    command = [sys.executable, "-m", "torch_ampdev", "info"]
    output = subprocess.check_output(command, env=os.environ | settings, text=True)
    rows = dict(map(str.strip, line.split(":", 1)) for line in output.splitlines())
    assert rows["model"] == "t4 (capability 7.5, 40 multiprocessors)"
    assert rows["devices"] == "ampdev:0, ampdev:1"
    assert rows["memory"] == "2 GiB a device"
    assert rows["instruction set"].startswith("generic")
    assert rows["torch"] == torch.__version__


@pytest.mark.parametrize("arguments", [[], ["inof"]])
def test_a_missing_or_unknown_command_lists_the_commands(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert "info" in capsys.readouterr().err


def command(*arguments, cwd, program=("-m", "torch_ampdev"), **environment):
    return subprocess.run(
        [sys.executable, *program, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


SCRIPT = [os.path.join(sysconfig.get_path("scripts"), "ampdev")]


@pytest.mark.parametrize(
    "program", [SCRIPT, pytest.param(["-m", "torch_ampdev"], marks=pytest.mark.slow)]
)
def test_a_bad_variable_is_one_line(tmp_path, program):
    result = command("info", cwd=tmp_path, program=program, AMPDEV_MAX_ISA="sse")
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert line.startswith("ampdev: error: AMPDEV_MAX_ISA is 'sse'")


def test_options_outrank_bad_variables_and_a_tilde_is_the_home(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os; print(os.environ['AMPDEV_MODEL'], os.environ['AMPDEV_REPORT'])"
    )
    variables = {"AMPDEV_MODEL": "foo", "AMPDEV_REPORT": "r.pdf", "AMPDEV_AS_CUDA": "1"}
    arguments = ["run", "--model", "t4", "--report=~/r.json", "~/job.py"]
    result = command(*arguments, cwd="/", HOME=str(tmp_path), **variables)
    assert (result.stdout, result.stderr) == (f"t4 {tmp_path}/r.json\n", "")


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--memory", "16"], {}, r"--memory \(AMPDEV_MEMORY\) is '16'.* did you mean 16GiB\?"),
        (["--devices", "two"], {}, r"--devices \(AMPDEV_DEVICE_COUNT\) is 'two'"),
        (["--devices", "2"], {"AMPDEV_MODEL": "foo"}, "error: AMPDEV_MODEL is 'foo'"),
        ([], {"AMPDEV_REPORT": "no/r.json"}, "AMPDEV_REPORT is 'no/r.json'.* no directory"),
    ],
)
def test_a_bad_setting_is_named_as_it_was_given(arguments, variables, message, capsys):
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch("os.execv", side_effect=AssertionError),
        pytest.raises(SystemExit, match="2"),
    ):
        cli.main(["run", *arguments, "true"])
    assert re.search(message, capsys.readouterr().err)
