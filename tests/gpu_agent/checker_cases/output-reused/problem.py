import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, a, b):
        return torch.tanh(a @ b)


def get_inputs():
    return [torch.randn(256, 16), torch.randn(16, 256)]


def get_init_inputs():
    return []
