"""Each backward op, and each op of ours, returns or raises whatever its arguments are."""

import os
import sys

import pytest
import torch
from bad_arguments.examples import guess, ops_under_test, record
from conformance.passes import sampled
from support import run_python, thread_count

import torch_ampdev
from torch_ampdev import _C

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = (torch.float32, torch.float16)


def faults(examples, folder, setup=""):
    path = folder / "examples.pt"
    torch.save(examples, path)
    source = f"""{setup}
import torch
from bad_arguments.worker import faults
for fault in faults(torch.load({str(path)!r}, weights_only=False)):
    print(fault, flush=True)
"""
    search_path = os.pathsep.join(filter(None, sys.path))
    return run_python(source, timeout=1800, PYTHONPATH=search_path).stdout.splitlines()


def assert_survive(examples, folder):
    found = faults(examples, folder)
    assert not found, "\n".join(found)


@pytest.fixture(scope="module")
def recorded():
    torch.manual_seed(0)
    with thread_count(1):
        return {dtype: record(torch_ampdev.device_type, dtype) for dtype in DTYPES}


@pytest.fixture(scope="module")
def examples(recorded):
    return [
        (name, call)
        for name in ops_under_test()
        for call in [c for d in DTYPES for c in recorded[d].get(name, [])]
        or [guess(name, DTYPES[1])]
    ]


def test_a_sample_of_the_ops_survives(examples, tmp_path):
    assert_survive(sampled(examples, 0.05, "quick", lambda example: example[0]), tmp_path)


@pytest.mark.slow
def test_every_op_survives(examples, tmp_path):
    assert_survive(examples, tmp_path)


def test_each_kernel_has_a_good_call(recorded):
    """A guessed call seldom gets past an op's first check. Add a line to programs.py."""
    rows = [row for row in _C.table_rows() if row.kind == "host kernel"]
    with_kernel = {op for row in rows for ops in row.ops.values() for op in ops}
    with_kernel |= {
        op
        for op in ops_under_test()
        if "_backward" in op and torch._C._dispatch_has_kernel_for_dispatch_key(op, "CPU")
    }
    refused = {"aten::mkldnn_rnn_layer_backward"}
    assert with_kernel & set(ops_under_test()) - set().union(*recorded.values()) == refused


FAULTY_OP = """
import ctypes, torch, torch_ampdev
from bad_arguments import worker

def read(x, count):
    while count == -100:
        pass
    ctypes.string_at(x.data_ptr(), 4 * max(count, 0))

worker.SECONDS_FOR_A_CALL = 0.5
library = torch.library.Library("faulty", "DEF")
library.define("read(Tensor x, int count) -> ()")
library.impl("read", read, "CompositeExplicitAutograd")
"""


@pytest.mark.slow
def test_a_hang_and_a_read_just_past_the_end_are_found_and_named(tmp_path):
    found = faults([("faulty::read", {"count": 3, "x": torch.ones(3)})], tmp_path, FAULTY_OP)
    good = "in {count: 3, x: float32 [3]}"
    assert found[:2] == [
        f"faulty::read hangs given {{count: -100}} {good}",
        f"faulty::read dies of SIGSEGV given {{count: 4}} {good}",
    ]
