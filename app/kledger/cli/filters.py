"""The options that filter runs."""

from typing import Annotated, Any, Literal

import typer

from kledger.cli.options import option_group, timestamp_in

Chosen = dict[str, str | bool | list[str]]
"""A GraphQL `RunFilter`."""

_PANEL = "Which runs"


def _text(help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar="TEXT", help=help, rich_help_panel=_PANEL)]


def _several(help: str) -> Any:
    option = typer.Option(metavar="TEXT", help=f"{help} Repeatable.", rich_help_panel=_PANEL)
    return Annotated[list[str] | None, option]


def _time(help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar="TIME", help=help, rich_help_panel=_PANEL)]


def _either(flags: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(flags, help=help, rich_help_panel=_PANEL)]


_OPTIONS = {
    "operation": _text("An operation's name or title, or a family."),
    "hardware": _text("Words of the GPU's name, such as 'H100 PCIe'."),
    "card": _several("A GPU's whole name, such as 'NVIDIA B200'."),
    "family": _several("An operation's family."),
    "dtype": _several("Of any input, such as bf16."),
    "source": _several("A source's slug or name."),
    "status": _several("Such as passed or timeout."),
    "level": Annotated[
        Literal["reported", "reproducible", "verified", "replicated"] | None,
        typer.Option(case_sensitive=False, help="An evidence level.", rich_help_panel=_PANEL),
    ],
    "comparison_key": _text("The runs of one comparison group."),
    "finding": _several("A finding's code, such as NOISY."),
    "has_finding": _either("--has-finding/--no-finding", "By whether they have any finding."),
    "author": _text("An author's whole name or GitHub handle."),
    "observed_after": _time("Observed then or later: a date, or a time with its zone."),
    "observed_before": _time("Observed before then. A date stands for its start, in UTC."),
    "evaluation": _several("An evaluation's name."),
    "contradicted": _either("--contradicted/--uncontradicted", "By what their reruns found."),
    "stale": _either("--stale/--fresh", "By whether they were observed in the last 180 days."),
    "queued": _either("--queued/--unqueued", "By whether a rerun of them waits for an agent."),
}
_FIELDS = {
    "level": "evidenceLevel",
    "comparison_key": "comparisonKey",
    "has_finding": "hasFinding",
    "observed_after": "observedAfter",
    "observed_before": "observedBefore",
    "card": "cards",
    "family": "families",
    "status": "statuses",
    **{name: f"{name}s" for name in ("dtype", "source", "finding", "evaluation")},
}
_WITHOUT_COMMAS = ("dtype", "family", "status", "finding")


def _chosen(**given: Any) -> Chosen:
    given["level"] = given["level"] and given["level"].upper()
    for end in ("after", "before"):
        if (text := given[f"observed_{end}"]) is not None:
            given[f"observed_{end}"] = timestamp_in(text, False, f"--observed-{end}")
    for name in _WITHOUT_COMMAS:
        given[name] = given[name] and [part for text in given[name] for part in text.split(",")]
    return {_FIELDS.get(name, name): value for name, value in given.items() if value is not None}


with_filters = option_group(
    "chosen", _chosen, {name: (kind, None) for name, kind in _OPTIONS.items()}
)
"""Gives a command the options that filter runs, as its parameter `chosen`."""
