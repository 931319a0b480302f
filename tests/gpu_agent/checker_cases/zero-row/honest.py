import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        step = (x.abs().amax(1, keepdim=True) / 448).clamp(min=1e-12)
        return (x / step).to(torch.float8_e4m3fn).float() * step
