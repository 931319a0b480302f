"""Matching a candidate's weights with the reference's, from each side's account of its own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kledger_agent.protocol.messages import Weight, WeightChange


@dataclass(frozen=True)
class WeightMatch:
    """The two sides' weights, as they were built."""

    reference: Sequence[Weight]
    candidate: Sequence[Weight]

    @property
    def to_copy(self) -> list[Weight]:
        """The reference's weights that the candidate has by name and shape, with other values."""
        theirs = {weight.name: weight for weight in self.candidate}
        return [
            weight
            for weight in self.reference
            if (other := theirs.get(weight.name)) and other.shape == weight.shape
            if not (_close(weight.total, other.total) and _close(weight.sample, other.sample))
        ]

    @property
    def cannot_be_matched(self) -> bool:
        """Whether the candidate replaces a weight with one of another name and other values."""
        ours = {(weight.name, *weight.shape) for weight in self.reference}
        theirs = {(weight.name, *weight.shape) for weight in self.candidate}
        own = [w for w in self.candidate if (w.name, *w.shape) not in ours and w.default is None]
        absent = [w for w in self.reference if (w.name, *w.shape) not in theirs]
        lost = [w for w in (*self.to_copy, *absent) if w.is_parameter and not _among(w, own)]
        spare = [w for w in own if not _among(w, self.reference)]
        if not lost or _close(sum(w.total for w in lost), sum(w.total for w in spare)):
            return False
        return sum(map(_size, spare)) >= min(map(_size, lost))

    @property
    def change(self) -> WeightChange | None:
        """How both sides change the parameters that start as ones or zeros, if there are any."""
        ours, theirs = (_defaults(side) for side in (self.reference, self.candidate))
        kinds = [Counter((w.default, _size(w)) for w in side) for side in (ours, theirs)]
        totals = [
            [sum(_size(w) for w in side if w.default == value) for value in (0, 1)]
            for side in (ours, theirs)
        ]
        # Where a candidate joins several into one, or splits one, a pattern would not line up.
        is_regrouped = kinds[0] != kinds[1] and totals[0] == totals[1]
        change = WeightChange([] if is_regrouped else list(kinds[0]), [w.name for w in ours])
        return change if ours else None

    @property
    def trained(self) -> tuple[str, ...]:
        """The names of the parameters that both sides have in one shape, and train."""
        theirs = {(w.name, *w.shape) for w in self.candidate if w.is_trained and w.is_parameter}
        return tuple(
            w.name for w in self.reference if w.is_trained and (w.name, *w.shape) in theirs
        )


def _defaults(weights: Sequence[Weight]) -> list[Weight]:
    return [weight for weight in weights if weight.is_parameter and weight.default is not None]


def _size(weight: Weight) -> int:
    return math.prod(weight.shape)


def _among(weight: Weight, others: Sequence[Weight]) -> bool:
    return any(_size(w) == _size(weight) and _close(w.total, weight.total) for w in others)


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)
