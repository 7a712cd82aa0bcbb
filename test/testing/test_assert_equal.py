import math

import numpy as np
import pytest
import torch

from torch_ampdev import testing

case = testing.TestCase()
ONES = torch.ones(3)

# The two values, and the other arguments.
EQUAL = {
    "within the precision": (ONES, ONES + 5e-6, {}),
    "within prec": (ONES, ONES + 0.05, {"prec": 0.1}),
    "numbers within prec": (1.0, 1.01, {"prec": 0.1}),
    "lists of numbers within prec": ({"a": [1.0, 2]}, {"a": [1.01, 2]}, {"prec": 0.1}),
    "strings, whatever prec": (["a"], ["a"], {"prec": 0.1}),
    "one rounds to the other": (ONES * 1.1, (ONES * 1.1).half(), {}),
    "array": (np.ones(3), ONES, {}),
    "number": (torch.tensor([0.1]).half(), 0.1, {}),
    "list of numbers": (ONES, [1, 1, 1], {}),
    "list of tensors": (ONES, list(ONES), {}),
    "nested": ({"a": [ONES, "x"], "b": None}, {"b": None, "a": (ONES + 5e-6, "x")}, {}),
    "non-finite": (torch.tensor([math.inf, math.nan]), torch.tensor([math.inf, math.nan]), {}),
    "sparse": (ONES.to_sparse(), ONES, {}),
    "booleans": (ONES.bool(), ONES.bool(), {}),
    "integers within prec": (ONES.byte(), ONES.byte() + 1, {"prec": 1}),
}
UNEQUAL = {
    "beyond the precision": (ONES, ONES + 2e-5, {}),
    "not relatively": (ONES * 1e6, ONES * 1e6 + 1, {}),
    "beyond prec": (1.0, 1.2, {"prec": 0.1}),
    "numbers are exact": (1.0, 1.000001, {}),
    "numbers beside tensors too": ([ONES, 1.0], [ONES, 1.000001], {}),
    "a list is no tuple": ([1], (1,), {}),
    "shapes": (ONES, ONES[None], {}),
    "no broadcast": (ONES, 1, {}),
    "lengths": ([ONES], [ONES, ONES], {}),
    "keys": ({"a": ONES}, {"b": ONES}, {}),
    "None": (ONES, None, {}),
    "nan": (ONES, ONES * math.nan, {}),
    "an overflow": (ONES * 1e6, (ONES * 1e6).half(), {}),
    "a fraction": (ONES.long(), ONES * 1.5, {}),
    "large integers": (torch.tensor([2**60] * 2), torch.tensor([2**60 + 1] * 2), {}),
    "extreme integers": (torch.tensor([2**63 - 1] * 2), torch.tensor([-(2**63)] * 2), {"prec": 2}),
}


@pytest.mark.parametrize("name", EQUAL)
def test_equal(name):
    x, y, options = EQUAL[name]
    case.assertEqual(x, y, **options)
    case.assertEqual(y, x, **options)


@pytest.mark.parametrize("name", UNEQUAL)
def test_unequal(name):
    x, y, options = UNEQUAL[name]
    for pair in ((x, y), (y, x)):
        with pytest.raises(AssertionError, match="my words"):
            case.assertEqual(*pair, "my words", **options)
        case.assertNotEqual(*pair, **options)


def test_tensors_may_be_on_any_device(device):
    case.assertEqual(ONES.to(device), ONES)
    with pytest.raises(AssertionError):
        case.assertNotEqual(ONES.to(device), ONES)


def test_both_unittests_and_torch_npus_arguments_work():
    case.assertEqual(first=1, second=1, msg="unused")
    case.assertEqual(1.0, 1.01, 0.1)
    with pytest.raises(AssertionError, match="my words"):
        case.assertEqual(1.0, 1.2, 0.1, "my words")
    with pytest.raises(AssertionError, match="dtypes differ"):
        case.assertEqual(ONES, ONES.half(), exact_dtype=True)


def test_a_class_may_set_the_precision():
    type("Loose", (testing.TestCase,), {"precision": 0.1})().assertEqual(ONES, ONES + 0.05)


def test_assert_rtol_equal_casts_on_request_and_takes_a_message():
    case.assertRtolEqual([ONES * 1.1], [(ONES * 1.1).half()], auto_trans_dtype=True)
    with pytest.raises(AssertionError, match=r"3 of 3 .* my words"):
        case.assertRtolEqual([ONES], [ONES.half() * 2], 1e-4, 1e-3, True, "my words")
