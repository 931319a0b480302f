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
    """A type whose fields are read from the attributes of a view, `V`, which stands in for it."""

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
        """The view as this type. Nothing is copied; mypy checks that it is the right view."""
        return view


def about(description: str) -> Any:
    """A field that is read from the view's attribute of the same name."""
    return strawberry.field(description=description)


def optional(description: str, default: object = None) -> Any:
    """A field that may be left out of an input, or of a payload that was refused."""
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

strawberry.enum(run_lists.RunOrder, description="By observation, by time taken or by log order.")
strawberry.enum(RerunOrder, description="By request, or by ending, which leaves open reruns out.")
strawberry.enum(definitions.ArtifactRole, description="What a file is to a run.")
strawberry.enum(levels.EvidenceLevel, description="How far the ledger can back a run.")
strawberry.enum(run.AttestationType, description="What an attestation says.")
strawberry.enum(run.IssueCategory, description="What a report is about.")
strawberry.enum(rerun.RerunState, description="Where a rerun is in its life.")
strawberry.enum(verdicts.Verdict, description="What a rerun's samples say about the claim.")
strawberry.enum(errors.ErrorCode, description="The kind of a refusal.")
strawberry.enum(principal.Role, description="What a principal may do.")
strawberry.enum(comparison.ComparisonAnswer, description="A run against a base.")


@strawberry.input(description="A moment in the ledger's past. Give one field.")
class AsOf:
    position: Long | None = optional("Just after the event at this position.")
    time: datetime | None = optional("At this time, which needs a zone.")


@strawberry.type(description="Where a page ends.")
class PageInfo:
    has_next_page: bool = about("Whether more items follow.")
    end_cursor: str | None = about("Pass it as `after` for the next page. Null on an empty page.")


@strawberry.type
class Paged:
    """The fields that every connection has."""

    page_info: PageInfo = about("Where this page ends.")
    total_count: int = about("The items on all pages. It counts rows, so ask only when needed.")


@strawberry.type(description="A refusal that the caller can act on. Nothing was changed by it.")
class UserError:
    code: errors.ErrorCode = about("Its kind.")
    message: str = about("What was wrong, and what to do.")
    field: list[str] | None = about("The path to the input at fault, where there is one.")

    @classmethod
    def of(cls, refusal: errors.Refusal) -> "UserError":
        """Copy a refusal to a plain object, since graphql-core raises any exception value."""
        return cls(code=refusal.code, message=refusal.message, field=list(refusal.field) or None)


@strawberry.type(description="Who did something, and when.")
class Act:
    actor: str = about("The principal, or `local` for direct access.")
    at: datetime = about("When it was recorded.")


@strawberry.type(description="A name with its value as text.")
class Property:
    name: str = about("A dotted path in the manifest's spec.")
    value: str = about("Text as it is; anything else as JSON.")


@strawberry.type(description="A name with a number.")
class NamedNumber:
    name: str = about("As the manifest spells it.")
    value: float = about("Its value.")
