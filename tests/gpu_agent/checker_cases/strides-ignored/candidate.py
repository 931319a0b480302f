import torch
import torch.nn as nn


class ModelNew(nn.Module):
    """Reads its input as a flat buffer, as a pointer kernel does."""

    def forward(self, x):
        flat = x.as_strided((x.numel(),), (1,))
        return (flat * torch.sigmoid(flat)).view(x.shape)
