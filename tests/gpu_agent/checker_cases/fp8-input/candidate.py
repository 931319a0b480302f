import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, q, scale):
        return q.float().mul_(scale)
