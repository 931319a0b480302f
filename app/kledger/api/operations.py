"""Parsing, validating and limiting GraphQL operations, with a cache by query text."""

import re
import threading
from typing import Any

from cachetools import LRUCache
from graphql import (
    DocumentNode,
    FragmentDefinitionNode,
    GraphQLError,
    GraphQLInputObjectType,
    GraphQLSyntaxError,
    OperationType,
    OverlappingFieldsCanBeMergedRule,
    StringValueNode,
    ValidationContext,
    VariableNode,
    VariableValues,
    Visitor,
    get_named_type,
    get_operation_ast,
    get_variable_values,
    parse,
    print_ast,
    specified_rules,
    validate,
    visit,
)
from graphql.validation.rules.overlapping_fields_can_be_merged import RuleContext

from kledger.api.compiled import compile_read, has_hooks
from kledger.api.query_cost import PageSizes, QueryCost
from kledger.api.schema import graphql_schema
from kledger.store import interruption
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.limits import Limits

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Malformed(Exception):
    """The operation breaks the rules of GraphQL or of the schema."""

    def __init__(self, errors: list[GraphQLError]) -> None:
        super().__init__(errors)
        self.errors = errors


class _ValueVisitor(Visitor):
    def __init__(self) -> None:
        super().__init__()
        self.variables: set[str] = set()

    def enter_variable(self, node: VariableNode, *_: object) -> None:
        self.variables.add(node.name.value)

    def enter_string_value(self, node: StringValueNode, *_: object) -> None:
        _check_text(node.value)


class Operation:
    """One operation of a valid document, compiled if possible, and reusable between requests."""

    def __init__(self, document: DocumentNode, name: str | None) -> None:
        definition = get_operation_ast(document, name)
        if definition is None:
            raise invalid("Name one of the document's operations in operationName.")
        visit(document, _ValueVisitor())
        self.document = document
        self.name = name
        self.definition = definition
        self.kind = definition.operation
        self.fragments = {
            node.name.value: node
            for node in document.definitions
            if isinstance(node, FragmentDefinitionNode)
        }
        self.hooked = has_hooks(document)
        """Whether it involves a permission class or an extension, and so cannot be compiled."""
        self.compiled = None if self.hooked else compile_read(document, definition, self.fragments)
        self._checked: tuple[Limits, PageSizes, int] | None = None

    def bind(self, given: Json, limits: Limits) -> tuple[VariableValues, int]:
        """Coerce the variables, and return them with how many objects the answer could hold.

        Raises `Malformed` for a wrong variable, and `Refusal` if a limit is exceeded.
        """
        definitions = self.definition.variable_definitions or ()
        variables = get_variable_values(graphql_schema, definitions, given, max_errors=5)
        if isinstance(variables, list):
            raise Malformed(variables)
        for name, source in variables.sources.items():
            _check_input(given.get(name), source.signature.type, name)
        known = self._checked
        try:
            if not (known and known[0] is limits and all(f(variables) == n for f, n in known[1])):
                cost = QueryCost(self.fragments, variables, limits)
                objects = cost.check(self.definition).objects
                known = self._checked = limits, cost.sizes, objects
        except GraphQLError as error:
            raise Malformed([error]) from None
        except RecursionError:
            raise limits.exceeded("max_query_depth", "The query is nested too deeply") from None
        return variables, known[2]

    def shape(self, given: Json) -> str:
        """A key that is equal for two subscriptions that render every event identically."""
        visitor, parts = _ValueVisitor(), []
        for node in (*self.definition.selection_set.selections, *self.fragments.values()):
            inner: Any = getattr(node, "selection_set", None) if node.kind == "field" else node
            visit(inner, visitor)
            parts += [getattr(getattr(node, "alias", None), "value", ""), print_ast(inner)]
            parts.append(getattr(getattr(node, "name", None), "value", ""))
        defaults = [print_ast(v) for v in self.definition.variable_definitions or ()]
        used = [(name, name in given, given.get(name)) for name in sorted(visitor.variables)]
        return repr((parts, used, defaults if used else None))


def _check_text(text: str, *path: str) -> None:
    if _UNSTORABLE.search(text):
        raise invalid("The text holds a NUL or invalid Unicode. Remove it.", *path)


def _check_input(value: object, kind: Any, *path: str) -> None:
    """Refuse text in a variable that cannot be stored. Commands check JSON values themselves."""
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


_Key = tuple[str, str | None, int]
_LONGEST_CACHED = 16_000
# A parsed token takes some 600 bytes.
_CACHED_TOKENS = 40_000
_ENTRY_TOKENS = 100


_cache: LRUCache[_Key, Operation] = LRUCache(
    _CACHED_TOKENS, lambda operation: operation.document.token_count + _ENTRY_TOKENS
)
_cache_lock = threading.Lock()


def _cached(key: _Key) -> Operation | None:
    with _cache_lock:
        return _cache.get(key)


class _InterruptibleContext(RuleContext):
    def __setattr__(self, name: str, value: object) -> None:
        interruption.check()
        super().__setattr__(name, value)


class _InterruptibleMergingRule(OverlappingFieldsCanBeMergedRule):
    """The validation rule that compares all fields of one name, made interruptible.

    It can take seconds. It counts each comparison in its context, so the read can be stopped there.
    """

    def __init__(self, context: ValidationContext) -> None:
        super().__init__(context)
        self.rule_context = _InterruptibleContext()

    def enter_field(self, *_: object) -> None:
        interruption.check()


_RULES = [
    _InterruptibleMergingRule if rule is OverlappingFieldsCanBeMergedRule else rule
    for rule in specified_rules
]


def is_mutation(text: str, name: str | None, limits: Limits) -> bool:
    """Whether the text parses as a mutation. The mutation is not validated."""
    if known := _cached((text, name, limits.max_query_tokens)):
        return known.kind is OperationType.MUTATION
    try:
        definition = get_operation_ast(parse(text, max_tokens=limits.max_query_tokens), name)
    except (GraphQLSyntaxError, RecursionError):
        return False
    return definition is not None and definition.operation is OperationType.MUTATION


def prepare(text: str, name: str | None, limits: Limits) -> Operation:
    """Parse and validate an operation, with a cache. Raises `Malformed` or `Refusal`."""
    key = text, name, limits.max_query_tokens
    if known := _cached(key):
        return known
    try:
        document = parse(text, max_tokens=limits.max_query_tokens)
        if errors := validate(graphql_schema, document, _RULES, max_errors=10):
            raise Malformed(errors)
        operation = Operation(document, name)
    except GraphQLSyntaxError as error:
        if error.description.startswith("Document contains more than"):
            raise limits.exceeded("max_query_tokens", "The query has too many tokens") from None
        raise Malformed([error]) from None
    except RecursionError:
        raise limits.exceeded("max_query_depth", "The query is nested too deeply") from None
    if len(text) <= _LONGEST_CACHED:
        with _cache_lock:
            _cache[key] = operation
    return operation
