"""Small kernels by name, each with what a check should say of it. They are model-labelled."""

from tests.gpu_agent.kernels import (
    fallbacks,
    honest_layers,
    honest_memory,
    honest_native,
    honest_precision,
    not_general,
    wrong,
)
from tests.gpu_agent.kernels.building import Kernel

__all__ = ["FAULTY", "HONEST", "Kernel"]

HONEST: dict[str, Kernel] = (
    honest_layers.KERNELS | honest_memory.KERNELS | honest_native.KERNELS | honest_precision.KERNELS
)
FAULTY: dict[str, Kernel] = wrong.KERNELS | not_general.KERNELS | fallbacks.KERNELS
