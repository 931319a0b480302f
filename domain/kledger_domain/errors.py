"""Expected failures: what was wrong, where, and what to do about it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum


class ErrorCode(StrEnum):
    """The kinds of refusal, which the API gives as a user error's `code`."""

    INVALID = "INVALID"
    NOT_FOUND = "NOT_FOUND"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    FORBIDDEN = "FORBIDDEN"
    DIGEST_MISMATCH = "DIGEST_MISMATCH"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    CONFLICT = "CONFLICT"
    SOURCE_UNAVAILABLE = "SOURCE_UNAVAILABLE"
    APPROVAL_REQUIRED = "APPROVAL_REQUIRED"


class Refusal(Exception):
    """The input or request was refused, and nothing was changed."""

    def __init__(self, code: ErrorCode, message: str, field: Sequence[str | int] = ()) -> None:
        super().__init__(code, message, field)
        self.code = code
        self.message = message
        self.field = tuple(str(part) for part in field)

    def under(self, *parents: str | int) -> "Refusal":
        """A copy of the refusal with `parents` put in front of its field's path."""
        return Refusal(self.code, self.message, (*parents, *self.field))

    def __str__(self) -> str:
        return f"{'.'.join(self.field)}: {self.message}" if self.field else self.message


class Misuse(Refusal):
    """The options that were given do not go together. A command exits with status 2."""

    def __init__(self, message: str, *option: str) -> None:
        super().__init__(ErrorCode.INVALID, message, option)


class Unavailable(Exception):
    """The database or server could not do the work just now. Trying again may help."""

    def __init__(self, where: str, problem: str) -> None:
        super().__init__(where, problem)
        self.where = where
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}"


def invalid(message: str, *field: str | int) -> Refusal:
    """The refusal for bad input. `field` is the path to the value at fault."""
    return Refusal(ErrorCode.INVALID, message, field)


def conflict(message: str, *field: str | int) -> Refusal:
    """The refusal for a request that the ledger's present state does not allow."""
    return Refusal(ErrorCode.CONFLICT, message, field)


def not_found(message: str, *field: str | int) -> Refusal:
    """The refusal for a name or id that the ledger does not know."""
    return Refusal(ErrorCode.NOT_FOUND, message, field)


@contextmanager
def at_field(*field: str | int) -> Iterator[None]:
    """Put `field` in front of the path of any `Refusal` that the block raises."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.under(*field) from None


def source_unavailable(why: str) -> Refusal:
    """The refusal for a run whose definitions or files the ledger lacks."""
    advice = "Import a bundle or checkout that includes it: `kledger import PATH --approve`"
    return Refusal(ErrorCode.SOURCE_UNAVAILABLE, f"{why} {advice}")


class VerificationError(Exception):
    """A log, export or receipt failed verification, at `position` if that is known."""

    def __init__(self, problem: str, position: int | None = None) -> None:
        super().__init__(problem, position)
        self.problem = problem
        self.position = position

    def __str__(self) -> str:
        where = "" if self.position is None else f"At position {self.position}: "
        return where + self.problem


@contextmanager
def verifying(position: int | None) -> Iterator[None]:
    """Turn a `Refusal` in the block into a `VerificationError` at this position of the log.

    The ledger would never have written an event that the domain refuses.
    """
    try:
        yield
    except Refusal as refusal:
        raise VerificationError(str(refusal), position) from None
