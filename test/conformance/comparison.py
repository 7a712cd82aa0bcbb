"""Moves samples between devices, and holds the one rule by which results are judged."""

import contextlib
import functools

import torch
from conformance.rounding import RandomRounding
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_leaves, tree_map

WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}
# An error is measured against the largest finite value of its tensor. 16-bit results get four
# units in the last place, since a composite rounds after each step on CUDA too.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 4 * 2**-10, torch.bfloat16: 4 * 2**-7}
# Noise can flip a tie or a floor, and so move a result by any amount. It never excuses more than
# the tolerance of a value of this size.
LARGEST_CANCELLED = 0.1
# The CPU draws other numbers, so only shapes and dtypes are compared. test/fidelity has the values.
RANDOM = {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal"),
    *("rand_like", "randint", "randint_like", "randn", "randn_like", "uniform", "rrelu"),
    *("dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"),
    *("svd_lowrank", "pca_lowrank"),
}


def moved(tree, device, *, widen=False):
    """Fresh leaves on `device`, with the same strides, offsets and requires_grad."""
    seen = {}

    def move_tensor(tensor):
        dtype = WIDER.get(tensor.dtype, tensor.dtype) if widen else tensor.dtype
        source = tensor.detach()
        if source.layout != torch.strided or source.is_conj() or source.is_neg():
            copy = source.to(device, dtype, copy=True)
        else:
            length = source.untyped_storage().nbytes() // source.itemsize
            whole = source.as_strided((length,), (1,), 0).to(device, dtype, copy=True)
            copy = whole.as_strided(source.shape, source.stride(), source.storage_offset()).detach()
        return copy.requires_grad_(tensor.requires_grad)

    def move(value):
        if isinstance(value, PackedSequence):
            return value._replace(data=move(value.data)).to(device)
        if isinstance(value, torch.Tensor):
            if id(value) not in seen:
                seen[id(value)] = move_tensor(value)
            return seen[id(value)]
        if isinstance(value, torch.dtype) and widen:
            return WIDER.get(value, value)
        is_device = isinstance(value, str | torch.device) and str(value) == "cpu"
        return device if is_device else value

    return tree_map(move, tree, is_leaf=lambda x: isinstance(x, PackedSequence | torch.Size))


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def gradients(outputs, inputs, lay_out=lambda cotangent: cotangent):
    """The gradients for fixed cotangents that every dtype holds exactly."""
    outputs = [t for t in tensors_in(outputs) if t.requires_grad]
    inputs = [t for t in tensors_in(inputs) if t.requires_grad]
    if not outputs or not inputs:
        return []
    outputs = [t if t.layout == torch.strided else t.to_dense() for t in outputs]
    cotangents = [
        ((torch.arange(t.numel()) * 5 % 13 - 4) / 8).view(t.shape).to(t.dtype) for t in outputs
    ]
    cotangents = [moved(lay_out(c), t.device) for c, t in zip(cotangents, outputs, strict=True)]
    return torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)


def _plain(tensor):
    tensor = tensor.detach().cpu()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def largest(tensor):
    """The largest finite magnitude."""
    return _plain(tensor).abs().nan_to_num(0, 0, 0).max().item() if tensor.numel() else 0


def _assert_leaf_matches(got, wanted, dtype, values, noise=0):
    if isinstance(wanted, float):
        got, wanted = torch.tensor(got), torch.tensor(wanted)
    if not isinstance(wanted, torch.Tensor):
        assert got == wanted
        return
    assert got.shape == wanted.shape
    if not values:
        return
    got, wanted = _plain(got), _plain(wanted).to(got.dtype)
    limit = 0
    if got.is_floating_point() or got.is_complex():
        # Among subnormals the last place shrinks no further.
        least = torch.finfo(got.dtype).smallest_normal
        got, wanted = (t.to(WIDER.get(t.dtype, t.dtype)) for t in (got, wanted))
        limit = max(TOLERANCE[dtype] * max(largest(wanted), least), noise)
    # assert_close explains a failure, but is slow to pass.
    if not torch.allclose(got, wanted, rtol=0, atol=limit, equal_nan=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=limit, equal_nan=True)


def assert_matches(actual, expected, dtype, *, values=True, least=0):
    """`dtype` is the precision that the op ran in. Smaller results count as of size `least`."""
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        _assert_leaf_matches(got, wanted, dtype, values, TOLERANCE[dtype] * least)


class CpuReference:
    """Judges each result by that of `run(widen=True)`, the stock CPU path in fp32.

    Where rounding to 16 bits decides a result, as in a floor or a tie, fp32 is no guide. Then the
    stock CPU path in `dtype`, `run(widen=False)`, must agree. Where terms cancel, neither path is
    a guide to the last place, and the result must be within the noise of rounding.
    """

    def __init__(self, run, dtype, *, values=True, saves_fp32=False):
        self.run, self.dtype, self.values, self.saves_fp32 = run, dtype, values, saves_fp32
        self.wide = tree_leaves(run(widen=True))

    @functools.cached_property
    def narrow(self):
        return tree_leaves(self.run(widen=False))

    @functools.cached_property
    def _noisy(self):
        runs = []
        for seed in range(8):
            # Noise can take an input out of the op's domain. Such a run allows nothing.
            with contextlib.suppress(RuntimeError), RandomRounding(self.dtype, seed):
                runs.append(tree_leaves(self.run(widen=True)))
        return runs

    def noise(self, position):
        """Twice the farthest that random rounding moved this result."""
        wide = self.wide[position]
        moves = [
            largest(_plain(run[position]) - _plain(wide))
            for run in self._noisy
            if run[position].shape == wide.shape
        ]
        return min(2 * max(moves, default=0), TOLERANCE[self.dtype] * LARGEST_CANCELLED)

    def _check_by_wide(self, position, got, noise=0):
        wide = self.wide[position]
        _assert_leaf_matches(got, wide, self.dtype, self.values, noise)
        if isinstance(wide, torch.Tensor):
            narrowed = {torch.float32: self.dtype, torch.complex64: self.dtype.to_complex()}
            is_statistic = self.saves_fp32 and position in (1, 2)
            assert got.dtype == (
                wide.dtype if is_statistic else narrowed.get(wide.dtype, wide.dtype)
            )

    def _check_by_narrow(self, position, got):
        wanted = self.narrow[position]
        _assert_leaf_matches(got, wanted, self.dtype, self.values)
        assert getattr(got, "dtype", None) == getattr(wanted, "dtype", None)

    def check(self, position, got):
        with contextlib.suppress(AssertionError):
            return self._check_by_wide(position, got)
        if self.dtype != torch.float32:
            # The CPU lacks some 16-bit kernels.
            with contextlib.suppress(AssertionError, RuntimeError):
                return self._check_by_narrow(position, got)
        is_rounded = isinstance(got, torch.Tensor) and (got.is_floating_point() or got.is_complex())
        return self._check_by_wide(position, got, self.noise(position) if is_rounded else 0)

    def check_all(self, actual):
        results = tree_leaves(actual)
        assert len(results) == len(self.wide)
        for position, got in enumerate(results):
            self.check(position, got)
