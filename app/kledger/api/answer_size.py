"""Counting a response's bytes while it is built, to stop as soon as it passes the size limit.

Each count is also a point at which a read can be interrupted.
"""

from contextvars import ContextVar
from typing import Any, Self

import orjson
from graphql import GraphQLLeafType
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from kledger.store import interruption

KEY_PUNCTUATION = len('"":,')
# Each error holds on to its traceback until the response is finished, so it counts for more.
_ERROR_BYTES = 8192


class TooLarge(BaseException):
    """Aborts an oversized response. GraphQL would catch an `Exception` and carry on."""


class AnswerSize:
    """Counts the response bytes produced in its block. It ignores escapes, so it undercounts."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = 0

    def __enter__(self) -> Self:
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)


_CURRENT: ContextVar[AnswerSize | None] = ContextVar("answer_size", default=None)


def count(size: int) -> None:
    """Add bytes to the size of the response being built. Raises `TooLarge` or `Interrupted`."""
    if (answer := _CURRENT.get()) is not None:
        answer.bytes += size
        if answer.bytes > answer.limit:
            raise TooLarge
        interruption.check()


def count_value(value: object) -> None:
    """Add a scalar or any JSON value to the size of the response being built."""
    try:
        count(len(value if isinstance(value, str) else orjson.dumps(value)))
    except TypeError:
        count(len(repr(value)))


class CountingExecutor(StrawberryGraphQLCoreExecutionContext):
    """Strawberry's executor, which also counts each key, value and error."""

    def execute_operation(self, serially: bool | None = None) -> Any:
        """Execute the operation, and then free its variables, which may be megabytes of bundles."""
        result = super().execute_operation(serially)
        if not self.is_awaitable(result):
            # These refer back to the executor, which would otherwise wait for the collector.
            del self.async_helpers
        return result

    def execute_field(
        self, parent_type: Any, source: Any, details: Any, path: Any, *more: Any
    ) -> Any:
        """Count a field's key, and execute it."""
        count(len(path.key) + KEY_PUNCTUATION)
        return super().execute_field(parent_type, source, details, path, *more)

    @staticmethod
    def complete_leaf_value(return_type: GraphQLLeafType, result: Any) -> Any:
        """Coerce a scalar or an enum, and count it."""
        value = StrawberryGraphQLCoreExecutionContext.complete_leaf_value(return_type, result)
        count_value(value)
        return value

    def handle_field_error(self, *arguments: Any, **named: Any) -> None:
        """Record a field's error, and count it."""
        count(_ERROR_BYTES)
        super().handle_field_error(*arguments, **named)
