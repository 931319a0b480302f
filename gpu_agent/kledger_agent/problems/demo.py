"""A running log-sum-exp along one row: a small computation with a steady time.

Each step waits for the one before it. So it runs on one core and within its cache, and ends
before a busy scheduler is likely to interrupt it.
"""

import torch
from torch import nn

length = 16384


class Model(nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return torch.logcumsumexp(scores, dim=0)


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(length, 1)]


def get_init_inputs() -> list[int]:
    return []
