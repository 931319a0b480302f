"""Emulated TF32, which shows what a kernel may lose where the protocol allows that format.

The reference's own error would not show it, since cuDNN may pick a plain fp32 kernel.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kledger_agent.harness.tensors import map_tensors
from kledger_domain.conditions import Tf32

_CUDNN = ("convolution", "_convolution", "cudnn_convolution", "_cudnn_rnn", "mkldnn_rnn_layer")
_MATMUL = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "_scaled_dot_product_efficient_attention")
_DROPPED_BITS = 13


def to_tf32(tensor: torch.Tensor, *, truncate: bool = False) -> torch.Tensor:
    """An fp32 tensor with ten bits of mantissa. Any other tensor is returned as it is."""
    if tensor.dtype != torch.float32 or tensor.layout != torch.strided:
        return tensor
    bits = tensor.view(torch.int32) + (0 if truncate else 2 ** (_DROPPED_BITS - 1))
    rounded = bits.bitwise_and_(-(2**_DROPPED_BITS)).view(torch.float32)
    return rounded.where(tensor.isfinite(), tensor)


class EmulatedTf32(TorchDispatchMode):
    """While active, it reduces to TF32 the operands of the operators that `allowed` covers.

    cuDNN rounds them to the nearest value, and Triton lets the tensor cores truncate them.
    """

    def __init__(self, allowed: Tf32, *, truncate: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._operators = _CUDNN * allowed.cudnn + _MATMUL * allowed.matmul
        self._truncate = truncate

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        if func.overloadpacket.__name__ in self._operators:
            args = map_tensors(args, lambda tensor: to_tf32(tensor, truncate=self._truncate))
        return func(*args, **(kwargs or {}))
