"""Device-side asserts. The CPU's error for the same call is the reference."""

import pickle
import re
import warnings
from math import nan

import pytest
import torch
import torch.nn.functional as F
from support import refused_on_a_gpu

from torch_ampdev import HazardWarning

aten = torch.ops.aten
TRIGGERED = "^CUDA error: device-side assert triggered\n"


def ones(like, *shape, **options):
    return torch.ones(shape, device=like.device, **options)


def nll_loss_backward(labels):
    x = ones(labels, 2, 4)
    return aten.nll_loss_backward(ones(x), x, labels, None, 1, -100, ones(x))


def bag(indices, offsets, **options):
    return F.embedding_bag(indices, ones(indices, 4, 3), offsets, **options)


# A call, and values for it that are good and bad.
INDICES = [0, 3], [0, 4]
ASSERTED = {
    "index": (lambda i: ones(i, 4, 3)[i], *INDICES),
    "index beside a mask": (lambda i: ones(i, 2, 4)[ones(i, 2).bool(), i], *INDICES),
    "index on the cpu": (lambda i: ones(i, 4)[i.cpu()], *INDICES),
    "index_put": (lambda i: ones(i, 4).index_put((i,), i.float(), accumulate=True), *INDICES),
    "index_select": (lambda i: ones(i, 3, 4).index_select(1, i), *INDICES),
    "index_select out": (lambda i: torch.index_select(ones(i, 4), 0, i, out=ones(i, 0)), *INDICES),
    "index_add": (lambda i: ones(i, 4).half().index_add(0, i, i.half()), *INDICES),
    "index_copy": (lambda i: ones(i, 4).index_copy_(0, i, i.float()), *INDICES),
    "index_fill": (lambda i: ones(i, 4).index_fill(0, i, 2), *INDICES),
    "index_reduce": (lambda i: ones(i, 4).index_reduce(0, i, i.float(), "amax"), *INDICES),
    "take": (lambda i: ones(i, 2, 2).take(i), *INDICES),
    "put": (lambda i: ones(i, 2, 2).put(i, i.float()), *INDICES),
    "gather": (lambda i: ones(i, 4).gather(0, i), *INDICES),
    "scatter": (lambda i: ones(i, 4).scatter(0, i, i.float()), *INDICES),
    "scatter_add": (lambda i: ones(i, 4).half().scatter_add_(0, i, i.half()), *INDICES),
    "scatter_reduce": (lambda i: ones(i, 4).scatter_reduce(0, i, i.float(), "mean"), *INDICES),
    "embedding": (lambda i: F.embedding(i, ones(i, 4, 3)), *INDICES),
    "embedding max_norm": (lambda i: F.embedding(i, ones(i, 4, 3), max_norm=1), *INDICES),
    "embedding_bag": (lambda i: bag(i[None], None, mode="sum"), *INDICES),
    "embedding_bag max": (lambda i: bag(i[None], None, mode="max"), *INDICES),
    "embedding_bag offsets": (lambda o: bag(ones(o, 3).long(), o), *INDICES),
    "one_hot": (lambda i: F.one_hot(i, 4), *INDICES),
    "max_unpool2d": (lambda i: F.max_unpool1d(ones(i, 1, 2), i[None], 2), *INDICES),
    "max_unpool3d": (
        lambda i: F.max_unpool3d(ones(i, 1, 1, 1, 2), i.view(1, 1, 1, 2), (1, 1, 2)),
        *INDICES,
    ),
    "nll_loss": (lambda i: F.nll_loss(ones(i, 2, 4).half(), i), *INDICES),
    "nll_loss2d": (lambda i: F.nll_loss(ones(i, 1, 4, 2), i[None], reduction="none"), *INDICES),
    "nll_loss_backward": (nll_loss_backward, *INDICES),
    "multi_margin_loss": (lambda i: F.multi_margin_loss(ones(i, 2, 4), i), *INDICES),
    "multilabel": (lambda i: F.multilabel_margin_loss(ones(i, 2), i), [0, 1], [0, 2]),
    "bce input": (lambda p: F.binary_cross_entropy(p, ones(p, 1)), [0.5], [nan]),
    "bce target": (lambda p: F.binary_cross_entropy(ones(p, 1), p), [0.5], [2.0]),
    "bernoulli": (torch.bernoulli, [0.5], [1.5]),
    "bernoulli_": (lambda p: ones(p, 3).bernoulli_(p), [0.5], [-0.5]),
    "multinomial": (lambda p: p.multinomial(2), [[1.0, 1.0]], [[1.0, -1.0]]),
    "poisson": (torch.poisson, [1.0], [-1.0]),
    "masked_scatter": (lambda m: ones(m, 2).masked_scatter(m.bool(), ones(m, 1)), [1, 0], [1, 1]),
    "repeats": (lambda n: n.repeat_interleave(n, output_size=3), [2, 1], [2, 2]),
    "negative repeats": (lambda n: torch.repeat_interleave(n, output_size=3), [3, 0], [900, -897]),
    "_assert_async": (lambda x: aten._assert_async.msg(x, "Sorted!") or x, 1, 0),
}

CHECKED_ON_THE_HOST = {
    "a Python index": lambda i: ones(i, 4)[4],
    "a dimension": lambda i: ones(i, 4).index_select(1, i),
    "an index's dtype": lambda i: ones(i, 4).gather(0, i.float()),
    "a shape": lambda i: ones(i, 4).index_add(0, i, ones(i, 3)),
    "a mask's count": lambda i: ones(i, 2).index_put_((i >= 0,), ones(i, 3)),
    "an overlap": lambda i: i.zero_().scatter_(0, i, 1),
    "an expanded out": lambda i: torch.take(ones(i, 9), i, out=ones(i, 1).expand(2)),
    "a number of samples": lambda i: ones(i, 2).multinomial(3),
    "a Python probability": lambda i: ones(i, 2).bernoulli_(1.5),
    "repeats that the host reads": lambda i: torch.repeat_interleave(-i),
}

SYNCS = {
    "item": lambda x: x[0].item(),
    "copy": torch.Tensor.cpu,
    "nonzero": torch.nonzero,
    "device": lambda x: torch.ampdev.synchronize(),
    "accelerator": lambda x: torch.accelerator.synchronize(),
    "stream": lambda x: torch.ampdev.current_stream().synchronize(),
    "event": lambda x: torch.ampdev.current_stream().record_event().synchronize(),
    "query": lambda x: torch.ampdev.current_stream().query(),
}

pytestmark = pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning", "ignore:index_reduce")


@pytest.mark.parametrize("name", ASSERTED)
def test_a_bad_value_raises_at_once_and_the_next_use_is_a_hazard(device, name):
    call, good, bad = ASSERTED[name]
    good, bad = torch.tensor(good, device=device), torch.tensor(bad, device=device)
    with pytest.raises(torch.AcceleratorError, match=TRIGGERED) as raised:
        call(bad)
    assert type(raised.value).__name__ == "AcceleratorError"
    with pytest.warns(HazardWarning, match=f"after a device-side assert.*{re.escape(__file__)}"):
        good.clone()
    call(good).cpu()


@pytest.mark.parametrize("name", ["index", "embedding", "take", "gather", "nll_loss", "bce input"])
def test_the_error_is_the_cpus_too_and_pickles(device, name):
    call, _, bad = ASSERTED[name]
    with pytest.raises((IndexError, RuntimeError)) as on_cpu:
        call(torch.tensor(bad))
    with pytest.raises(on_cpu.type, match=re.escape(str(on_cpu.value))) as raised:
        call(torch.tensor(bad, device=device))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.args, copy.error_code) == (raised.type, raised.value.args, 710)


def test_offsets_that_fall_are_refused_where_the_cpu_takes_them(device):
    indices, offsets = torch.tensor([[0, 1, 2], [0, 3, 1]], device=device)
    with refused_on_a_gpu("1 follows 3", torch.AcceleratorError):
        bag(indices, offsets, mode="max")


def test_an_assert_in_backward_keeps_both_types(device):
    index = torch.tensor([0, 3], device=device)
    loss = torch.ones(4, device=device, requires_grad=True)[index].sum()
    index.data[1] = 4
    with pytest.raises(IndexError, match=f"{TRIGGERED}.*{re.escape(__file__)}") as raised:
        loss.backward()
    assert isinstance(raised.value, torch.AcceleratorError)


@pytest.mark.parametrize("name", CHECKED_ON_THE_HOST)
def test_what_a_gpu_checks_on_the_host_is_an_ordinary_error(device, name):
    with pytest.raises((IndexError, RuntimeError)) as raised:
        CHECKED_ON_THE_HOST[name](torch.tensor([0, 4], device=device))
    assert not isinstance(raised.value, torch.AcceleratorError)
    torch.ampdev.synchronize()


def test_telling_an_assert_draws_nothing_and_writes_nothing(device):
    x, p = torch.full((2,), 7.0, device=device), torch.tensor([0.5, 2], device=device)
    state = torch.ampdev.get_rng_state()
    with pytest.raises(torch.AcceleratorError):
        x.bernoulli_(p)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert (x.tolist(), p.tolist()) == ([7, 7], [0.5, 2])
    assert torch.equal(torch.ampdev.get_rng_state(), state)


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("name", ASSERTED)
def test_in_strict_mode_the_call_returns_and_the_next_sync_raises(device, name):
    call, good, bad = ASSERTED[name]
    expected = call(torch.tensor(good, device=device))
    result = call(torch.tensor(bad, device=device)).clone()
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    with pytest.raises(torch.AcceleratorError, match=f"{TRIGGERED}.*{re.escape(__file__)}"):
        result.cpu()


@pytest.mark.usefixtures("strict")
@pytest.mark.parametrize("sync", SYNCS)
def test_in_strict_mode_a_sync_loses_the_device_and_names_the_first_cause(device, sync, capfd):
    x, index = torch.ones(4, device=device), torch.tensor([4], device=device)
    x[index], x[index + 1]
    assert "index 4 is out of bounds" in capfd.readouterr().err
    for use in (SYNCS[sync], torch.neg, torch.Tensor.zero_, SYNCS[sync]):
        with pytest.raises(torch.AcceleratorError, match=f"{TRIGGERED}index 4 is out of bounds"):
            use(x)
    assert torch.ones(2).sum() == 2
