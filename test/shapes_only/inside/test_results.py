"""A skipped launch's results against the kernel's, over PyTorch's database of ops."""

import pprint
import warnings
from unittest import mock

import pytest
import torch
from torch.utils import _pytree

import torch_ampdev
from torch_ampdev.shapes_only import launches

pytestmark = pytest.mark.slow

DEVICE = torch_ampdev.device_type


def layout(tensor):
    """The stride of a size of 1 moves no element."""
    strides = [
        stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1
    ]
    return (
        tuple(tensor.shape),
        strides if tensor.numel() else [],
        tensor.dtype,
        tensor.untyped_storage().nbytes(),
    )


def describe(results):
    tensors = [x for x in _pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]
    return [layout(tensor) for tensor in tensors if tensor.layout == torch.strided]


class Comparing(torch.utils._python_dispatch.TorchDispatchMode):
    """Runs each op that makes new tensors twice: skipped, and then in earnest."""

    def __init__(self):
        super().__init__()
        self.differences, self.unforeseen = {}, {}

    def note(self, call, known, error):
        self.unforeseen.setdefault(call.op.family, repr(error)[:150])

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        real = op(*args, **(kwargs or {}))
        if op._schema.is_mutable or op.is_view or any(0 in each[0] for each in describe(args)):
            return real
        with mock.patch.multiple(
            launches, _is_worth_running=lambda call, *_: is_index(call), _run_unforeseen=self.note
        ):
            try:
                skipped = describe(op(*args, **(kwargs or {})))
            except Exception as error:
                skipped = repr(error)[:200]
        if skipped != describe(real):
            self.differences.setdefault(str(op), (describe(args), describe(real), skipped))
        return real


def is_index(call):
    """Composites count on the values of these, which the mode keeps."""
    tensors = [operand.tensor for operand in call.operands]
    return all(not (tensor.is_floating_point() or tensor.is_complex()) for tensor in tensors)


def variants(sample):
    def move(x):
        return x.to(DEVICE).requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x

    def with_channels_last(x):
        is_image = torch.is_tensor(x) and x.dim() == 4 and x.layout == torch.strided
        return move(x.contiguous(memory_format=torch.channels_last) if is_image else x)

    parts = (sample.input, sample.args, sample.kwargs)
    yield _pytree.tree_map(move, parts)
    if torch.is_tensor(sample.input) and sample.input.dim() == 4:
        yield _pytree.tree_map(with_channels_last, parts)


@pytest.mark.parametrize(("dtype", "count"), [(torch.float16, 8), (torch.float32, 2)], ids=str)
def test_skipped_results_are_laid_out_as_the_kernels(dtype, count):
    from conformance.databases import op_db, samples_of
    from conformance.passes import sampled

    comparing, compared = Comparing(), 0
    chosen = sampled(op_db, 0.15, f"shapes only {dtype}", lambda op: op.full_name)
    for op in [*chosen, *(op for op in op_db if op.name in ("fft.fft2", "fft.rfftn"))]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                samples = samples_of(op, dtype, count)
            except Exception:
                continue
            for first, rest, named in (each for sample in samples for each in variants(sample)):
                try:
                    with comparing:
                        results = _pytree.tree_leaves(op(first, *rest, **named))
                        outputs = [x for x in results if torch.is_tensor(x) and x.requires_grad]
                        torch.autograd.backward(outputs, [torch.ones_like(x) for x in outputs])
                    compared += 1
                except Exception:
                    torch_ampdev._C.forget_failed_assert()  # The real op refuses it.
    assert compared > 1.5 * len(chosen)
    # Under "ampdev" a skipped FFT has cuFFT's order of strides, where the real one has the CPU's.
    known = {name for name in comparing.differences if "._fft_" in name and DEVICE != "cuda"}
    assert known or DEVICE == "cuda" or count == 2  # The first samples do not show it.
    differences = {
        name: found for name, found in comparing.differences.items() if name not in known
    }
    assert not differences, pprint.pformat(differences, width=200)
    # These ran in earnest both times. They are sparse ops, and a few of linear algebra.
    assert len(comparing.unforeseen) < 25, pprint.pformat(comparing.unforeseen, width=200)
