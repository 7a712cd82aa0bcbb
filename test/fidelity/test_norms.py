import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

NARROW = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_saves_fp32_statistics_for_each_channel(device, dtype, training):
    x = torch.randn(6, 3).to(dtype)
    weight, bias, mean, variance = (torch.ones(3, dtype=dtype, device=device) for _ in range(4))
    _, *saved = torch.native_batch_norm(
        x.to(device), weight, bias, mean, variance, training, 0.5, 1e-5
    )
    used_variance, used_mean = torch.var_mean(x.float(), 0, correction=0)
    if not training:
        used_variance = used_mean = torch.ones(3)
    assert_close([t.cpu() for t in saved], [used_mean, (used_variance + 1e-5).rsqrt()])
    assert_close(mean.cpu(), ((1 + used_mean) / 2).to(dtype))


@pytest.mark.parametrize("norm", [torch.nn.LayerNorm(4), torch.nn.GroupNorm(2, 4)], ids=type)
def test_a_half_input_with_fp32_parameters_needs_autocast(device, norm):
    x = torch.randn(3, 4).to(device, torch.float16)
    with pytest.raises(RuntimeError, match="expected scalar type Half but found Float"):
        norm.to(device)(x)
    with torch.autocast(device):
        assert norm(x).dtype == torch.float32


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
def test_rms_norm_squares_in_fp32_and_saves_no_copy(device, dtype):
    def run(x, weight):
        out = F.rms_norm(x.requires_grad_(), (4, 8), weight.requires_grad_(), 1e-6)
        return out, *torch.autograd.grad(out, (x, weight), upstream.to(out))

    x, weight, upstream = (torch.randn(s).to(dtype) for s in ((3, 4, 8), (4, 8), (3, 4, 8)))
    x *= 1024
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        actual = run(x.to(device), weight.to(device))
    assert_close([t.cpu() for t in actual], [t.to(dtype) for t in run(x.double(), weight.double())])
    assert sorted(t.numel() for t in saved) == [3, 32, 96]


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_sync_batch_norm_steps_over_two_shards_equal_one_batch_norm(device, dtype, layout):
    whole, upstream = (torch.randn(7, 3, 4, 5).to(dtype) for _ in range(2))
    norm = torch.nn.BatchNorm2d(3, dtype=torch.float64)
    weight, bias = (
        p.data.copy_(torch.randn(3)).to(device, torch.float32) for p in norm.parameters()
    )
    wide = whole.double().requires_grad_()
    expected = norm(wide)
    expected.backward(upstream.double())

    shards, upstreams = (
        t.to(device, memory_format=layout).split([2, 5]) for t in (whole, upstream)
    )
    counts = torch.tensor([40.0, 100.0], device=device)
    running = torch.zeros(3, device=device), torch.ones(3, device=device)
    local = zip(*(torch.batch_norm_stats(x, norm.eps) for x in shards), strict=True)
    stats = torch.batch_norm_gather_stats_with_counts(
        shards[0], *map(torch.stack, local), *running, norm.momentum, norm.eps, counts
    )
    out = torch.cat([torch.batch_norm_elemt(x, weight, bias, *stats, norm.eps) for x in shards])
    pairs = list(zip(upstreams, shards, strict=True))
    sums = [torch.batch_norm_backward_reduce(*p, *stats, weight, True, True, True) for p in pairs]
    dy, dy_xmu, to_weight, to_bias = map(sum, zip(*sums, strict=True))
    to_input = torch.cat(
        [
            torch.batch_norm_backward_elemt(*p, *stats, weight, dy, dy_xmu, counts.int())
            for p in pairs
        ]
    )

    assert_close((out.cpu(), to_input.cpu()), (expected.to(dtype), wide.grad.to(dtype)))
    assert_close(
        [t.cpu() for t in (*running, to_weight, to_bias)],
        [
            t.float()
            for t in (norm.running_mean, norm.running_var, norm.weight.grad, norm.bias.grad)
        ],
    )
