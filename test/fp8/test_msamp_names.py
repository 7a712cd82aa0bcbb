"""What a program that was written for MS-AMP relies on, besides metas."""

import copy

import pytest
import torch
from support import refused_on_a_gpu
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from torch_ampdev import fp8
from torch_ampdev.fp8 import Dtypes, FP8Linear, LinearReplacer, ScalingParameter

E4M3, E5M2, FP16 = Dtypes.kfloat8_e4m3, Dtypes.kfloat8_e5m2, Dtypes.kfloat16

CONVERTERS = [LinearReplacer.replace, lambda model: fp8.initialize(model, use_te=False)[0]]


def test_the_tables_of_formats():
    assert Dtypes.dtype_to_qtype[torch.fp8e4m3] is E4M3
    assert Dtypes.qtype_to_dtype[E5M2] is torch.fp8e5m2 is torch.int8
    assert (fp8.Floating.fp_maxs[torch.uint8], fp8.Floating.qfp_max[E5M2]) == (448, 57344)
    assert Dtypes.dtype_to_size[torch.bfloat16] == 2


def test_a_replaced_root_is_a_new_layer_on_the_device(device):
    old, calls = nn.Linear(4, 3), []
    old.label, old.weight.label, old.bias.label = "abc"
    old.register_forward_hook(lambda layer, *_: calls.append(layer))
    new = LinearReplacer.replace(old, Dtypes.kbfloat16)
    new(torch.ones(4, device=device)).sum().backward()
    assert (type(old), type(old.weight), old.bias.grad) == (nn.Linear, nn.Parameter, None)
    assert isinstance(new, fp8.ScalingModule) and isinstance(new.weight, ScalingParameter)
    assert (new.label, new.weight.label, new.bias.label, calls) == (*"abc", [new])
    assert new.weight.tolist() == old.weight.bfloat16().tolist()


def test_replacing_keeps_ties_and_frozen_weights(device):
    layers = [nn.Linear(2, 2) for _ in range(3)]
    model = nn.Sequential(*layers, layers[0], nn.LayerNorm(2)).to(device)
    model[1].weight, model[2].bias = model[0].weight, model[4].bias
    model[2].weight.requires_grad_(False)
    assert LinearReplacer.replace(model) is model
    assert model[3] is model[0] and model[1].weight is model[0].weight
    assert model[2].bias is model[4].bias
    assert (model[2].weight.requires_grad, model[2].weight._param_name) == (False, "2.weight")


@pytest.mark.parametrize("convert", CONVERTERS)
def test_use_fp32_linear_keeps_a_layer_and_its_tied_weight_ordinary(device, convert):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3))).to(device)
    model[1].use_fp32_linear, model[2].weight = True, model[1].weight
    model = convert(model)
    assert list(map(type, model)) == [FP8Linear, nn.Linear, FP8Linear]
    assert model[2].weight is model[1].weight and type(model[1].weight) is nn.Parameter


def test_initialize_explains_what_it_cannot_take(device):
    with pytest.raises(ValueError, match="Transformer Engine"):
        fp8.initialize(nn.Linear(2, 2), None, "O1", True)
    for kind in (TypeError, ValueError):
        with pytest.raises(kind, match="NoneType"):
            fp8.initialize(None)


@pytest.mark.parametrize("steps_on_the_cpu", [0, 1])
def test_a_model_that_moves_after_initialize_trains_as_one_that_moved_before(
    device, steps_on_the_cpu
):
    first = nn.Linear(4, 4)
    runs = [fp8.initialize(layer, None, "O2") for layer in (first, copy.deepcopy(first).to(device))]
    start = first.weight.tolist()
    for step, x in enumerate(torch.randn(3, 2, 4)):
        if step == steps_on_the_cpu:
            first.to(device)
        for layer, optimizer in runs:
            layer(x.to(layer.weight.device)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert first.weight.tolist() == runs[1][0].weight.tolist() != start


@pytest.mark.parametrize("is_autocast", [False, True])
def test_f_linear_is_the_layers_product_with_its_history(device, is_autocast):
    layer = FP8Linear(8, 4)
    other, results = copy.deepcopy(layer), []
    batches = [torch.randn(2, 3, 8, device=device) * size for size in (1e3, 1)]
    for owner, run in ((layer, layer), (other, lambda x: F.linear(x, other.weight, other.bias))):
        optimizer = fp8.LBAdam(owner.parameters())
        for batch in batches:
            with torch.autocast(device, torch.bfloat16, is_autocast):
                output = run(x := batch.clone().requires_grad_())
            output.square().sum().backward()
            optimizer.step()
        assert owner.weight.grad.qtype is E4M3
        results.append((output, x.grad, owner.state_dict()))
    assert_close(*results, rtol=0, atol=0)


def test_f_linear_on_a_loose_weight_rounds_its_input(device):
    weight, x = torch.eye(2, device=device).cast(FP16), torch.tensor([[17.0, 1]], device=device)
    assert F.linear(input=x, weight=weight).tolist() == [[16, 1]]
    assert F.linear(x, weight, torch.ones(1, 1, device=device)).tolist() == [[17, 2]]
    assert F.linear(weight, x).tolist() == [[17], [1]]


def test_a_checkpointed_f_linear_is_recomputed_in_fp8_however_backward_is_called(device):
    layer, unused = FP8Linear(4, 4), FP8Linear(1, 1).weight
    x = torch.randn(3, 4, device=device)
    (expected,) = torch.autograd.grad(layer(x).tanh().sum(), layer.weight)

    def loss():
        return checkpoint(lambda: F.linear(x, layer.weight, layer.bias).tanh(), use_reentrant=False)

    used, zeros = torch.autograd.grad(loss().sum(), [layer.weight, unused], materialize_grads=True)
    loss().sum().backward(inputs=[layer.weight])
    assert used.tolist() == layer.weight.grad.tolist() == expected.tolist()
    assert (zeros.tolist(), layer.bias.grad) == ([[0]], None)


def test_an_encoder_layer_stays_in_fp8_without_grad(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True).to(device)
    layer, x = fp8.initialize(layer)[0].eval(), torch.randn(2, 5, 16, device=device)
    expected = layer(x)
    with torch.no_grad():
        assert_close(layer(x), expected, rtol=0, atol=1e-3)


def test_another_subclass_still_sees_its_functions(device):
    class Marked(torch.Tensor):
        pass

    ones = torch.ones(2, device=device)
    total = ones.cast(E4M3) + ones.as_subclass(Marked)
    assert (type(total), total.tolist()) == (Marked, [2, 2])


def test_a_period_of_zeros_counts_in_the_window(device):
    layer = FP8Linear(2, 2)
    optimizer = fp8.LBAdam(layer.parameters())
    for amax in (3.0, 0.0, 5.0):
        layer(torch.full((2,), amax, device=device)).sum().backward()
        optimizer.step()
    assert layer.scaling_metas["input"].amax[:4].tolist() == [5, 0, 3, 0]


def test_a_scaling_parameter_shares_its_tensor_and_calls_its_hooks(device):
    scaled, module, seen = torch.ones(2, 2, device=device).cast(FP16), fp8.ScalingModule(), []
    module.weight = weight = ScalingParameter(scaled)
    assert weight in [ScalingParameter(scaled), *module.parameters()]
    assert weight.meta is scaled.meta and not isinstance(scaled, ScalingParameter)
    handle = weight.register_backward_post_hook(lambda _, inputs, grad: seen.append(grad.tolist()))
    for _ in range(2):
        F.linear(torch.ones(2, device=device), weight).sum().backward()
        handle.remove()
    assert seen == [[[1, 1]] * 2]
    with pytest.raises(TypeError, match="cast"):
        ScalingParameter(torch.ones(1))


def test_transposes_and_padding(device):
    x = torch.randn(2, 3, device=device)
    scaled, transposed = x.fused_cast_transpose(E5M2)
    assert transposed.is_contiguous() and transposed.qtype is E5M2
    assert transposed.tolist() == x.cast(E5M2).t().tolist() == scaled.t().tolist()
    assert scaled.pad((0, 1, 2, 0)).tolist() == F.pad(scaled.float(), (0, 1, 2, 0)).tolist()
    for refused in (lambda: x.fused_cast_transpose(FP16), x.cast(FP16).fp8_transpose):
        with pytest.raises(TypeError, match="kfloat16"):
            refused()


def test_an_fp8_tensor_does_not_pass_for_floats_or_bytes(device):
    scaled = torch.ones(2, device=device).cast(E4M3)
    assert not torch.is_floating_point(scaled)
    assert scaled.type() == "torch_ampdev.fp8.ScalingTensor"
    with refused_on_a_gpu("truncate", TypeError):
        scaled.to(torch.uint8)


def test_gemm_matches_float64(device):
    a, b = (torch.randn(rows, 5, device=device).cast(E4M3) for rows in (4, 3))
    bias, exact = torch.randn(4, device=device), (b.double() @ a.double().t()).float()
    out = fp8.Gemm.fp8_gemm(a, b, Dtypes.kfloat32, bias)
    assert_close(out, exact + bias)
    assert fp8.Gemm.fp8_gemm(a, b, Dtypes.kfloat32, accumulate=True, out=out) is out
    assert_close(out, 2 * exact + bias)
    assert_close(fp8.Gemm.fp8_gemm(a, b, FP16, out=out.half()), exact.half())


def test_add_to_fp8_rescales_in_place(device):
    scaled = torch.tensor([1.0, 2], device=device).cast(E4M3)
    fp8.Arithmetic.add_to_fp8(scaled.value, scaled.meta, torch.tensor([63, 30.0], device=device))
    assert (scaled.tolist(), scaled.meta.scale, scaled.meta.amax) == ([64, 32], 4, 64)


def test_an_optimizer_of_ones_own_needs_only_lb_step(device):
    class Descent(fp8.LBOptimizer):
        def lb_step(self, closure=None):
            for parameter in self.param_groups[0]["params"]:
                parameter.data.sub_(parameter.grad)

    layer = FP8Linear(2, 1, use_bias=False)
    nn.init.ones_(layer.weight)
    layer(torch.tensor([2.0, 4], device=device)).backward()
    Descent(layer.parameters(), {}).step()
    assert layer.weight.tolist() == [[-1, -3]]
