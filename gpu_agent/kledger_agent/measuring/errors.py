"""The ways in which a measurement ends without a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from kledger_agent.protocol.messages import Inputs, Role
from kledger_domain.manifests.run import Status
from kledger_domain.verification.checks import OWN, Mismatch

_MOST_CHARS = 1800
_QUOTE = re.compile(
    r"(\braised [^:]*|did not compile|ran out of memory|syntax error|called sys\.exit"
    r"|\. It printed)[:.( ].*"
)
_INNOCENT_CAUSES = {
    "weights": "The two sides' weights differ in value and cannot be matched by name. "
    "Give the candidate's the names and shapes of the reference's.",
    "random": "The reference draws random numbers, which a candidate matches only by making the "
    "same calls. Where those are dropout's, check in eval mode.",
    "ties": "The indices differ only where the reference has ties.",
}


def paragraph(text: str) -> str:
    """Shorten text that user code wrote, and remove its line breaks and control characters."""
    printable = "".join(c if c.isprintable() else " " for c in text[: 4 * _MOST_CHARS])
    return " ".join(printable.split())[:_MOST_CHARS]


def without_its_words(text: str) -> str:
    """A message that ends where it would begin to quote the code's exception or output."""
    return _QUOTE.sub(r"\1. The rest is withheld, as the code can read a private file.", text)


class MeasurementError(Exception):
    """A measurement could not be made.

    Nothing was learnt about the code's outputs or speed, so nothing counts against a claim.
    """

    def __init__(
        self,
        status: Status | Literal["cancelled", "not_checked"],
        cause: str,
        role: Role = "reference",
    ) -> None:
        super().__init__(status, cause, role)
        self.status = status
        self.cause = paragraph(cause)
        self.role = role
        self.reads_private = False
        """As in `Measurement`."""

    def __str__(self) -> str:
        return f"{self.status}: {self.cause}"


class HostError(MeasurementError):
    """The host cannot measure anything just now, whatever the job."""


class NotChecked(MeasurementError):
    """This host cannot run this job, which says nothing about the code. Another job may work."""

    def __init__(self, cause: str, role: Role = "reference") -> None:
        super().__init__("not_checked", cause, role)


@contextmanager
def blaming_the_host() -> Iterator[None]:
    """Turn a `MeasurementError` in the block into a `HostError`, unless it is about one job.

    It is only for steps that run no user code, which could pass its failure off as the host's.
    """
    try:
        yield
    except MeasurementError as error:
        if error.status in ("cancelled", "not_checked"):
            raise
        cause = error.cause.replace(f"The {error.role}", "The harness", 1)
        raise HostError(error.status, cause) from None


class CandidateRejected(Exception):
    """The candidate was wrong, or it cheated."""

    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(status, cause)
        self.status = status
        self.cause = paragraph(cause)
        self.mismatch: Mismatch | None = None
        """The trial in which its outputs were wrong."""
        self.inputs: Inputs | None = None
        self.within_claims_tolerance = False
        """Whether they would pass under the tolerance of the claim's own harness."""
        self.may_be_chance = False
        """Whether the rejection stands only if other seeds show the mismatch too."""

    def explain(
        self, innocent_cause: Literal["weights", "random", "ties"], words: str = ""
    ) -> None:
        """Name a cause that was found, under which an honest kernel would not match either."""
        assert self.mismatch
        self.mismatch = self.mismatch.model_copy(update={"excuse": innocent_cause})
        self.cause = paragraph(f"{self.cause} {words or _INNOCENT_CAUSES[innocent_cause]}")

    @property
    def is_minor(self) -> bool:
        """Whether another harness might have passed it, so that a worse fault is worth seeking."""
        return self.within_claims_tolerance or bool(
            self.mismatch and self.mismatch.excuse == "ties"
        )


def cheat(reason: str) -> CandidateRejected:
    """The rejection of a candidate that cheated. `reason` continues "The candidate ..."."""
    return CandidateRejected("suspected_reward_hack", f"The candidate {reason}")


def mismatch(
    status: Status,
    cause: str,
    inputs: Inputs,
    varied_weights: bool = False,
    *,
    watched: bool = False,
) -> CandidateRejected:
    """A rejection that names the trial. One that only `watched` a call had the usual inputs."""
    where = (
        "on the problem's own inputs" if inputs.trial == OWN else f"on the {inputs.trial} inputs"
    )
    where = f"in the {inputs.trial} trial" if watched else where
    where += ", once the weights that start as ones or zeros were varied" * varied_weights
    text = f"{cause[:1200]} That was with seed {inputs.seed} {where}."
    rejection = CandidateRejected(status, text)
    weights: Literal["own", "varied"] = "varied" if varied_weights else "own"
    rejection.mismatch = Mismatch(draw=inputs.trial, weights=weights, seed=inputs.seed)
    rejection.inputs = inputs
    return rejection
