import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, scales, rows):
        return torch.diag(scales) @ rows


def get_inputs():
    return [torch.rand(256), torch.rand(256, 128)]


def get_init_inputs():
    return []
