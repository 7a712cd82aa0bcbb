import json
import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(scope="session")
def ampdev(tmp_path_factory):
    """Runs the command on a script. The result has its folder, and the JSON as `answer`."""

    def run(arguments, script):
        folder = tmp_path_factory.mktemp("fit")
        (folder / "my train.py").write_text(textwrap.dedent(script))
        if arguments[0] == "fit":
            arguments = ["fit", "--json", "answer.json", *arguments[1:]]
        result = subprocess.run(
            [sys.executable, "-m", "torch_ampdev", *arguments],
            cwd=folder,
            env={k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AMPDEV")},
            capture_output=True,
            text=True,
            timeout=600,
        )
        file = folder / "answer.json"
        result.folder, result.answer = folder, file.exists() and json.loads(file.read_text())
        return result

    return run
