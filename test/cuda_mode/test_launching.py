import json
import os
import signal
import subprocess
import sys

import pytest
from support import run_python

PLAIN = {
    name: value for name, value in os.environ.items() if not name.lstrip("_").startswith("AMPDEV")
}


def python(*arguments, cwd, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=PLAIN | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def ampdev_run(*arguments, cwd):
    return python("-m", "torch_ampdev", "run", *arguments, cwd=cwd)


TRAIN = """
import json, sys, torch

def child(rank, path):
    torch.save(torch.ones(1, device="cuda:2"), path)

if __name__ == "__main__":
    torch.multiprocessing.spawn(child, ("child.pt",))
    card = torch.cuda.get_device_properties()
    childs_device = str(torch.load("child.pt").device)
    print(json.dumps([sys.argv[1:], card.name, card.total_memory, childs_device]))
    sys.exit(7)
"""


def test_a_script_and_its_children_see_the_gpu(tmp_path):
    (tmp_path / "my train.py").write_text(TRAIN)
    theirs = ["--model", "gpt", "-m", "--", "$HOME; *", ""]
    ours = ["--model", "T4", "--devices=3", "--memory", "1g"]
    result = ampdev_run(*ours, "my train.py", *theirs, cwd=tmp_path)
    assert result.returncode == 7, result.stderr
    assert json.loads(result.stdout) == [theirs, "Tesla T4", 2**30, "cuda:2"]
    assert result.stderr.count("the GPU is emulated on the CPU (3 x t4)") == 1


def test_a_module(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, sys; print(*map(os.getenv, ['AMPDEV_AS_CUDA', 'AMPDEV_STRICT']), sys.argv[1])"
    )
    assert ampdev_run("--strict", "-m", "job", "--help", cwd=tmp_path).stdout == "1 1 --help\n"


def test_a_command_gets_signals_as_it_would_alone(tmp_path):
    result = ampdev_run("sh", "-c", "kill -PIPE $$", cwd=tmp_path)
    assert result.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "name a script"),
        (["--model", "h300", "true"], 2, "Choose one of: h100"),
        (["no-such-command"], 127, "cannot run 'no-such-command'"),
    ],
)
def test_bad_arguments(tmp_path, arguments, code, message):
    result = ampdev_run(*arguments, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (code, True)


GATED = """
import pytest, sys, torch

@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    assert torch.cuda.get_device_name(torch.ones(1).cuda().device) == "NVIDIA A100-SXM4-80GB"
"""

LOSES_THE_GPU = """
def test_an_assert():
    index = torch.tensor([1]).cuda()  # An index on the CPU would make backward sync.
    torch.ones(1).cuda().requires_grad_()[index].sum().backward()
    with pytest.raises(torch.AcceleratorError, match="test_gated.py"):
        torch.cuda.synchronize()
"""


def test_pytest_runs_gpu_gated_tests_and_exits_cleanly_from_a_lost_gpu(tmp_path):
    (tmp_path / "test_gated.py").write_text(GATED + LOSES_THE_GPU)
    options = ["--ampdev", "--ampdev-model=a100", "--ampdev-strict"]
    result = python("-m", "pytest", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "2 passed" in result.stdout
    assert result.stdout.count("the GPU is emulated on the CPU (1 x a100)") == 1


def test_without_the_option_pytest_does_not_even_import_torch(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\ndef test(): assert 'torch' not in sys.modules"
    )
    output = python("-m", "pytest", cwd=tmp_path).stdout
    assert "1 passed" in output
    assert "emulated" not in output


def test_seeding_and_asking_do_not_spoil_a_later_fork():
    run_python(
        """
        import os, torch

        def child_can_use_the_gpu():
            if os.fork() == 0:
                try:
                    torch.ones(1).cuda()
                except RuntimeError as error:
                    os._exit(2 if "Cannot re-initialize" in str(error) else 1)
                os._exit(0)
            return os.waitstatus_to_exitcode(os.wait()[1])

        torch.manual_seed(0)
        assert torch.cuda.is_available() and torch.cuda.device_count() == 2
        assert child_can_use_the_gpu() == 0
        torch.ones(1).cuda()
        assert child_can_use_the_gpu() == 2
        """,
        AMPDEV_AS_CUDA="1",
    )


def test_cuda_visible_devices_is_read_until_the_first_use():
    result = run_python(
        """
        import os, pytest, torch

        with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
            torch.ones(1).cuda()
        uuids = torch.cuda._raw_device_uuid_nvml()
        counts = {uuids[1][:12]: 1, "MIG-0": 0}
        counts |= {"": 0, "-1": 0, "3": 0, "GPU-8f": 0, "0,1,2": 3, "1,7,0": 1, "2,0": 2}
        for value, count in counts.items():
            os.environ["CUDA_VISIBLE_DEVICES"] = value
            assert (torch.cuda.device_count(), torch.cuda.is_available()) == (count, count > 0)
        torch.ones(1, device="cuda:1", requires_grad=True).backward()
        del os.environ["CUDA_VISIBLE_DEVICES"]
        cards = [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(2)]
        assert cards == [uuids[2], uuids[0]]
        assert torch.cuda.device_count() == len(torch.ampdev.get_rng_state_all()) == 2
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:2")
        """,
        AMPDEV_AS_CUDA="1",
        AMPDEV_DEVICE_COUNT="3",
        CUDA_VISIBLE_DEVICES="",
        _AMPDEV_ANNOUNCED="",
    )
    assert "CUDA_VISIBLE_DEVICES is '', which hides every emulated GPU" in result.stderr


def test_pytest_refuses_to_skip_everything_for_a_hidden_gpu(tmp_path):
    result = python("-m", "pytest", "--ampdev", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "hides every emulated GPU" in result.stderr


EARLY_PLUGINS = {
    "torch": "import torch; TEST_CUDA = torch.cuda.is_available()",
    "the test kit": "from torch.testing._internal.common_utils import TEST_CUDA",
    "torch_ampdev": "import torch_ampdev, torch; TEST_CUDA = torch.cuda.is_available()",
}
GATED_EARLY = GATED.replace("torch.cuda.is_available()", "__import__('early').TEST_CUDA")
EARLY = ["-p", "early", "--ampdev-model", "a100"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "environment"),
    [*((plugin, {}) for plugin in EARLY_PLUGINS), ("torch", {"AMPDEV_AS_CUDA": "1"})],
)
def test_gpu_tests_run_although_a_plugin_looked_for_a_gpu_first(tmp_path, plugin, environment):
    (tmp_path / "early.py").write_text(EARLY_PLUGINS[plugin])
    (tmp_path / "test_gated.py").write_text(GATED_EARLY)
    result = python("-m", "pytest", *EARLY, cwd=tmp_path, **environment)
    assert "1 passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "code", "message"),
    [
        ("torch", 0, "torch was imported before --ampdev"),
        ("the test kit", pytest.ExitCode.USAGE_ERROR, "common_utils had already been imported"),
    ],
)
def test_a_script_that_calls_pytest_too_late_is_told_so(tmp_path, plugin, code, message):
    (tmp_path / "early.py").write_text(EARLY_PLUGINS[plugin])
    (tmp_path / "test_gated.py").write_text(GATED)
    script = f"import pytest; print('started'); raise SystemExit(pytest.main({EARLY}))"
    result = python("-uc", script, cwd=tmp_path)
    assert (result.returncode, result.stdout.count("started\n")) == (code, 1)
    assert message in result.stdout + result.stderr


@pytest.mark.slow
def test_pytest_starts_over_only_once(tmp_path):
    (tmp_path / "early.py").write_text(
        "import os; os.environ['AMPDEV_AS_CUDA'] = '0'; import torch_ampdev"
    )
    result = python("-m", "pytest", *EARLY, cwd=tmp_path)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "torch_ampdev had already been imported" in result.stderr


@pytest.mark.slow
def test_pytest_names_a_bad_option_without_a_traceback(tmp_path):
    result = python("-m", "pytest", "--ampdev-memory", "16", cwd=tmp_path)
    assert result.stderr.startswith("ERROR: --ampdev-memory (AMPDEV_MEMORY) is '16'")
    assert "did you mean 16GiB" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "hints"),
    [
        ("def test(): torch.ones(1).to('ampdev:0')\ndef test_too(): torch.device('ampdev')", 1),
        ("DEVICE = torch.device('ampdev')", 1),
        ("def test(): torch.ones(1).to('gpu')", 0),
    ],
)
def test_pytest_hints_at_the_device_s_name(tmp_path, source, hints):
    (tmp_path / "test_named.py").write_text(f"import torch\n{source}")
    result = python("-m", "pytest", "--ampdev", "--tb=no", cwd=tmp_path)
    assert result.returncode != 0
    assert result.stdout.count('under --ampdev the device is "cuda"') == hints
