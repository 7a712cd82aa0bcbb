"""Each op that the device intercepts above its kernels, under each program transform."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import torch_ampdev
from torch_ampdev import _C

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(8, 8, batch_first=True, **options)

    def forward(self, x):
        return self.layer(x)[0]


class Cell(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell = kind(8, 8)

    def forward(self, x):
        return self.cell(x)[0]


class Attention(nn.Module):
    def __init__(self, key_heads):
        super().__init__()
        self.key_heads = key_heads

    def forward(self, x):
        keys = x[:, : self.key_heads].sin()
        return F.scaled_dot_product_attention(x, keys, keys, enable_gqa=self.key_heads < 4)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.irfft2(torch.fft.rfft2(x)) + torch.fft.irfft(torch.fft.rfft(x))


class BatchedSum(nn.Module):
    def forward(self, x):
        return torch.addbmm(x[0, 0], x, x)


# Each layer, and the shape of an input without its batch dimension.
LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 4, 3), (4, 9)),
    "conv2d": (lambda: nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)), (4, 5, 5)),
    "conv3d": (lambda: nn.Conv3d(4, 4, 3, padding="same", groups=2), (4, 3, 3, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 4, 3), (4, 5, 5)),
    "rnn_tanh": (lambda: Recurrent(nn.RNN), (3, 8)),
    "rnn_relu": (lambda: Recurrent(nn.RNN, nonlinearity="relu"), (3, 8)),
    "gru": (lambda: Recurrent(nn.GRU), (3, 8)),
    "lstm": (lambda: Recurrent(nn.LSTM, bidirectional=True), (3, 8)),
    "gru_cell": (lambda: Cell(nn.GRUCell), (8,)),
    "lstm_cell": (lambda: Cell(nn.LSTMCell), (8,)),
    "_batch_norm_impl_index": (lambda: nn.BatchNorm2d(4), (4, 5, 5)),
    "rms_norm": (lambda: nn.RMSNorm(8), (8,)),
    "attention": (lambda: Attention(4), (4, 5, 8)),
    "grouped_attention": (lambda: Attention(2), (4, 5, 8)),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), (5, 16)),
    "fft": (Spectrum, (4, 8)),
    "addbmm": (BatchedSum, (4, 4)),
}


def exported(layer, x):
    return torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


CONVERSIONS = {
    "trace": lambda layer, x: torch.jit.trace(layer, x, check_trace=False),
    "script": lambda layer, x: torch.jit.script(layer),
    "export": lambda layer, x: exported(layer, x).module(),
    "functionalize": lambda layer, x: torch.func.functionalize(layer),
}


def prepare(name, device, dtype=torch.half):
    """The layer, a float64 copy on the CPU, and a function that makes a batch."""
    make, shape = LAYERS[name]
    layer = make().eval().to(dtype)
    exact = copy.deepcopy(layer).double()
    return layer.to(device), exact, lambda batch: torch.randn(batch, *shape).to(device, dtype)


def assert_rounds(actual, exact):
    assert_close(actual.cpu().double(), exact, rtol=0, atol=5e-3 * exact.abs().max().item())


@pytest.mark.parametrize("how", CONVERSIONS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_converted_layer_takes_a_new_batch(request, device, name, how):
    if (name, how) == ("gru_cell", "export"):
        request.applymarker(
            pytest.mark.xfail(reason="torch has no fake kernel for CUDA's GRU cell.")
        )
    layer, exact, batch = prepare(name, device)
    converted, x = CONVERSIONS[how](layer, batch(3)), batch(5)
    assert_rounds(converted(x), exact(x.cpu().double()))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("dtype", [torch.half, torch.float])
@pytest.mark.parametrize("name", LAYERS)
def test_torch_func_gives_each_samples_gradient(device, name, dtype):
    layer, exact, batch = prepare(name, device, dtype)
    samples = batch(4).unflatten(0, (2, 2))
    differentiate = torch.func.grad(lambda x: layer(x).float().relu().square().sum())
    if isinstance(layer, Recurrent):  # torch's own RNN takes no vmap, and cuDNN's no evaluation.
        layer.train()
        actual = map(differentiate, samples)
    else:
        actual = torch.func.vmap(differentiate)(samples)
    for gradient, x in zip(actual, samples.cpu().double(), strict=True):
        assert_rounds(
            gradient, torch.autograd.grad(exact(x.requires_grad_()).relu().square().sum(), x)[0]
        )


@pytest.mark.parametrize("name", LAYERS)
def test_fake_tensors_predict_the_result(device, name):
    layer, _, batch = prepare(name, device)
    x = batch(3)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = layer(mode.from_tensor(x))
    real = layer(x)
    assert (fake.shape, fake.dtype, fake.device) == (real.shape, real.dtype, real.device)


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
@pytest.mark.parametrize("name", ["conv2d", "conv3d", "transposed"])
@pytest.mark.parametrize("moved", ["input", "weight"])
def test_fake_tensors_know_that_channels_stay_last(device, name, dtype, moved):
    layer, _, batch = prepare(name, device, dtype)
    x = batch(3)
    last = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    if moved == "input":
        x = x.to(memory_format=last)
    else:
        layer.to(memory_format=last)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = layer(mode.from_tensor(x))
    assert fake.stride() == layer(x).stride()


@pytest.mark.parametrize("name", ["gru", "lstm", "conv2d"])
def test_a_layer_is_exported_under_autocast(device, name):
    layer, _, batch = prepare(name, device, torch.float)
    with torch.autocast(device):
        converted, x = exported(layer, batch(3)).module(), batch(5)
        assert_close(converted(x), layer(x), rtol=0, atol=0)


def count_flops(layer, x):
    with FlopCounterMode(display=False) as counter:
        layer(x.requires_grad_()).sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("name", [name for name in LAYERS if "attention" not in name])
def test_the_flop_counter_counts_what_it_does_on_the_cpu(device, name):
    layer, exact, batch = prepare(name, device, torch.float)
    x = batch(3)
    with sdpa_kernel(SDPBackend.MATH):
        assert count_flops(layer.train(), x) == count_flops(exact.train(), x.cpu().double())


@pytest.mark.parametrize("dtype", [torch.half, torch.float])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_the_flop_counter_counts_attention_as_on_an_h100(device, dtype, key_heads):
    takes_math_path = device == "cuda" and (dtype, key_heads) == (torch.float, 2)
    x = torch.randn(1, 4, 16, 16, device=device, dtype=dtype)
    if (device, dtype, key_heads) == ("cuda", torch.half, 2) and torch.__version__ < "2.12":
        with pytest.raises(AssertionError):  # As on a GPU: the formula refuses grouped heads.
            count_flops(Attention(key_heads), x)
        return
    assert count_flops(Attention(key_heads), x) == (196608 if takes_math_path else 229376)


@pytest.mark.parametrize("name", ["conv2d", "transposed", "gru", "lstm"])
def test_onnx_export_keeps_the_layer(device, name):
    from onnx import load_from_string
    from onnx.reference import ReferenceEvaluator

    layer, exact, batch = prepare(name, device, torch.float)
    file, x = io.BytesIO(), batch(1).cpu()
    torch.onnx.export(layer, (batch(1),), file, input_names=["x"], dynamo=False)
    (actual,) = ReferenceEvaluator(load_from_string(file.getvalue())).run(None, {"x": x.numpy()})
    assert_rounds(torch.from_numpy(np.asarray(actual)), exact(x.double()))


def test_the_layers_cover_every_family_that_is_intercepted_above_autograd():
    key = "Autograd" + torch._C._dispatch_key_for_device(torch_ampdev.device_type)
    # Entries for a device's structure only check their arguments, or touch no value.
    rows = [row for row in _C.table_rows() if row.reason != _C.Reason.structure]
    ops = {op for row in rows for ops in row.ops.values() for op in ops}
    above = {op for op in ops if torch._C._dispatch_has_kernel_for_dispatch_key(op, key)}
    families = {op.removeprefix("aten::").split(".")[0].split("fft_")[0] or "fft" for op in above}
    assert {"gru", "fft"} <= families <= set(LAYERS)
