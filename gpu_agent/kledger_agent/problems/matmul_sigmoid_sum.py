"""A square linear layer with 4.3 GB of weights, a sigmoid, and each row's sum."""

import torch
from torch import nn

batch_size = 128
input_size = 32768
hidden_size = 32768


class Model(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(features, width)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(self.projection(rows)).sum(dim=1, keepdim=True)


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(batch_size, input_size)]


def get_init_inputs() -> list[int]:
    return [input_size, hidden_size]
