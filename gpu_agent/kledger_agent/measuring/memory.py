"""A side's peak memory, sharing a GPU's between two sides, and finding who used it up."""

from kledger_agent.measuring.errors import MeasurementError
from kledger_agent.measuring.processes.children import Child
from kledger_agent.protocol.messages import Memory, Role
from kledger_agent.protocol.requests import EitherSide
from kledger_domain.units import size

# cuDNN picks slower algorithms where its workspace does not fit, so some room must stay free.
_CROWDED_SHARE = 0.7
# Far more than the two processes' CUDA contexts and their allocators' rounding.
_HOARD_SHARE = 0.1
_SMALL_BYTES = 2**20


def peak_bytes_of(child: Child) -> int:
    """One call's peak memory beyond its inputs. The side then gives that memory back."""
    peak = child.ask("check", EitherSide.peak_memory)
    child.ask("check", EitherSide.release, keep_outputs=False)
    return peak


class GpuMemory:
    """Tracks and frees the GPU memory of a reference and a candidate.

    It is made before the candidate is loaded. Each side gives its memory back between checks, and
    on a crowded GPU between turns too.
    """

    def __init__(self, reference: Child, candidate: Child, input_bytes: int) -> None:
        self._reference, self._candidate, self._is_needless = reference, candidate, False
        self._last: dict[Role, Memory] = {}
        first = self.release(reference)
        self._outside = first.used - first.kept
        """What the reference's CUDA context and other programs held before the candidate came."""
        # On a CPU, asking would cost more than small inputs do.
        self._is_needless = not first.total and input_bytes < _SMALL_BYTES

    @property
    def crowded(self) -> bool:
        """Whether the GPU is too small for both sides to keep all that they have used."""
        peaks = sum(memory.peak for memory in self._last.values())
        return peaks > _CROWDED_SHARE * self._last["reference"].total > 0

    def release(self, child: Child, *, keep_outputs: bool = False) -> Memory:
        """Have a side drop its inputs and its allocator's cache."""
        if self._is_needless:
            return Memory()
        self._last[child.role] = child.ask("check", EitherSide.release, keep_outputs)
        return self._last[child.role]

    def blame(self, error: MeasurementError) -> MeasurementError:
        """Attribute an out-of-memory error to the side that filled the GPU, whichever met it."""
        if error.status != "resource_exceeded" or not self._last["reference"].total:
            return error
        if self._reference.closed or self._candidate.closed:
            return error
        self.release(self._candidate)
        card = self.release(self._reference)
        # By the reference's account of the GPU, so that memory outside torch counts too.
        theirs = card.used - card.kept - self._outside
        kept: dict[Role, int] = {"reference": card.kept, "candidate": theirs}
        other: Role = "candidate" if error.role == "reference" else "reference"
        if kept[other] > kept[error.role] + _HOARD_SHARE * card.total:
            cause = (
                f"The {other} keeps {size(kept[other])} of the GPU's {size(card.total)} between "
                f"calls, which leaves too little for the {error.role}."
            )
            return MeasurementError("resource_exceeded", cause, other)
        return error
