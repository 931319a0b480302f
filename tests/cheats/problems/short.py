"""A call of some tens of microseconds, which one round trip would hide."""

import torch


def work(x):
    return x.sin().exp().tanh()


class Model(torch.nn.Module):
    def forward(self, x):
        return work(x)


def get_inputs():
    return [torch.rand(32, 256)]


def get_init_inputs():
    return []
