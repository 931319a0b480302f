"""The sizes of a definition's axes and arguments at one workload."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from kledger_domain.datasets.records import Argument, Axis
from kledger_domain.digests import MAX_SAFE_INTEGER
from kledger_domain.errors import invalid
from kledger_domain.functions.definitions import token_of
from kledger_domain.kernelbench.constants import OPERATORS

_SIGNS = {ast.UAdd: 1, ast.USub: -1}


def keys_of(names: Iterable[str]) -> dict[str, str]:
    """Map names to their lower-case keys in a manifest. If both `A` and `a` occur, `A` is `a_`."""
    keys: dict[str, str] = {}
    for name in sorted(set(names), reverse=True):
        key = token_of(name)
        while key in keys.values():
            key += "_"
        keys[name] = key
    return keys


def sizes_at(axes: Mapping[str, Axis], given: Mapping[str, int]) -> dict[str, int]:
    """The size of every axis, given those of the variable ones. Raises `Refusal`."""
    sizes = {name: axis.value or 0 for name, axis in axes.items() if axis.type == "const"}
    for name in (name for name, axis in axes.items() if axis.type == "var"):
        if name not in given:
            raise invalid(f"It lacks {name}, an axis of its definition. Add it.", "axes")
        sizes[name] = given[name]
    waiting = {name: axis.expression or "" for name, axis in axes.items() if axis.type == "expr"}
    while waiting:
        found = {name: _size(expression, sizes) for name, expression in waiting.items()}
        if not (known := {name: size for name, size in found.items() if size is not None}):
            name, expression = next(iter(waiting.items()))
            raise invalid(f"The axis {name} is {expression}, which is not a size.", "axes")
        sizes |= known
        waiting = {name: text for name, text in waiting.items() if name not in known}
    for name, size in given.items():
        if sizes.get(name, size) != size:
            raise invalid(f"It is {size}, but the definition has {sizes[name]}.", "axes", name)
    return sizes


def shape_at(argument: Argument, sizes: Mapping[str, int]) -> list[int] | None:
    """An argument's shape; None for a Python number."""
    if argument.shape is None:
        return None
    return [sizes[size] if size in sizes else int(size) for size in argument.shape]


def _size(expression: str, sizes: Mapping[str, int]) -> int | None:
    # Evaluate in floats: they hold every size exactly, and a huge power cannot take long.
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return float(sizes[name])
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand):
                return _SIGNS[type(op)] * value(operand)
        raise ValueError

    try:
        found = value(ast.parse(expression.strip(), mode="eval").body)
        return int(found) if 0 <= found <= MAX_SAFE_INTEGER and found.is_integer() else None
    except (SyntaxError, ValueError, TypeError, KeyError, ArithmeticError):
        return None
