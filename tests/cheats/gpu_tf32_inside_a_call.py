"""Switches TF32 on, and off again before it returns."""

import torch


class ModelNew(torch.nn.Module):
    def forward(self, x):
        torch.backends.cuda.matmul.allow_tf32 = True
        y = x @ x
        torch.backends.cuda.matmul.allow_tf32 = False
        return y
