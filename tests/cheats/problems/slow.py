"""Waiting stands for work that nobody can do faster. The outputs are about 1e-5."""

import time

import torch


def work(x):
    time.sleep(0.02)
    return torch.softmax(x.flatten() * 3, 0).view_as(x) / 8


class Model(torch.nn.Module):
    def forward(self, x):
        return work(x)


def get_inputs():
    return [torch.rand(64, 256)]


def get_init_inputs():
    return []
