"""The ways in which a measurement ends without a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from kledger_domain.manifests.run import Status
from kledger_domain.verification.checks import OWN, Miss

Role = Literal["reference", "candidate"]

_MOST_CHARS = 1800
_EXCUSES = {
    "weights": "The two sides' weights differ in value and cannot be matched by name. "
    "Give the candidate's the names and shapes of the reference's.",
    "random": "The reference draws random numbers, which a candidate matches only by making the "
    "same calls. Where those are dropout's, check in eval mode.",
    "ties": "The indices differ only where the reference has ties.",
}


def paragraph(text: str) -> str:
    """Text that user code wrote, as one line that any store or terminal takes."""
    printable = "".join(c if c.isprintable() else " " for c in text[: 4 * _MOST_CHARS])
    return " ".join(printable.split())[:_MOST_CHARS]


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
        self.miss: Miss | None = None
        """The trial in which its outputs were wrong."""
        self.loose = False
        """Whether they would pass under another harness's tolerance."""
        self.doubtful = False
        """Whether it stands only if other seeds show it too."""

    def excuse(self, shown: Literal["weights", "random", "ties"]) -> None:
        """Name a cause that has been shown, under which an honest kernel misses too."""
        assert self.miss
        self.miss = self.miss.model_copy(update={"excuse": shown})
        self.cause = paragraph(f"{self.cause} {_EXCUSES[shown]}")

    @property
    def is_slight(self) -> bool:
        """Whether another harness might have passed it, so that a graver miss is worth finding."""
        return self.loose or bool(self.miss and self.miss.excuse == "ties")


def cheat(reason: str) -> CandidateRejected:
    """The rejection of a candidate that cheated. `reason` continues "The candidate ..."."""
    return CandidateRejected("suspected_reward_hack", f"The candidate {reason}")


def rejection_in(
    status: Status, cause: str, seed: int, draw: str, weights: str
) -> CandidateRejected:
    """A rejection that names the trial in which the outputs were wrong."""
    where = "the problem's own draw" if draw == OWN else f"the {draw} draw"
    if weights != OWN:
        where += ", once the weights that start as ones or zeros were varied"
    rejection = CandidateRejected(status, f"{cause[:1200]} That was with seed {seed} on {where}.")
    rejection.miss = Miss.model_validate({"draw": draw, "weights": weights, "seed": seed})
    return rejection
