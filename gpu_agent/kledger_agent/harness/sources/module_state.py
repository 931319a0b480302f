"""Noticing that a problem keeps state in its module, where a new model would not start afresh."""

from collections.abc import Iterator
from types import ModuleType

import torch


def state_of(module: ModuleType) -> list[object]:
    """A value that changes with the module's variables, and with what they and its classes hold."""
    seen: set[int] = set()

    def walk(value: object) -> Iterator[object]:
        if isinstance(value, int | float | str | bytes | None):
            yield repr(value)
        elif isinstance(value, torch.Tensor):
            yield id(value), value._version
        elif id(value) not in seen:
            seen.add(id(value))
            yield id(value)
            for inner in _held_by(value, module):
                yield from walk(inner)

    try:
        return list(walk(module))
    except RuntimeError:
        # Nested too deeply, or a tensor without a version. It then counts as changed.
        return [object()]


def _held_by(value: object, module: ModuleType) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | set):
        return list(value)
    is_own = value is module or getattr(value, "__module__", None) == module.__name__
    # Python and torch.compile add names of their own, which begin with two underscores.
    named = getattr(value, "__dict__", {}) if is_own or isinstance(value, torch.nn.Module) else {}
    return [inner for name, inner in named.items() if not name.startswith("__")]
