"""The GraphQL operations in `queries/`, by name, each with the fragments that it uses."""

from importlib.resources import files

from graphql import parse, print_ast, separate_operations

_TEXT = "\n".join(
    file.read_text(encoding="utf-8") for file in (files("kledger.web") / "queries").iterdir()
)
DOCUMENTS = {name: print_ast(found) for name, found in separate_operations(parse(_TEXT)).items()}
