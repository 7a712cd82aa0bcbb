"""Whichever is imported first, a library must find the device. Each test is a fresh process."""

import pytest
from support import run_python

pytestmark = pytest.mark.slow

USE_BITSANDBYTES = """
import torch
from torch_ampdev import device_type

torch.manual_seed(0)
x, weight = torch.rand(3, 64), torch.rand(8, 64)
for device in (device_type, "cpu"):
    packed, state = bnb.functional.quantize_4bit(weight.to(device), quant_type="nf4")
    with torch.autocast(device_type):  # The sums of int8 products would overflow fp16.
        products = [bnb.matmul(x.to(device), weight.to(device))]
    products.append(bnb.matmul_4bit(x.to(device), packed.t(), state))
    for product in products:
        torch.testing.assert_close(product.cpu().float(), x @ weight.T, rtol=0.1, atol=0)

parameter = torch.zeros(4096, device=device_type, requires_grad=True)
parameter.grad = torch.ones_like(parameter)
bnb.optim.Adam8bit([parameter], lr=0.5).step()
torch.testing.assert_close(parameter, torch.full_like(parameter, -0.5))
"""


@pytest.mark.parametrize(
    ("as_cuda", "imports"),
    [
        ("0", "import torch_ampdev, bitsandbytes as bnb"),
        ("0", "import bitsandbytes as bnb, torch_ampdev"),
        ("1", "import bitsandbytes as bnb"),
        ("0", "import bitsandbytes as bnb, os; os.environ['AMPDEV_AS_CUDA'] = '1'"),
    ],
    ids=["after ampdev", "before ampdev", "starting CUDA mode", "before CUDA mode"],
)
def test_bitsandbytes(as_cuda, imports):
    result = run_python(imports + USE_BITSANDBYTES, AMPDEV_AS_CUDA=as_cuda)
    assert "load error" not in result.stderr


def test_a_transformers_model_changes_its_mode_with_kernels_installed(tmp_path):
    run_python(
        """
        import os, torch, torch_ampdev, transformers

        sizes = {"vocab_size": 8, "hidden_size": 64, "intermediate_size": 16}
        config = transformers.LlamaConfig(num_hidden_layers=1, **sizes)
        original, tokens = transformers.LlamaForCausalLM(config), torch.arange(8)[None]
        original.save_pretrained(os.environ["FOLDER"])
        model = type(original).from_pretrained(os.environ["FOLDER"], device_map="ampdev")
        assert model.use_kernels  # Transformers turns them on by itself.
        for change_mode in (model.train, model.eval):
            logits = change_mode()(tokens.to("ampdev")).logits
            torch.testing.assert_close(logits.cpu(), original(tokens).logits)
        """,
        FOLDER=str(tmp_path),
        AMPDEV_AS_CUDA="0",
        USE_HUB_KERNELS="1",
        HF_HUB_OFFLINE="1",
    )
