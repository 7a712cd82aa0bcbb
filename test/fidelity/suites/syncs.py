"""Which operations make the host wait for the GPU, as counted by torch's sync debug mode."""

import contextlib
import io
import warnings
from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from fidelity.kit import F16, add, attempt, case, data, fill, integers
from torch import distributions, linalg, nn, optim
from torch.nn.utils import rnn


@contextlib.contextmanager
def debug_mode(mode):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            torch.cuda.set_sync_debug_mode(mode)
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def count(function):
    with debug_mode("warn") as caught:
        function()
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def inputs():
    x = data(8, 8)
    return SimpleNamespace(
        x=x,
        v=data(8),
        one=data(1)[0],
        mask=x > 0,
        index=integers(8, 8),
        chances=x.softmax(1),
        leaf=data(8, 8).requires_grad_(),
        definite=x @ x.T + torch.eye(8, device="cuda"),
        image=data(2, 4, 8, 8).requires_grad_(),
        sequences=data(8, 3, 8),
        pageable=torch.ones(8, 8),
        pinned=torch.ones(8, 8).pin_memory(),
        cpu_index=torch.tensor([0, 2]),
        cpu_one=torch.tensor(2.0),
        lengths=torch.tensor([8, 5, 2]),
        gpu_lengths=torch.tensor([8, 5, 2], device="cuda"),
        sparse=x.relu().to_sparse(),
        many=integers(8, 4096),
        labels=integers(7, 3, 2) + 1,
    )


def ctc(s, lengths, target_lengths):
    return F.ctc_loss(s.sequences.log_softmax(2), s.labels, lengths, target_lengths)


OPERATIONS = {
    # Reading values.
    "item": lambda s: s.one.item(),
    "tolist": lambda s: s.x.tolist(),
    "bool": lambda s: bool(s.one > 0),
    "float": lambda s: float(s.one),
    "str": lambda s: str(s.v),
    "str_of_integers": lambda s: str(s.index),
    "format_scalar": lambda s: f"{s.one:.3f}",
    "python_max": lambda s: max(s.v),
    "python_sum": lambda s: sum(s.v),
    "contains": lambda s: 3 in s.index,
    "equal": lambda s: torch.equal(s.x, s.definite),
    "allclose": lambda s: torch.allclose(s.x, s.definite),
    "isclose": lambda s: torch.isclose(s.x, s.definite),
    "any": lambda s: s.x.isnan().any(),
    "assert_async": lambda s: torch._assert_async(s.chances.sum() > 0),
    "save": lambda s: torch.save(s.x, io.BytesIO()),
    "metadata": lambda s: (s.x.shape, len(s.x), s.x.stride(), s.x.data_ptr()),
    # Copies.
    "to_cpu": lambda s: s.x.cpu(),
    "to_cpu_empty": lambda s: s.x[:0].cpu(),
    "to_cpu_non_blocking": lambda s: s.x.to("cpu", non_blocking=True),
    "to_cpu_converting": lambda s: s.x.T.to("cpu", F16),
    "into_pinned": lambda s: s.pinned.copy_(s.x),
    "into_pinned_non_blocking": lambda s: s.pinned.copy_(s.x, non_blocking=True),
    "into_pageable_non_blocking": lambda s: s.pageable.copy_(s.x, non_blocking=True),
    "from_pageable": lambda s: s.pageable.cuda(),
    "from_pageable_non_blocking": lambda s: s.pageable.cuda(non_blocking=True),
    "from_pinned": lambda s: s.pinned.cuda(),
    "from_pinned_non_blocking": lambda s: s.pinned.cuda(non_blocking=True),
    "from_cpu_scalar": lambda s: s.cpu_one.cuda(),
    "within_the_device": lambda s: s.x.copy_(s.definite).clone().half(),
    "pin_memory": lambda s: s.pageable.pin_memory(),
    "module_to_device": lambda s: nn.Linear(4, 4).cuda(),
    # Factories.
    "tensor_from_a_list": lambda s: torch.tensor([1.0, 2.0], device="cuda"),
    "tensor_from_a_number": lambda s: torch.tensor(1.0, device="cuda"),
    "tensor_from_gpu_scalars": lambda s: torch.tensor([s.one, s.one, s.one], device="cuda"),
    "new_tensor": lambda s: s.x.new_tensor([1.0]),
    "scalar_tensor": lambda s: torch.scalar_tensor(1.0, device="cuda"),
    "full": lambda s: torch.full((4,), 2.0, device="cuda"),
    "full_of_a_gpu_scalar": lambda s: torch.full((4,), s.one, device="cuda"),
    "arange": lambda s: torch.arange(8, device="cuda"),
    "arange_to_a_gpu_scalar": lambda s: torch.arange(s.gpu_lengths[0], device="cuda"),
    "zeros_of_a_gpu_size": lambda s: torch.zeros(s.gpu_lengths[0], device="cuda"),
    "linspace_and_eye": lambda s: (
        torch.linspace(0, 1, 8, device="cuda"),
        torch.eye(8, device="cuda"),
    ),
    # Indexing.
    "get_slice": lambda s: s.x[1, 2:5],
    "get_slice_to_a_gpu_scalar": lambda s: s.x[: s.gpu_lengths[1]],
    "get_by_gpu_scalar": lambda s: s.x[s.index[0]],
    "get_by_gpu_index": lambda s: s.x[s.index],
    "get_by_cpu_index": lambda s: s.x[s.cpu_index],
    "get_by_list": lambda s: s.x[[0, 2]],
    "get_by_two_lists": lambda s: s.x[[0, 2], [1, 3]],
    "get_by_mask": lambda s: s.x[s.mask],
    "get_by_cpu_mask": lambda s: s.x[s.pageable > 0],
    "get_by_mask_and_backward": lambda s: s.leaf[s.mask].sum().backward(),
    "get_by_gpu_index_and_backward": lambda s: s.leaf[s.index].sum().backward(),
    "set_element_to_a_number": lambda s: s.v.__setitem__(0, 1.0),
    "set_row_to_a_number": lambda s: s.x.__setitem__(0, 1.0),
    "set_element_to_a_gpu_scalar": lambda s: s.v.__setitem__(0, s.one),
    "set_row_to_a_cpu_row": lambda s: s.x.__setitem__(0, s.pageable[0]),
    "set_gpu_index_to_a_number": lambda s: s.x.__setitem__(s.index, 1.0),
    "set_gpu_index_to_a_tensor": lambda s: s.x.__setitem__(s.index, s.v),
    "set_list_to_a_number": lambda s: s.x.__setitem__([0, 2], 1.0),
    "set_mask_to_a_number": lambda s: s.x.__setitem__(s.mask, 1.0),
    "set_mask_to_a_gpu_scalar": lambda s: s.x.__setitem__(s.mask, s.one),
    "set_mask_to_a_tensor": lambda s: s.x.__setitem__(s.mask, s.v[:1]),
    "index_put_accumulate": lambda s: s.x.index_put_((s.index,), s.v, accumulate=True),
    "index_select": lambda s: s.x.index_select(0, s.index),
    "index_add": lambda s: s.x.index_add(0, s.index, s.definite),
    "index_fill_with_a_gpu_scalar": lambda s: s.x.index_fill(0, s.index, s.one),
    "gather_and_scatter": lambda s: s.v.scatter_add(0, s.index, s.v.gather(0, s.index)),
    "masked_select": lambda s: s.x.masked_select(s.mask),
    "masked_fill": lambda s: s.x.masked_fill(s.mask, 0.0),
    "masked_fill_with_a_gpu_scalar": lambda s: s.x.masked_fill(s.mask, s.one),
    "masked_scatter": lambda s: s.x.masked_scatter(s.mask, s.definite),
    "fill_with_a_gpu_scalar": lambda s: s.x.fill_(s.one),
    "where_with_numbers": lambda s: torch.where(s.mask, 1.0, 0.0),
    "where_with_a_cpu_scalar": lambda s: torch.where(s.mask, s.x, s.cpu_one),
    # Shapes that depend on values.
    "nonzero": lambda s: s.mask.nonzero(),
    "nonzero_static": lambda s: s.mask.nonzero_static(size=4),
    "where_with_one_argument": lambda s: torch.where(s.mask),
    "count_nonzero": lambda s: s.mask.count_nonzero(),
    "unique": lambda s: s.index.unique(),
    "unique_with_counts": lambda s: s.index.unique(return_inverse=True, return_counts=True),
    "unique_rows": lambda s: s.x.unique(dim=0),
    "unique_consecutive": lambda s: s.index.unique_consecutive(),
    "repeat_interleave_by_a_number": lambda s: s.v.repeat_interleave(2),
    "repeat_interleave_by_a_tensor": lambda s: s.v[:3].repeat_interleave(s.gpu_lengths),
    "repeat_interleave_with_output_size": lambda s: s.v[:3].repeat_interleave(
        s.gpu_lengths, output_size=15
    ),
    "bincount": lambda s: s.index.bincount(minlength=8),
    "histc": lambda s: s.x.histc(4),
    "histc_with_a_range": lambda s: s.x.histc(4, -1, 1),
    "one_hot": lambda s: F.one_hot(s.index),
    "one_hot_with_num_classes": lambda s: F.one_hot(s.index, 8),
    "isin": lambda s: torch.isin(s.index, s.gpu_lengths),
    "isin_many": lambda s: torch.isin(s.index, s.many),
    "to_sparse": lambda s: s.x.to_sparse(),
    "sparse_to_dense": lambda s: s.sparse.to_dense(),
    "sparse_mm": lambda s: torch.sparse.mm(s.sparse, s.x),
    # Arithmetic and order.
    "elementwise": lambda s: (s.x * 2 + s.v).exp().clamp(0, 1),
    "times_a_cpu_scalar": lambda s: s.x * s.cpu_one,
    "number_to_a_tensor_power": lambda s: 2**s.x,
    "add_with_a_gpu_alpha": lambda s: s.x.add(s.v, alpha=s.one),
    "clamp_to_a_gpu_scalar": lambda s: s.x.clamp(max=s.one),
    "reductions": lambda s: (
        s.x.sum(),
        s.x.max(),
        s.x.argmax(),
        s.x.std(),
        s.x.norm(),
        s.x.logsumexp(0),
    ),
    "prod_backward": lambda s: s.leaf.prod().backward(),
    "cumprod_backward": lambda s: s.leaf.cumprod(1).sum().backward(),
    "max_backward": lambda s: s.leaf.max().backward(),
    "matmul": lambda s: torch.einsum("ij,jk", s.x @ s.x, s.x),
    "cat_and_stack": lambda s: torch.stack([torch.cat([s.v, s.v])] * 2),
    "sort_and_topk": lambda s: (s.x.sort(), s.x.topk(2), s.x.kthvalue(2)),
    "median": lambda s: s.x.median(),
    "nanmedian": lambda s: s.x.nanmedian(),
    "mode": lambda s: s.index.mode(),
    "quantile": lambda s: s.x.quantile(0.5),
    "searchsorted": lambda s: torch.searchsorted(s.chances.cumsum(1), s.x),
    "cov": lambda s: s.x.cov(),
    "fft": lambda s: torch.fft.rfft(s.x),
    # Random numbers.
    "randn_and_dropout": lambda s: F.dropout(torch.randn_like(s.x)),
    "randperm": lambda s: torch.randperm(8, device="cuda"),
    "bernoulli": lambda s: s.chances.bernoulli(),
    "normal_with_a_tensor_std": lambda s: torch.normal(s.x, s.chances),
    "multinomial_one": lambda s: s.chances.multinomial(1),
    "multinomial_with_replacement": lambda s: s.chances.multinomial(4, replacement=True),
    "rng_state": lambda s: torch.cuda.set_rng_state(torch.cuda.get_rng_state()),
    "normal_distribution": lambda s: distributions.Normal(s.x, s.chances).log_prob(s.x),
    "normal_distribution_unvalidated": lambda s: distributions.Normal(
        s.x, s.chances, validate_args=False
    ).log_prob(s.x),
    "categorical_distribution": lambda s: distributions.Categorical(logits=s.x).sample(),
    # Linear algebra.
    "solve": lambda s: linalg.solve(s.definite, s.v),
    "solve_ex": lambda s: linalg.solve_ex(s.definite, s.v),
    "solve_triangular": lambda s: linalg.solve_triangular(s.definite, s.x, upper=True),
    **{
        name: lambda s, name=name: getattr(linalg, name)(s.definite)
        for name in [
            "inv",
            "inv_ex",
            "cholesky",
            "cholesky_ex",
            "lu_factor",
            "lu_factor_ex",
            "det",
            "slogdet",
            "qr",
            "svd",
            "eigh",
            "pinv",
            "matrix_exp",
        ]
    },
    # Layers and losses.
    "cross_entropy": lambda s: F.cross_entropy(s.leaf, s.index).backward(),
    "cross_entropy_smoothed": lambda s: F.cross_entropy(
        s.leaf, s.index, label_smoothing=0.1
    ).backward(),
    "cross_entropy_smoothed_and_weighted": lambda s: F.cross_entropy(
        s.leaf, s.index, s.chances[0], label_smoothing=0.1
    ),
    "binary_cross_entropy": lambda s: F.binary_cross_entropy(
        s.leaf.sigmoid(), s.chances
    ).backward(),
    "gaussian_nll_loss": lambda s: F.gaussian_nll_loss(s.x, s.definite, s.chances),
    "embedding_backward": lambda s: F.embedding(s.index, s.leaf).sum().backward(),
    "embedding_backward_many": lambda s: F.embedding(s.many, s.leaf).sum().backward(),
    "embedding_with_max_norm": lambda s: F.embedding(s.index, s.x, max_norm=1.0),
    "embedding_bag_backward": lambda s: F.embedding_bag(s.labels, s.leaf).sum().backward(),
    "convolution": lambda s: F.conv2d(s.image, s.image[:, :, :3, :3]).sum().backward(),
    "interpolate_and_pool": lambda s: (
        F.max_pool2d(F.interpolate(s.image, scale_factor=2), 2).sum().backward()
    ),
    "attention": lambda s: (
        F.scaled_dot_product_attention(s.image, s.image, s.image, is_causal=True).sum().backward()
    ),
    "pack_sorted": lambda s: rnn.pack_padded_sequence(s.sequences, s.lengths),
    "pack_unsorted": lambda s: rnn.pack_padded_sequence(
        s.sequences, s.lengths, enforce_sorted=False
    ),
    "pack_and_pad": lambda s: rnn.pad_packed_sequence(
        rnn.pack_padded_sequence(s.sequences, s.lengths, enforce_sorted=False)
    ),
    "ctc_loss_cpu_lengths": lambda s: ctc(s, s.lengths, torch.tensor([2, 2, 1])),
    "ctc_loss_gpu_lengths": lambda s: ctc(s, s.gpu_lengths, torch.ones_like(s.gpu_lengths)),
    # Waiting on purpose.
    "device_synchronize": lambda s: torch.cuda.synchronize(),
    "accelerator_synchronize": lambda s: torch.accelerator.synchronize(),
    "stream_synchronize": lambda s: torch.cuda.current_stream().synchronize(),
    "stream_query": lambda s: torch.cuda.current_stream().query(),
    "stream_wait_stream": lambda s: torch.cuda.Stream().wait_stream(torch.cuda.current_stream()),
    "event_synchronize": lambda s: torch.cuda.current_stream().record_event().synchronize(),
    "empty_cache": lambda s: torch.cuda.empty_cache(),
    "memory_queries": lambda s: (torch.cuda.memory_allocated(), torch.cuda.mem_get_info()),
}


def count_warm(operation):
    operation(inputs())  # What a library does on its first use is not counted.
    return count(partial(operation, inputs()))


for name, operation in OPERATIONS.items():
    add(name, partial(count_warm, operation))

MODULES = {
    "batch_norm": lambda: nn.BatchNorm1d(8),
    "batch_norm_without_momentum": lambda: nn.BatchNorm1d(8, momentum=None),
    "layer_norm": lambda: nn.LayerNorm(8),
    "lstm": lambda: nn.LSTM(8, 8),
    "transformer_layer": lambda: nn.TransformerEncoderLayer(8, 2, 16),
}


def count_module(make):
    module, x = fill(make()).cuda(), data(4, 8, 8)
    module(x)
    return count(lambda: module(x)[0].sum().backward())


for name, make in MODULES.items():
    add(f"module_{name}", partial(count_module, make))


def weights_with_gradients():
    weights = [nn.Parameter(data(8, 8, seed=seed)) for seed in range(3)]
    for weight in weights:
        weight.grad = data(8, 8, seed=9)
    return weights


GRADIENT_TOOLS = {
    "clip_grad_norm": lambda weights: nn.utils.clip_grad_norm_(weights, 1.0),
    "clip_grad_norm_one_by_one": lambda weights: nn.utils.clip_grad_norm_(
        weights, 1.0, foreach=False
    ),
    "clip_grad_norm_checking": lambda weights: nn.utils.clip_grad_norm_(
        weights, 1.0, error_if_nonfinite=True
    ),
    "clip_grad_value": lambda weights: nn.utils.clip_grad_value_(weights, 1.0),
    "zero_grad_in_place": lambda weights: optim.SGD(weights).zero_grad(set_to_none=False),
}
for name, tool in GRADIENT_TOOLS.items():
    add(name, lambda tool=tool: count(partial(tool, weights_with_gradients())))

OPTIMIZERS = {
    "sgd": partial(optim.SGD, momentum=0.9),
    "sgd_fused": partial(optim.SGD, momentum=0.9, fused=True),
    "adamw": optim.AdamW,
    "adamw_one_by_one": partial(optim.AdamW, foreach=False),
    "adamw_fused": partial(optim.AdamW, fused=True),
    "adamw_capturable": partial(optim.AdamW, capturable=True),
    **{
        name.lower(): getattr(optim, name)
        for name in ["RMSprop", "Adagrad", "Adafactor", "NAdam", "RAdam", "ASGD", "Rprop", "Muon"]
    },
}


def count_steps(make):
    optimizer = make(weights_with_gradients())
    return {"first step": count(optimizer.step), "second step": count(optimizer.step)}


def count_scaler(make):
    weights, scaler = weights_with_gradients(), torch.amp.GradScaler()
    optimizer = make(weights)
    phases = {
        "scale": lambda: scaler.scale(sum(weights).sum()).backward(),
        "unscale_": lambda: scaler.unscale_(optimizer),
        "step": lambda: scaler.step(optimizer),
        "update": scaler.update,
        "get_scale": scaler.get_scale,
        "state_dict": scaler.state_dict,
    }
    return [{name: count(phase) for name, phase in phases.items()} for _ in range(2)]


for name, make in OPTIMIZERS.items():
    add(f"optimizer_{name}", partial(count_steps, make))
for name in ("sgd", "sgd_fused", "adamw", "adamw_fused"):
    add(f"scaler_with_{name}", partial(count_scaler, OPTIMIZERS[name]))


@case
def warn_mode_message():
    x = data(1)
    with debug_mode("warn") as caught:
        x.item()
    return [
        (w.category.__name__, str(w.message).split(" (Triggered")[0])
        for w in caught
        if "prototype" not in str(w.message)
    ]


@case
def error_mode_message():
    s = inputs()
    names = (
        "item",
        "to_cpu",
        "from_pageable",
        "nonzero",
        "stream_synchronize",
        "device_synchronize",
        "event_synchronize",
    )
    with debug_mode("error"):
        return {name: attempt(partial(OPERATIONS[name], s)) for name in names}


@case
def mode_names_and_numbers():
    def read_back(mode):
        with debug_mode(mode):
            return torch.cuda.get_sync_debug_mode()

    return {
        repr(mode): attempt(partial(read_back, mode))
        for mode in ("default", "warn", "error", "loud", 0, 1, 2, 3)
    }
