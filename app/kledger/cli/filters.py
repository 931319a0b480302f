"""The options that choose runs, shared by `runs`, `rerun` and `export`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

Chosen = dict[str, str | bool]
"""A GraphQL `RunFilter`."""

_PANEL = "Which runs"


def _text(help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar="TEXT", help=help, rich_help_panel=_PANEL)]


def _either(flags: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(flags, help=help, rich_help_panel=_PANEL)]


_OPTIONS = {
    "operation": _text("An operation's name or title, or a family."),
    "hardware": _text("Words of the card's name, such as 'H100 PCIe'."),
    "dtype": _text("Of any input, such as bf16."),
    "source": _text("A source's slug or name."),
    "status": _text("Such as passed or timeout."),
    "level": Annotated[
        Literal["reported", "reproducible", "verified", "replicated"] | None,
        typer.Option(case_sensitive=False, help="An evidence level.", rich_help_panel=_PANEL),
    ],
    "comparison_key": _text("The runs of one comparison group."),
    "finding": _text("A finding's code, such as NOISY."),
    "contradicted": _either("--contradicted/--uncontradicted", "By what their reruns found."),
    "stale": _either("--stale/--fresh", "By whether they were observed in the last 180 days."),
}
_FIELDS = {"level": "evidenceLevel", "comparison_key": "comparisonKey"}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options in the place of the command's first parameter, which receives them."""

    @wraps(command)
    def filtered(**given: Any) -> None:
        stated = {name: value for name in _OPTIONS if (value := given.pop(name)) is not None}
        if "level" in stated:
            stated["level"] = stated["level"].upper()
        command({_FIELDS.get(name, name): value for name, value in stated.items()}, **given)

    own = list(inspect.signature(command).parameters.values())[1:]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _OPTIONS.items()
    ]
    filtered.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    filtered.__annotations__ = {given.name: given.annotation for given in (*own, *added)}
    return filtered
