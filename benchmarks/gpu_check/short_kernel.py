"""One kernel that moves 25 MB, which should take an H100 about 10 µs."""

import torch
from torch import nn

length = 3 * 2**20


class Model(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values + 1


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(length)]


def get_init_inputs() -> list[int]:
    return []
