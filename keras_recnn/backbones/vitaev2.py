"""ViTAEv2-S (Zhang et al. 2022), with the names of its authors' checkpoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import layers

from ..base import Tensor
from ..layers import Linear, PatchConv, SelfAttention
from .checkpoints import batch_norm, layer_norm, normalised_input


class _Stage(NamedTuple):
    branch_width: int
    width: int
    window: int | None
    dilations: int
    reduction_heads: int
    reduction_groups: int
    cells: int
    heads: int
    groups: int


_STAGES = (
    _Stage(64, 64, 7, 4, 1, 1, 2, 1, 1),
    _Stage(64, 128, 7, 3, 1, 16, 2, 2, 32),
    _Stage(128, 256, None, 2, 2, 32, 8, 4, 64),
    _Stage(256, 512, None, 2, 4, 64, 2, 8, 128),
)


def build(size: int, bands: int, norm: str, taps: Sequence[str]) -> tuple[Tensor, list[Tensor]]:
    images, x = normalised_input(size)
    drop_rates, maps = iter(np.linspace(0, 0.1, sum(s.cells for s in _STAGES)).tolist()), []
    for index, stage in enumerate(_STAGES):
        x = _reduction_cell(x, f"layers.{index}.RC", stage, index == 0, norm)
        for cell in range(stage.cells):
            name = f"layers.{index}.NC.{cell}"
            x = _normal_cell(x, name, stage, next(drop_rates), norm)
            if f"{name}.out" in taps:
                maps.append(x)
    return images, maps or [x]


def _reduction_cell(x: Tensor, name: str, stage: _Stage, first: bool, norm: str) -> Tensor:
    kernel_size, stride = (7, 4) if first else (3, 2)
    pyramid = [
        PatchConv(stage.branch_width, kernel_size, stride, i + 1, name=f"{name}.PRM.convs.{i}.0")(x)
        for i in range(stage.dilations)
    ]
    y = layers.Activation("gelu", name=f"{name}.gelu")(layers.Concatenate()(pyramid))
    y = layer_norm(1e-5, f"{name}.attn.norm1")(y)
    y = SelfAttention(
        stage.width, stage.reduction_heads, stage.window, not stage.window, name=f"{name}.attn.attn"
    )(y)
    widths = (stage.branch_width, stage.branch_width, stage.width)
    local = _local(x, name, widths, (2, stride // 2, 1), stage.reduction_groups, norm)
    x = layers.Add(name=f"{name}.mixed")([y, local])
    return layers.Add(name=f"{name}.out")([x, _mlp(x, f"{name}.attn", 1, 1e-5)])


def _normal_cell(x: Tensor, name: str, stage: _Stage, drop_rate: float, norm: str) -> Tensor:
    def dropped(branch: Tensor) -> Tensor:
        return layers.Dropout(drop_rate, (None, 1, 1, 1))(branch)

    y = layer_norm(1e-6, f"{name}.norm1")(x)
    y = SelfAttention(stage.width, stage.heads, stage.window, name=f"{name}.attn")(y)
    widths = (4 * stage.width, stage.width, stage.width)
    local = _local(x, name, widths, (1, 1, 1), stage.groups, norm)
    x = layers.Add(name=f"{name}.mixed")([x, dropped(y), dropped(local)])
    return layers.Add(name=f"{name}.out")([x, dropped(_mlp(x, name, 4, 1e-6))])


def _local(
    x: Tensor, name: str, widths: Sequence[int], strides: Sequence[int], groups: int, norm: str
) -> Tensor:
    for place, width, stride in zip((0, 3, 6), widths, strides, strict=True):
        x = PatchConv(width, 3, stride, groups=groups, name=f"{name}.PCM.{place}")(x)
        if place < 6:
            x = batch_norm(norm, f"{name}.PCM.{place + 1}")(x)
            x = layers.Activation("silu", name=f"{name}.PCM.{place + 2}")(x)
    return x


def _mlp(x: Tensor, name: str, expansion: int, epsilon: float) -> Tensor:
    y = layer_norm(epsilon, f"{name}.norm2")(x)
    y = Linear(expansion * x.shape[-1], gelu=True, name=f"{name}.mlp.fc1")(y)
    return Linear(x.shape[-1], name=f"{name}.mlp.fc2")(y)
