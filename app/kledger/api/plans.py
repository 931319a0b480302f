"""A read compiled into plain functions, which spare it graphql-core's work for each field.

A plan handles only reads that raise nothing. When one does, graphql-core runs it again, so that
errors and null propagation are the library's own.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from graphql import (
    DirectiveNode,
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    GraphQLEnumType,
    GraphQLField,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLScalarType,
    OperationDefinitionNode,
    OperationType,
    Visitor,
    get_named_type,
    visit,
)
from graphql.execution.collect_fields import (
    FieldDetails,
    FragmentDetails,
    collect_fields,
    collect_subfields,
)
from graphql.execution.values import VariableValues, get_argument_values
from strawberry.schema.schema_converter import GraphQLCoreConverter

from kledger.api.schema import graphql_schema
from kledger_domain.digests import Json

Plan = Callable[[Any, VariableValues], Any]
"""From a view and the request's variables to the JSON that the selection asks for."""

_NO_VARIABLES = VariableValues({}, {})
_DECLARED = GraphQLCoreConverter.DEFINITION_BACKREF
_READY: dict[str, type] = {"String": str, "ID": str, "Boolean": bool}


class _Step(NamedTuple):
    key: str
    show: Plan
    attribute: str | None = None
    """What `show` is given. Without one, it is given the view."""
    ready: type | None = None
    """A value of this type is already its own JSON."""


class _Unplanned(Visitor):
    """Finds directives, whose effect depends on variables, and introspection."""

    found = False

    def enter_directive(self, node: DirectiveNode, *_: object) -> None:
        self.found = True

    def enter_field(self, node: FieldNode, *_: object) -> None:
        self.found |= node.name.value in ("__schema", "__type")


def plan_for(
    document: DocumentNode,
    operation: OperationDefinitionNode,
    fragments: Mapping[str, FragmentDefinitionNode],
) -> Plan | None:
    unplanned = _Unplanned()
    visit(document, unplanned)
    return None if unplanned.found else _Compiler(operation, fragments).root()


class _Compiler:
    def __init__(
        self, operation: OperationDefinitionNode, fragments: Mapping[str, FragmentDefinitionNode]
    ) -> None:
        self._operation = operation
        self._fragments = {name: FragmentDetails(node) for name, node in fragments.items()}

    def root(self) -> Plan:
        kind = graphql_schema.get_root_type(self._operation.operation)
        assert kind is not None
        return self._object(
            kind,
            lambda: collect_fields(
                graphql_schema, self._fragments, _NO_VARIABLES, kind, self._operation
            )[0],
        )

    def _object(
        self, kind: GraphQLObjectType, collect: Callable[[], Mapping[str, Sequence[FieldDetails]]]
    ) -> Plan:
        # Compiled at first use: the query's bounds are checked only after this plan is made.
        compiled: list[tuple[list[str], Callable[[Any], Any], list[_Step], list[_Step]]] = []

        def compile_fields() -> None:
            steps = [self._step(kind, key, found) for key, found in collect().items()]
            # A field with a resolver holds its place in the answer with any attribute.
            read = attrgetter(*(step.attribute or "__class__" for step in steps), "__class__")
            stored = [step for step in steps if step.attribute]
            resolved = [step for step in steps if not step.attribute]
            compiled.append(([step.key for step in steps], read, stored, resolved))

        def answer(view: Any, variables: VariableValues) -> Json | None:
            if view is None:
                return None
            if not compiled:
                compile_fields()
            keys, read, stored, resolved = compiled[0]
            shown = dict(zip(keys, read(view), strict=False))
            for key, show, _, ready in stored:
                if type(shown[key]) is not ready:
                    shown[key] = show(shown[key], variables)
            for key, show, _, _ in resolved:
                shown[key] = show(view, variables)
            return shown

        return answer

    def _step(self, parent: GraphQLObjectType, key: str, found: Sequence[FieldDetails]) -> _Step:
        node = found[0].node
        if node.name.value == "__typename":
            return _Step(key, lambda *_: parent.name)
        field = parent.fields[node.name.value]
        show = self._value(field.type, found)
        declared = field.extensions[_DECLARED]
        if declared.is_basic_field:
            return _Step(key, show, declared.python_name, _READY.get(str(field.type).rstrip("!")))
        if parent is graphql_schema.get_root_type(OperationType.SUBSCRIPTION):
            return _Step(key, show)
        resolve = _resolver(field, node, declared.base_resolver.wrapped_func)
        return _Step(key, lambda view, variables: show(resolve(view, variables), variables))

    def _value(self, kind: Any, found: Sequence[FieldDetails]) -> Plan:
        if isinstance(kind, GraphQLNonNull):
            inner = kind.of_type
            if isinstance(inner, GraphQLScalarType | GraphQLEnumType):
                return _leaf(inner, required=True)
            return _required(self._value(inner, found))
        if isinstance(kind, GraphQLScalarType | GraphQLEnumType):
            return _leaf(kind, required=False)
        if isinstance(kind, GraphQLList):
            item = self._value(kind.of_type, found)
            return lambda views, given: None if views is None else [item(v, given) for v in views]
        if isinstance(kind, GraphQLObjectType):
            return self._selected(kind, found)
        plans = {t.name: self._selected(t, found) for t in graphql_schema.get_possible_types(kind)}
        name_of = kind.resolve_type
        return lambda view, given: None if view is None else plans[name_of(view)](view, given)

    def _selected(self, kind: GraphQLObjectType, found: Sequence[FieldDetails]) -> Plan:
        context = (graphql_schema, self._fragments, _NO_VARIABLES, self._operation)
        return self._object(kind, lambda: collect_subfields(*context, kind, list(found))[0])


def _resolver(field: GraphQLField, node: FieldNode, function: Callable[..., Any]) -> Plan:
    if not node.arguments:
        return lambda view, _: function(view)
    resolve: Any = field.resolve
    kinds = (get_named_type(field.args[argument.name.value].type) for argument in node.arguments)
    if not all(isinstance(kind, GraphQLScalarType) for kind in kinds):
        # No resolver takes `info`: each reaches the ledger through its parent.
        return lambda view, given: resolve(view, None, **get_argument_values(field, node, given))
    # Scalars need none of Strawberry's conversion.
    names = {name: a.extensions[_DECLARED].python_name for name, a in field.args.items()}

    def call(view: Any, given: VariableValues) -> Any:
        values = get_argument_values(field, node, given)
        return function(view, **{names[name]: value for name, value in values.items()})

    return call


def _leaf(kind: GraphQLScalarType | GraphQLEnumType, *, required: bool) -> Plan:
    coerce = kind.coerce_output_value
    if isinstance(kind, GraphQLEnumType):
        coerce = cache(coerce)

    def show(value: Any, _: VariableValues) -> Any:
        if value is None and required:
            raise TypeError("A required value is missing.")
        return None if value is None else coerce(value)

    return show


def _required(show: Plan) -> Plan:
    def checked(view: Any, variables: VariableValues) -> Any:
        if view is None:
            raise TypeError("A required value is missing.")
        return show(view, variables)

    return checked
