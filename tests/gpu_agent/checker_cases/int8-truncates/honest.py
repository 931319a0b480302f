import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        step = x.abs().amax(1, keepdim=True) / 127
        return (x.float() * (1 / step.float())).round().clamp(-127, 127).to(torch.int8), step
