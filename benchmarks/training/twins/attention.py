"""Transformers, with PyTorch's fused attention."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width, heads, is_causal=True, gelu="tanh"):
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.gather = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.gather(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=self.is_causal)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, vocab, context, width, heads, layers):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab, width), nn.Parameter(torch.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab))

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions))


class VisionTransformer(nn.Module):
    def __init__(self, side, patch, width, heads, layers, classes):
        super().__init__()
        self.embedding = nn.Conv2d(3, width, patch, stride=patch)
        self.class_token = nn.Parameter(0.02 * torch.randn(width))
        self.positions = nn.Parameter(0.02 * torch.randn(1 + (side // patch) ** 2, width))
        self.stack = nn.Sequential(*(Block(width, heads, is_causal=False, gelu="none") for _ in range(layers)))
        self.final_norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, classes)

    def forward(self, images):
        patches = self.embedding(images).permute(0, 2, 3, 1).flatten(1, 2)
        class_tokens = self.class_token.expand(len(images), 1, -1)
        tokens = self.stack(torch.cat([class_tokens, patches], 1) + self.positions)
        return self.classifier(self.final_norm(tokens[:, 0]))


def rotated(heads, cos, sin):
    x, y = heads.chunk(2, 3)
    return torch.cat([x * cos - y * sin, x * sin + y * cos], 3)


class DecoderLayer(nn.Module):
    def __init__(self, width, heads, hidden):
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.expand = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.shrink = nn.Linear(hidden, width, bias=False)

    def attend(self, x, rotation):
        queries, keys, values = (
            projection(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        queries, keys = rotated(queries, *rotation), rotated(keys, *rotation)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def forward(self, x, rotation):
        attended = x + self.attend(self.attention_norm(x), rotation)
        normed = self.mlp_norm(attended)
        return attended + self.shrink(functional.silu(self.gate(normed)) * self.expand(normed))


class Llama(nn.Module):
    def __init__(self, vocab, width, heads, hidden, layers):
        super().__init__()
        self.embedding = nn.Embedding(vocab, width)
        self.stack = nn.ModuleList(DecoderLayer(width, heads, hidden) for _ in range(layers))
        self.final_norm = nn.RMSNorm(width)
        self.decoder = nn.Linear(width, vocab, bias=False)
        size = width // heads
        self.frequencies = nn.Buffer(10000 ** -(torch.arange(0, size, 2) / size))

    def forward(self, tokens):
        phases = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * self.frequencies
        rotation, stream = (phases.cos(), phases.sin()), self.embedding(tokens)
        for layer in self.stack:
            stream = layer(stream, rotation)
        return self.decoder(self.final_norm(stream))
