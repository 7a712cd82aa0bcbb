import copy
from unittest import mock

import torch
import torch.distributed as dist
from ranks import on_ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from torch_ampdev import fp8


def of_each_rank(tensor):
    copies = [torch.empty_like(tensor.float()) for _ in range(2)]
    dist.all_gather(copies, tensor.detach().float())
    return copies


@on_ranks
def test_gradients_are_averaged_and_travel_as_fp8(rank, device):
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(63, 65), nn.Tanh(), nn.Linear(65, 3)).to(device)
    model, optimizer = fp8.initialize(model, opt_level="O2")
    ddp = DistributedDataParallel(model)
    for _ in range(3):
        optimizer.zero_grad()
        alone, x = copy.deepcopy(model), torch.randn(8, 63, device=device) * (1 + 3 * rank)
        with ddp.no_sync():
            ddp(x[:4]).sum().backward()
        with (
            mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy,
            mock.patch.object(dist, "all_reduce", side_effect=AssertionError),
        ):
            ddp(x[4:]).sum().backward()
        sent = sum(call.args[1].nbytes for call in spy.call_args_list)
        assert 1 < sent / (63 * 65 + 65 * 3) < 1.15
        for half in x.chunk(2):
            alone(half).sum().backward()
        for ours, own in zip(model.parameters(), alone.parameters(), strict=True):
            assert ours.grad.dtype == own.grad.dtype
            mean = sum(of_each_rank(own.grad)) / 2
            rounding = 2**-4 if ours.dim() == 2 else 0
            assert_close(
                ours.grad.float(), mean, rtol=rounding, atol=1e-5 * mean.abs().max().item()
            )
        optimizer.step()
        assert all(torch.equal(*of_each_rank(parameter)) for parameter in model.parameters())


@on_ranks
def test_one_ranks_overflow_skips_the_step_on_both(rank, device):
    torch.manual_seed(rank)
    model, optimizer = fp8.initialize(nn.Linear(4, 4, bias=False, device=device))
    ddp, scaler = DistributedDataParallel(model), torch.amp.GradScaler(device.type, 8)
    before = of_each_rank(model.weight)[0]
    scaler.scale(ddp(torch.full((4,), torch.inf if rank else 1.0, device=device)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 4
    assert torch.equal(model.weight.float(), before)


@on_ranks
def test_a_synced_cast_shares_its_scale_and_collectives_write_back(rank, device):
    scaled = torch.full((3,), 64.0**rank, device=device).cast(fp8.Dtypes.kfloat8_e4m3, sync=True)
    assert scaled.meta.scale == 4
    dist.broadcast(scaled, 1)
    assert scaled.tolist() == [64] * 3


class Functional(nn.Linear):
    """A subclass, so that only F.linear can tell that its weight is scaled."""


@on_ranks
def test_gradients_of_f_linear_travel_as_fp8_too(rank, device):
    model = Functional(2, 2, device=device)
    model.weight = fp8.ScalingParameter(model.weight.cast(fp8.Dtypes.kfloat16))
    ddp = fp8.FP8DistributedDataParallel(model)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as spy:
        ddp(torch.full((2,), 1.0 + 2 * rank, device=device)).sum().backward()
    assert spy.called
    assert (model.weight.grad.dtype, model.weight.grad.tolist()) == (torch.uint8, [[2, 2]] * 2)


@on_ranks
def test_replace_shares_one_ranks_weights_and_all_reduce_grads_averages(rank, device):
    layer = nn.Linear(2, 1)
    nn.init.constant_(layer.weight, 3 + rank)
    layer = fp8.LinearReplacer.replace(layer, src_rank=1)
    assert (layer.weight.device, layer.weight.tolist()) == (device, [[4, 4]])
    layer(torch.tensor([64.0 * rank, 2], device=device)).backward()
    fp8.LBAdam(layer.parameters()).all_reduce_grads(layer)
    assert (layer.weight.grad.dtype, layer.weight.grad.tolist()) == (torch.uint8, [[32, 2]])
    fp8.TensorDist.all_reduce_sum([layer.weight.grad])
    assert layer.weight.grad.tolist() == [[64, 4]]


@on_ranks
def test_bare_fp8_values_are_summed_as_numbers(rank, device):
    own = torch.tensor([1.5 + rank, 448]).to(device, torch.float8_e4m3fn)
    everywhere, at_one = (own.clone().view(torch.uint8) for _ in range(2))
    fp8.DistOp.all_reduce(everywhere, fp8.Dtypes.kfloat8_e4m3, async_op=True).wait()
    fp8.DistOp.reduce(at_one, fp8.Dtypes.kfloat8_e4m3, dst=1)
    assert everywhere.view(own.dtype).tolist() == [4, 448]
    assert at_one.view(own.dtype).tolist() == ([4, 448] if rank else own.tolist())


@on_ranks
def test_fsdp_trains_as_one_process_does(rank, device):
    alone = fp8.FsdpReplacer.replace(nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)))
    sharded = fp8.FP8FullyShardedDataParallel(copy.deepcopy(alone), use_orig_params=True)
    x = torch.randn(4, 5).to(device)
    start = alone(x)
    for model in (alone, sharded):
        optimizer = fp8.FSDPAdam(model.parameters(), lr=0.1)
        model(x).square().sum().backward()
        optimizer.step()
    assert type(alone[0]) is fp8.FP8Linear
    assert_close(sharded(x), alone(x))
    assert not torch.allclose(alone(x), start, atol=0.1)
