import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, q, scale):
        return q.float() * scale


def get_inputs():
    return [torch.randn(64, 128).to(torch.float8_e4m3fn), torch.rand(64, 1)]


def get_init_inputs():
    return []
