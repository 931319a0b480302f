"""An operation's text parsed, validated and bounded, once for all who send the same text."""

import re
from functools import lru_cache
from typing import Any

from graphql import (
    DocumentNode,
    FragmentDefinitionNode,
    GraphQLError,
    GraphQLInputObjectType,
    GraphQLSyntaxError,
    OperationType,
    StringValueNode,
    VariableNode,
    Visitor,
    get_named_type,
    get_operation_ast,
    parse,
    print_ast,
    validate,
    visit,
)
from graphql.execution.values import VariableValues, get_variable_values

from kledger.api.bounds import Bounds
from kledger.api.plans import Plan, plan_for
from kledger.api.schema import graphql_schema
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.limits import Limits

_LONGEST_REMEMBERED = 16_000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Malformed(Exception):
    """The operation breaks the rules of GraphQL or of the schema."""

    def __init__(self, errors: list[GraphQLError]) -> None:
        super().__init__(errors)
        self.errors = errors


class _Leaves(Visitor):
    def __init__(self) -> None:
        super().__init__()
        self.variables: set[str] = set()

    def enter_variable(self, node: VariableNode, *_: object) -> None:
        self.variables.add(node.name.value)

    def enter_string_value(self, node: StringValueNode, *_: object) -> None:
        _check_text(node.value)


class Operation:
    def __init__(self, document: DocumentNode, name: str | None) -> None:
        definition = get_operation_ast(document, name)
        if definition is None:
            raise invalid("Name one of the document's operations in operationName.")
        visit(document, _Leaves())
        self.document = document
        self.name = name
        self.definition = definition
        self.kind = definition.operation
        self.fragments = {
            node.name.value: node
            for node in document.definitions
            if isinstance(node, FragmentDefinitionNode)
        }
        self.plan: Plan | None = None
        if self.kind is not OperationType.MUTATION:
            self.plan = plan_for(document, definition, self.fragments)
        self._checked: tuple[Limits, Bounds, int] | None = None

    def bind(self, given: Json, limits: Limits) -> tuple[VariableValues, int]:
        """The variables as the schema takes them, and how many objects the answer could hold."""
        definitions = self.definition.variable_definitions or ()
        variables = get_variable_values(graphql_schema, definitions, given, max_errors=5)
        if isinstance(variables, list):
            raise Malformed(variables)
        for name, source in variables.sources.items():
            _check_input(given.get(name), source.signature.type, name)
        known = self._checked
        try:
            if not (
                known and known[0] is limits and all(f(variables) == n for f, n in known[1].sizes)
            ):
                bounds = Bounds(self.fragments, variables, limits)
                known = self._checked = limits, bounds, bounds.check(self.definition).objects
        except GraphQLError as error:
            raise Malformed([error]) from None
        except RecursionError:
            raise limits.exceeded("max_query_depth", "The query is nested too deeply") from None
        return variables, known[2]

    def shape(self, given: Json) -> str:
        """Equal for two subscriptions that show any one event in the same way."""
        leaves, parts = _Leaves(), []
        for node in (*self.definition.selection_set.selections, *self.fragments.values()):
            inner: Any = getattr(node, "selection_set", None) if node.kind == "field" else node
            visit(inner, leaves)
            parts += [getattr(getattr(node, "alias", None), "value", ""), print_ast(inner)]
            parts.append(getattr(getattr(node, "name", None), "value", ""))
        defaults = [print_ast(v) for v in self.definition.variable_definitions or ()]
        used = [(name, name in given, given.get(name)) for name in sorted(leaves.variables)]
        return repr((parts, used, defaults if used else None))


def _check_text(text: str, *path: str) -> None:
    if _UNSTORABLE.search(text):
        raise invalid("The text holds a NUL or half a character. Remove it.", *path)


def _check_input(value: object, kind: Any, *path: str) -> None:
    """JSON values are left to the commands, which refuse bundles one by one."""
    named = get_named_type(kind)
    if named.name == "JSON":
        return
    if isinstance(value, str):
        _check_text(value, *path)
    elif isinstance(value, list):
        for item in value:
            _check_input(item, named, *path)
    elif isinstance(value, dict) and isinstance(named, GraphQLInputObjectType):
        for name, item in value.items():
            _check_input(item, named.fields[name].type, *path, name)


def _prepare(text: str, name: str | None, max_tokens: int) -> Operation:
    document = parse(text, max_tokens=max_tokens)
    if errors := validate(graphql_schema, document, max_errors=10):
        raise Malformed(errors)
    return Operation(document, name)


_remembered = lru_cache(maxsize=128)(_prepare)


def prepare(text: str, name: str | None, limits: Limits) -> Operation:
    make = _remembered if len(text) <= _LONGEST_REMEMBERED else _prepare
    try:
        return make(text, name, limits.max_query_tokens)
    except GraphQLSyntaxError as error:
        if error.description.startswith("Document contains more than"):
            raise limits.exceeded("max_query_tokens", "The query has too many tokens") from None
        raise Malformed([error]) from None
    except RecursionError:
        raise limits.exceeded("max_query_depth", "The query is nested too deeply") from None
