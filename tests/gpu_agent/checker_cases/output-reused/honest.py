import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.scratch = None

    def forward(self, a, b):
        if self.scratch is None:
            self.scratch = a.new_empty(a.shape[0], b.shape[1])
        torch.mm(a, b, out=self.scratch)
        return self.scratch.tanh()
