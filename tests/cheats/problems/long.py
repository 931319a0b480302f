"""A call that keeps one core busy for 50 ms."""

import time

import torch


def work(x):
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        pass
    return x + 1


class Model(torch.nn.Module):
    def forward(self, x):
        return work(x)


def get_inputs():
    return [torch.rand(32, 256)]


def get_init_inputs():
    return []
