"""The pages that are generated from the code. `make generate` writes them."""

from collections import Counter
from enum import EnumType
from inspect import signature
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin

import typer.main

from kledger.cli import app
from kledger.settings import Settings
from kledger_agent.measuring import MeasuringSettings
from kledger_domain.limits import MIB, Limits
from tests.shared_data import ROOT

_NOTICE = "<!-- Written by `make generate`. -->"
_COMMANDS = """\
To look up a command, run `kledger COMMAND --help`, or find it here. Data goes to stdout and
progress to stderr. The exit status is 0 for success, 1 for a refusal or a failed check, and 2 for
wrong usage."""
_LEDGER = """\
Every command takes these, unless it says otherwise. With `--db` you act as the maintainer."""
_SHARED_FROM = 3  # An argument that this many commands have in common is described once.


def _list(rows):
    return "\n".join(f"- `{usage}`: {meaning}" for usage, meaning in rows)


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _commands(group, path="kledger"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _value_of(annotation):
    kind = get_args(annotation)[0]
    if get_origin(kind) in (Union, UnionType):
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if isinstance(kind, EnumType):
        return "|".join(kind)
    return {int: "N", float: "N", Path: "PATH"}.get(kind, "TEXT")


def _row(command, parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper(), parameter.help or ""
    value = parameter.metavar or _value_of(
        signature(command.callback).parameters[parameter.name].annotation
    )
    usage = ", ".join(parameter.opts + parameter.secondary_opts) + (
        "" if parameter.is_flag else f" {value}"
    )
    default = getattr(parameter.default, "value", parameter.default)
    stated = "" if parameter.is_flag or default in (None, "-") else f" Default: `{default}`."
    return usage, (parameter.help or "") + (" Required." if parameter.required else stated)


def _rows(command, panel):
    return [
        _row(command, parameter)
        for parameter in command.params
        if panel == ("Which ledger" if parameter.name == "as_json" else parameter.rich_help_panel)
    ]


def _name(row):
    return row[0].split()[0].rstrip(",")


def _section(command, ledger, filters, shared):
    rows = [_row(command, parameter) for parameter in command.params]
    takes = [f"`{_name(row)}`" for row in rows if row in shared]
    takes += ["the [filters](#filters)"] if set(rows) & set(filters) else []
    text = command.help + (f" It takes {', '.join(takes)}." if takes else "")
    taken = [name for name in map(_name, ledger) if name in map(_name, rows)]
    if len(taken) < len(ledger):
        text += f" Ledger options: {_quoted(taken) or 'none'}."
    own = _list(row for row in rows if row not in {*ledger, *filters, *shared})
    return f"{text}\n\n{own}".strip()


def commands_page():
    commands = dict(_commands(typer.main.get_command(app)))
    ledger, filters = (_rows(commands["kledger runs"], p) for p in ("Which ledger", "Which runs"))
    uses = Counter(_row(command, p) for command in commands.values() for p in command.params)
    shared = [row for row, n in uses.items() if n >= _SHARED_FROM and row not in ledger + filters]
    assert len(set(map(_name, shared))) == len(shared), "Two shared arguments have one name."
    sections = {
        "Ledger options": f"{_LEDGER}\n\n{_list(ledger)}",
        "Shared arguments": _list(shared),
        "Filters": _list(filters),
        **{name: _section(command, ledger, filters, shared) for name, command in commands.items()},
    }
    body = [f"## {title}\n\n{text}" for title, text in sections.items()]
    return "\n\n".join(["# Command line", _NOTICE, _COMMANDS, *body]) + "\n"


def _setting(name, field):
    default = "" if field.default is None else f"={field.default}"
    size = f" ({field.default / MIB:,g} MiB)" if name.endswith("_bytes") else ""
    return f"- `KLEDGER_{name.upper()}{default}`{size}: {field.description}"


def settings_page():
    groups = {
        "Ledger and server": {
            n: f for n, f in Settings.model_fields.items() if n not in Limits.model_fields
        },
        "Limits": Limits.model_fields,
        "Measuring": MeasuringSettings.model_fields,
    }
    sections = [
        f"## {title}\n\n" + "\n".join(_setting(*field) for field in fields.items())
        for title, fields in groups.items()
    ]
    opening = "To change a setting, set its environment variable. Each is shown with its default."
    return "\n\n".join(["# Settings", _NOTICE, opening, *sections]) + "\n"


PAGES = {"docs/commands.md": commands_page, "docs/settings.md": settings_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        (ROOT / path).write_text(page())
