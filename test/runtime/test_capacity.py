"""The settings that a process reads once: a card's memory, and the allocator's variables."""

import json

import pytest
from support import run_python

# Each case runs in a forked child, which saves importing torch again.
EACH_CASE = """
    import json, os, torch, warnings

    def block(size):
        return torch.empty(size, dtype=torch.uint8, device=torch_ampdev.device_type)

    for variables, expression in json.loads(os.environ["CASES"]):
        if os.fork() == 0:
            os.environ.update(variables)
            import torch_ampdev
            with warnings.catch_warnings(record=True) as caught:
                try:
                    value = eval(expression)
                except Exception as error:
                    value = repr(error)
            print(value, *(each.message for each in caught), flush=True)
            os._exit(0)
        os.wait()
"""

MIB = 2**20
OWN = {"AMPDEV_AS_CUDA": "0"}
CUDA = {"AMPDEV_AS_CUDA": "1"}
SEGMENTS = "(block(1), torch.accelerator.memory_stats()['segment.all.current'])[1]"
CASES = {
    "the variable overrides the card": (
        CUDA | {"AMPDEV_MEMORY": "8GiB"},
        "torch.cuda.mem_get_info()",
        f"({(8192 - 518) * MIB}, {8192 * MIB})",
    ),
    "a small size has no context": (
        CUDA | {"AMPDEV_MEMORY": "64MiB"},
        "len(block(64 << 20))",
        str(64 * MIB),
    ),
    "the host runs out first": (
        CUDA | {"AMPDEV_MEMORY": "4096TiB"},
        "block(1 << 50)",
        "ampdev fit",
    ),
    "under ampdev a model sets no limit": (
        OWN | {"AMPDEV_MODEL": "t4"},
        "torch.ampdev.mem_get_info()[1] == torch_ampdev._C.host_memory('/')[0]",
        "True",
    ),
    "under ampdev only tensors count": (
        OWN | {"AMPDEV_MEMORY": "4096"},
        "len([block(1) for _ in range(8)]), torch.ampdev.memory_stats()['num_ooms']",
        "(8, 0)",
    ),
    "the newer variable": (
        CUDA | {"PYTORCH_ALLOC_CONF": " expandable_segments : True, backend:native"},
        f"'segments', {SEGMENTS}",
        "('segments', 0)",
    ),
    "a fraction": (
        CUDA | {"PYTORCH_CUDA_ALLOC_CONF": "per_process_memory_fraction:0.001"},
        "block(90 << 20)",
        "81.08 MiB allowed",
    ),
    "a bad switch": (
        CUDA | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:yes"},
        "block(1)",
        "PYTORCH_CUDA_ALLOC_CONF is 'expandable_segments:yes': Expected 'True' or 'False'",
    ),
    "a bad number": (CUDA | {"PYTORCH_ALLOC_CONF": "max_split_size_mb:x"}, "block(1)", "a number"),
    "under ampdev a bad value warns": (
        OWN | {"PYTORCH_ALLOC_CONF": "max_split_size_mb:x"},
        "'length', len(block(3))",
        "('length', 3) ",
    ),
}


@pytest.fixture(scope="module")
def printed():
    cases = json.dumps([case[:2] for case in CASES.values()])
    lines = run_python(EACH_CASE, CASES=cases, AMPDEV_AS_CUDA="").stdout.splitlines()
    return dict(zip(CASES, lines, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_setting_takes_effect_or_is_explained(printed, name):
    assert CASES[name][2] in printed[name]
