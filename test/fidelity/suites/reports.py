"""What people met on a GPU and reported in public, redone with inputs of our own."""

from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, attempt, case, data, fill, integers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

MIB = 2**20
BUSY = 10**9  # Clock cycles, about half a second: the host always wins a race against that.


@case
def half_attention_with_float_causal_mask():
    """pytorch/pytorch 191612: an fp16 MultiheadAttention is given the fp32 mask that nn.Transformer
    makes."""
    layer = fill(nn.MultiheadAttention(128, 2, batch_first=True)).to("cuda", F16).eval()
    x = data(3, 48, 128, dtype=F16)
    mask = nn.Transformer.generate_square_subsequent_mask(48, device="cuda")
    right = layer(x, x, x, attn_mask=mask.half(), need_weights=False)[0]

    def is_right():
        return torch.allclose(
            layer(x, x, x, attn_mask=mask, need_weights=False)[0], right, atol=0.02
        )

    seen = {"fp16 mask": right, "fp32 mask is right": attempt(is_right)}
    for backend in SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH:
        with sdpa_kernel(backend):
            seen[backend.name] = attempt(is_right)
    return seen


@case
def attention_mask_broadcast_over_keys():
    """keras-team/keras 20459: a mask over queries alone, whose last dimension is 1, goes to
    attention."""
    q, k, v = (data(2, 4, 10, 16, seed=seed) for seed in range(3))
    queries = (torch.arange(10, device="cuda") < torch.tensor([[10], [7]], device="cuda"))[
        :, None, :, None
    ]
    return {
        "broadcast": attempt(lambda: F.scaled_dot_product_attention(q, k, v, queries)),
        "written out": F.scaled_dot_product_attention(
            q, k, v, queries.expand(2, 4, 10, 10).contiguous()
        ),
    }


@case(tolerance=5e-3)
def lstm_critic_put_in_train_mode_too_late():
    """pytorch/pytorch 37965: an LSTM runs forward in eval mode, and train() is called only before
    backward."""
    critic = fill(nn.LSTM(12, 24, batch_first=True)).cuda()
    states = data(5, 7, 12)

    def gradient(training):
        critic.train(training).zero_grad()
        loss = critic(states)[0][:, -1].square().mean()
        critic.train()
        loss.backward()
        return critic.weight_ih_l0.grad

    return {"eval": attempt(lambda: gradient(False)), "train": gradient(True)}


@case(tolerance=5e-3)
def lstm_state_cut_for_a_short_last_batch():
    """fastai/fastai2 141: a bidirectional LSTM's kept state is sliced when the last batch is
    smaller."""
    lstm = fill(nn.LSTM(8, 16, bidirectional=True, batch_first=True)).cuda()
    _, state = lstm(data(6, 9, 8))
    cut, last = [part.detach()[:, :4] for part in state], data(4, 9, 8, seed=1)
    return {
        "sliced": attempt(lambda: lstm(last, tuple(cut))[0]),
        "copied": lstm(last, tuple(part.contiguous() for part in cut))[0],
    }


@case(fresh=True)
def identity_convolution_changes_its_input():
    """pytorch/pytorch 129649: an fp32 convolution that only copies channels is inexact, as TF32 is
    on by default."""
    x, weight = data(2, 128, 8, 12, 12), torch.zeros(128, 128, 2, 1, 1, device="cuda")
    weight[:, :, 0, 0, 0] = torch.eye(128, device="cuda")

    def copy():
        y = F.conv3d(x, weight, stride=(2, 1, 1))
        return {
            "output": y,
            "passes allclose": torch.allclose(y, x[:, :, ::2], rtol=1e-5, atol=1e-5),
        }

    seen = {"default": copy()}
    torch.backends.cudnn.allow_tf32 = False
    return seen | {"TF32 off": copy()}


@case
def group_norm_drops_channels_last():
    """pytorch/pytorch 111824: GroupNorm loses channels_last, which decides which later view
    works."""
    norm = fill(nn.GroupNorm(4, 24)).to("cuda", memory_format=torch.channels_last)
    y = norm(data(3, 24, 6, 10).contiguous(memory_format=torch.channels_last))
    return {
        "output": y,
        "channels last": y.is_contiguous(memory_format=torch.channels_last),
        "flattened": attempt(lambda: y.view(3, -1).shape),
        "as pixels": attempt(lambda: y.permute(0, 2, 3, 1).view(-1, 24).shape),
    }


@case(fresh=True)
def pinned_buffer_refilled_during_its_upload():
    """pytorch/pytorch 127612: a pinned buffer is written again while its non_blocking upload is
    still queued."""
    staging, batch = torch.zeros(4096).pin_memory(), torch.zeros(4096, device="cuda")

    def upload(non_blocking):
        staging.fill_(1)
        torch.cuda.synchronize()
        torch.cuda._sleep(BUSY)
        batch.copy_(staging, non_blocking=non_blocking)
        staging.fill_(2)
        return batch.cpu().unique().tolist()

    return {"blocking": upload(False), "non_blocking": upload(True)}


@case(fresh=True, tolerance=5e-3)
def graphed_callable_under_autocast():
    """pytorch/pytorch 71631: a model is graphed inside autocast, and must then train as the eager
    one does."""

    def train(graphed, cache):
        model = fill(nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 16))).cuda()
        optimizer, scaler = (
            torch.optim.SGD(model.parameters(), lr=0.5),
            torch.amp.GradScaler("cuda", init_scale=256),
        )
        if graphed:
            with torch.autocast("cuda", cache_enabled=cache):
                model = torch.cuda.make_graphed_callables(model, (data(8, 32),))
        losses = []
        for step in range(4):
            optimizer.zero_grad()
            with torch.autocast("cuda", cache_enabled=cache):
                loss = F.mse_loss(model(data(8, 32, seed=step % 2)), data(8, 16, seed=9))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
        return torch.stack(losses)

    return {
        "eager": train(False, True),
        "graphed with the cache": attempt(lambda: train(True, True)),
        "graphed without it": attempt(lambda: train(True, False)),
    }


@case
def scaler_meets_bf16_adapters():
    """huggingface/trl 4901: fp16 training with a GradScaler clips the gradients of adapters that
    are kept in bf16."""

    def step(dtype):
        base = fill(nn.Linear(32, 32)).cuda().requires_grad_(False)
        adapter = fill(
            nn.Sequential(nn.Linear(32, 4, bias=False), nn.Linear(4, 32, bias=False))
        ).to("cuda", dtype)
        optimizer, scaler = (
            torch.optim.AdamW(adapter.parameters(), fused=True),
            torch.amp.GradScaler("cuda", init_scale=64),
        )
        x = data(16, 32)
        with torch.autocast("cuda"):
            loss = F.cross_entropy(base(x) + adapter(x), integers(32, 16))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(adapter.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return norm.half(), scaler.get_scale()

    return {str(dtype): attempt(partial(step, dtype)) for dtype in (BF16, F16, F32)}


@case(fresh=True)
def retry_inside_the_out_of_memory_handler():
    """pytorch/pytorch 18853: a smaller batch is retried in the except block, whose traceback still
    holds tensors."""
    torch.cuda.set_per_process_memory_fraction(
        200 * MIB / torch.cuda.get_device_properties(0).total_memory
    )

    def fits(mebibytes):
        first = torch.ones(mebibytes * MIB // 4, device="cuda")
        second = first + 1
        return (first * second).numel() > 0

    seen = {}
    try:
        seen["large"] = fits(80)
    except torch.OutOfMemoryError:
        seen["large"], seen["held in the handler"] = False, torch.cuda.memory_allocated()
        try:
            seen["small, in the handler"] = fits(40)
        except torch.OutOfMemoryError:
            seen["small, in the handler"] = False
    seen["held after it"] = torch.cuda.memory_allocated()
    return seen | {"small, after it": fits(40)}


def to_fp8(x, scale, dtype=torch.float8_e4m3fn):
    limit = torch.finfo(dtype).max
    return (x.float() / scale).clamp(-limit, limit).to(dtype)


def fp8_product(a, b, scale_a, scale_b):
    return torch._scaled_mm(
        a.contiguous(), b.t().contiguous().t(), scale_a, scale_b, out_dtype=BF16
    )


class Fp8Linear(torch.autograd.Function):
    """x @ weight.T, with x scaled by the largest amax in a history, to which it adds."""

    @staticmethod
    def forward(context, x, weight, history):
        scale_x, scale_w = history.max() / 448, weight.abs().max().float() / 448
        history.copy_(torch.cat([x.abs().max().float()[None], history[:-1]]))
        x8 = to_fp8(x, scale_x)
        context.save_for_backward(x8, scale_x)
        return fp8_product(x8, to_fp8(weight, scale_w).t(), scale_x, scale_w)

    @staticmethod
    def backward(context, grad):
        (x8, scale_x), scale_g = context.saved_tensors, grad.abs().max().float() / 57344
        return (
            None,
            fp8_product(to_fp8(grad, scale_g, torch.float8_e5m2).t(), x8, scale_g, scale_x),
            None,
        )


@case
def fp8_amax_history_under_checkpointing():
    """NVIDIA/TransformerEngine 415: checkpointing reruns a delayed-scaling FP8 layer, which moves
    its amax history."""

    def train(call):
        weight, history = (
            data(48, 64, dtype=BF16, scale=0.1).requires_grad_(),
            torch.ones(6, device="cuda"),
        )
        for step in range(2):
            weight.grad = None
            y = call(
                lambda x: Fp8Linear.apply(x, weight, history),
                data(32, 64, dtype=BF16, seed=step + 1, scale=1 + 2 * step),
            )
            y.backward(data(32, 48, dtype=BF16, seed=7))
        return {"output": y, "gradient": weight.grad, "history": history}

    plain = train(lambda layer, x: layer(x))
    rerun = train(lambda layer, x: checkpoint(layer, x, use_reentrant=False))
    return {
        "plain": plain,
        "checkpointed": rerun,
        "same gradient": torch.equal(plain["gradient"], rerun["gradient"]),
    }


@case
def topk_among_equal_scores():
    """pytorch/pytorch 127196: topk picks and orders equal scores differently on the GPU and on the
    CPU."""
    few, router = torch.tensor([1, 7, 4, 7, 7, 0, 4], device="cuda"), integers(4, 24, 16).to(BF16)
    return {"few": few.topk(3).indices.tolist(), "router": router.topk(2).indices}


@case(fresh=True)
def sampling_fp16_logits_at_a_tiny_temperature():
    """vllm-project/vllm 890: fp16 logits overflow at a tiny temperature, and sampling ruins every
    later request."""
    logits = data(2, 500, dtype=F16, scale=4)
    probabilities = (logits / 2e-5).softmax(-1, dtype=F32)
    return {
        "NaNs": int(probabilities.isnan().sum()),
        "sample": attempt(lambda: torch.multinomial(probabilities, 2, replacement=True).tolist()),
        "next request": attempt(lambda: logits.cpu().argmax(-1).tolist()),
    }


@case
def seeded_dropout_of_a_large_tensor():
    """pytorch/pytorch 25690: for one seed, the units that dropout keeps in a large tensor depend on
    the card."""
    seen = {}
    for dtype in F32, F16:
        torch.manual_seed(21)
        kept = nn.Dropout(0.3)(torch.ones(1200, 1100, dtype=dtype, device="cuda")) != 0
        seen[str(dtype)] = {
            "count": int(kept.sum()),
            "mask": kept,
            "next draw": torch.rand(4, device="cuda"),
        }
    return seen
