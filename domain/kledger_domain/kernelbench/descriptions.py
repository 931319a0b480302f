"""What a KernelBench module computes, in words taken from its own text."""

import ast
import re

from kledger_domain.kernelbench.module_reader import parse_module
from kledger_domain.units import listed

_LONGEST_SUMMARY = 400
_MOST_OPERATORS = 12
_TORCH = ("torch", "nn", "F")
_PLUMBING = re.compile(
    r"Module\w*|Sequential|Parameter|Identity|tensor|empty\w*|zeros\w*|ones\w*|rand\w*|\w+_"
)
_OPENING = re.compile(r"(?:an? )?(?:simple )?model (?:that|which) ", re.IGNORECASE)
_SECTION = re.compile(r"\n\s*(?:\n|:param|Args:|Parameters:|Returns:)|^:param|^Args:")


def description_of(source: bytes) -> str:
    """The summary in `Model`'s docstrings, and the torch operators that the module's classes call.

    It is empty if there are neither. `source` must be one that `read_module` accepts.
    """
    classes = [node for node in parse_module(source).body if isinstance(node, ast.ClassDef)]
    models = [one for one in classes if one.name == "Model"]
    methods = [node for one in models for node in one.body if isinstance(node, ast.FunctionDef)]
    summary = next(filter(None, [*map(_summary, models), *map(_summary, methods)]), "")
    calls = [node for one in classes for node in ast.walk(one) if isinstance(node, ast.Call)]
    calls.sort(key=lambda call: (call.lineno, call.col_offset))
    names = list(dict.fromkeys(filter(None, map(_operator, calls))))
    return f"{summary} Uses {listed(names, _MOST_OPERATORS)}.".strip() if names else summary


def _summary(node: ast.ClassDef | ast.FunctionDef) -> str:
    words = _SECTION.split(ast.get_docstring(node) or "")[0].split()
    text = _OPENING.sub("", " ".join(filter(str.isprintable, words)))[:_LONGEST_SUMMARY]
    return text and f"{text[0].upper()}{text[1:].rstrip('.:')}."


def _operator(call: ast.Call) -> str | None:
    """The last name in a call such as `nn.Conv2d(...)`; None unless it is torch's, and computes."""
    called = owner = call.func
    while isinstance(owner, ast.Attribute):
        owner = owner.value
    if isinstance(called, ast.Attribute) and isinstance(owner, ast.Name) and owner.id in _TORCH:
        return None if _PLUMBING.fullmatch(called.attr) else called.attr[:60]
    return None
