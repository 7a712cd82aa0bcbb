import ctypes

import pytest
import setuptools
import torch
from torch.utils import cpp_extension

REFUSAL = "Compiled CUDA kernels cannot run here"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))


def build_with_setuptools(extension):
    commands = {"build_ext": cpp_extension.BuildExtension}
    distribution = setuptools.Distribution({"ext_modules": [extension], "cmdclass": commands})
    distribution.run_command("build_ext")


BUILDS = {
    "load": lambda: cpp_extension.load("a", ["a.cpp", "a.cu"]),
    "load one file": lambda: cpp_extension.load("a", "a.cu"),
    "load with_cuda": lambda: cpp_extension.load("a", ["a.cpp"], with_cuda=True),
    "load_inline": lambda: cpp_extension.load_inline("a", "", "__global__ void a() {}"),
    "CUDAExtension": lambda: cpp_extension.CUDAExtension("a", ["a.cu"]),
    "CppExtension": lambda: build_with_setuptools(cpp_extension.CppExtension("a", ["a.cu"])),
    "_compile_kernel": lambda: torch.cuda._compile_kernel("__global__ void a() {}", "a"),
    "jiterator": lambda: torch.cuda.jiterator._create_jit_fn(
        "template <typename T> T a(T x) { return x; }"
    )(torch.ones(1, device="cuda")),
}


@pytest.mark.parametrize("way", BUILDS)
def test_building_cuda_gets_the_same_message_each_time(way):
    for _ in range(2):
        with pytest.raises(NotImplementedError, match=REFUSAL):
            BUILDS[way]()


def test_nobody_is_told_to_install_a_toolkit(monkeypatch):
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    with pytest.raises(NotImplementedError, match=REFUSAL):
        cpp_extension.include_paths("cuda")


def test_an_extension_without_cuda_is_built():
    source = 'extern "C" int answer() { return 42; }'
    path = cpp_extension.load_inline("b", source, is_python_module=False, no_implicit_headers=True)
    assert ctypes.CDLL(path).answer() == 42
