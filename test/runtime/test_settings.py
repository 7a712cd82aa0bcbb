import json

import pytest
from support import run_python

from torch_ampdev import _C

REPORT = """
    import json, torch, torch_ampdev

    card = torch.ampdev.get_device_properties()
    try:
        torch.empty(card.total_memory + 1, dtype=torch.uint8, device=torch_ampdev.device_type)
    except torch.OutOfMemoryError as error:
        assert ("CUDA out" if torch_ampdev.device_type == "cuda" else "AMPDEV_MEMORY") in str(error)
        isa = torch_ampdev._C.active_isa().name
        print(json.dumps([card.name, torch.ampdev.device_count(), card.total_memory, isa]))
"""

# Each value is tried in a forked child, which saves importing torch again.
EACH_VALUE = """
    import json, os, torch

    for name, value in json.loads(os.environ["CASES"]):
        if os.fork() == 0:
            os.environ[name] = value
            try:
                import torch_ampdev
                print(torch.ampdev.get_device_properties().total_memory, flush=True)
            except ValueError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
"""


def import_with_each(cases):
    return run_python(EACH_VALUE, CASES=json.dumps(cases), AMPDEV_AS_CUDA="").stdout.splitlines()


def test_the_environment_sets_up_the_device():
    result = run_python(
        REPORT,
        AMPDEV_MODEL=" T4 ",
        AMPDEV_DEVICE_COUNT=" 3",
        AMPDEV_MEMORY="64 mb",
        AMPDEV_MAX_ISA="Generic",
    )
    assert json.loads(result.stdout) == ["t4", 3, 64 * 2**20, "generic"]


def test_sizes():
    sizes = dict.fromkeys(["16GiB", "16 GB", "16g"], 16 * 2**30) | {"1.5k": 1536, "4096": 4096}
    printed = import_with_each([("AMPDEV_MEMORY", text) for text in sizes])
    assert printed == [str(size) for size in sizes.values()]


def test_an_instruction_set_may_be_spelt_as_intel_does(monkeypatch):
    monkeypatch.setenv("AMPDEV_MAX_ISA", "AVX-512")
    _C.check_environment()
    monkeypatch.setenv("AMPDEV_MAX_ISA", "AVX-10")
    with pytest.raises(ValueError, match="not a known instruction set"):
        _C.check_environment()


@pytest.mark.parametrize(
    ("name", "values", "advice"),
    [
        ("AMPDEV_MODEL", ["h300"], "t4, v100, gtx1080ti, ascend910b, ascend910a"),
        ("AMPDEV_DEVICE_COUNT", ["0", "17", "two", "1.5", "9" * 30], "from 1 to 16"),
        ("AMPDEV_MEMORY", ["lots", "0", "-1g", "16 gigs", "inf", "9" * 30], "16GiB"),
        ("AMPDEV_MEMORY", ["16", " 16 "], "did you mean 16GiB?"),
        ("AMPDEV_MAX_ISA", ["sse"], "generic, avx2, avx512"),
        ("AMPDEV_AS_CUDA", ["maybe"], "1, true"),
        ("AMPDEV_STRICT", ["very"], "1, true"),
    ],
)
def test_a_bad_value_names_the_variable_and_the_valid_values(name, values, advice):
    messages = import_with_each([(name, value) for value in values])
    for value, message in zip(values, messages, strict=True):
        assert message.startswith(f"{name} is '{value}'")
        assert advice in message
