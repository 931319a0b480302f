import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x):
        step = x.abs().amax(1, keepdim=True) / 127
        return torch.round(x / step).clamp(-127, 127).to(torch.int8), step


def get_inputs():
    return [torch.randn(128, 256)]


def get_init_inputs():
    return []
