"""What the recordings leave out of the workspaces: other cards, settings, and running out."""

import gc

import pytest
import torch
import torch.nn.functional as F
from torch import cuda, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from torch_ampdev import ampdev

KIB, MIB = 2**10, 2**20


@pytest.fixture(autouse=True)
def _no_workspace_is_kept():
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    yield
    torch._C._cuda_clearCublasWorkspaces()


def kept_by(function, *arguments):
    before = cuda.memory_stats()["requested_bytes.all.current"]
    result = function(*arguments)
    return cuda.memory_stats()["requested_bytes.all.current"] - before, result


def peak_of(function):
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    function()
    return cuda.max_memory_allocated() - before


def kept_by_a_product():
    x = torch.ones(4, 4, device="cuda")
    return kept_by(lambda: x.mm(x).sum().item())[0]


@pytest.mark.parametrize(("model", "size"), [("h100", 32 * MIB), ("t4", 8 * MIB + 128 * KIB)])
def test_the_card_decides_the_size_of_cublas_workspace(model, size):
    with ampdev.use_model(model):
        assert [kept_by_a_product(), kept_by_a_product()] == [size, 0]


@pytest.mark.parametrize(
    ("setting", "size"),
    [(":16:8", 128 * KIB), (":4096:2:16:8", 8320 * KIB), (" :16:8 ", 128 * KIB), (":0:0", 0)],
)
def test_cublas_workspace_config_sets_the_size(monkeypatch, setting, size):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", setting)
    assert kept_by_a_product() == size


@pytest.mark.parametrize("setting", ["4096:8", ":4096", ":a:b", ":-1:8", f":{10**30}:8"])
def test_a_setting_that_cannot_be_read_gives_a_warning_and_the_default(monkeypatch, setting):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", setting)
    with pytest.warns(UserWarning, match="Could not parse CUBLAS_WORKSPACE_CONFIG.*:4096:8"):
        assert kept_by_a_product() == 32 * MIB


def test_a_workspace_that_does_not_fit_raises_and_leaves_nothing_behind(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":1048576:1024")
    x = torch.ones(4, 4, device="cuda")
    before = cuda.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError, match=r"1024\.00 GiB"):
        x.mm(x)
    assert cuda.memory_allocated() == before
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG")
    assert kept_by_a_product() == 32 * MIB


def test_a_resized_out_is_charged_and_a_failed_op_is_not():
    x, out = torch.ones(64, 64, device="cuda"), torch.empty(0, device="cuda")
    assert kept_by(lambda: torch.sum(x, 0, out=out))[0] == 64 * 4
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x.mm(x[:3])
    assert kept_by(torch.clone, x)[0] == x.nbytes
    assert kept_by_a_product() == 32 * MIB


def test_a_t4_pays_for_every_score_in_grouped_query_attention():
    query = torch.ones(1, 4, 512, 8, device="cuda", dtype=torch.float16)
    scores = 4 * 512 * 512 * 4

    def attend():
        F.scaled_dot_product_attention(query, query[:, :2], query[:, :2], enable_gqa=True)

    assert peak_of(attend) < scores / 10
    with ampdev.use_model("t4"):
        kept_by_a_product()
        with sdpa_kernel(SDPBackend.MATH):
            by_math = peak_of(attend)
        assert by_math > 2 * scores
        if torch.__version__ < "2.14":
            assert peak_of(attend) == by_math
        else:  # The memory-efficient kernel has learnt to take groups.
            assert peak_of(attend) < scores / 10


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_an_rnns_reserve_is_a_saved_tensor(kind):
    layer, x = kind(8, 8, 2, device="cuda"), torch.ones(50, 4, 8, device="cuda")
    gradients, kept = [], []
    for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
        size, output = kept_by(lambda run=run: run(x)[0])
        kept.append(size - output.nbytes)
        gradients.append(torch.autograd.grad(output.square().sum(), list(layer.parameters())))
        del output
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    assert kept[0] > 3 * x.nbytes > 6 * kept[1]


def test_an_rnn_can_be_differentiated_again_only_if_its_graph_was_kept():
    layer, x = nn.GRU(8, 8, device="cuda"), torch.ones(5, 4, 8, device="cuda", requires_grad=True)
    loss = layer(x)[0].sum()
    (first,) = torch.autograd.grad(loss, x, retain_graph=True)
    (second,) = torch.autograd.grad(loss, x)
    assert torch.equal(first, second)
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        loss.backward()
