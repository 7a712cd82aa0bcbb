import math
import random
import unittest

import numpy as np
import pytest
import torch
from support import run_python

from torch_ampdev import ampdev, testing

check = testing.TestCase().assertRtolEqual
INF, NAN = math.inf, math.nan


def one_outlier():
    values = torch.ones(100_000)
    values[7] = 1.01
    return values


EQUAL = {
    "absolutely": (torch.tensor([0.0]), torch.tensor([9e-5])),
    "relatively": (torch.tensor([1000.0]), torch.tensor([1000.09])),
    "fp16 gets prec16": (torch.tensor(1.0).half(), torch.tensor(1.0009).half()),
    "bf16 gets prec16": (torch.tensor(0.0).bfloat16(), torch.tensor(9e-4).bfloat16()),
    "non-finite": (torch.tensor([INF, -INF, NAN]), torch.tensor([INF, -INF, NAN])),
    "array and tensor": (np.arange(3.0)[::-1], torch.tensor([2.0, 1, 0]).double()),
    "numpy scalars": (np.float32(1), np.float32(1.00001)),
    "numbers": (1, 1.00001),
    "numbers beyond fp32": (1e300, 1.00001e300),
    "number and tensor": (0.1, torch.tensor(0.1).half()),
    "complex": (1j, torch.tensor(1.00001j)),
    "lists": ([torch.ones(2), 1], (torch.ones(2), 1)),
    "needs a gradient": (torch.ones(1, requires_grad=True), torch.ones(1)),
    "no elements": (torch.ones(0), torch.ones(0)),
}

UNEQUAL = {
    "one outlier": (torch.ones(100_000), one_outlier(), r"1 of 100000 .* at \(7,\): 1.0 and 1.00"),
    "absolutely": (0.0, 2e-4, "tolerance of 0.0001"),
    "relatively": (np.array([1000.0]), np.array([1000.2]), "1 of 1"),
    "fp16": (torch.tensor(1.0).half(), torch.tensor(1.002).half(), "tolerance of 0.001"),
    "inf and finite": (INF, 1e300, "inf and 1e"),
    "opposite infs": (INF, -INF, "inf and -inf"),
    "nan": (NAN, 1.0, "nan and 1.0"),
    "integers": (torch.tensor(2**60), torch.tensor(2**60 + 1), "1 of 1"),
    "booleans": (torch.tensor(True), torch.tensor(False), "True and False"),
    "imaginary part": (1 + 1j, 1 - 1j, "1 of 1"),
    "shapes": (torch.ones(2), torch.ones(1), "shapes differ"),
    "dtypes": (torch.ones(1), torch.ones(1).half(), "dtypes differ"),
    "lengths": ([1], [1, 1], "lengths differ"),
    "second items": ([1, 2], [1, 3], "2 and 3"),
}


@pytest.mark.parametrize("name", EQUAL)
def test_close_values_pass_in_either_order(name):
    x, y = EQUAL[name]
    check(x, y)
    check(y, x)


@pytest.mark.parametrize("name", UNEQUAL)
def test_other_values_fail_with_the_reason(name):
    x, y, message = UNEQUAL[name]
    with pytest.raises(AssertionError, match=message):
        check(x, y)
    with pytest.raises(AssertionError):
        check(y, x)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float32, "prec"), (torch.float16, "prec16")])
def test_each_tolerance_governs_its_own_dtypes(device, dtype, name):
    x, y = torch.ones(1, device=device, dtype=dtype), torch.full((1,), 1.05, dtype=dtype)
    check(x, y, **{name: 0.1})
    with pytest.raises(AssertionError):
        check(x, y, **{"prec": 0.1, "prec16": 0.1, name: 0.01})


def test_each_test_starts_seeded_and_with_no_flag(device):
    draws = []

    class Draws(testing.TestCase):
        def setUp(self):
            pass

        def runTest(self):
            self.assertFalse(ampdev.get_overflow_flag())
            on_device = torch.rand(1, device=device)
            draws.append((random.random(), np.random.rand(), torch.rand(1), on_device.item()))
            on_device.div_(0)

    class OtherSeed(Draws):
        seed = 1

    with ampdev.use_model("ascend910a"):
        result = unittest.TestSuite([Draws(), Draws(), OtherSeed()]).run(unittest.TestResult())
    assert result.wasSuccessful()
    assert draws[0] == draws[1]
    assert all(a != b for a, b in zip(draws[0], draws[2], strict=True))


class TestUnderPytest(testing.TestCase):
    seed = 5

    def test_it_is_seeded_and_has_expecttest(self):
        self.assertExpectedInline(str(torch.initial_seed()), """5""")


DEVICE_TYPE_TESTS = """
    {}
    {}
    from torch_ampdev.testing.testcase import TestCase, run_tests
    import torch

    class TestOnes(TestCase):
        @generic.dtypes(torch.float16)
        def test_sum(self, device, dtype):
            print("ran on", device)
            self.assertRtolEqual(torch.ones(3, device=device, dtype=dtype).sum(), 3)

        def test_failure(self, device):
            self.assertEqual(device, "cpu")

    generic.instantiate_device_type_tests(TestOnes, globals())
    run_tests(["program", "-v"])
"""
IMPORTS = ["import torch.testing._internal.common_device_type as generic", "import torch_ampdev"]


@pytest.mark.parametrize("imports", [IMPORTS, pytest.param(IMPORTS[::-1], marks=pytest.mark.slow)])
def test_run_tests_runs_torchs_device_variants_in_either_import_order(device, imports):
    result = run_python(DEVICE_TYPE_TESTS.format(*imports), check=False)
    assert result.stdout.splitlines() == ["ran on cpu", f"ran on {device}:0"], result.stderr
    assert f"test_sum_{device}_float16" in result.stderr
    assert "Ran 4 tests" in result.stderr
    assert "FAILED (failures=1)" in result.stderr
    assert result.returncode == 1


@pytest.mark.slow
def test_cuda_mode_adds_only_cudas_variants_when_it_is_imported_late():
    script = f"""
        {IMPORTS[0]}, os
        os.environ["AMPDEV_AS_CUDA"] = "1"
        {IMPORTS[1]}
        print(*(base.device_type for base in generic.device_type_test_bases))
    """
    assert run_python(script, AMPDEV_AS_CUDA="").stdout.split() == ["cpu", "cuda"]
