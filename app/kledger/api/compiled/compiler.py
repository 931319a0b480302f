"""Turning a selection into plain functions, one for each object and field."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from graphql import (
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLEnumType,
    GraphQLField,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLScalarType,
    InlineFragmentNode,
    OperationDefinitionNode,
    OperationType,
    VariableValues,
    get_argument_values,
    get_named_type,
)
from strawberry.types.base import StrawberryObjectDefinition
from strawberry.types.field import StrawberryField
from strawberry.types.fields.resolver import StrawberryResolver

from kledger.api.answer_size import KEY_PUNCTUATION, count, count_value
from kledger.api.schema import graphql_schema, schema
from kledger_domain.digests import Json

Compiled = Callable[[Any, VariableValues], Any]
"""A function from a view and the request's variables to the JSON that a selection asks for."""

_Selecting = OperationDefinitionNode | FieldNode | InlineFragmentNode | FragmentDefinitionNode
_READY = {"String": str, "ID": str, "Boolean": bool, "Int": int, "Long": int, "Float": float}
_MAX_INT32 = 2**31 - 1
"""Up to this size, a number is valid in every numeric type."""
_MISSING = "A required value is missing."
_ANY_SIZE = ("String", "ID", "JSON")

# Not a named tuple, which Python unpacks more slowly.
_Step = tuple[str, Compiled, str | None, object]
"""One field: its key, its serialiser, the attribute to read, and a type that needs no coercion."""


@cache
def strawberry_fields(type_name: str) -> dict[str, StrawberryField]:
    """Strawberry's definitions of a type's fields, by their names in the schema."""
    kind, converter = schema.get_type_by_name(type_name), schema.config.name_converter
    fields = kind.fields if isinstance(kind, StrawberryObjectDefinition) else ()
    return {converter.from_field(field): field for field in fields}


class Compiler:
    """Compiles the selections of one valid document, which has no directive."""

    def __init__(self, fragments: Mapping[str, FragmentDefinitionNode]) -> None:
        self._fragments = fragments

    def root(self, operation: OperationDefinitionNode) -> Compiled:
        """Compile the operation to a function of its root value, or of a subscription's event."""
        kind = graphql_schema.get_root_type(operation.operation)
        assert kind is not None
        return self._object(kind, [operation])

    def _collect(
        self, kind: GraphQLObjectType, parents: Sequence[_Selecting]
    ) -> dict[str, list[FieldNode]]:
        """The specification's CollectFields: the nodes that give each key of an object."""
        found: defaultdict[str, list[FieldNode]] = defaultdict(list)
        spread: set[str] = set()
        names = {kind.name, *(interface.name for interface in kind.interfaces)}

        def walk(parent: _Selecting) -> None:
            for node in parent.selection_set.selections if parent.selection_set else ():
                if isinstance(node, FieldNode):
                    found[(node.alias or node.name).value].append(node)
                elif isinstance(node, InlineFragmentNode):
                    enter(node)
                elif isinstance(node, FragmentSpreadNode) and node.name.value not in spread:
                    spread.add(node.name.value)
                    enter(self._fragments[node.name.value])

        def enter(fragment: InlineFragmentNode | FragmentDefinitionNode) -> None:
            if not fragment.type_condition or fragment.type_condition.name.value in names:
                walk(fragment)

        for parent in parents:
            walk(parent)
        return found

    def _object(
        self, kind: GraphQLObjectType, parents: Sequence[_Selecting], *, required: bool = False
    ) -> Compiled:
        # Compiled at first use: the query's bounds are checked only after `root` has returned.
        steps: list[_Step] | None = None
        keys_size = 0

        def answer(view: Any, variables: VariableValues) -> Json | None:
            nonlocal steps, keys_size
            if view is None:
                if required:
                    raise TypeError(_MISSING)
                return None
            if steps is None:
                fields = self._collect(kind, parents)
                keys_size = sum(len(key) + KEY_PUNCTUATION + 1 for key in fields)
                steps = [self._step(kind, key, found) for key, found in fields.items()]
            shown, size = {}, keys_size
            for key, show, attribute, ready in steps:
                value = getattr(view, attribute) if attribute else view
                if type(value) is not ready:
                    value = show(value, variables)
                elif ready is str:
                    size += len(value)
                elif not abs(value) <= _MAX_INT32:
                    value = show(value, variables)
                shown[key] = value
            count(size)
            return shown

        return answer

    def _step(self, parent: GraphQLObjectType, key: str, found: Sequence[FieldNode]) -> _Step:
        node = found[0]
        if node.name.value == "__typename":
            return key, lambda *_: parent.name, None, None
        field = parent.fields[node.name.value]
        show = self._value(field.type, found)
        declared = strawberry_fields(parent.name)[node.name.value]
        if declared.base_resolver is None:
            return key, show, declared.python_name, _READY.get(str(field.type).rstrip("!"))
        if parent is graphql_schema.get_root_type(OperationType.SUBSCRIPTION):
            return key, show, None, None
        resolve = _resolver(field, node, declared.base_resolver)
        return key, lambda view, given: show(resolve(view, given), given), None, None

    def _value(self, kind: Any, found: Sequence[FieldNode], *, in_list: bool = False) -> Compiled:
        if isinstance(kind, GraphQLNonNull):
            inner = kind.of_type
            if isinstance(inner, GraphQLScalarType | GraphQLEnumType):
                return _leaf(inner, required=True, in_list=in_list)
            if isinstance(inner, GraphQLObjectType):
                return self._object(inner, found, required=True)
            return _required(self._value(inner, found))
        if isinstance(kind, GraphQLScalarType | GraphQLEnumType):
            return _leaf(kind, required=False, in_list=in_list)
        if isinstance(kind, GraphQLList):
            item = self._value(kind.of_type, found, in_list=True)
            return lambda views, given: None if views is None else [item(v, given) for v in views]
        if isinstance(kind, GraphQLObjectType):
            return self._object(kind, found)
        plans = {t.name: self._object(t, found) for t in graphql_schema.get_possible_types(kind)}
        name_of = kind.resolve_type
        return lambda view, given: None if view is None else plans[name_of(view)](view, given)


def _resolver(field: GraphQLField, node: FieldNode, resolver: StrawberryResolver[Any]) -> Compiled:
    function: Any = resolver.wrapped_func
    if not node.arguments:
        return lambda view, _: function(view)
    resolve: Any = field.resolve
    kinds = (get_named_type(field.args[argument.name.value].type) for argument in node.arguments)
    if not all(isinstance(kind, GraphQLScalarType) for kind in kinds):
        # Strawberry converts them. A resolver that takes `info` is never compiled.
        return lambda view, given: resolve(view, None, **get_argument_values(field, node, given))
    # Scalars need none of Strawberry's conversion.
    converter = schema.config.name_converter
    names = {converter.from_argument(given): given.python_name for given in resolver.arguments}

    def call(view: Any, given: VariableValues) -> Any:
        values = get_argument_values(field, node, given)
        return function(view, **{names[name]: value for name, value in values.items()})

    return call


def _leaf(kind: GraphQLScalarType | GraphQLEnumType, *, required: bool, in_list: bool) -> Compiled:
    """Build the serialiser of a scalar or enum, which counts bytes for text and list items."""
    coerce = kind.coerce_output_value
    if isinstance(kind, GraphQLEnumType):
        coerce = cache(coerce)

    def show(value: Any, _: VariableValues) -> Any:
        if value is None and required:
            raise TypeError(_MISSING)
        return None if value is None else coerce(value)

    def counted(value: Any, given: VariableValues) -> Any:
        if (shown := show(value, given)) is not None:
            count_value(shown)
        return shown

    return counted if in_list or kind.name in _ANY_SIZE else show


def _required(show: Compiled) -> Compiled:
    def checked(view: Any, variables: VariableValues) -> Any:
        if view is None:
            raise TypeError(_MISSING)
        return show(view, variables)

    return checked
