import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, table, rows, updates):
        out = table.clone()
        out[rows] = out[rows] + updates
        return out
