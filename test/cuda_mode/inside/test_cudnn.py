"""What a program can see of cuDNN, besides its precision."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close


@pytest.mark.parametrize(
    ("dtype", "is_on", "keeps"),
    [(torch.float32, True, True), (torch.float64, True, False), (torch.float16, False, False)],
)
@pytest.mark.parametrize("layout", [torch.channels_last, torch.channels_last_3d])
@pytest.mark.parametrize("groups", [1, 4])
def test_only_cudnn_keeps_channels_last(groups, layout, dtype, is_on, keeps):
    axes = 2 if layout == torch.channels_last else 3

    def strides():
        x = torch.ones(1, 4, *[4] * axes, dtype=dtype, device="cuda").to(memory_format=layout)
        w = x.new_ones(4, 4 // groups, *[3] * axes)
        options = [1] * axes, [1] * axes, [1] * axes, False, [0] * axes, groups
        to_x = torch.ops.aten.convolution_backward(x, x, w, None, *options, [True, True, False])[0]
        return torch.convolution(x, w, None, *options).stride(), to_x.stride()

    wanted = torch.empty(1, 4, *[4] * axes, memory_format=layout if keeps else None).stride()
    with torch.backends.cudnn.flags(enabled=is_on):
        assert strides() == (wanted, wanted)
        with FakeTensorMode():
            assert strides() == (wanted, wanted)


def warns_of_scattered_weights(layer):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layer(torch.ones(2, 1, 3, device="cuda"))
    return any("single contiguous chunk" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("options", [{}, {"bias": False, "proj_size": 2, "bidirectional": True}])
def test_an_rnns_weights_share_one_buffer(options):
    on_cpu = nn.LSTM(3, 4, 2, **options)
    layer = copy.deepcopy(on_cpu).cuda()
    assert len({weight.untyped_storage().data_ptr() for weight in layer.parameters()}) == 1
    assert_close(layer.state_dict(), on_cpu.state_dict(), rtol=0, atol=0, check_device=False)
    assert not warns_of_scattered_weights(layer)

    layer.weight_hh_l1.data = layer.weight_hh_l1.clone()
    assert warns_of_scattered_weights(layer)
    with torch.autocast("cuda"):
        assert not warns_of_scattered_weights(layer)
    layer.flatten_parameters()
    assert not warns_of_scattered_weights(layer)


def test_an_rnns_dropout_is_seeded_once_for_each_seed():
    layer = nn.RNN(1, 1, 2, nonlinearity="relu", bias=False, dropout=0.25, device="cuda")
    for weight in layer.parameters():
        nn.init.ones_(weight)

    def two_draws(seed):
        torch.manual_seed(seed)
        return torch.stack([layer(torch.full((1, 4000, 1), 3.0, device="cuda"))[0] for _ in "ab"])

    drawn = two_draws(1)
    assert torch.cuda.default_generators[0].get_offset() == 4
    assert drawn.unique().tolist() == pytest.approx([0, 4], rel=1e-3)
    assert (drawn == 0).double().mean().item() == pytest.approx(0.25, abs=0.02)
    assert not torch.equal(*drawn)
    assert torch.equal(two_draws(1), drawn)
    assert not torch.equal(two_draws(2), drawn)


@pytest.mark.parametrize("as_tensors", [False, True])
def test_cudnns_ctc_loss_is_deterministic_and_normalizes(as_tensors):
    scores = torch.randn(4, 2, 5, requires_grad=True)
    # The second target cannot be aligned in four steps.
    arguments = torch.tensor([1, 2, 3, 3, 3], dtype=torch.int32), [4, 4], [2, 3]
    wanted = F.ctc_loss(scores.log_softmax(2), *arguments, reduction="none", zero_infinity=True)
    if as_tensors:
        arguments = [torch.as_tensor(x, dtype=torch.int32, device="cuda") for x in arguments]
    loss = F.ctc_loss(scores.cuda(), *arguments, reduction="none")
    torch.use_deterministic_algorithms(True)
    try:
        gradient = torch.autograd.grad(loss.sum(), scores)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close((loss.cpu(), gradient), (wanted, torch.autograd.grad(wanted.sum(), scores)))
