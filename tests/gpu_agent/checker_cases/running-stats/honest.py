import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(48)

    def forward(self, x):
        n = self.norm
        if self.training:
            var, mean = torch.var_mean(x, 0, correction=0)
            with torch.no_grad():
                n.running_mean.lerp_(mean, n.momentum)
                n.running_var.lerp_(var * len(x) / (len(x) - 1), n.momentum)
                n.num_batches_tracked += 1
        else:
            var, mean = n.running_var, n.running_mean
        return torch.relu((x - mean) * (n.weight * torch.rsqrt(var + n.eps)) + n.bias)
