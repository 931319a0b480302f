"""The field types that manifests share, and the strict model that they are built on."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    ValidationError,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from kledger_domain.digests import DIGEST_PATTERN, MAX_SAFE_INTEGER, Json
from kledger_domain.errors import Refusal, invalid

T = TypeVar("T")

_DURATION = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s?(ns|us|µs|ms|s)")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?Z", re.ASCII)
NANOSECONDS_IN = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}


class Strict(BaseModel):
    """The base model: camel-case in JSON, and no unknown fields, nulls or type coercion."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        frozen=True,
        alias_generator=to_camel,
        allow_inf_nan=False,
        defer_build=True,
    )

    def document(self) -> Json:
        """The model as JSON, with absent fields left absent."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Record(Strict, frozen=False, extra="ignore"):
    """Optional figures in raw samples. The agent fills them in, and readers skip unknown ones."""

    def document(self) -> Json:
        """The figures as JSON, without those that have their default."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def parse(model: type["M"], document: object) -> "M":
    """Validate a JSON value, or raise a refusal that gives the path of the first fault."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise _refusal(error.errors(include_url=False)) from None


M = TypeVar("M", bound=Strict)


def _refusal(faults: list[ErrorDetails]) -> Refusal:
    # A misspelt field causes an "unknown" and a "missing" error. The first is more helpful.
    fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
    given = quoted(fault["input"])
    match fault["type"]:
        case "value_error":
            message = str(fault["ctx"]["error"])
        case "missing":
            message = "This field is required. Add it."
        case "extra_forbidden":
            message = "Unknown field. Remove it or check its spelling."
        case "model_type" | "dict_type":
            message = f"Expected an object, not {given}."
        case "string_pattern_mismatch" if fault["ctx"]["pattern"] == DIGEST_PATTERN:
            message = f"{given} is not a digest. Write sha256: and 64 lowercase hex digits."
        case _ if fault["input"] is None:
            message = "null is not allowed. Give a value or leave the field out."
        case _:
            message = f"{fault['msg']}; got {given}."
    more = f" ({len(faults) - 1} more not shown.)" if len(faults) > 1 else ""
    path = (part for part in fault["loc"] if part != "[key]")
    return invalid(message + more, *path)


def quoted(value: object) -> str:
    """Format a value for an error message: up to 80 characters of JSON, `a list` or `an object`."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False, default=str)
    text = text.encode(errors="replace").decode()
    return text if len(text) <= 80 else text[:77] + "..."


def _whole(value: object) -> object:
    # JSON has one kind of number: 100.0 is an integer.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _safe(value: object) -> object:
    if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER:
        raise ValueError("Integers beyond 2^53 - 1 cannot be digested. Use a larger unit.")
    return value


def _shortest(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) <= MAX_SAFE_INTEGER else value


def nanoseconds(value: object) -> object:
    """A duration such as "0.008 ms" in whole nanoseconds; other values pass through."""
    if not isinstance(value, str):
        return _whole(value)
    found = _DURATION.fullmatch(value.replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}"))
    if not found:
        raise ValueError(f'{quoted(value)} is not a duration. Write 21700000 or "21.7 ms".')
    amount = Fraction(found[1]) * NANOSECONDS_IN[found[2]]
    if amount.denominator != 1:
        raise ValueError(f"{quoted(value)} is not a whole number of nanoseconds. Round it.")
    return int(amount)


def instant(timestamp: str) -> datetime:
    """Parse a manifest's timestamp. Raises `ValueError`."""
    return datetime.fromisoformat(timestamp)


def timestamp_of(moment: datetime) -> str:
    """A time as KernelIndex spells its timestamps: in UTC, with milliseconds."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _timestamp(value: str) -> str:
    # The exact text is inside the digest, so other formats are refused with a suggestion.
    suggested = "2026-03-05T08:38:15Z"
    with suppress(ValueError, OverflowError):
        moment = instant(value)
        if _TIMESTAMP.fullmatch(value):
            return value
        suggested = timestamp_of(moment) if moment.tzinfo else suggested
    raise ValueError(f'{quoted(value)} is not a time in UTC. Write "{suggested}".')


def _dimension(value: object) -> object:
    value = _whole(value)
    if type(value) is int and 0 <= value <= MAX_SAFE_INTEGER:
        return value
    if isinstance(value, str) and re.fullmatch(r"[a-z][a-z0-9_]*", value):
        return value
    raise ValueError(f"{quoted(value)} is not a dimension. Give a size or an axis name.")


def _written_as_held(source: Any, handler: Any) -> Any:
    # A float's serialiser would turn 3 back into 3.0.
    return handler(source) | {"serialization": {"type": "any"}}


def _without_null(source: Any, handler: Any) -> Any:
    return handler(source)["schema"]


Opt = Annotated[T | None, GetPydanticSchema(_without_null)]
"""A field that may be left out but may not be null."""

Integer = Annotated[int, Field(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER), BeforeValidator(_whole)]
Natural = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER), BeforeValidator(_whole)]
Positive = Annotated[int, Field(gt=0, le=MAX_SAFE_INTEGER), BeforeValidator(_whole)]
Duration = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER), BeforeValidator(nanoseconds)]
Dimension = Annotated[int | str, BeforeValidator(_dimension)]

_NUMBER = (BeforeValidator(_safe), AfterValidator(_shortest), GetPydanticSchema(_written_as_held))
Number = Annotated[float, *_NUMBER]
NonNegative = Annotated[float, Field(ge=0), *_NUMBER]
AboveZero = Annotated[float, Field(gt=0), *_NUMBER]
Ratio = Annotated[float, Field(ge=0, le=1), *_NUMBER]

Digest = Annotated[str, StringConstraints(pattern=DIGEST_PATTERN)]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40}$")]
Token = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
Slug = Annotated[str, StringConstraints(max_length=100, pattern=r"^[a-z0-9][a-z0-9-]*$")]
Name = Annotated[str, StringConstraints(max_length=200, pattern=r"^[a-z0-9][a-z0-9._-]*$")]
Timestamp = Annotated[str, AfterValidator(_timestamp)]

Text50 = Annotated[str, StringConstraints(max_length=50)]
Text100 = Annotated[str, StringConstraints(max_length=100)]
Text200 = Annotated[str, StringConstraints(max_length=200)]
Text500 = Annotated[str, StringConstraints(max_length=500)]
Text1000 = Annotated[str, StringConstraints(max_length=1000)]
Text2000 = Annotated[str, StringConstraints(max_length=2000)]
