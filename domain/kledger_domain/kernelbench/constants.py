"""The values of a module's constants, worked out from its syntax tree in bounded time."""

import ast
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kledger_domain.digests import MAX_SAFE_INTEGER

_MOST_ITEMS = 64
_MOST_BITS = 64
OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"int": int, "float": float, "min": min, "max": max}


@dataclass(frozen=True)
class Number:
    """A number whose value is known without running the module."""

    value: float
    constant: str | None = None
    """The module-level constant's name, if the expression was just that name."""


@dataclass(frozen=True)
class Tensor:
    """A tensor of which only the shape is known."""

    shape: "tuple[Value, ...]"


@dataclass(frozen=True)
class TorchName:
    """An attribute of the torch module, such as `float16` for `torch.float16`."""

    name: str


Value = Number | Tensor | TorchName | tuple["Value", ...] | None
"""A statically known value. None means that it is known only by running the module."""


@dataclass
class Scope:
    """The known values of a module's or function's names, as its statements are followed."""

    outer: "Scope | None" = None
    """The enclosing scope; None for the module's own scope."""
    names: dict[str, Value] = field(default_factory=dict)

    def run(self, statement: ast.stmt) -> None:
        """Track a plain assignment. Names that any other statement assigns become unknown."""
        match statement:
            case ast.Assign(targets=targets, value=source):
                value = self.evaluate(source)
                for target in targets:
                    self.bind(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self.bind(target, self.evaluate(source))
            case ast.AugAssign(target=target, op=op, value=source):
                self.bind(target, self.evaluate(ast.BinOp(target, op, source)))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                pass
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                pass
            case _:
                for node in ast.walk(statement):
                    if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                        self.bind(node, None)

    def bind(self, target: ast.AST, value: Value) -> None:
        """Assign a value to a target, unpacking tuples. Setting an item makes the name unknown."""
        match target:
            case ast.Name(id=name):
                self.names[name] = value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                items = value if isinstance(value, tuple) and len(value) == len(targets) else ()
                for index, item in enumerate(targets):
                    self.bind(item, items[index] if items else None)
            case ast.Starred(value=inner) | ast.Subscript(value=inner):
                self.bind(inner, None)

    def evaluate(self, node: ast.expr) -> Value:
        """An expression's value; None if only running the module would give it."""
        match node:
            case ast.Constant(value=value):
                return _number(value)
            case ast.Name(id=name):
                return self._look_up(name)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return self.sequence(items)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                apply = operator.neg if isinstance(sign, ast.USub) else operator.pos
                return _applied(apply, [self.evaluate(operand)])
            case ast.BinOp(left=left, op=op, right=right):
                return _combined(self.evaluate(left), op, self.evaluate(right))
            case ast.Attribute(value=ast.Name(id="torch"), attr=name):
                return TorchName(name)
            case (
                ast.Attribute(value=owner, attr="shape")
                | ast.Call(func=ast.Attribute(value=owner, attr="size"), args=[])
            ):
                tensor = self.evaluate(owner)
                return tensor.shape if isinstance(tensor, Tensor) else None
            case ast.Subscript(value=owner, slice=index):
                return _item(self.evaluate(owner), self.evaluate(index))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in _FUNCTIONS:
                return _applied(_FUNCTIONS[name], map(self.evaluate, args))
        return None

    def sequence(self, nodes: Iterable[ast.expr]) -> tuple[Value, ...] | None:
        """Evaluate expressions, expanding `*args`; None if that fails or gives too many items."""
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                spread = self.evaluate(node.value)
                if not isinstance(spread, tuple):
                    return None
                items.extend(spread)
            else:
                items.append(self.evaluate(node))
            if len(items) > _MOST_ITEMS:
                return None
        return tuple(items)

    def _look_up(self, name: str) -> Value:
        if self.outer and name not in self.names:
            return self.outer._look_up(name)
        value = self.names.get(name)
        return Number(value.value, name) if isinstance(value, Number) and not self.outer else value


def _number(value: object) -> Number | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return Number(value) if abs(value) <= MAX_SAFE_INTEGER else None


def _applied(function: Callable[..., Any], arguments: Iterable[Value]) -> Number | None:
    values = [item.value if isinstance(item, Number) else None for item in arguments]
    try:
        return None if None in values else _number(function(*values))
    except (ArithmeticError, TypeError, ValueError):
        return None


def _combined(left: Value, op: ast.operator, right: Value) -> Value:
    match left, op, right:
        case tuple() as head, ast.Add(), tuple() as tail if len(head + tail) <= _MOST_ITEMS:
            return head + tail
        case tuple() as items, ast.Mult(), Number(int() as times) if 0 <= times <= _MOST_ITEMS:
            return items * times if len(items) * times <= _MOST_ITEMS else None
        case _, ast.Pow() | ast.LShift(), Number(exponent) if exponent > _MOST_BITS:
            return None
    return _applied(OPERATORS[type(op)], [left, right]) if type(op) in OPERATORS else None


def _item(items: Value, index: Value) -> Value:
    if isinstance(items, tuple) and isinstance(index, Number) and isinstance(index.value, int):
        return items[index.value] if -len(items) <= index.value < len(items) else None
    return None
