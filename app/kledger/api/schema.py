"""The Strawberry schema. `python -m kledger.api.schema` prints `schema.graphql`.

Use it as any other, with `root_value=Root(Caller(ledger))`. The server adds limits, error codes
and the compiled read path: see `execution`.
"""

from collections.abc import Iterator

import strawberry
from graphql import GraphQLError
from strawberry.extensions import SchemaExtension
from strawberry.schema.config import StrawberryConfig
from strawberry.types import ExecutionContext

from kledger.api.answer_size import CountingExecutor
from kledger.api.mutation import Mutation
from kledger.api.query import Query
from kledger.api.subscription import Subscription
from kledger.api.types.common import LONG, Long
from kledger.api.types.events import EVENT_TYPES

PREPARED = "prepared"
"""The key, among an operation's extensions, of a document that is parsed and validated already."""


class _Prepared(SchemaExtension):
    def on_parse(self) -> Iterator[None]:
        context = self.execution_context
        if document := (context.operation_extensions or {}).get(PREPARED):
            context.graphql_document, context.validation_rules = document, ()
        yield


class _Schema(strawberry.Schema):
    def process_errors(
        self, errors: list[GraphQLError], execution_context: ExecutionContext | None = None
    ) -> None:
        # The server itself logs unexpected errors, and expected ones should not be logged.
        if not (execution_context and PREPARED in (execution_context.operation_extensions or {})):
            super().process_errors(errors, execution_context)


schema = _Schema(
    Query,
    Mutation,
    Subscription,
    types=EVENT_TYPES,
    extensions=[_Prepared],
    execution_context_class=CountingExecutor,
    config=StrawberryConfig(scalar_map={Long: LONG}),
)
# Strawberry has no public name for graphql-core's form of a schema.
graphql_schema = schema._schema

if __name__ == "__main__":
    print(schema.as_str())
