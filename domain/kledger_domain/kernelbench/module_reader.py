"""A KernelBench module's inputs, axes and scalars, read from its syntax tree and never run."""

import ast
import re
import warnings
from collections.abc import Iterator

from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.kernelbench.constants import Number, Scope, Tensor, TorchName, Value
from kledger_domain.kernelbench.definitions import OUTPUT_AXIS, Input, ProblemShape

# A syntax tree can take 700 times its source's size. KernelBench's largest module has 23 kB.
MAX_MODULE_BYTES = 256 * 1024

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_GENERATORS = {"rand": "fp32", "randn": "fp32", "randint": "int64"}
_DTYPES = {
    **{name: name for name in ("int8", "int16", "int32", "int64", "uint8", "bool")},
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
    "bfloat16": "bf16",
    "half": "fp16",
    "float": "fp32",
    "double": "fp64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "byte": "uint8",
    "char": "int8",
}
"""The manifests' dtype names, by torch's name for the dtype or for its cast method."""


def read_module(source: bytes) -> ProblemShape:
    """Read a module's inputs, axes and scalars without running it. Raises `Refusal`."""
    if len(source) > MAX_MODULE_BYTES:
        raise Refusal(
            ErrorCode.LIMIT_EXCEEDED,
            f"The module has {len(source):,} bytes; the limit is {MAX_MODULE_BYTES:,}.",
        )
    try:
        return _shape(parse_module(source))
    except (RecursionError, MemoryError):
        raise invalid("The module is nested too deeply to read. Simplify it.") from None


def parse_module(source: bytes) -> ast.Module:
    """A module's syntax tree. Raises `Refusal`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        line = f" at line {error.lineno}" if error.lineno else ""
        raise invalid(f"Not valid Python{line}: {error.msg}.") from None
    except ValueError as error:
        raise invalid(f"Not valid Python: {error}.") from None


def _shape(tree: ast.Module) -> ProblemShape:
    constants = Scope()
    for statement in tree.body:
        constants.run(statement)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    if "get_inputs" not in functions:
        raise invalid("The module has no get_inputs(). Add one that returns the model's inputs.")
    reader = _InputReader(Scope(constants))
    for statement in functions["get_inputs"].body:
        reader.read(statement)
    if not reader.inputs:
        raise invalid(
            "get_inputs() has no torch.rand, torch.randn or torch.randint call with a shape. "
            "Make its tensors with those."
        )
    scalars = _scalars(functions.get("get_init_inputs"), Scope(constants))
    return ProblemShape(
        tuple(reader.inputs.values()),
        reader.axes,
        {name: value for name, value in scalars if name not in reader.axes},
    )


def _scalars(function: ast.FunctionDef | None, scope: Scope) -> Iterator[tuple[str, float]]:
    for statement in function.body if function else ():
        scope.run(statement)
        if isinstance(statement, ast.Return) and statement.value:
            returned = scope.evaluate(statement.value)
            for item in returned if isinstance(returned, tuple) else ():
                if isinstance(item, Number) and (name := _token(item.constant)):
                    yield name, item.value
            return


def _token(name: str | None) -> str | None:
    return name.lower() if name and _NAME.fullmatch(name.lower()) else None


class _InputReader:
    def __init__(self, scope: Scope) -> None:
        self.inputs: dict[str, Input] = {}
        self.axes: dict[str, int] = {}
        self._scope = scope
        self._calls = 0

    def read(self, statement: ast.stmt) -> None:
        parents = {
            child: node for node in ast.walk(statement) for child in ast.iter_child_nodes(node)
        }
        calls = [(node, kind) for node in parents if (kind := _generator(node))]
        tensors: dict[str, Value] = {}
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            # A loop or branch may rebind a constant before the calls inside it use it.
            self._scope.run(statement)
        for call, kind in sorted(calls, key=lambda found: _position(found[0])):
            assert isinstance(call, ast.Call)
            self._calls += 1
            sizes = self._sizes(call, kind)
            dtype, chain = self._dtype(call, kind, parents)
            if holder := _assigned_to(parents.get(chain)):
                tensors[holder] = Tensor(sizes)
            if sizes:
                name = self._name(_assigned_to(parents[call]))
                self.inputs[name] = Input(name, tuple(self._axis(n, call) for n in sizes), dtype)
        self._scope.run(statement)
        self._scope.names.update(tensors)

    def _name(self, variable: str | None) -> str:
        name = _token(variable)
        if name is None or name in self.inputs:
            name = f"input_{self._calls}"
        while name in self.inputs:
            name += "_"
        return name

    def _sizes(self, call: ast.Call, kind: str) -> tuple[Value, ...]:
        named = [keyword.value for keyword in call.keywords if keyword.arg == "size"]
        sizes = self._scope.sequence(named or (call.args[-1:] if kind == "randint" else call.args))
        if not sizes:
            raise _unreadable(call, "shape")
        return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple) else sizes

    def _axis(self, size: Value, call: ast.Call) -> int | str:
        if not isinstance(size, Number) or not isinstance(size.value, int) or size.value < 0:
            raise _unreadable(call, "shape")
        axis = _token(size.constant)
        # `N` and `n` give the same axis name. If their values differ, the second stays a number.
        if axis and axis != OUTPUT_AXIS and self.axes.setdefault(axis, size.value) == size.value:
            return axis
        return size.value

    def _dtype(
        self, call: ast.Call, kind: str, parents: dict[ast.AST, ast.AST]
    ) -> tuple[str, ast.AST]:
        """The dtype after a call and any casts chained to it, and the last call of that chain."""
        dtype = self._stated_dtype(call, []) or _GENERATORS[kind]
        link: ast.AST = call
        while isinstance(method := parents.get(link), ast.Attribute):
            outer = parents.get(method)
            if not isinstance(outer, ast.Call) or outer.func is not method:
                break
            if method.attr in ("to", "type"):
                dtype = self._stated_dtype(outer, outer.args) or dtype
            dtype, link = _DTYPES.get(method.attr, dtype), outer
        return dtype, link

    def _stated_dtype(self, call: ast.Call, positional: list[ast.expr]) -> str | None:
        for keyword in call.keywords:
            if keyword.arg == "dtype":
                if not isinstance(self._scope.evaluate(keyword.value), TorchName):
                    raise _unreadable(call, "dtype")
                positional = [keyword.value]
        for value in map(self._scope.evaluate, positional):
            if isinstance(value, TorchName):
                return _DTYPES.get(value.name) or _token(value.name)
        return None


def _generator(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch"), attr=name)):
            return name if name in _GENERATORS else None
    return None


def _position(node: ast.AST) -> tuple[int, int]:
    assert isinstance(node, ast.expr)
    return node.lineno, node.col_offset


def _assigned_to(node: ast.AST | None) -> str | None:
    match node:
        case ast.Assign(targets=[ast.Name(id=name), *_]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def _unreadable(call: ast.Call, what: str) -> Refusal:
    return invalid(
        f"The {what} at line {call.lineno} cannot be worked out without running the module. "
        "Write it with literals, module-level constants and arithmetic on them."
    )
