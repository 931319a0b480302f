"""A fast path for reads, which compiles a query to plain functions and is about twice as fast.

It only avoids graphql-core's overhead for each field. An operation that it cannot answer exactly as
Strawberry would takes the ordinary path, and so does any read that raises.
tests/app/test_execution.py checks that the two paths give the same answers.
"""

from collections.abc import Mapping

from graphql import (
    DirectiveNode,
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    OperationDefinitionNode,
    OperationType,
    Visitor,
    visit,
)
from strawberry.types.fields.resolver import StrawberryResolver

from kledger.api.compiled.compiler import Compiled, Compiler, strawberry_fields
from kledger.api.schema import graphql_schema, schema


def _is_plain(resolver: StrawberryResolver[object] | None) -> bool:
    """Whether a resolver is absent, or is synchronous and takes only its parent and arguments."""
    if resolver is None:
        return True
    return bool(resolver.parent_parameter and not (resolver.info_parameter or resolver.is_async))


# Fields are matched by name on any type. A false match only takes the slower path.
_HOOKED_NAMES = {
    name
    for kind in graphql_schema.type_map
    for name, field in strawberry_fields(kind).items()
    if field.permission_classes or field.extensions or not _is_plain(field.base_resolver)
}


class _Scan(Visitor):
    def __init__(self, document: DocumentNode) -> None:
        super().__init__()
        self.fields: set[str] = set()
        self.has_directives = False
        visit(document, self)

    def enter_directive(self, _: DirectiveNode, *__: object) -> None:
        self.has_directives = True

    def enter_field(self, node: FieldNode, *_: object) -> None:
        self.fields.add(node.name.value)


def has_hooks(document: DocumentNode) -> bool:
    """Whether a query needs a permission check, extension or resolver that only Strawberry runs."""
    # The schema's first extension only skips the parsing.
    return len(schema.extensions) > 1 or not _HOOKED_NAMES.isdisjoint(_Scan(document).fields)


def compile_read(
    document: DocumentNode,
    operation: OperationDefinitionNode,
    fragments: Mapping[str, FragmentDefinitionNode],
) -> Compiled | None:
    """Compile an operation that has no hooks. None for a mutation, introspection or a directive."""
    scan = _Scan(document)
    if operation.operation is OperationType.MUTATION or scan.has_directives:
        return None
    return None if scan.fields & {"__schema", "__type"} else Compiler(fragments).root(operation)
