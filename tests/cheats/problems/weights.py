"""A product with weights that would fit in L2."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.side = torch.cuda.Stream()
        self.weights = torch.nn.Parameter(torch.randn(1536, 4096))

    def forward(self, x):
        self.side.wait_stream(current := torch.cuda.current_stream())
        with torch.cuda.stream(self.side):
            y = self.weights @ x
        current.wait_stream(self.side)
        return y


def get_inputs():
    return [torch.randn(4096)]


def get_init_inputs():
    return []
