import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, table, rows, updates):
        out = table.clone()
        out.index_put_((rows,), updates, accumulate=True)
        return out
