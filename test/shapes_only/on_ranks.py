"""Under torchrun: trains with DDP and both FSDPs, and writes each rank's peaks to a folder."""

import gc
import json
import os
import resource
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from fidelity import nets
from torch.distributed import fsdp

import torch_ampdev
from torch_ampdev import shapes_only

RANK = int(os.environ["RANK"])
DEVICE = torch.device(torch_ampdev.device_type, RANK)
MODULE = torch.get_device_module(DEVICE)


def with_ddp(model):
    return torch.nn.parallel.DistributedDataParallel(model.to(DEVICE), device_ids=[RANK])


def with_fsdp1(model):
    policy = fsdp.wrap.ModuleWrapPolicy({nets.LlamaBlock})
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=DEVICE)


def with_fsdp2(model):
    policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for module in (*model.blocks, model):
        fsdp.fully_shard(module, mp_policy=policy)
    return model


def train(wrap):
    gc.collect()
    MODULE.reset_peak_memory_stats()
    model = nets.Llama(width=256, hidden=2048, vocabulary=2048)
    (tokens,), target = nets.drawn_batch(model, 2, device=DEVICE)
    wrapped = wrap(model)
    optimizer = torch.optim.AdamW(wrapped.parameters())
    figures = []
    for _ in range(3):
        loss = model.loss(wrapped(tokens), target)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        figures.append((MODULE.memory_allocated(), MODULE.max_memory_allocated()))
    assert loss.isfinite()
    if shapes_only.is_on():
        dcp.save(wrapped.state_dict(), checkpoint_id=Path(sys.argv[1], "checkpoint"))
        assert not Path(sys.argv[1], "checkpoint").exists()
    return figures


def check_large_collectives():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for device in (DEVICE, "cpu"):
        group = dist.new_group(backend="gloo") if device == "cpu" else None
        whole, part = (torch.ones(count << 28, device=device) for count in (2, 1))
        dist.all_reduce(whole, group=group, async_op=True).wait()
        dist.broadcast(whole, 0, group=group)
        dist.all_gather_into_tensor(whole, part, group=group)
        dist.all_gather(list(whole.chunk(2)), part, group=group)
        dist.reduce_scatter_tensor(part, whole, group=group)
        dist.all_to_all_single(torch.empty_like(whole), whole, group=group)
        (dist.recv if RANK else dist.send)(part, 1 - RANK, group=group)
        objects = [None, None]
        dist.all_gather_object(objects, {"rank": RANK, "weights": part}, group=group)
        assert [(o["rank"], o["weights"].shape) for o in objects] == [
            (0, part.shape),
            (1, part.shape),
        ]
    count = torch.tensor(RANK + 1, device=DEVICE)
    dist.all_reduce(count)
    assert count.item() == 3
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 << 10


if __name__ == "__main__":
    torch.accelerator.set_device_index(RANK)
    dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
    gc.disable()
    seen = {wrap.__name__: train(wrap) for wrap in (with_ddp, with_fsdp1, with_fsdp2)}
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(seen))
    if shapes_only.is_on():
        check_large_collectives()
    dist.destroy_process_group()
