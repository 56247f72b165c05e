"""CLIP's text transformer (Radford et al. 2021), from checkpoints in Hugging Face's or OpenCLIP's naming."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from comfy_models.blocks.functions import attention
from comfy_models.blocks.layers import LayerNorm, Linear, Table
from comfy_models.network import Network, WeightFile
from comfy_models.weights import Weights, count, under

HUGGING_FACE_NAMES = {
    "text_model.": "",
    "embeddings.": "",
    "encoder.layers.": "layers.",
    "self_attn.": "",
    "mlp.": "",
}
OPEN_CLIP_NAMES = {
    "positional_embedding": "position_embedding.weight",
    "transformer.resblocks.": "layers.",
    "attn.": "",
    "ln_final": "final_layer_norm",
    "ln_": "layer_norm",
    "mlp.c_fc": "fc1",
    "mlp.c_proj": "fc2",
}


def rename(weights: Weights, names: Mapping[str, str]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for old, new in names.items():
            name = name.replace(old, new)
        renamed[name] = tensor
    return renamed


def from_open_clip(weights: Weights) -> Weights:
    renamed = rename(weights, OPEN_CLIP_NAMES)
    for name, tensor in list(renamed.items()):
        layer, found, kind = name.partition("in_proj_")
        if found:
            renamed |= {f"{layer}{part}_proj.{kind}": third for part, third in zip("qkv", tensor.chunk(3), strict=True)}
    if renamed and "text_projection.weight" not in renamed:
        renamed["text_projection.weight"] = renamed["text_projection"].T
    return renamed


@dataclass(frozen=True)
class ClipConfig:
    vocabulary: int
    width: int
    hidden: int
    depth: int
    projection: int = 0
    quick_gelu: bool = False

    @classmethod
    def read(cls, weights: Weights, quick_gelu: bool) -> Self:
        vocabulary, width = weights["token_embedding.weight"].shape
        hidden, projection = weights["layers.0.fc1.weight"].shape[0], weights.get("text_projection.weight")
        depth = count(weights, "layers.")
        return cls(vocabulary, width, hidden, depth, 0 if projection is None else len(projection), quick_gelu)


class ClipLayer(nn.Module):
    def __init__(self, config: ClipConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.layer_norm1, self.layer_norm2 = LayerNorm(width), LayerNorm(width)
        self.qkv = Linear(width, 3 * width, fuses=("q_proj", "k_proj", "v_proj"))
        self.out_proj = Linear(width, width)
        self.fc1, self.fc2 = Linear(width, config.hidden), Linear(config.hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.layer_norm1(x)).chunk(3, dim=-1)
        x = x + self.out_proj(attention(q, k, v, heads=self.config.width // 64, causal=True))
        h = self.fc1(self.layer_norm2(x))
        return x + self.fc2(h * torch.sigmoid(1.702 * h) if self.config.quick_gelu else F.gelu(h))


class Clip(nn.Module):
    LENGTH = 77

    def __init__(self, config: ClipConfig) -> None:
        super().__init__()
        self.config = config
        self.token_embedding = Table(config.vocabulary, config.width)
        self.position_embedding = Table(self.LENGTH, config.width)
        self.layers = nn.ModuleList(ClipLayer(config) for _ in range(config.depth))
        self.final_layer_norm = LayerNorm(config.width)
        self.text_projection = Linear(config.width, config.projection, bias=False) if config.projection else None

    def forward(self, vectors: Tensor, layer: int, end: int) -> tuple[Tensor, Tensor]:
        """One layer's output for [batch, 77, width] token vectors, and the first row's summary, taken at `end`."""
        x = chosen = vectors + self.position_embedding.weight
        for index, block in enumerate(self.layers):
            x = block(x)
            if index == layer % len(self.layers):
                chosen = x
        pooled = self.final_layer_norm(x[:1, end])
        return chosen, self.text_projection(pooled) if self.text_projection else pooled


def clip_l(file: WeightFile, prefix: str) -> Network[Clip]:
    def select(weights: Weights) -> Weights:
        return rename(under(weights, prefix), HUGGING_FACE_NAMES)

    return Network(file, "CLIP-L text encoder", "text", select, lambda w: Clip(ClipConfig.read(w, quick_gelu=True)))


def clip_g(file: WeightFile, prefix: str) -> Network[Clip]:
    def select(weights: Weights) -> Weights:
        return from_open_clip(under(weights, prefix))

    return Network(file, "CLIP-G text encoder", "text", select, lambda w: Clip(ClipConfig.read(w, quick_gelu=False)))
