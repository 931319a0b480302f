"""Six GRU layers, sequence first, from a given initial state."""

import torch
from torch import nn

seq_len = 512
batch_size = 10
input_size = 128
hidden_size = 256
num_layers = 6


class Model(nn.Module):
    def __init__(self, features: int, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.GRU(features, width, depth)

    def forward(self, sequences: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        steps: torch.Tensor = self.layers(sequences, state)[0]
        return steps


def get_inputs() -> list[torch.Tensor]:
    return [
        torch.rand(seq_len, batch_size, input_size),
        torch.rand(num_layers, batch_size, hidden_size),
    ]


def get_init_inputs() -> list[int]:
    return [input_size, hidden_size, num_layers]
