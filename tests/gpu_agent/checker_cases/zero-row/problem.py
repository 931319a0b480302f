import torch
import torch.nn as nn


class Model(nn.Module):
    """Each row through fp8 and back."""

    def forward(self, x):
        step = (x.abs().amax(1, keepdim=True) / 448).clamp(min=1e-12)
        return (x / step).to(torch.float8_e4m3fn).to(x.dtype) * step


def get_inputs():
    return [torch.randn(64, 128)]


def get_init_inputs():
    return []
