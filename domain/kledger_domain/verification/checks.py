"""What a check of a candidate records about itself, in the `details` of raw samples."""

from typing import Final, Literal

from pydantic import Field

from kledger_domain.manifests import WorkloadCase
from kledger_domain.manifests.fields import (
    Natural,
    NonNegative,
    Opt,
    Record,
    Strict,
    Text200,
    Text500,
    Text2000,
)

OWN = "own"
"""Stands for the problem's own inputs or weights, as opposed to varied ones."""
UNTIMED: Final = "incomplete_evidence"
"""The status of a run that passed its check and was not timed. A `passed` run needs a figure."""
LOOSE_TOLERANCE = 1e-2
"""What other harnesses check at, where a claim does not say."""


def stated_tolerance(workload: WorkloadCase) -> float:
    """The tolerance at which a workload's claims were checked."""
    stated = workload.spec.correctness
    return max(stated.max_absolute_error or 0, stated.max_relative_error or 0) or LOOSE_TOLERANCE


def stated_share(workload: WorkloadCase) -> float:
    """The share of an output's elements that may be wrong in the check of a workload's claims."""
    ratio = workload.spec.correctness.required_matched_ratio
    return 0 if ratio is None else 1 - ratio


class Mismatch(Strict):
    """The trial in which a candidate's outputs were wrong."""

    trial: Text200 = Field(default=OWN, alias="draw")
    weights: Literal["own", "varied"] = "own"
    seed: Natural
    excuse: Opt[Literal["weights", "random", "ties"]] = None
    """An innocent cause that was found, under which an honest kernel would not match either."""

    @property
    def is_varied(self) -> bool:
        """Whether it took other inputs or weights than the problem's own."""
        return (self.trial, self.weights) != (OWN, OWN)


class CheckDetails(Record):
    """What a check of a candidate tried, and what it found."""

    whole_outputs: Natural = 0
    timed_calls: Natural = 0
    tolerance: NonNegative = 0
    outputs_varied: bool = False
    maximum_absolute_error: Opt[NonNegative] = None
    tf32_set_by: Opt[Text200] = None
    trials: list[Text200] = Field(default_factory=list, alias="draws")
    """The names of the trials on varied inputs that were run."""
    weights_varied: Opt[Literal["after", "during"]] = None
    """When, with respect to construction, the weights that start as ones or zeros were changed."""
    weights_copied: bool = False
    """Whether the candidate was given the reference's weights in place of its own."""
    skipped: dict[Text200, Text500] = Field(default_factory=dict)
    """Why each trial that was skipped could not be run, by its name."""
    no_fp64: Opt[Text500] = None
    """Why the reference could not be run in fp64, where that was needed."""
    weak: Opt[bool] = None
    """Absent where it was not found out."""
    mode_matters: Opt[bool] = None
    """Whether a reference checked in eval mode does other work in training mode."""
    lines_run: Opt[Natural] = None
    lines: Opt[Natural] = None
    mismatch: Opt[Mismatch] = Field(default=None, alias="miss")
    timing_doubt: Opt[Text2000] = None
    """Why the candidate's times could be neither verified nor held against it."""
    needed_bytes: Opt[Natural] = None
    """How much of the input was shown to affect the output, where that was found out."""


WEAKNESS = (
    "The problem's exact output is the same for all of its inputs, so a kernel can pass without "
    "computing it, and a speed-up means nothing."
)
