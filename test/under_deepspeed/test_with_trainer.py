"""Hugging Face's Trainer under ZeRO on two ranks. It knows the device only as "cuda"."""

import os
import warnings

import pytest
import torch
import torch.distributed as dist
from deepspeed_training import weights_of
from ranks import on_ranks

from torch_ampdev import HazardWarning

pytestmark = pytest.mark.slow

STEPS = 6


def make_trainer(folder, stage, seed):
    import transformers

    auto = dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu"), "auto")
    zero = {"stage": stage, "overlap_comm": True, "reduce_bucket_size": "auto"}
    if stage == 3:
        zero["stage3_param_persistence_threshold"] = 0
        zero["stage3_gather_16bit_weights_on_model_save"] = True
    arguments = transformers.TrainingArguments(
        folder,
        deepspeed=auto | {"zero_optimization": zero, "bf16": {"enabled": "auto"}},
        bf16=True,
        learning_rate=0.01,
        per_device_train_batch_size=2,
        max_steps=STEPS,
        save_steps=STEPS // 2,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
    )
    torch.manual_seed(seed)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    # Under ZeRO 3 this builds the model inside zero.Init.
    model = transformers.AutoModelForCausalLM.from_config(transformers.GPT2Config(**sizes))
    texts = [torch.arange(8) + start % 4 for start in range(32)]
    data = [{"input_ids": text, "labels": text} for text in texts]
    return transformers.Trainer(model, arguments, train_dataset=data)


# Accelerate keeps its state for the life of a process, so both stages share one pair of ranks.
@on_ranks(identities=["cuda"], spoils_ranks=True)
def test_it_trains_saves_and_resumes(rank, tmp_path):
    from safetensors.torch import load_file

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    warnings.simplefilter("error", HazardWarning)
    for stage in (2, 3):
        folder = tmp_path / str(stage)
        trainer = make_trainer(folder, stage, seed=0)
        trainer.train()
        assert trainer.model_wrapped.zero_optimization_stage() == stage
        losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
        assert losses[-1] < losses[0] - 0.2
        weights = weights_of(trainer.model)

        trainer.save_model(folder / "model")
        dist.barrier()
        saved = load_file(folder / "model" / "model.safetensors")
        names = [name for name, _ in trainer.model.named_parameters()]
        assert torch.equal(torch.cat([saved[name].float().flatten() for name in names]), weights)

        resumed = make_trainer(folder / "resumed", stage, seed=1)
        resumed.train(resume_from_checkpoint=str(folder / f"checkpoint-{STEPS // 2}"))
        assert torch.equal(weights_of(resumed.model), weights)
