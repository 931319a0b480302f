"""A 3D convolution, then per channel: scale, tanh, scale again, sigmoid."""

import torch
from torch import nn

batch_size = 128
in_channels = 3
depth = 16
height = 64
width = 64
out_channels = 16
kernel_size = 3
scaling_factor = 2
"""The published workload names it, though nothing is computed from it."""


class Model(nn.Module):
    def __init__(
        self, channels: int, filters: int, kernel: int, _factor: int, scales: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv3d(channels, filters, kernel)
        self.inner_scale = nn.Parameter(torch.randn(scales))
        self.outer_scale = nn.Parameter(torch.randn(scales))

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(
            torch.tanh(self.convolution(volumes) * self.inner_scale) * self.outer_scale
        )


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(batch_size, in_channels, depth, height, width)]


def get_init_inputs() -> list[object]:
    return [in_channels, out_channels, kernel_size, scaling_factor, (out_channels, 1, 1, 1)]
