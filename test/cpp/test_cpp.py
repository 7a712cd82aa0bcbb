"""Builds this folder as an outside project, and reports each of its C++ cases."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import torch_ampdev

HERE = Path(__file__).parent
PACKAGE = Path(torch_ampdev.__file__).parent
CASES = [
    name
    for source in sorted(HERE.glob("*.cpp"))
    for name in re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE)
]


def run(*command, check=True, **environment):
    # The environment that runs the tests may have its own cmake, and need not be activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        command,
        cwd=HERE,
        env=os.environ | {"PATH": path} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def configure(build, prefix, *options, check=True):
    command = ["cmake", "-S", HERE, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"]
    return run(*command, *options, check=check)


@pytest.fixture(scope="module")
def build(pytestconfig, tmp_path_factory):
    """The build folder. pytest's cache keeps it, so that a second run compiles nothing."""
    paths = hashlib.sha256(f"{HERE}{PACKAGE}{torch.__file__}{torch.__version__}".encode())
    name = f"cpp-{paths.hexdigest()[:12]}"
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir(name) if cache else tmp_path_factory.mktemp(name)
    configure(folder, torch_ampdev.cmake_prefix_path, f"-DPython_EXECUTABLE={sys.executable}")
    run("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def all_cases(build):
    return run(build / "amp_tests", check=False)


@pytest.mark.parametrize("name", CASES)
def test_case(all_cases, name):
    report = re.search(rf"^\w+ {name}\b.*", all_cases.stdout, re.MULTILINE)
    assert report, all_cases.stdout
    assert report[0] == f"passed {name}"


def test_the_program_exits_cleanly_after_its_backward_passes(all_cases):
    assert all_cases.returncode == 0, all_cases.stdout


def test_the_cpp_and_python_scalers_give_the_same_bits(device, all_cases):
    def printed(label):
        lines = re.findall(rf"^{label} (\S+)$", all_cases.stdout, re.MULTILINE)
        return [float.fromhex(line) for line in lines]

    weight = torch.randn(8, 8).to(device).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    scaler = torch.amp.GradScaler(device, init_scale=1e6, growth_factor=3.0, growth_interval=2)
    scales = []
    for _ in range(20):
        x, y = torch.randn(2, 8, 8).to(device)
        optimizer.zero_grad()
        with torch.autocast(device):
            loss = F.mse_loss(x @ weight, y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())

    assert scales != sorted(scales) and scales != sorted(scales, reverse=True)
    assert printed("scale") == scales
    assert printed("weight") == weight.flatten().tolist()


def test_the_program_needs_no_python(build):
    libraries = [line.split()[0] for line in run("ldd", build / "amp_tests").stdout.splitlines()]
    assert "libtorch_ampdev.so" in libraries
    assert not [name for name in libraries if "python" in name]


def test_a_bad_setting_ends_the_program_with_the_reason(build):
    result = run(build / "amp_tests", check=False, AMPDEV_MODEL="h300")
    assert result.returncode == 1
    assert result.stdout.startswith("torch_ampdev: AMPDEV_MODEL is 'h300', which is not a known")


@pytest.fixture
def moved_prefix(tmp_path):
    """The package's prefix path, as if it were installed in another folder beside torch."""
    site = tmp_path / "site packages"
    for part in ("include", "lib", "share"):
        shutil.copytree(PACKAGE / part, site / "torch_ampdev" / part)
    (site / "torch").symlink_to(Path(torch.__file__).parent)
    return site / "torch_ampdev" / "share" / "cmake"


def test_a_moved_package_refers_to_nothing_it_left_behind(tmp_path, moved_prefix):
    configure(tmp_path / "build", moved_prefix)
    rules = (tmp_path / "build" / "build.ninja").read_text()
    assert "site packages/torch/include" in rules
    assert f"{PACKAGE}/lib" not in rules and f"{PACKAGE}/include" not in rules
    assert str(Path(torch.__file__).parent) not in rules


@pytest.mark.slow
def test_including_the_header_is_enough_to_get_the_device(tmp_path, moved_prefix):
    configure(tmp_path / "build", moved_prefix)
    run("cmake", "--build", tmp_path / "build", "--target", "only_the_header")
    for _ in range(10):  # A fault at exit is a race.
        assert run(tmp_path / "build" / "only_the_header").stdout == ""


def test_another_version_of_torch_is_refused(tmp_path):
    (tmp_path / "version.py").write_text("__version__ = '1.2.3+cpu'\n")
    prefix, option = torch_ampdev.cmake_prefix_path, f"-DAMPDEV_TORCH_DIR={tmp_path}"
    result = configure(tmp_path / "build", prefix, option, check=False)
    assert result.returncode != 0
    assert "but found 1.2.3" in " ".join(result.stdout.split())
