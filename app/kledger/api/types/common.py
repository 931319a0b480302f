"""Scalars, enums and other pieces that several types share."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, NewType, Self, TypeVar, overload

import strawberry

from kledger.views import definitions
from kledger.views.reruns.view import RerunOrder
from kledger.views.runs import lists as run_lists
from kledger_domain import errors
from kledger_domain.aggregates import principal, rerun, run
from kledger_domain.digests import MAX_SAFE_INTEGER
from kledger_domain.evidence import comparison, levels
from kledger_domain.verification import verdicts

V = TypeVar("V")
F = TypeVar("F")
Long = NewType("Long", int)
START = Long(0)


class ShownFrom(Generic[V]):
    """The base of a GraphQL type whose fields are read from the attributes of a view, `V`."""

    def __class_getitem__(cls, _: object) -> type[Self]:
        # Strawberry would take a generic base for a generic GraphQL type.
        return cls

    @overload
    @classmethod
    def of(cls, view: V) -> Self: ...

    @overload
    @classmethod
    def of(cls, view: V | None) -> Self | None: ...

    @overload
    @classmethod
    def of(cls, view: list[V]) -> list[Self]: ...

    @classmethod
    def of(cls, view: object) -> object:
        """Cast a view to this GraphQL type. Nothing is copied; mypy checks the view's class."""
        return view


def about(description: str) -> Any:
    """Declare a GraphQL field that is read from the view's attribute of the same name."""
    return strawberry.field(description=description)


def optional(description: str, default: object = None) -> Any:
    """Declare a field with a default, for an optional input or a refused mutation's payload."""
    return strawberry.field(description=description, default=default)


def resolver(description: str, *, subscription: bool = False) -> Callable[[F], F]:
    """`strawberry.field` as a decorator, with a type that lets mypy check what it decorates."""
    field: Callable[[F], F] = strawberry.field(
        description=description, is_subscription=subscription
    )
    return field


def _long(value: object) -> int:
    whole = type(value) is int or (type(value) is float and value.is_integer())
    if not (whole and isinstance(value, int | float) and abs(value) <= MAX_SAFE_INTEGER):
        raise ValueError("Long takes a whole JSON number, up to 2^53 - 1.")
    return int(value)


LONG = strawberry.scalar(
    name="Long",
    description="An integer of up to 53 bits, written as a JSON number.",
    serialize=_long,
    parse_value=_long,
)

strawberry.enum(run_lists.RunOrder, description="Sort runs by date, by speed or in log order.")
strawberry.enum(RerunOrder, description="Sort reruns by request, or list only ended ones by end.")
strawberry.enum(definitions.ArtifactRole, description="The role of a file in a run.")
strawberry.enum(levels.EvidenceLevel, description="How strong the evidence for a run is.")
strawberry.enum(run.AttestationType, description="What an attestation says about a run.")
strawberry.enum(run.IssueCategory, description="What an issue report is about.")
strawberry.enum(rerun.RerunState, description="Whether a rerun is queued, running or ended.")
strawberry.enum(verdicts.Verdict, description="What a rerun's samples say about the claim.")
strawberry.enum(errors.ErrorCode, description="The kind of error for which a request was refused.")
strawberry.enum(principal.Role, description="What a principal may do.")
strawberry.enum(comparison.ComparisonAnswer, description="How a run compares with a base run.")


@strawberry.input(description="A moment in the ledger's past. Give exactly one of the fields.")
class AsOf:
    position: Long | None = optional("The moment just after the event at this log position.")
    time: datetime | None = optional("The moment at this time, which must have a time zone.")


@strawberry.type(description="Where a page of a list ends, and whether more follow.")
class PageInfo:
    has_next_page: bool = about("Whether more items follow.")
    end_cursor: str | None = about("The cursor to pass as `after`; null if the page is empty.")


@strawberry.type
class Paged:
    """The fields that every connection has."""

    page_info: PageInfo = about("Where this page ends, and whether more follow.")
    total_count: int = about("The number of items on all pages. Counting them takes extra time.")


@strawberry.type(description="An error that the caller can fix. The ledger was not changed.")
class UserError:
    code: errors.ErrorCode = about("The kind of error.")
    message: str = about("What was wrong, and what to do.")
    field: list[str] | None = about("The path to the input at fault, where there is one.")

    @classmethod
    def of(cls, refusal: errors.Refusal) -> "UserError":
        """Copy a refusal to a plain object, since graphql-core raises any exception value."""
        return cls(code=refusal.code, message=refusal.message, field=list(refusal.field) or None)


@strawberry.type(description="Who did something, and when.")
class Act:
    actor: str = about("The principal who acted, or `local` for direct database access.")
    at: datetime = about("When the action was recorded.")


@strawberry.type(description="One field of a manifest's spec, with its value as text.")
class Property:
    name: str = about("A dotted path in the manifest's spec.")
    value: str = about("The field's value: text unchanged, and anything else as JSON.")


@strawberry.type(description="A named number from a manifest.")
class NamedNumber:
    name: str = about("The number's name, as the manifest spells it.")
    value: float = about("The number's value.")
