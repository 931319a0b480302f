import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x):
        return torch.tanh(x @ x.T)


def get_inputs():
    return [torch.randn(96, 96)]


def get_init_inputs():
    return []
