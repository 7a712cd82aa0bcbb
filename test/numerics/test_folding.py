import pytest
import torch
from torch import nn

from examples.gpt import GPT, GPTConfig
from torch_ampdev.numerics import folding, watch
from torch_ampdev.numerics.report import Report

TIMES = "\N{MULTIPLICATION SIGN}"


def rows_of(model, x):
    with watch(model) as seen:
        model(x)
    rows = folding.fold(Report.of(seen._listener))
    assert sorted(name for row in rows for name in row.members) == sorted(seen.modules)
    return {row.label: row.members for row in rows}


def gpt(layers, device):
    return GPT(GPTConfig(layers=layers, width=8, heads=2, context=4)).to(device)


def test_a_deep_model_has_the_rows_of_one_block_and_the_worst_first(device):
    tokens = torch.arange(4, device=device)[None]
    model = gpt(24, device)
    nn.init.constant_(model.blocks[17].feed_forward[1].bias, -3e4)
    rows = rows_of(model, tokens)
    assert len(rows) == len(rows_of(gpt(1, device), tokens))
    label, members = next(iter(rows.items()))
    assert (label, members[0]) == (
        f"blocks.*.feed_forward.1 (Linear) {TIMES}24",
        "blocks.17.feed_forward.1",
    )


def test_the_module_that_overflowed_leads_in_a_row_of_its_own(device):
    model = gpt(4, device).half()
    nn.init.constant_(model.blocks[2].feed_forward[1].bias, 6e4)
    nn.init.ones_(model.blocks[2].feed_forward[3].weight)
    rows = list(rows_of(model, torch.arange(4, device=device)[None]))
    assert rows[0] == "blocks.2.feed_forward.3 (Linear)"
    assert f"blocks.*.feed_forward.3 (Linear) {TIMES}3" in rows


def test_underflow_ranks_above_values_that_are_merely_large(device):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)).to(device)
    nn.init.constant_(model[0].weight, 100)
    nn.init.constant_(model[1].weight, 1e-7)
    x = torch.ones(2, 2, device=device, dtype=torch.half)
    assert list(rows_of(model.half(), x)) == ["1 (Linear)", "0 (Linear)"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("0 1 2 3 4 5", {f"* (Tanh) {TIMES}3", f"* (ReLU) {TIMES}3"}),
        ("dense1 a dense2 b dense10", {f"dense* (Tanh) {TIMES}3", "a (ReLU)", "b (ReLU)"}),
        ("0 1 2", {"0 (Tanh)", "1 (ReLU)", "2 (Tanh)"}),
    ],
)
def test_only_three_or_more_siblings_of_one_class_fold(device, names, labels):
    model = nn.Sequential()
    for index, name in enumerate(names.split()):
        model.add_module(name, nn.ReLU() if index % 2 else nn.Tanh())
    assert set(rows_of(model, torch.ones(2, device=device))) == labels
