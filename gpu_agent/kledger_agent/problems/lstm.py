"""Six LSTM layers from random initial states, and a linear layer on the last step."""

import torch
from torch import nn

batch_size = 10
sequence_length = 512
input_size = 128
hidden_size = 256
num_layers = 6
output_size = 10
dropout = 0.0


class Model(nn.Module):
    def __init__(self, features: int, width: int, depth: int, classes: int, drop: float) -> None:
        super().__init__()
        self.layers = nn.LSTM(features, width, depth, batch_first=True, dropout=drop)
        self.head = nn.Linear(width, classes)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        shape = (self.layers.num_layers, len(sequences), self.layers.hidden_size)
        hidden = torch.randn(shape, device=sequences.device)
        cell = torch.randn(shape, device=sequences.device)
        steps = self.layers(sequences, (hidden, cell))[0]
        scores: torch.Tensor = self.head(steps[:, -1, :])
        return scores


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(batch_size, sequence_length, input_size)]


def get_init_inputs() -> list[float]:
    return [input_size, hidden_size, num_layers, output_size, dropout]
