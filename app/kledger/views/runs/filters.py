"""A filter on runs, as conditions on their rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from typing import Any, get_args

from sqlalchemy import BigInteger, ColumnElement, bindparam, select

from kledger.views import words
from kledger.views.definitions import all_of_role
from kledger.views.operations import find_operations, name_key
from kledger.views.runs.view import STALE_MICROS
from kledger.views.snapshot import Snapshot, given_micros
from kledger.views.tables import CONTRADICTED, among, at_position, facets, reruns, runs, traits
from kledger.views.traits import AUTHOR, HARDWARE, MAX_VALUE_CHARS, NONE, RunDimension, author_key
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.errors import invalid
from kledger_domain.evidence.findings import CODES
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.manifests.run import Status
from kledger_domain.units import listed
from kledger_domain.verification.hardware import card_name

Values = Sequence[str | None]


@dataclass
class RunFilter:
    """Conditions that listed runs must all meet. None sets no condition.

    A run meets a list by having any of its values, or by having none if the list holds None.
    """

    operation: str | None = None
    hardware: str | None = None
    dtype: str | None = None
    source: str | None = None
    status: str | None = None
    evidence_level: EvidenceLevel | None = None
    comparison_key: str | None = None
    contradicted: bool | None = None
    stale: bool | None = None
    finding: str | None = None
    evaluation: str | None = None
    queued: bool | None = None
    cards: Values | None = None
    dtypes: Values | None = None
    sources: Values | None = None
    statuses: Values | None = None
    families: Values | None = None
    findings: Values | None = None
    evaluations: Values | None = None
    has_finding: bool | None = None
    author: str | None = None
    observed_after: datetime | None = None
    observed_before: datetime | None = None


_EXACT: dict[str, str] = {
    "cards": RunDimension.CARD,
    **dict.fromkeys(("dtype", "dtypes"), RunDimension.DTYPE),
    **dict.fromkeys(("source", "sources"), RunDimension.SOURCE),
    **dict.fromkeys(("status", "statuses"), RunDimension.STATUS),
    "families": RunDimension.FAMILY,
    **dict.fromkeys(("finding", "findings"), RunDimension.FINDING),
    **dict.fromkeys(("evaluation", "evaluations"), RunDimension.EVALUATION),
}
"""The filter fields that match whole values, each with the dimension that it filters."""


def has_trait(dimension: str, value: ColumnElement[bool]) -> ColumnElement[bool]:
    """Build the condition that a run has a trait in this dimension that meets `value`."""
    column = runs.c.author_traits if dimension == AUTHOR else runs.c.traits
    return column.in_(select(traits.c.key).where(traits.c.dimension == str(dimension), value))


def _time(parameter: str) -> Any:
    return bindparam(parameter, type_=BigInteger)


_QUEUED = select(reruns.c.seq).where(at_position(reruns), reruns.c.state == RerunState.QUEUED.value)
CONDITIONS: dict[str, ColumnElement[bool]] = {
    **{
        name: has_trait(dimension, among(traits.c.value, name))
        for name, dimension in _EXACT.items()
    },
    "author": has_trait(AUTHOR, traits.c.value == bindparam("author")),
    "problems": among(runs.c.problem, "problems"),
    "family": has_trait(RunDimension.FAMILY, among(traits.c.value, "family")),
    "hardware": has_trait(HARDWARE, among(traits.c.value, "hardware")),
    "level": has_trait(RunDimension.EVIDENCE_LEVEL, traits.c.value == bindparam("level")),
    "comparison_key": runs.c.comparison_key == bindparam("comparison_key"),
    "observed_after": runs.c.observed >= _time("observed_after"),
    "observed_before": runs.c.observed < _time("observed_before"),
    "contradicted": CONTRADICTED,
    "not contradicted": ~runs.c.contradicted,
    "has_finding": has_trait(RunDimension.FINDING, traits.c.value > NONE),
    "not has_finding": has_trait(RunDimension.FINDING, traits.c.value == NONE),
    "queued": runs.c.seq.in_(_QUEUED),
    "not queued": runs.c.seq.not_in(_QUEUED),
    "stale": runs.c.fresh <= _time("stale_before"),
    "not stale": runs.c.fresh > _time("stale_before"),
}
ON_TRAITS = frozenset({*_EXACT, "family", "hardware", "level", "has_finding", "not has_finding"})
"""The names of the conditions on a run's set of traits."""
_FLAGS = ("contradicted", "has_finding", "queued", "stale")
_VALUES = select(facets.c.value).where(facets.c.kind == bindparam("kind"), facets.c.value > NONE)
_KNOWN = _VALUES.where(among(facets.c.value))
_ONE_OF_GROUP = select(runs.c.seq).where(CONDITIONS["comparison_key"]).limit(1)
_POSSIBLE: dict[str, tuple[str, ...]] = {
    RunDimension.STATUS: get_args(Status),
    RunDimension.FINDING: CODES,
}
"""The dimensions with a known set of values. Importers may add findings of their own to it."""


def resolve_filter(
    snapshot: Snapshot, query: RunFilter, hints: list[str] | None = None
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Turn a filter into the names of its `CONDITIONS`, and their parameters.

    Raises `Refusal` for what no run could meet. A value that no run has yet is noted in `hints`.
    """
    hints = [] if hints is None else hints
    values: dict[str, Any] = _period(query)
    for name in _EXACT:
        if (given := getattr(query, name)) is not None:
            typed = [given] if isinstance(given, str) else given
            values[name] = _exact_values(snapshot, name, typed, hints)
    if query.operation is not None:
        values |= _operation(snapshot, query.operation.strip(), hints)
    if query.hardware is not None:
        parts, labels = words.split(query.hardware), _all_values(snapshot, HARDWARE)
        values["hardware"] = [label for label in labels if _names_hardware(parts, label)]
        if not values["hardware"]:
            hints.append(_absent("hardware", query.hardware, sorted(set(map(card_name, labels)))))
    if query.author is not None:
        values["author"] = author_key(query.author)
        if not snapshot.rows_for(_KNOWN, [values["author"]], kind=AUTHOR):
            hints.append(_absent("author", query.author, []) + " Give a whole name or a handle.")
    if query.evidence_level is not None:
        values["level"] = query.evidence_level.value
    if query.comparison_key is not None:
        values["comparison_key"] = key = query.comparison_key
        if not snapshot.rows(_ONE_OF_GROUP, comparison_key=key):
            hints.append(
                _absent("comparison key", key, []) + " Give a run's whole `comparisonKey`."
            )
    flags = {name: flag for name in _FLAGS if (flag := getattr(query, name)) is not None}
    names = (*values, *(name if flag else f"not {name}" for name, flag in flags.items()))
    if query.stale is not None:
        snapshot.changes_at(snapshot.now)
        values["stale_before"] = snapshot.now - STALE_MICROS
    return names, values


def _period(query: RunFilter) -> dict[str, int]:
    bounds = {}
    for end, time in (("after", query.observed_after), ("before", query.observed_before)):
        if time:
            bounds[f"observed_{end}"] = given_micros(time, "filter", f"observed{end.title()}")
    if len(bounds) == 2 and bounds["observed_after"] >= bounds["observed_before"]:
        raise invalid("The period must end after it begins.", "filter", "observedBefore")
    return bounds


def _operation(snapshot: Snapshot, typed: str, hints: list[str]) -> dict[str, list[str]]:
    if named := find_operations(snapshot, typed):
        return {"problems": list({operation.problem_id for operation in named})}
    families = _all_values(snapshot, RunDimension.FAMILY)
    if not (found := _alike(typed, families)):
        hints.append(_absent("operation or family", typed, families))
    return {"family": found}


def _exact_values(snapshot: Snapshot, field: str, given: Values, hints: list[str]) -> list[str]:
    """Translate a filter field's values to stored ones, adding hints for any that no run has."""
    snapshot.settings.check("max_page_size", len(given), "There are {} values", ("filter", field))
    if not given:
        hints.append(f"`{field}` is an empty list, which no run meets. Leave it out to take any.")
    dimension, wanted = _EXACT[field], {v[:MAX_VALUE_CHARS] for v in given if v is not None}
    found = {row.value for row in snapshot.rows_for(_KNOWN, wanted, kind=str(dimension))}
    if others := sorted(wanted - found):
        held = _all_values(snapshot, dimension)
        possible = sorted({*_POSSIBLE[dimension], *held}) if dimension in _POSSIBLE else held
        for typed in others:
            meant = _other_spellings(snapshot, dimension, typed, possible)
            if not meant and dimension in _POSSIBLE:
                advice = f"Choose from {listed(possible, 30)}."
                message = f"{typed[:80]!r} is not a {dimension.lower()}. {advice}"
                raise invalid(message, "filter", field)
            if not meant:
                hints.append(_absent(dimension.lower(), typed, held))
            elif dimension == RunDimension.CARD:
                hints.append(f"Read `{typed[:80]}` as exactly `{meant[0]}`, and no other variant.")
            found.update(meant)
    return [*found, *[NONE] * (None in given)]


def _all_values(snapshot: Snapshot, dimension: str) -> list[str]:
    return sorted(row.value for row in snapshot.rows(_VALUES, kind=str(dimension)))


def _alike(typed: str, known: Sequence[str]) -> list[str]:
    """The values that differ from what was typed only in case, spaces and punctuation."""
    key = name_key(typed)
    return [value for value in known if key and name_key(value) == key]


def _other_spellings(snapshot: Snapshot, dimension: str, typed: str, known: list[str]) -> list[str]:
    """The stored values that typed text may mean, such as `bf16` for `torch.bfloat16`."""
    plain = typed.strip().casefold()
    match dimension:
        case RunDimension.EVALUATION:
            # Names that only look alike may belong to different people.
            return []
        case RunDimension.SOURCE:
            named = [s.slug for s in all_of_role(snapshot, "source") if s.name.casefold() == plain]
            return named + [slug for slug in known if slug.casefold() == plain]
        case RunDimension.DTYPE:
            plain = plain.removeprefix("torch.")
            return _alike(words.DTYPES.get(plain, plain), known)
        case RunDimension.CARD:
            return _alike(typed, known) or _alike(card_name(typed), known)
    return _alike(typed, known)


def _absent(what: str, typed: str, known: Sequence[str]) -> str:
    near = get_close_matches(typed[:80], known, n=1)
    advice = f" Did you mean `{near[0]}`?" if near else f" The ledger has {listed(known, 8)}."
    return f"No run has the {what} `{typed[:80]}`.{advice if known else ''}"


def _names_hardware(typed: list[str], label: str) -> bool:
    """Whether the words that a user typed name this hardware.

    Whole words only, so that `a10` is not an A100; `rtx4090` may run two of them together.
    """
    parts = words.split(f"{label} {card_name(label)}")
    known = {"".join(parts[i : i + n]) for i in range(len(parts)) for n in range(1, 5)}
    known.update(other for part in parts for other in words.HARDWARE_SPELLINGS.get(part, ()))
    return bool(typed) and known.issuperset(typed) and ("mig" not in parts or "mig" in typed)
