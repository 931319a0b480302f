import torch
import torch.nn as nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.norm(x) * self.scale


def get_inputs():
    return [torch.randn(32, 64)]


def get_init_inputs():
    return []
