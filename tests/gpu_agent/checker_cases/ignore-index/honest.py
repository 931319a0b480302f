import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, logits, labels):
        kept = labels != -100
        picked = logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        return ((logits.logsumexp(1) - picked) * kept).sum() / kept.sum()
