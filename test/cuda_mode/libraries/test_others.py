"""One short use of each of the libraries that need nothing of ours."""

import datasets
import diffusers
import diffusers.hooks
import kornia
import peft
import pytest
import tokenizers
import torch
import transformers
import trl
from torch.testing import assert_close


def test_peft_trains_adapters_and_merges_them(watch, tiny_llama, tokens, train):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    seen = watch(model.base_model.model.model.layers[0].mlp.up_proj)
    losses = train(model, fp16=True)
    assert seen == {("cuda", torch.float16)}
    assert losses[-1] < losses[0] - 0.1
    adapted = model(tokens).logits
    assert_close(model.merge_and_unload()(tokens).logits, adapted, rtol=0, atol=0.01)


def test_trl_fine_tunes_in_bf16(watch, tiny_llama, tokens, trainer_options):
    vocabulary = tokenizers.models.WordLevel({str(i): i for i in range(64)}, unk_token="0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary), eos_token="2", pad_token="0"
    )
    arguments = trl.SFTConfig(bf16=True, **trainer_options)
    arguments._n_gpu = 1
    examples = datasets.Dataset.from_dict({"input_ids": tokens.tolist()})
    trainer = trl.SFTTrainer(
        str(tiny_llama), arguments, train_dataset=examples, processing_class=tokenizer
    )
    seen = watch(trainer.model.model.layers[0].mlp.up_proj)
    trainer.train()
    first, *_, last = (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)
    assert seen == {("cuda", torch.bfloat16)}
    assert last < first - 0.5


@pytest.fixture
def unet():
    return diffusers.UNet2DModel(
        sample_size=8,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )


@pytest.mark.parametrize("record_stream", [False, True])
@pytest.mark.parametrize("level", ["block_level", "leaf_level"])
def test_diffusers_offloads_on_a_stream_without_a_race(strict, unet, level, record_stream):
    noise = torch.randn(1, 3, 8, 8)
    with torch.no_grad():
        expected = unet(noise, 1).sample
        diffusers.hooks.apply_group_offloading(
            unet,
            torch.device("cuda"),
            offload_type=level,
            num_blocks_per_group=1,
            use_stream=True,
            record_stream=record_stream,
        )
        outputs = [unet(noise.cuda(), 1).sample for _ in range(3)]
    assert_close(outputs, [expected] * 3, check_device=False, rtol=0, atol=0.02)


def test_diffusers_samples_in_fp16_what_the_cpu_does(watch, unet):
    def sample(unet):
        pipeline = diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler())
        seed = torch.Generator().manual_seed(0)
        return pipeline(generator=seed, num_inference_steps=2, output_type="np").images

    expected = sample(unet)
    seen = watch(unet.conv_out)
    with torch.autocast("cuda"):
        actual = sample(unet.cuda())
    assert seen == {("cuda", torch.float16)}
    assert_close(actual, expected, rtol=0, atol=0.02)


def test_kornia_warps_and_filters_as_on_the_cpu():
    def run(device):
        image = pixels.to(device, copy=True).requires_grad_()
        turned = kornia.geometry.transform.rotate(image, torch.tensor([20.0, -35.0], device=device))
        edges = kornia.filters.sobel(kornia.filters.gaussian_blur2d(turned, (3, 3), (1.0, 1.0)))
        return edges, torch.autograd.grad(edges.square().sum(), image)

    pixels = torch.rand(2, 3, 12, 12)
    assert_close(run("cuda"), run("cpu"), check_device=False, rtol=1e-3, atol=1e-4)
