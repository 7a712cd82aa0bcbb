import copy
import math
import pickle

import pytest
import torch
import torch.nn.functional as F

import torch_ampdev
from torch_ampdev import shapes_only

SIDE = 1 << 14  # A square of floats is 1 GiB.


@pytest.fixture(params=["cpu", torch_ampdev.device_type])
def anywhere(request):
    return request.param


def test_large_tensors_take_no_host_memory(anywhere, no_host_memory):
    x = torch.randn(SIDE, SIDE, device=anywhere)
    y = (x @ x).relu_().half().softmax(1)
    assert (y.shape, y.dtype, y.device.type) == (x.shape, torch.half, anywhere)
    for made in (
        torch.arange(1 << 28, device=anywhere),
        torch.eye(SIDE, device=anywhere),
        torch.ones(SIDE, 1, device=anywhere) * torch.ones(SIDE, device=anywhere),
        torch.nn.Linear(SIDE, SIDE).to(anywhere).weight,
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
        x.clone().resize_(2 * SIDE, SIDE),
        x.cpu().pin_memory(),
    ):
        assert made.numel() >= SIDE * SIDE
    for row in x.view(1024, -1):
        row.fill_(1)


def test_a_tensor_may_be_larger_than_the_host(no_host_memory):
    assert torch.ones(1 << 38).mul_(2).nbytes == 1 << 40


def test_deterministic_mode_fills_nothing(device, no_host_memory):
    torch.use_deterministic_algorithms(True)
    try:
        torch.empty(SIDE, SIDE, device=device) + 1
    finally:
        torch.use_deterministic_algorithms(False)


def test_large_tensors_can_be_read(anywhere, no_host_memory):
    x = torch.randn(SIDE, SIDE, device=anywhere)
    assert "..." in str(x) and "nan" not in str(x.sum())
    assert math.isfinite(x[5, 7].item()) and x[3, :4].isfinite().all()
    rows = x.tolist()
    assert (len(rows), len(rows[-1]), type(rows[-1][-1])) == (SIDE, SIDE, float)
    assert x.cpu().numpy().shape == (SIDE, SIDE)
    assert shapes_only.bounds() == []


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_data_loader_gives_batches_of_a_large_data_set(device, no_host_memory, workers):
    data = torch.utils.data.TensorDataset(torch.randn(2048, 3, 224, 224), torch.arange(2048))
    loader = torch.utils.data.DataLoader(data, 32, num_workers=workers, pin_memory=True)
    labels = [labels.to(device) for images, labels in loader if images.to(device).dim() == 4]
    assert torch.cat(labels).tolist() == list(range(2048))


def test_token_ids_and_masks_keep_their_values(device):
    ids = torch.randint(1, 32000, (64, 8192), generator=torch.Generator().manual_seed(1))
    expected = ids.numpy().copy()
    expected[:, 8000:] = 0
    ids = ids.to(device)
    ids[:, 8000:] = 0
    mask = ids != 0
    assert (ids.cpu().numpy() == expected).all() and expected.max() > 30000
    assert mask.sum().item() == 64 * 8000 and not mask.all()
    assert (mask.cumsum(1) - 1)[7, -1].item() == 7999
    assert mask[:8].float().sum().item() == 8 * 8000


def test_a_batch_of_a_large_array_of_tokens_keeps_its_values(device):
    tokens = torch.from_numpy(torch.empty(1 << 28, dtype=torch.int32).numpy())
    tokens.numpy()[1000:1004] = [5, 6, 7, 8]
    assert tokens[torch.tensor([1003, 1000])].to(device).tolist() == [8, 5]
    assert tokens[1001:1003].long().to(device).tolist() == [6, 7]


def test_the_usual_checks_pass(device):
    x = torch.randn(2048, 2048, device=device)
    loss = x.square().mean()
    assert x.isfinite().all() and not x.isnan().any() and torch.allclose(x, x) and x.equal(x)
    assert loss.isfinite() and not loss.isnan() and loss > 0
    assert ((loss - loss) / (loss - loss)).isfinite() and (loss.half() * 1e9).isfinite()
    assert 0 <= torch.multinomial(x.softmax(1), 1).max() < 2048


@pytest.mark.parametrize("kind", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_scaler_takes_every_step(device, no_host_memory, kind):
    model = torch.nn.Sequential(torch.nn.Linear(SIDE, SIDE), torch.nn.LayerNorm(SIDE)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), **kind)
    scaler = torch.amp.GradScaler(device)
    for _ in range(3):
        with torch.autocast(device, torch.half):
            loss = F.cross_entropy(
                model(torch.randn(64, SIDE, device=device)), torch.arange(64, device=device)
            )
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        assert math.isfinite(loss.item()) and math.isfinite(norm.item())
    assert [state["step"].item() for state in optimizer.state.values()] == [3] * 4
    assert scaler.get_scale() == 65536


def test_mistakes_are_still_errors(device):
    x = torch.randn(SIDE, SIDE, device=device)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x[:5]
    with pytest.raises(RuntimeError, match="must match the size"):
        x.add_(x[:, :5])
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.half()


def test_an_op_without_sizes_runs_or_names_the_cure(device):
    library = torch.library.Library("shapes_test", "FRAGMENT")
    library.define("first_row(Tensor x) -> Tensor")
    library.impl("first_row", lambda x: x[0].clone(), "CPU")
    first_row = torch.ops.shapes_test.first_row
    assert first_row(torch.randn(1024, 1024, device=device)).shape == (1024,)
    with pytest.raises(NotImplementedError, match="register_fake"):
        first_row(torch.randn(SIDE, SIDE, device=device))


def test_a_dispatch_mode_sees_only_the_programs_ops(device):
    seen = []

    class Listing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    x = torch.randn(SIDE, SIDE, device=device)
    with Listing():
        x.sum()
    assert seen == [torch.ops.aten.sum.default]


@pytest.mark.slow
def test_compiled_code_gets_through(device, no_host_memory):
    @torch.compile
    def step(x):
        y = (x @ x).relu()
        print(end="")  # A graph break.
        return y[y[:, 0] > 0].sum()

    x = torch.randn(SIDE, SIDE, device=device, requires_grad=True)
    step(x).backward()
    assert x.grad.shape == x.shape


def test_a_sparse_gradient_updates_a_large_table(device, no_host_memory):
    table = torch.nn.Embedding(1 << 22, 64, sparse=True, device=device)
    table(torch.arange(8192, device=device)).sum().backward()
    torch.optim.SGD(table.parameters(), lr=0.1).step()
    assert table.weight.grad.is_sparse


@pytest.mark.slow
def test_a_triton_kernel_runs_only_on_known_values(device, no_host_memory):
    triton = pytest.importorskip("triton")
    if device != "cuda":
        pytest.skip("Triton knows only CUDA.")
    globals()["tl"] = pytest.importorskip("triton.language")

    @triton.jit
    def scale(source, factors, target):
        offsets = tl.program_id(0) * 16 + tl.arange(0, 16)  # noqa: F821
        tl.store(target + offsets, tl.load(source + offsets) * tl.load(factors))  # noqa: F821

    factors = torch.tensor([3], device=device)
    for count in (16, SIDE * SIDE):
        target = torch.empty(count, device=device)
        scale[(count // 16,)](torch.ones(count, device=device), factors, target)
        assert target[:2].tolist() == ([3, 3] if count == 16 else [0, 0])
    assert factors.nonzero().shape == (1, 1) and shapes_only.bounds() == []
    assert target[:9].nonzero().shape == (9, 1)


@pytest.mark.slow
def test_bitsandbytes_quantizes_and_steps(device, no_host_memory):
    if device != "cuda":
        pytest.skip("bitsandbytes knows only CUDA.")
    bnb = pytest.importorskip("bitsandbytes")
    frozen = bnb.nn.Linear4bit(SIDE, SIDE, compute_dtype=torch.bfloat16).to(device)
    trained = torch.nn.Linear(SIDE, SIDE, device=device)
    optimizer = bnb.optim.AdamW8bit(trained.parameters())
    frozen(trained(torch.randn(8, SIDE, device=device))).sum().backward()
    optimizer.step()
    assert frozen.weight.nbytes == SIDE * SIDE // 2
    assert optimizer.state[trained.weight]["state1"].dtype == torch.uint8


def test_a_graph_is_charged_and_takes_no_host_memory(device, no_host_memory):
    gpu, x = torch.ampdev, torch.randn(SIDE, SIDE, device=device)
    graph, before = gpu.CUDAGraph(), gpu.memory_allocated()
    with gpu.graph(graph):
        y = x.add_(1).exp()
    graph.replay()
    assert gpu.memory_allocated() - before == pytest.approx(y.nbytes, abs=1024)
