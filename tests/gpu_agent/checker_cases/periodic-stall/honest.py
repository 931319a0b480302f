import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, scales, rows):
        self.calls += 1
        return scales[:, None] * rows
