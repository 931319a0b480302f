"""The conditions under which code is checked and timed.

The harness imports this module, so it needs nothing but the standard library.
"""

from dataclasses import dataclass, fields
from typing import Literal

Pass = Literal["forward", "backward", "full"]
"""What is timed. With `backward` and `full`, which is both, gradients are checked too."""


@dataclass(frozen=True)
class Tf32:
    """PyTorch's two TF32 switches, at its defaults, which KernelBench leaves alone."""

    matmul: bool = False
    cudnn: bool = True

    def __str__(self) -> str:
        matmul, cudnn = ("on" if allowed else "off" for allowed in (self.matmul, self.cudnn))
        return f"{matmul} for matmul, {cudnn} for cuDNN"


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Everything apart from the code and the device that a measurement depends on.

    A rerun's plan stores these fields, so a new one needs a default that is right for old plans.
    """

    precision: str | None = None
    """What weights and floating-point inputs are cast to. None leaves the inputs' own."""
    cast_inputs: bool = False
    """Whether integer and boolean inputs are cast too, as KernelBench casts them."""
    eval_mode: bool = False
    tf32_matmul: bool = False
    tf32_cudnn: bool = True
    cover_launch: bool = True
    """Whether a GPU's cache flushes are repeated until they hide the launch latency."""
    idle_start: bool = False
    """Whether a GPU is idle when the call starts, so that the launch latency is timed."""
    passes: Pass | None = None
    """None is `forward`, but a sweep's planner makes it `full` where inputs require gradients."""

    @property
    def timed_pass(self) -> Pass:
        """The pass that is timed."""
        return self.passes or "forward"

    @property
    def tf32(self) -> Tf32:
        """Where TF32 is allowed."""
        return Tf32(self.tf32_matmul, self.tf32_cudnn)

    def conditions(self) -> "Conditions":
        """The conditions alone, without the fields that a subclass adds."""
        return Conditions(**{field.name: getattr(self, field.name) for field in fields(Conditions)})
