"""A small model under DeepSpeed on two ranks, and its reference: plain torch on the CPU."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from torch_ampdev import deepspeed

# So large an eps makes Adam's step follow the gradient's size, so a wrong average or scale shows.
ADAM = {"lr": 0.05, "eps": 0.02, "weight_decay": 0.1}
CLIP, STEPS = 0.5, 5
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 3))


def batch(step):
    """Indexed by micro-batch, rank, sample and feature."""
    return torch.randn(2, 2, 16, 7, generator=torch.Generator().manual_seed(step))


def loss_of(model, x):
    return F.mse_loss(model(x).float(), x[..., :3].float())


def start(model, level, stage, precision, zero=(), **options):
    return deepspeed.initialize(
        model=model, config=configuration(level, stage, precision, zero) | options
    )[0]


def configuration(level, stage, precision, zero=()):
    config = {
        "train_micro_batch_size_per_gpu": 16,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": CLIP,
        "optimizer": {"type": "adam", "params": ADAM},
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": 1000,
            "stage3_param_persistence_threshold": 0,
            **dict(zero),
        },
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": 8, "hysteresis": 1},
        "bf16": {"enabled": precision == "bf16"},
        "msamp": {"enabled": level is not None, "opt_level": level},
    }
    if level is None and stage == 0:
        # Without ZeRO, DeepSpeed 0.20.3 divides gradients by a scale that it never applied.
        config["fp16"]["loss_scale"] = 1
    return config


def train(engine, steps, factor=1.0, backward=None):
    for step in steps:
        for x in batch(step)[:, dist.get_rank()]:
            (backward or engine.backward)(
                loss_of(engine, x.to(engine.device, engine.get_data_types()[0])) * factor
            )
            engine.step()


def weights_of(model):
    from deepspeed.runtime.zero import GatheredParameters

    with GatheredParameters(list(model.parameters())):
        return torch.cat([p.detach().float().cpu().flatten() for p in model.parameters()])


def assert_follows_the_reference(engine, tolerance):
    reference = mlp()
    first = weights_of(reference)
    optimizer = torch.optim.AdamW(reference.parameters(), **ADAM)
    if type(engine.optimizer).__name__ == "FP16_Optimizer":
        # It makes Adam's state by a step on zero gradients.
        for parameter in reference.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_of(reference, batch(step)).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), CLIP)
        optimizer.step()
    train(engine, range(STEPS))
    expected = weights_of(reference)
    error = (weights_of(engine) - expected).norm() / (expected - first).norm()
    assert error < tolerance, error
