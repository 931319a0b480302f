"""The Strawberry schema. `python -m kledger.api.schema` prints `schema.graphql`."""

import strawberry
from strawberry.schema.config import StrawberryConfig

from kledger.api.mutation import Mutation
from kledger.api.query import Query
from kledger.api.subscription import Subscription
from kledger.api.types.common import LONG, Long
from kledger.api.types.events import EVENT_TYPES

schema = strawberry.Schema(
    Query,
    Mutation,
    Subscription,
    types=EVENT_TYPES,
    config=StrawberryConfig(scalar_map={Long: LONG}),
)
graphql_schema = schema._schema

if __name__ == "__main__":
    print(schema.as_str())
