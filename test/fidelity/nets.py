"""Models for the suites that train, in any size. This file has no cases.

Each model makes its own batches, as (inputs, target), and knows its loss. None reads a value.
"""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from fidelity import kit
from torch import nn
from torch.utils.checkpoint import checkpoint

PRECISIONS = {"fp32": kit.F32, "fp16": kit.F16, "bf16": kit.BF16}
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.02, momentum=0.9),
    "sgd_fused": partial(torch.optim.SGD, lr=0.02, momentum=0.9, fused=True),
    "adamw": partial(torch.optim.AdamW, lr=1e-3),  # On a GPU the default is foreach.
    "adamw_fused": partial(torch.optim.AdamW, lr=1e-3, fused=True),
    "adamw_loop": partial(torch.optim.AdamW, lr=1e-3, foreach=False),
}


def autocast(precision):
    return (
        torch.autocast("cuda", PRECISIONS[precision])
        if precision != "fp32"
        else torch.autocast("cuda", enabled=False)
    )


def frozen_batch(model, size, seed=0, channels_last=False):
    """A batch that is the same on every machine."""
    seeds = itertools.count(100 * seed)
    inputs, target = model.batch(
        size,
        lambda *shape: kit.data(*shape, seed=next(seeds)),
        lambda high, *shape: kit.integers(high, *shape, seed=next(seeds)),
    )
    return _arranged(inputs, channels_last), target


def drawn_batch(model, size, channels_last=False, device="cuda"):
    """A batch from the device's own generator."""
    inputs, target = model.batch(
        size,
        lambda *shape: torch.randn(shape, device=device),
        lambda high, *shape: torch.randint(high, shape, device=device),
    )
    return _arranged(inputs, channels_last), target


def _arranged(inputs, channels_last):
    return (
        [x.contiguous(memory_format=torch.channels_last) for x in inputs]
        if channels_last
        else inputs
    )


def configured(model, checkpointing=False, channels_last=False):
    for module in model.modules():
        if isinstance(module, Stack):
            module.checkpointing = checkpointing
    return model.to(memory_format=torch.channels_last) if channels_last else model


class Stack(nn.ModuleList):
    """Blocks in a row, each of which can be recomputed in the backward pass."""

    checkpointing = False

    def forward(self, x, *shared):
        for block in self:
            x = (
                checkpoint(block, x, *shared, use_reentrant=False)
                if self.checkpointing
                else block(x, *shared)
            )
        return x


class Classifier(nn.Module):
    def loss(self, logits, target):
        return F.cross_entropy(logits.flatten(0, -2), target.flatten())


class LanguageModel(Classifier):
    def batch(self, size, normal, integers):
        return [integers(self.vocabulary, size, self.length)], integers(
            self.vocabulary, size, self.length
        )


class ImageModel(Classifier):
    def batch(self, size, normal, integers):
        return [normal(size, 3, self.pixels, self.pixels)], integers(self.head.out_features, size)


class MLP(Classifier):
    def __init__(self, width=64, depth=3, classes=10, dropout=0.0):
        super().__init__()
        self.blocks = Stack(
            nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout))
            for _ in range(depth)
        )
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.blocks(x))

    def batch(self, size, normal, integers):
        return [normal(size, self.head.in_features)], integers(self.head.out_features, size)


class AttentionBlock(nn.Module):
    """The pre-norm block of GPT-2 and ViT."""

    def __init__(self, width, heads, dropout, causal):
        super().__init__()
        self.heads, self.dropout, self.causal = heads, dropout, causal
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh" if causal else "none"),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x):
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        mixed = F.scaled_dot_product_attention(
            q, k, v, dropout_p=self.dropout * self.training, is_causal=self.causal
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(LanguageModel):
    def __init__(self, width=64, depth=2, heads=2, vocabulary=256, length=32, dropout=0.0):
        super().__init__()
        self.vocabulary, self.length = vocabulary, length
        self.tokens, self.positions, self.drop = (
            nn.Embedding(vocabulary, width),
            nn.Embedding(length, width),
            nn.Dropout(dropout),
        )
        self.blocks = Stack(
            AttentionBlock(width, heads, dropout, causal=True) for _ in range(depth)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(
            torch.arange(tokens.shape[1], device=tokens.device)
        )
        return self.head(self.norm(self.blocks(self.drop(x))))


class RMSNorm(nn.Module):
    """Written out in fp32, as Llama's is."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(
            x.dtype
        )


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, width, heads, kv_heads, hidden, dropout):
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.head_size, self.grouped, self.dropout = width // heads, kv_heads != heads, dropout
        self.attention_norm, self.mlp_norm = RMSNorm(width), RMSNorm(width)
        self.q, self.k, self.v, self.out = (
            linear(width, n * self.head_size) for n in (heads, kv_heads, kv_heads, heads)
        )
        self.gate, self.up, self.down = (
            linear(width, hidden),
            linear(width, hidden),
            linear(hidden, width),
        )

    def forward(self, x, cos, sin, cache):
        x = x + self.attend(self.attention_norm(x), cos, sin, cache)
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))

    def attend(self, x, cos, sin, cache):
        q, k, v = (
            layer(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is not None:
            if self in cache:
                k, v = (torch.cat(pair, 2) for pair in zip(cache[self], (k, v), strict=True))
            cache[self] = k, v
        mixed = F.scaled_dot_product_attention(
            q,
            k,
            v,
            dropout_p=self.dropout * self.training,
            is_causal=q.shape[2] > 1,
            enable_gqa=self.grouped,
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Llama(LanguageModel):
    def __init__(
        self,
        width=64,
        depth=2,
        heads=4,
        kv_heads=2,
        hidden=176,
        vocabulary=256,
        length=32,
        dropout=0.0,
    ):
        super().__init__()
        self.vocabulary, self.length, self.head_size = vocabulary, length, width // heads
        self.tokens = nn.Embedding(vocabulary, width)
        self.blocks = Stack(
            LlamaBlock(width, heads, kv_heads, hidden, dropout) for _ in range(depth)
        )
        self.norm, self.head = RMSNorm(width), nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens, cache=None, start=0):
        """`cache` keeps keys and values. Once it holds some, pass one token at a time."""
        x, arange = self.tokens(tokens), partial(torch.arange, dtype=kit.F32, device=tokens.device)
        rates = 10000.0 ** (arange(0, self.head_size, 2) / -self.head_size)
        angles = (arange(start, start + tokens.shape[1])[:, None] * rates).repeat(1, 2)
        return self.head(
            self.norm(self.blocks(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype), cache))
        )

    def loss(self, logits, target):
        return super().loss(logits.float(), target)


class LowRank(nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.down, self.up = (
            nn.Linear(base.in_features, rank, bias=False),
            nn.Linear(rank, base.out_features, bias=False),
        )

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def adapted_llama(rank=8, **sizes):
    """A frozen Llama with low-rank adapters on its queries and values."""
    model = Llama(**sizes).requires_grad_(False)
    for block in model.blocks:
        block.q, block.v = LowRank(block.q, rank), LowRank(block.v, rank)
    return model


class BERT(Classifier):
    def __init__(self, width=64, depth=2, heads=2, vocabulary=256, length=32, dropout=0.0):
        super().__init__()
        self.tokens, self.positions = (
            nn.Embedding(vocabulary, width, padding_idx=0),
            nn.Embedding(length, width),
        )
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        layer = nn.TransformerEncoderLayer(
            width, heads, 4 * width, dropout, "gelu", batch_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens, padding):
        x = self.tokens(tokens) + self.positions(
            torch.arange(tokens.shape[1], device=tokens.device)
        )
        return self.head(self.encoder(self.norm(x), src_key_padding_mask=padding))

    def batch(self, size, normal, integers):
        vocabulary, length = self.tokens.num_embeddings, self.positions.num_embeddings
        tokens, target = integers(vocabulary, size, length), integers(vocabulary, size, length)
        padding = torch.arange(length, device=tokens.device) >= length - integers(
            length // 2, size, 1
        )
        return [tokens.masked_fill(padding, 0), padding], target.masked_fill(padding, -100)


class ViT(ImageModel):
    def __init__(self, width=64, depth=2, heads=2, pixels=32, patch=8, classes=10, dropout=0.0):
        super().__init__()
        self.pixels, self.patches = pixels, nn.Conv2d(3, width, patch, patch)
        self.summary = nn.Parameter(torch.zeros(1, width))
        self.positions = nn.Parameter(torch.zeros((pixels // patch) ** 2 + 1, width))
        self.blocks = Stack(
            AttentionBlock(width, heads, dropout, causal=False) for _ in range(depth)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images):
        x = torch.cat(
            [
                self.summary.expand(len(images), 1, -1),
                self.patches(images).flatten(2).transpose(1, 2),
            ],
            1,
        )
        return self.head(self.norm(self.blocks(x + self.positions))[:, 0])


def conv_norm(wide_in, wide_out, kernel, stride=1, groups=1, activation=None):
    return nn.Sequential(
        nn.Conv2d(wide_in, wide_out, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(wide_out),
        *([activation(inplace=True)] if activation else []),
    )


class PooledClassifier(ImageModel):
    def __init__(self, stem, blocks, width, pixels, classes, dropout):
        super().__init__()
        self.pixels, self.stem, self.blocks = pixels, stem, Stack(blocks)
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout))
        self.head = nn.Linear(width, classes)

    def forward(self, images):
        return self.head(self.pool(self.blocks(self.stem(images))))


class Bottleneck(nn.Module):
    def __init__(self, wide_in, narrow, stride):
        super().__init__()
        self.body = nn.Sequential(
            conv_norm(wide_in, narrow, 1, activation=nn.ReLU),
            conv_norm(narrow, narrow, 3, stride, activation=nn.ReLU),
            conv_norm(narrow, 4 * narrow, 1),
        )
        self.shortcut = (
            nn.Identity()
            if (wide_in, stride) == (4 * narrow, 1)
            else conv_norm(wide_in, 4 * narrow, 1, stride)
        )

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


class ResNet(PooledClassifier):
    """ResNet-50 has width 64 and depths (3, 4, 6, 3)."""

    def __init__(self, width=8, depths=(2, 1), pixels=32, classes=10, dropout=0.0):
        stem, blocks, wide = (
            nn.Sequential(conv_norm(3, width, 7, 2, activation=nn.ReLU), nn.MaxPool2d(3, 2, 1)),
            [],
            width,
        )
        for stage, depth in enumerate(depths):
            for index in range(depth):
                blocks.append(
                    Bottleneck(wide, width << stage, stride=2 if stage and not index else 1)
                )
                wide = 4 * width << stage
        super().__init__(stem, blocks, wide, pixels, classes, dropout)


class InvertedResidual(nn.Module):
    def __init__(self, wide_in, wide_out, stride):
        super().__init__()
        hidden, self.residual = 4 * wide_in, (wide_in, stride) == (wide_out, 1)
        self.body = nn.Sequential(
            conv_norm(wide_in, hidden, 1, activation=nn.Hardswish),
            conv_norm(hidden, hidden, 3, stride, hidden, nn.ReLU6),
            conv_norm(hidden, wide_out, 1),
        )

    def forward(self, x):
        return x + self.body(x) if self.residual else self.body(x)


class MobileNet(PooledClassifier):
    def __init__(self, width=8, stages=1, pixels=16, classes=10, dropout=0.0):
        blocks = [
            InvertedResidual(width << stage, step * width << stage, step)
            for stage in range(stages)
            for step in (1, 2)
        ]
        super().__init__(
            conv_norm(3, width, 3, 2, activation=nn.Hardswish),
            blocks,
            width << stages,
            pixels,
            classes,
            dropout,
        )


def double_conv(wide_in, wide_out, dropout):
    return Stack(
        nn.Sequential(
            nn.Conv2d(wide, wide_out, 3, padding=1),
            nn.GroupNorm(4, wide_out),
            nn.SiLU(),
            nn.Dropout2d(rate),
        )
        for wide, rate in ((wide_in, dropout), (wide_out, 0.0))
    )


class UNet(nn.Module):
    """Goes up by a transposed convolution, then by bilinear and nearest upsampling, in turn."""

    def __init__(self, width=8, levels=2, pixels=16, dropout=0.0):
        super().__init__()
        widths = [width << level for level in range(levels + 1)]
        self.pixels, self.pool = pixels, nn.MaxPool2d(2)
        self.down = nn.ModuleList(
            double_conv(*pair, dropout) for pair in itertools.pairwise([3, *widths])
        )
        self.grow = nn.ModuleList(
            nn.Sequential(nn.Upsample(scale_factor=2, mode=mode), nn.Conv2d(2 * wide, wide, 1))
            if mode
            else nn.ConvTranspose2d(2 * wide, wide, 2, 2)
            for wide, mode in zip(widths[-2::-1], itertools.cycle([None, "bilinear", "nearest"]))
        )
        self.up = nn.ModuleList(double_conv(2 * wide, wide, dropout) for wide in widths[-2::-1])
        self.head = nn.Conv2d(width, 3, 1)

    def forward(self, x):
        skips = []
        for block in self.down:
            skips.append(block(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.head(x)

    def batch(self, size, normal, integers):
        clean, noise = (normal(size, 3, self.pixels, self.pixels) for _ in range(2))
        return [clean + noise], noise

    def loss(self, predicted, noise):
        return F.mse_loss(predicted, noise)


class Recurrent(LanguageModel):
    def __init__(self, cell, width=32, depth=2, vocabulary=128, length=12, dropout=0.0):
        super().__init__()
        self.vocabulary, self.length = vocabulary, length
        self.tokens, self.rnn = (
            nn.Embedding(vocabulary, width),
            cell(width, width, depth, batch_first=True, dropout=dropout),
        )
        self.drop, self.head = nn.Dropout(dropout), nn.Linear(width, vocabulary)

    def forward(self, tokens):
        return self.head(self.drop(self.rnn(self.tokens(tokens))[0]))


class Recommender(nn.Module):
    """Bags of categories and dense features meet in pairwise dot products, as in DLRM."""

    def __init__(self, width=16, tables=3, rows=200, bag=4, dropout=0.0):
        super().__init__()
        self.rows, self.bag = rows, bag
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(rows, width, mode=("sum", "mean", "max")[n % 3]) for n in range(tables)
        )
        self.dense = nn.Sequential(nn.Linear(13, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.head = nn.Sequential(
            nn.Linear(width + (tables + 1) ** 2, 4 * width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(4 * width, 1),
        )

    def forward(self, features, categories):
        dense = self.dense(features)
        vectors = torch.stack(
            [dense, *(table(bags) for table, bags in zip(self.tables, categories, strict=True))], 1
        )
        return self.head(torch.cat([dense, (vectors @ vectors.mT).flatten(1)], 1)).squeeze(1)

    def batch(self, size, normal, integers):
        return [normal(size, 13), integers(self.rows, len(self.tables), size, self.bag)], integers(
            2, size
        ).float()

    def loss(self, logits, clicks):
        return F.binary_cross_entropy_with_logits(logits, clicks)


MODELS = {
    "mlp": MLP,
    "gpt": GPT,
    "llama": Llama,
    "lora": adapted_llama,
    "bert": BERT,
    "vit": ViT,
    "resnet": ResNet,
    "mobilenet": MobileNet,
    "unet": UNet,
    "lstm": partial(Recurrent, nn.LSTM),
    "gru": partial(Recurrent, nn.GRU),
    "recommender": Recommender,
}


def case_name(*parts, **options):
    """("gpt", "fp16", clip=1.0, checkpointing=True) gives gpt_fp16_clip_checkpointing."""
    return "_".join(
        [*parts, *(value if isinstance(value, str) else key for key, value in options.items())]
    )
