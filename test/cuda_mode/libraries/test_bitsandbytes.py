import copy

import bitsandbytes as bnb
import bitsandbytes.functional as F
import peft
import pytest
import torch
import transformers
from torch.testing import assert_close


def distance(actual, expected):
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    return ((actual - expected).norm() / expected.norm()).item()


def load(folder, dtype, **quantization):
    config = transformers.BitsAndBytesConfig(**quantization) if quantization else None
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, device_map={"": 0}, quantization_config=config
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("quantization", "stored", "error"),
    [
        ({"load_in_8bit": True}, torch.int8, 0.03),
        ({"load_in_4bit": True, "bnb_4bit_quant_type": "fp4"}, torch.uint8, 0.3),
    ],
    ids=["8bit", "4bit"],
)
def test_a_model_loads_quantized_and_generates(
    tiny_llama, tokens, dtype, quantization, stored, error
):
    model = load(tiny_llama, dtype, **quantization)
    weight = model.model.layers[0].mlp.up_proj.weight
    assert (weight.device.type, weight.dtype) == ("cuda", stored)
    assert distance(model(tokens).logits, load(tiny_llama, dtype)(tokens).logits) < error
    greedy = model.generate(tokens[:1], max_new_tokens=2, do_sample=False)
    assert greedy[0, -1] == model(greedy[:, :-1]).logits[0, -1].argmax()


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_qlora_trains_its_adapters_alone(tiny_llama, tokens, train, precision):
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}[precision]
    model = load(
        tiny_llama,
        dtype,
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    frozen = model.model.layers[0].mlp.up_proj.weight
    before = frozen.data.clone()
    model = peft.prepare_model_for_kbit_training(model)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    losses = train(model, optim="paged_adamw_8bit", **{precision: True})
    assert losses[-1] < losses[0] - 0.1
    assert torch.equal(frozen.data, before)


@pytest.mark.parametrize("shape", [(1, 1, 128), (3, 5, 128)], ids=["decoding", "batch"])
def test_a_4_bit_layer_is_linear_in_its_dequantized_weight(shape):
    layer = bnb.nn.LinearNF4(128, 48, compute_dtype=torch.float32)
    original = layer.weight.data.clone()
    layer.cuda()
    weight = F.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    assert distance(weight, original) < 0.12
    x = torch.randn(shape, device="cuda", requires_grad=True)
    actual, expected = layer(x), x @ weight.T + layer.bias
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (actual, expected)))


def test_blockwise_quantization_finds_the_nearest_code():
    x = torch.randn(4, 256, device="cuda").pow(7)
    codes, state = F.quantize_blockwise(x, blocksize=256)
    nearest = ((x / state.absmax[:, None])[..., None] - state.code).abs().argmin(-1)
    assert torch.equal(codes.long(), nearest)
    out = torch.empty_like(x)
    F.dequantize_blockwise(codes, state, out=out)
    assert_close(out, state.code[nearest] * state.absmax[:, None])


def test_int8_products_are_exact_under_autocast():
    a, b = (torch.randint(-127, 128, shape, dtype=torch.int8) for shape in [(2, 5, 64), (7, 64)])
    with torch.autocast("cuda"):
        product = F.int8_linear_matmul(a.cuda(), b.cuda())
    assert torch.equal(product.cpu(), a.int() @ b.int().T)


def test_rows_are_quantized_at_any_rank():
    x = torch.randn(2, 3, 16, device="cuda", dtype=torch.float16)
    codes, largest, _ = F.int8_vectorwise_quant(x)
    assert_close(largest, x.abs().amax(-1).flatten().float())
    assert distance(codes * largest.view(2, 3, 1) / 127, x) < 0.01


def test_an_8_bit_layer_overflows_in_fp16_even_for_bf16():
    layer = bnb.nn.Linear8bitLt(16, 8, bias=False, has_fp16_weights=False)
    torch.nn.init.constant_(layer.weight, 100)
    x = torch.tensor([[1], [100]], device="cuda", dtype=torch.bfloat16).repeat(1, 16)
    assert layer.cuda()(x)[:, 0].tolist() == [1600, torch.inf]


def test_quantizing_takes_device_memory_only_for_its_results():
    x = torch.randn(256, 1024, device="cuda", dtype=torch.float16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    F.quantize_4bit(x)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes / 3


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: F.int8_vectorwise_quant(x.bfloat16()), "must be float16"),
        (lambda x: F.quantize_blockwise(x.double()), "only supports 16/32-bit floats"),
        (lambda x: F.int8_linear_matmul(x.char(), x.char().cpu()), "on the same device"),
    ],
)
def test_what_its_cuda_kernels_refuse_is_refused(misuse, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        misuse(torch.ones(8, 64, device="cuda"))


@pytest.mark.parametrize(
    ("name", "reference", "error"),
    [
        ("AdamW8bit", torch.optim.AdamW, 0.05),
        ("PagedAdamW8bit", torch.optim.AdamW, 0.05),
        ("PagedAdamW32bit", torch.optim.AdamW, 1e-5),
        ("PagedLion8bit", bnb.optim.Lion, 0.15),
        ("PagedAdEMAMix8bit", bnb.optim.AdEMAMix, 0.05),
    ],
)
def test_an_optimizer_follows_its_32_bit_form_on_the_cpu(name, reference, error):
    ours, theirs = (torch.zeros(400, 256, device=d, requires_grad=True) for d in ("cuda", "cpu"))
    optimizer, exact = getattr(bnb.optim, name)([ours], lr=0.1), reference([theirs], lr=0.1)
    sizes = torch.randn(400, 256).exp()
    for step in range(6):
        theirs.grad = torch.randn(400, 256) * sizes
        ours.grad = theirs.grad.cuda()
        optimizer.step()
        exact.step()
        if step == 2:
            state = optimizer.state[ours]["state1"]
            assert state.dtype == (torch.uint8 if "8bit" in name else torch.float32)
            assert state.is_cuda == ("Paged" not in name)
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert distance(ours, theirs) < error
