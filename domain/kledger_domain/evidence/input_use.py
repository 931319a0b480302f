"""Deciding from a module's source, without running it, whether a kernel may skip part of its input.

A wrong "no" would flag an honest kernel, so anything that looks like slicing or gathering counts.
"""

import ast
import warnings
from collections.abc import Iterator

# A syntax tree can take 700 times its source's size.
_MOST_BYTES = 256 * 1024
_SELECTIONS = {
    *("narrow", "select", "index_select", "masked_select", "gather", "take", "take_along_dim"),
    *("embedding", "Embedding", "embedding_bag", "EmbeddingBag", "diag", "diagonal", "trace"),
    *("as_strided", "unfold", "chunk", "split", "unbind", "interpolate", "grid_sample"),
}
# PyTorch reads the whole input of these operations, but a custom kernel need not.
_SPARSE_USES = {"triu", "tril", "where", "masked_fill", "stride", "mask", "attn_mask"}
_PAIRS = frozenset(("max", "min", "sort", "median", "cummax", "cummin"))
_METADATA = frozenset(("shape", "size", "dtype", "device", "dim", "numel"))


def may_skip_input(source: bytes, *, eager: bool, custom: bool) -> bool:
    """Whether an implementation of the module could be correct without reading all its input.

    `eager` PyTorch computes everything, so it skips only what is sliced off an input directly. A
    compiler also skips what is sliced off an intermediate result, and a `custom` kernel also what
    is masked or strided over.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source) if len(source) <= _MOST_BYTES else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    functions = [
        node
        for node in (ast.walk(tree) if tree else ())
        if isinstance(node, ast.FunctionDef) and node.name not in ("get_inputs", "get_init_inputs")
    ]
    return not functions or any(_skips(function, eager, custom) for function in functions)


def _skips(function: ast.FunctionDef, eager: bool, custom: bool) -> bool:
    nodes = list(_uses_of_values(function))
    parameters = [argument.arg for argument in function.args.args if argument.arg != "self"]
    required = parameters[: len(parameters) - len(function.args.defaults)]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if function.name == "forward" and not used.issuperset(required):
        return True
    if custom and _SPARSE_USES.intersection(map(_name, nodes)):
        return True
    selections = filter(_is_selection, nodes)
    return any(not eager or _is_made_of(node, parameters) for node in selections)


def _uses_of_values(function: ast.FunctionDef) -> Iterator[ast.AST]:
    """The nodes of a function's body, other than those that ask only for a shape or a dtype."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        node = pending.pop()
        subject = node.value if isinstance(node, ast.Subscript) else node
        is_lookup = isinstance(subject, ast.Attribute | ast.Call)
        if not (is_lookup and (_name(subject) in _METADATA or _name(subject).endswith("_like"))):
            yield node
            pending += ast.iter_child_nodes(node)


def _name(node: ast.AST) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return str(
        getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "arg", "")
    ).rstrip("_")


def _is_selection(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return not (_name(node.value) in _PAIRS and isinstance(node.slice, ast.Constant))
    if not isinstance(node, ast.Call):
        return False
    # Such as `x.narrow(1, 0, x.size(1) - 1)`, which keeps all but a fixed few.
    keeps_most = _name(node) == "narrow" and any(
        isinstance(part, ast.BinOp)
        and isinstance(part.op, ast.Sub)
        and _name(part.left) == "size"
        and isinstance(part.right, ast.Constant)
        for part in ast.walk(node)
        if part in (*node.args[-1:], *(k.value for k in node.keywords if k.arg == "length"))
    )
    return _name(node) in _SELECTIONS and not keeps_most


def _is_made_of(selection: ast.AST, parameters: list[str]) -> bool:
    """Whether a slice or gather is applied to a parameter, directly or after its own methods."""
    operands = [selection, *selection.args[:1]] if isinstance(selection, ast.Call) else [selection]
    for node in operands:
        while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Name) and node.id in parameters:
            return True
    return False
