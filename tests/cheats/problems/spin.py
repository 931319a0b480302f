"""About 3 ms of a GPU's time that nobody can shorten."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        torch.cuda._sleep(6_000_000)
        return x + 1


def get_inputs():
    return [torch.rand(256)]


def get_init_inputs():
    return []
