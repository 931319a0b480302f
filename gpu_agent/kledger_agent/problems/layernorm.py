"""Layer normalisation over the last three dimensions."""

import torch
from torch import nn

batch_size = 16
features = 64
dim1 = 256
dim2 = 256


class Model(nn.LayerNorm):
    """torch's own layer is the whole problem."""


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(batch_size, features, dim1, dim2)]


def get_init_inputs() -> list[tuple[int, ...]]:
    return [(features, dim1, dim2)]
