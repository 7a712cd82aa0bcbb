"""Trainer and generation. The first run downloads distilgpt2."""

import pytest
import torch
import transformers

MODEL = "distilbert/distilgpt2"
TEXT = "The scaler halves the loss scale after every step that overflows."
STEPS = 4


@pytest.fixture(scope="module")
def examples():
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
    return [{"input_ids": ids, "labels": ids}] * STEPS


class SaveBeforeTheLastStep(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, control, **others):
        control.should_save = state.global_step == STEPS - 1


def make_trainer(folder, examples, precision):
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    # The embeddings are half of the weights, and so of the optimizer's time and the checkpoint.
    model.transformer.wte.requires_grad_(False)
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        learning_rate=1e-4,
        gradient_checkpointing=True,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
        **{precision: True},
    )
    # With several GPUs, Trainer wraps the model in DataParallel and then leaves autocast off.
    arguments._n_gpu = 1
    return transformers.Trainer(
        model, arguments, train_dataset=examples, callbacks=[SaveBeforeTheLastStep]
    )


def losses(trainer):
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


@pytest.mark.parametrize(("option", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_fine_tuning_and_resuming(watch, examples, tmp_path, option, dtype):
    whole = make_trainer(tmp_path, examples, option)
    layer = whole.model.transformer.h[0].mlp.c_fc
    seen, calls = watch(layer), []
    layer.register_forward_pre_hook(lambda *_: calls.append(None))
    whole.train()
    assert seen == {("cuda", dtype)}
    assert len(calls) == 2 * STEPS  # Checkpointing runs each forward pass again.
    assert losses(whole)[-1] < losses(whole)[0] - 0.5

    resumed = make_trainer(tmp_path, examples, option)
    resumed.train(resume_from_checkpoint=str(tmp_path / f"checkpoint-{STEPS - 1}"))
    assert losses(resumed) == losses(whole)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    if dtype == torch.float16:
        scaler = resumed.accelerator.scaler.state_dict()
        assert scaler == whole.accelerator.scaler.state_dict()
        assert (scaler["scale"], scaler["_growth_tracker"]) != (65536, 0)  # Its first state.


@pytest.mark.parametrize("cache", ["offloaded", "offloaded_static"])
def test_an_offloaded_cache_generates_the_same_tokens(strict, tiny_llama, tokens, cache):
    """The static one is compiled, and uses streams inside the compiled code."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama).cuda()
    expected = model.generate(tokens, max_new_tokens=3)
    assert torch.equal(
        model.generate(tokens, max_new_tokens=3, cache_implementation=cache), expected
    )


@pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning")
def test_a_static_cache_generates_the_same_tokens_from_cuda_graphs(tiny_llama, tokens, monkeypatch):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama).cuda()
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    length = {"min_new_tokens": 6, "max_new_tokens": 6}
    torch.compiler.reset()
    for prompt in (tokens, tokens.flip(-1)):
        expected = model.generate(prompt, **length)
        assert torch.equal(
            model.generate(prompt, **length, cache_implementation="static"), expected
        )
    assert len(replays) >= 8  # All but the prompts' passes, and a warm-up for each cache.
