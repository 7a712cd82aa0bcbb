"""Tiny copies of Transformers' architectures, forward and backward, against the stock CPU."""

import copy
import functools

import pytest
import torch
import transformers

BASE = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
ENCODER = BASE | {"num_attention_heads": 4}
TEXT = ENCODER | {"vocab_size": 128, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2}
STATE_SPACE = {"vocab_size": 128, "hidden_size": 64, "num_hidden_layers": 2, "state_size": 8}
IMAGE = ENCODER | {"image_size": 32, "patch_size": 8}
TWO_STACKS = {"vocab_size": 128, "d_model": 64, "pad_token_id": 0} | {
    f"{stack}_{name}": value
    for stack in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 96}.items()
}
IMAGE_TOKEN = 3


def text():
    mask = torch.ones(2, 20, dtype=torch.long)
    mask[1, 15:] = 0
    return {"input_ids": torch.randint(4, 128, (2, 20)), "attention_mask": mask}


def target():
    return {"decoder_input_ids": torch.randint(4, 128, (2, 7))}


def image():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def waveform():
    return {"input_values": torch.randn(2, 400)}


def spectrogram():
    return {"input_features": torch.randn(2, 16, 40)}


def text_around_an_image():
    inputs = text()
    inputs["input_ids"] = torch.cat([torch.full((2, 16), IMAGE_TOKEN), inputs["input_ids"]], 1)
    inputs["attention_mask"] = torch.nn.functional.pad(inputs["attention_mask"], (16, 0), value=1)
    return inputs


# Each has its settings, and then what makes its inputs.
ARCHITECTURES = {
    # Dense.
    "LlamaForCausalLM": (DECODER, text),
    "Qwen3ForCausalLM": (DECODER, text),
    "Gemma3ForCausalLM": (DECODER | {"sliding_window": 8}, text),
    "Phi3ForCausalLM": (DECODER, text),
    "GPT2LMHeadModel": (TEXT, text),
    "BertForMaskedLM": (TEXT, text),
    "ModernBertForMaskedLM": (TEXT | {"local_attention": 8}, text),
    # Mixtures of experts.
    "MixtralForCausalLM": (EXPERTS, text),
    "Qwen3MoeForCausalLM": (EXPERTS | {"moe_intermediate_size": 32}, text),
    "GptOssForCausalLM": (EXPERTS | {"sliding_window": 8}, text),
    "DeepseekV3ForCausalLM": (
        TEXT
        | {"num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 32}
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
        | {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 16}
        | {"v_head_dim": 16},
        text,
    ),
    # State-space and hybrid.
    "MambaForCausalLM": (STATE_SPACE, text),
    "Mamba2ForCausalLM": (
        STATE_SPACE | {"num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
        text,
    ),
    "JambaForCausalLM": (
        DECODER
        | {"num_experts": 4, "attn_layer_period": 2, "attn_layer_offset": 1, "mamba_d_state": 8},
        text,
    ),
    # Encoder-decoder.
    "T5ForConditionalGeneration": (
        {"vocab_size": 128, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4},
        text,
        target,
    ),
    "BartForConditionalGeneration": (TWO_STACKS, text, target),
    # Vision.
    "ViTModel": (IMAGE, image),
    "SwinModel": (
        {
            "image_size": 32,
            "embed_dim": 16,
            "depths": [2, 2],
            "num_heads": [2, 4],
            "window_size": 4,
        },
        image,
    ),
    "ConvNextModel": ({"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1]}, image),
    "ResNetModel": ({"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]}, image),
    # Speech.
    "WhisperForConditionalGeneration": (
        TWO_STACKS | {"num_mel_bins": 16, "max_source_positions": 20},
        spectrogram,
        target,
    ),
    "Wav2Vec2Model": (
        ENCODER
        | {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
        | {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4},
        waveform,
    ),
    # Multimodal.
    "CLIPModel": ({"text_config": TEXT, "vision_config": IMAGE}, text, image),
    "SiglipModel": ({"text_config": TEXT, "vision_config": IMAGE}, text, image),
    "LlavaForConditionalGeneration": (
        {
            "text_config": DECODER | {"model_type": "llama"},
            "vision_config": IMAGE | {"model_type": "clip_vision_model"},
            "image_token_index": IMAGE_TOKEN,
        },
        text_around_an_image,
        image,
    ),
}
ALWAYS = ("Mixtral", "Mamba2", "Whisper", "Swin", "Llava")


@functools.cache
def build(name):
    settings, *makers = ARCHITECTURES[name]
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**copy.deepcopy(settings))).eval()  # Dropout differs by device.
    return model, {key: value for make in makers for key, value in make().items()}


def step(name, device, dtype, *, autocast=False):
    """The output and the gradients, each as one vector."""
    model, inputs = build(name)
    stored = torch.float32 if autocast else dtype
    model = copy.deepcopy(model).to(device, stored)
    inputs = {k: x.to(device, stored if x.is_floating_point() else None) for k, x in inputs.items()}
    with torch.autocast(device, dtype, enabled=autocast):
        output = model(**inputs)[0]
    assert output.device.type == device
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    output.backward(direction.to(output) / 16)
    gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
    return output.detach().flatten().cpu().double(), torch.cat(gradients).cpu().double()


@pytest.mark.parametrize("autocast", [False, True], ids=["cast", "autocast"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name.startswith(ALWAYS) else pytest.mark.on_request)
        for name in ARCHITECTURES
    ],
)
def test_a_step_is_as_near_to_fp32_as_the_cpus(name, dtype, autocast):
    exact = step(name, "cpu", torch.float32)
    stock = step(name, "cpu", dtype, autocast=autocast)
    ours = step(name, "cuda", dtype, autocast=autocast)
    for expected, on_the_cpu, actual in zip(exact, stock, ours, strict=True):
        size = expected.norm()
        allowed = min(2 * (on_the_cpu - expected).norm() + torch.finfo(dtype).eps * size, size / 5)
        assert (actual - expected).norm() < allowed
