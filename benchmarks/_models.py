"""Steps of well-known models at their real widths, with random weights.

The transformers are two layers deep.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers as hf
from torch import nn

from benchmarks import steps, timing
from benchmarks.resnet import resnet50

# Makes a step for a device and a dtype.
Work = Callable[[str, torch.dtype], timing.Case]


class ViT(nn.Module):
    """ViT-B/16, two layers deep."""

    def __init__(self, width: int = 768) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.positions = nn.Parameter(torch.zeros(196, width))
        layer = nn.TransformerEncoderLayer(
            width, 12, 4 * width, activation="gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(width, 1000)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(images).flatten(2).mT + self.positions
        return self.head(self.encoder(tokens).mean(1))


class Recurrent(nn.Module):
    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2)
        self.head = nn.Linear(width, 1000)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(sequences)[0].mean(0))


def _gpt2() -> Any:
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=2))


def _bert() -> Any:
    return hf.BertForMaskedLM(hf.BertConfig(num_hidden_layers=2))


def _t5() -> Any:
    config = hf.T5Config.from_dict({"num_layers": 2, "decoder_start_token_id": 0})
    return hf.T5ForConditionalGeneration(config)


def _whisper() -> Any:
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig(encoder_layers=2, decoder_layers=2))


def _text() -> dict[str, torch.Tensor]:
    tokens = torch.randint(1, 1000, (4, 128))
    is_token = (torch.arange(128) < torch.tensor([[128], [128], [100], [90]])).long()
    return {"input_ids": tokens, "labels": tokens, "attention_mask": is_token}


def _speech() -> dict[str, torch.Tensor]:
    return {"input_features": torch.randn(1, 80, 3000), "labels": torch.randint(1, 1000, (1, 64))}


def _fine_tuning(
    make: Callable[[], Any],
    inputs: Callable[[], dict[str, torch.Tensor]],
    device: str,
    dtype: torch.dtype,
) -> timing.Case:
    with torch.device(device):
        model, batch = make().train(), inputs()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    return steps.training_step(optimizer, lambda: model(**batch).loss, dtype, scale=8)


def _generation(make: Callable[[], Any], device: str, dtype: torch.dtype) -> timing.Case:
    with torch.device(device):
        model, prompt = make().eval().to(dtype), torch.randint(1, 1000, (1, 16))
    return partial(model.generate, prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def _classifying(
    make: Callable[[], nn.Module], shape: tuple[int, ...], device: str, dtype: torch.dtype
) -> timing.Case:
    with torch.device(device):
        model, inputs = make(), torch.randn(shape)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    return steps.training_step(optimizer, lambda: model(inputs).logsumexp(1).mean(), dtype, scale=8)


WORK: dict[str, Work] = {
    "distilgpt2, training": partial(_fine_tuning, _gpt2, _text),
    "distilgpt2, generation": partial(_generation, _gpt2),
    "BERT, training": partial(_fine_tuning, _bert, _text),
    "T5, training": partial(_fine_tuning, _t5, _text),
    "T5, generation": partial(_generation, _t5),
    "Whisper, training": partial(_fine_tuning, _whisper, _speech),
    "ViT, training": partial(_classifying, ViT, (4, 3, 224, 224)),
    "ResNet-50, training": partial(_classifying, resnet50, (8, 3, 128, 128)),
    "LSTM, training": partial(_classifying, Recurrent, (32, 16, 512)),
}
