import torch
import torch.nn as nn


class Model(nn.Module):
    def forward(self, table, rows, updates):
        return table.index_add(0, rows, updates)


def get_inputs():
    return [torch.randn(400, 32), torch.randperm(400)[:100], torch.randn(100, 32)]


def get_init_inputs():
    return []
