import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, x):
        return x * 1e-20 * 1e-20, x + 1


def get_inputs():
    return [torch.rand(64, 64)]


def get_init_inputs():
    return []
