"""Each rank trains on half of a batch, and must match one process that trains on all of it."""

import copy
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

# A gradient is rounded to half precision once for each half of the batch, not once for all.
ROUNDING = {None: 1e-6, torch.half: 2e-4, torch.bfloat16: 2e-3}


def make_model(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)).to(device)


def batches(device, rank=None):
    generator = torch.Generator().manual_seed(1)
    for _ in range(3):
        batch = torch.randn(8, 8, generator=generator).to(device)
        yield batch if rank is None else batch.chunk(2)[rank]


def train(model, device, rank=None, autocast=None, scaler=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = scaler or torch.amp.GradScaler(device.type, 1024, enabled=autocast == torch.half)
    for batch in batches(device, rank):
        optimizer.zero_grad()
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            loss = (model(batch).float() - 1).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


def assert_same_state(actual, expected, dtype=None):
    assert_close(dict(actual), dict(expected), rtol=0, atol=ROUNDING[dtype], check_device=False)


@pytest.mark.parametrize("autocast", ROUNDING)
@pytest.mark.parametrize("option", [None, "gradient_as_bucket_view", "static_graph"])
@on_ranks
def test_ddp_matches_one_process(rank, device, autocast, option):
    options = {option: True} if option else {}
    model = DistributedDataParallel(make_model(device), device_ids=[rank], **options)
    train(model, device, rank, autocast)
    alone = train(make_model(device), device, autocast=autocast)
    assert_same_state(model.module.state_dict(), alone.state_dict(), autocast)
    assert model._get_ddp_logging_data()["avg_forward_compute_time"] > 0


@on_ranks
def test_ddp_finds_parameters_that_one_rank_or_none_used(rank, device):
    class Branches(nn.ModuleList):
        def forward(self, batch):
            return self[rank](batch)

    model = Branches(nn.Linear(2, 1, bias=False) for _ in range(3)).to(device)
    wrapped = DistributedDataParallel(model, find_unused_parameters=True)
    wrapped(torch.full((1, 2), rank + 1.0, device=device)).sum().backward()
    assert [layer.weight.grad.tolist() for layer in model[:2]] == [[[0.5, 0.5]], [[1, 1]]]
    assert model[2].weight.grad is None


@pytest.mark.parametrize(("hook", "dtype"), [("fp16", torch.half), ("bf16", torch.bfloat16)])
@on_ranks
def test_ddp_compresses_gradients(rank, device, hook, dtype):
    model = DistributedDataParallel(make_model(device))
    model.register_comm_hook(None, getattr(default_hooks, f"{hook}_compress_hook"))
    train(model, device, rank)
    alone = train(make_model(device), device)
    assert_same_state(model.module.state_dict(), alone.state_dict(), dtype)
    for parameter in model.parameters():
        assert torch.equal(parameter.grad, parameter.grad.to(dtype).float())


@on_ranks
def test_power_sgd_of_full_rank_loses_nothing(rank, device):
    model = DistributedDataParallel(make_model(device), bucket_cap_mb=1e-4)
    state = powerSGD_hook.PowerSGDState(None, 16, start_powerSGD_iter=2, min_compression_rate=0)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    train(model, device, rank)
    assert state.total_numel_after_compression > 0
    alone = train(make_model(device), device)
    assert_close(model.module.state_dict(), alone.state_dict(), rtol=0, atol=1e-5)


@on_ranks
def test_ddp_averages_sparse_gradients_on_gloo(rank, device):
    table = nn.Embedding(3, 1, sparse=True).to(device)
    model = DistributedDataParallel(table, process_group=dist.new_group(backend="gloo"))
    model(torch.tensor([rank], device=device)).sum().backward()
    assert table.weight.grad.device == device
    assert table.weight.grad.to_dense().tolist() == [[0.5], [0.5], [0]]


@pytest.mark.parametrize("autocast", [None, torch.half])
@on_ranks
def test_sync_batch_norm_matches_batch_norm_on_the_whole_batch(rank, device, autocast):
    alone = nn.Sequential(nn.Linear(8, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh()).to(device)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
    train(DistributedDataParallel(synced), device, rank, autocast)
    train(alone, device, autocast=autocast)
    assert_same_state(synced.state_dict(), alone.state_dict(), autocast)


def wrap_in_fsdp1(model, device, dtype):
    from torch.distributed import fsdp

    return fsdp.FullyShardedDataParallel(
        model,
        device_id=device,
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Linear]),
        mixed_precision=fsdp.MixedPrecision(param_dtype=dtype, reduce_dtype=dtype),
    )


def make_sharded_scaler(device, **options):
    from torch_ampdev.amp.sharded_grad_scaler import ShardedGradScaler

    return ShardedGradScaler(init_scale=1024, **options)


@pytest.mark.parametrize("dtype", ROUNDING)
@on_ranks
def test_fsdp1_matches_one_process(rank, device, dtype):
    model = wrap_in_fsdp1(make_model(device), device, dtype)
    train(model, device, rank, scaler=make_sharded_scaler(device, enabled=dtype == torch.half))
    alone = train(make_model(device), device, autocast=dtype)
    assert_same_state(model.state_dict(), alone.state_dict(), dtype)


def wrap_in_fsdp2(model, device, dtype):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
    for module in (model[0], model[2], model):
        fully_shard(module, mp_policy=policy)
    return model


@pytest.mark.parametrize("dtype", ROUNDING)
@on_ranks
def test_fsdp2_matches_one_process(rank, device, dtype):
    model = wrap_in_fsdp2(make_model(device), device, dtype)
    seen = set()
    model[1].register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    train(model, device, rank, scaler=torch.amp.GradScaler(device.type, 1024))
    assert seen == {dtype or torch.float32}
    assert model[0].weight.to_local().shape == (8, 8)
    whole = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
    assert_same_state(whole, train(make_model(device), device, autocast=dtype).state_dict(), dtype)


@pytest.mark.parametrize("card", ["h100", "ascend910a"])
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp1", "fsdp2"])
@pytest.mark.parametrize("strict", [False, True])
@on_ranks
def test_an_overflow_on_one_rank_skips_the_step_on_all(rank, device, card, wrapper, strict):
    model = make_model(device)
    scaler = torch.amp.GradScaler(device.type, 1024)
    if strict:
        scaler = torch.ampdev.amp.GradScaler(init_scale=1024)
    if wrapper == "fsdp1":
        model, scaler = wrap_in_fsdp1(model, device, torch.half), make_sharded_scaler(device)
    elif wrapper == "fsdp2":
        model = wrap_in_fsdp2(model, device, torch.half)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step_moves_weights(loss_weight):
        before = [parameter.detach().clone() for parameter in model.parameters()]
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.half):
            loss = model(next(batches(device, rank))).float().mean() * loss_weight
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return not all(map(torch.equal, before, model.parameters()))

    with torch.ampdev.use_model(card):
        assert not step_moves_weights(1e6 if rank == 1 else 1)
        assert scaler.get_scale() == 512
        assert step_moves_weights(1)
        assert scaler.get_scale() == 512


@pytest.mark.slow
@pytest.mark.parametrize("compiles_first", [False, True])
@on_ranks
def test_compiled_ddp_matches_one_process(rank, device, compiles_first):
    class Model(nn.Sequential):
        """Under DDP, dynamo skips a model that is made only of torch's own code."""

        def forward(self, batch):
            return self[2](self[1](self[0](batch)))

    torch.compiler.reset()
    model = Model(*make_model(device))
    # Buckets this small make dynamo split the graph between them.
    if compiles_first:
        wrapped = DistributedDataParallel(torch.compile(model), bucket_cap_mb=1e-4)
    else:
        wrapped = torch.compile(DistributedDataParallel(model, bucket_cap_mb=1e-4))
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with mock.patch.object(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 64):
        train(wrapped, device, rank, torch.half)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
    alone = train(make_model(device), device, autocast=torch.half)
    assert_same_state(model.state_dict(), alone.state_dict(), torch.half)


@on_ranks
def test_a_graph_replays_a_collective(rank, device):
    graph, x = torch.ampdev.CUDAGraph(), torch.zeros(4, device=device)
    with torch.ampdev.graph(graph, stream=torch.ampdev.Stream()):
        total = x + rank
        dist.all_reduce(total)
        doubled = total * 2
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert doubled.tolist() == [4 * value + 2] * 4
