"""From the Python objects that a caller gives to the words that `kledger measure` takes."""

import os
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path

from kledger_agent.harness.loading import PACKAGE_FOLDERS
from kledger_agent.measuring.sources.sweeps import Narrowing
from kledger_domain.errors import invalid


def candidate_named(given: object) -> str:
    """A candidate as `--candidate` takes it. Raises `Refusal` if no other process can import it."""
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    for module, name in _names_of(given):
        file = getattr(sys.modules.get(module), "__file__", None)
        found = reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
        )
        if file and found == given:
            if name == "ModelNew":
                return str(file)
            is_installed = not PACKAGE_FOLDERS.isdisjoint(Path(file).parts)
            return f"{module if is_installed or not file.endswith('.py') else file}:{name}"
    raise invalid(
        "It runs in a process of its own, which must import it. Give a function from the top level "
        "of a file, and not a lambda, a partial, a local function or one from a notebook's cell.",
        "candidate",
    )


def _names_of(given: object) -> Iterator[tuple[str, str]]:
    """The modules and names under which a function may be found, such as `Swish.apply`."""
    name = getattr(given, "__name__", "")
    if isinstance(owner := getattr(given, "__self__", None), type):
        yield owner.__module__, f"{owner.__qualname__}.{name}"
    module = getattr(given, "__module__", None) or ""
    yield from ((module, one) for one in (getattr(given, "__qualname__", ""), name))


def narrowing_by(axes: Mapping[str, object]) -> Narrowing:
    """The values to keep, as `--axis` takes them. A list has several, and a tuple is one value."""

    def label(value: object) -> str:
        return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)

    found = {
        name: list(map(label, values if isinstance(values, list | set | range) else [values]))
        for name, values in axes.items()
    }
    if empty := next((name for name, values in found.items() if not values), None):
        raise invalid("Give at least one value.", "axes", empty)
    return found
