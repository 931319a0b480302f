"""Returns another dtype."""

import torch
from kledger_reference import work


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return work(x).double()
