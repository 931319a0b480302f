"""How large an operation's answer could be, worked out before it runs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphql import (
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLField,
    GraphQLNamedType,
    InlineFragmentNode,
    OperationDefinitionNode,
    SelectionSetNode,
    VariableValues,
    get_argument_values,
    get_named_type,
)

from kledger.api.schema import graphql_schema
from kledger_domain.limits import Limits

# Fields whose length follows a list argument, not `first`.
_SIZED_BY = {"ingestRuns": "bundles", "compare": "runs"}
_ITEMS = ("nodes", "runs", "reruns", "skipped")

PageSizes = list[tuple[Callable[[VariableValues], int], int]]
"""For each page whose size is a variable, how to read that size, and what it was."""


class QuerySize(NamedTuple):
    """The size of a selection: its depth, its aliases and the most objects that it can return."""

    depth: int
    aliases: int
    objects: int


class QueryCost:
    """Estimates the size of an operation's answer, visiting each fragment once per page size."""

    def __init__(
        self,
        fragments: Mapping[str, FragmentDefinitionNode],
        variables: VariableValues,
        limits: Limits,
    ) -> None:
        self._fragments = fragments
        self._variables = variables
        self._limits = limits
        self._known: dict[tuple[str, int], QuerySize] = {}
        self.sizes: PageSizes = []
        """The page sizes that the estimate used. Requests with equal ones can reuse it."""

    def check(self, operation: OperationDefinitionNode) -> QuerySize:
        """Estimate the operation's size. Raises `Refusal` if that exceeds a limit."""
        root = graphql_schema.get_root_type(operation.operation)
        extent = self._selection(operation.selection_set, root, 1)
        check = self._limits.check
        check("max_query_depth", extent.depth, "The query is {} levels deep")
        check("max_query_aliases", extent.aliases, "The query has {} aliases")
        what = "With its nested pages, the query could return {} objects"
        check("max_query_objects", extent.objects, what)
        return extent

    def _selection(self, selection: SelectionSetNode, parent: Any, page: int) -> QuerySize:
        parts = []
        for node in selection.selections:
            if isinstance(node, FieldNode):
                parts.append(self._field(node, parent, page))
            elif isinstance(node, InlineFragmentNode):
                parts.append(self._fragment(node, parent, page))
            elif isinstance(node, FragmentSpreadNode):
                key = node.name.value, page
                if key not in self._known:
                    self._known[key] = self._fragment(self._fragments[key[0]], parent, page)
                parts.append(self._known[key])
        depths, aliases, objects = zip(*parts, strict=True)
        return QuerySize(max(depths), sum(aliases), sum(objects))

    def _fragment(
        self, node: InlineFragmentNode | FragmentDefinitionNode, parent: GraphQLNamedType, page: int
    ) -> QuerySize:
        condition = node.type_condition
        narrowed = graphql_schema.get_type(condition.name.value) if condition else parent
        return self._selection(node.selection_set, narrowed, page)

    def _field(self, node: FieldNode, parent: Any, page: int) -> QuerySize:
        name, aliased = node.name.value, int(node.alias is not None)
        if node.selection_set is None:
            return QuerySize(1, aliased, 0)
        field = graphql_schema.get_field(parent, name)
        assert field is not None
        size = self._size(name, field, node)
        # A connection's size multiplies its nodes; a plain list's multiplies itself.
        is_list = str(field.type).startswith("[")
        inner = self._selection(
            node.selection_set, get_named_type(field.type), 1 if is_list else size
        )
        times = size * (page if name in _ITEMS else 1) if is_list else 1
        # Tools' introspection queries are deeper than the limit; graphql-core bounds those.
        depth = 0 if name.startswith("__") else inner.depth
        return QuerySize(1 + depth, aliased + inner.aliases, times * (1 + inner.objects))

    def _size(self, name: str, field: GraphQLField, node: FieldNode) -> int:
        if "first" not in field.args and name not in _SIZED_BY:
            return 1
        # Larger values are refused elsewhere, with a better message.
        most_items, most_listed = self._limits.max_page_size, self._limits.max_bundles

        def size(variables: VariableValues) -> int:
            given = get_argument_values(field, node, variables)
            if name in _SIZED_BY:
                return min(len(given[_SIZED_BY[name]]), most_listed)
            return int(given["first"]) if 0 <= given["first"] <= most_items else 0

        found = size(self._variables)
        if _uses_variables(node, _SIZED_BY.get(name, "first")):
            self.sizes.append((size, found))
        return found


def _uses_variables(node: FieldNode, argument: str) -> bool:
    return any(
        a.name.value == argument and a.value.kind == "variable" for a in node.arguments or ()
    )
