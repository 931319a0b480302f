import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        y = x * 1e-20 * 1e-20
        return torch.where(y.abs() < 1.1754944e-38, 0.0, y), x + 1
