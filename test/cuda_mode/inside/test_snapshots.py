import inspect
import pickle

import pytest
import torch
from torch.cuda import _memory_viz, memory

MIB = 2**20


@pytest.fixture(autouse=True)
def _history_is_left_off():
    yield
    memory._record_memory_history(None)


def trace():
    return memory._snapshot()["device_traces"][0]


def make_a_tensor():
    return torch.ones(3 * MIB, device="cuda"), inspect.currentframe().f_lineno


def drop_a_tensor(holder):
    holder.clear()


def test_torchs_viewer_reads_the_file(tmp_path):
    torch.cuda.empty_cache()
    memory._record_memory_history()
    layer = torch.nn.Linear(64, 64, device="cuda")
    kept, line = make_a_tensor()
    layer(kept.view(-1, 64)).sum().backward()
    with pytest.raises(torch.OutOfMemoryError):
        kept.new_empty(2**40)
    memory._dump_snapshot(tmp_path / "memory.pickle")
    snapshot = pickle.loads((tmp_path / "memory.pickle").read_bytes())

    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    assert {"filename": __file__, "line": line, "name": "make_a_tensor"} in [
        block["frames"][0] for block in blocks if block["frames"]
    ]
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "<html>" in _memory_viz.trace_plot(snapshot)
    assert f":{line}:make_a_tensor" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "raise OutOfMemoryError" in _memory_viz.trace(snapshot)


@pytest.mark.parametrize(
    ("context", "places"),
    [
        ("all", ["make_a_tensor", "drop_a_tensor"]),
        ("alloc", ["make_a_tensor", "make_a_tensor"]),
        ("state", [None, None]),
        (None, [None, None]),
    ],
)
def test_the_context_says_which_events_have_a_stack(context, places):
    make_a_tensor()
    memory._record_memory_history(context=context)
    drop_a_tensor(list(make_a_tensor()))
    events = [event for event in trace() if event["action"] in ("alloc", "free_requested")]
    assert [event["frames"][0]["name"] if event["frames"] else None for event in events] == places


def test_the_history_keeps_the_newest_events_that_are_not_skipped():
    skipped = ["free_requested", "free_completed"]
    torch._C._cuda_record_memory_history("all", None, "python", 2, False, False, False, skipped)
    torch._C._cuda_setMemoryMetadata("marked")
    for size in (1, 2, 3):
        torch.empty(size, dtype=torch.uint8, device="cuda")
    torch._C._cuda_setMemoryMetadata("")
    assert [(e["size"], e["user_metadata"]) for e in trace()] == [(2, "marked"), (3, "marked")]
    memory._record_memory_history(None)
    assert trace() == []


def test_the_older_form_of_the_call_works():
    memory._record_memory_history(True, trace_alloc_max_entries=9, trace_alloc_record_context=True)
    make_a_tensor()
    assert trace()[-1]["frames"][0]["name"] == "make_a_tensor"


def test_a_bad_argument_names_the_choices():
    with pytest.raises(RuntimeError, match=r"context to be one of .*'alloc'.* got 'allocs'"):
        memory._record_memory_history(context="allocs")
