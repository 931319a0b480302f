"""How a verification fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from kledger_domain.errors import Refusal


class Breach(Exception):
    """What was checked is not what it claims to be."""

    def __init__(self, problem: str, position: int | None = None) -> None:
        super().__init__(problem, position)
        self.problem = problem
        self.position = position

    def __str__(self) -> str:
        where = "" if self.position is None else f"At position {self.position}: "
        return where + self.problem


@contextmanager
def blaming(position: int | None) -> Iterator[None]:
    """Whatever the domain refuses in a log is a breach: the ledger would never have written it."""
    try:
        yield
    except Refusal as refusal:
        raise Breach(str(refusal), position) from None
