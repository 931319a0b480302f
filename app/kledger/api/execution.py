"""Running queries and mutations, and telling callers what went wrong."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphql import ExecutionResult, GraphQLError, OperationType, VariableValues, execute_sync
from strawberry.types import ExecutionResult as StrawberryResult

from kledger.api.answer_size import AnswerSize, CountingExecutor, TooLarge
from kledger.api.callers import Caller, Root
from kledger.api.operations import Malformed, Operation, prepare
from kledger.api.schema import PREPARED, graphql_schema, schema
from kledger.views.events import EventView
from kledger.views.snapshot import Snapshot
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, Unavailable, invalid
from kledger_domain.limits import Limits

UNAVAILABLE = "UNAVAILABLE"
INTERNAL = "INTERNAL"
_LONGEST_MESSAGE = 2000

logger = logging.getLogger(__name__)


class NeedsPost(Refusal):
    """The refusal for a mutation that came by GET."""


class NeedsStream(Refusal):
    """The refusal for a subscription sent over a protocol that carries only one response."""


@dataclass(frozen=True)
class Request:
    """A GraphQL request: a document, its variables and which of its operations to run."""

    query: str
    variables: Json = field(default_factory=dict)
    operation_name: str | None = None

    @classmethod
    def of(cls, query: object, variables: object, name: object) -> "Request":
        """Make a request from untrusted JSON values. Raises `Refusal` for one of a wrong type."""
        if not isinstance(query, str) or not query.strip():
            raise invalid('Send {"query": "..."}, with the operation as text.', "query")
        if not isinstance(variables, dict | None):
            raise invalid("Give the variables as a JSON object.", "variables")
        if not isinstance(name, str | None):
            raise invalid("Give the operation's name as text.", "operationName")
        return cls(query, variables or {}, name or None)


@dataclass
class OperationResult:
    """The data and errors of one operation, or of one event of a subscription."""

    data: Json | None
    errors: list[GraphQLError] = field(default_factory=list)
    snapshot: Snapshot | None = None
    """The snapshot that a query read, which tells the cache how long the response is valid."""
    request_error: type[Exception] | None = None
    """The kind of error that kept the operation from starting, if one did."""
    wrote: bool = False
    size: int = 0
    """The approximate size of the data as JSON, in bytes."""

    def document(self) -> Json:
        """The GraphQL response as JSON, with `errors` only if there are any."""
        errors = {"errors": [error.formatted for error in self.errors]} if self.errors else {}
        return {"data": self.data, **errors}

    @property
    def code(self) -> str | None:
        """The first error's code, or None without errors."""
        return (self.errors[0].extensions or {})["code"] if self.errors else None


def execute(caller: Caller, request: Request, *, writes: bool = True) -> OperationResult:
    """Run a query or, if `writes`, a mutation. Errors are returned in the result, not raised."""
    try:
        root = Root(caller)
        operation = prepare(request.query, request.operation_name, caller.ledger.settings)
        if operation.kind is OperationType.SUBSCRIPTION:
            advice = "Subscribe over graphql-transport-ws, or with Accept: text/event-stream."
            raise NeedsStream(ErrorCode.INVALID, advice)
        if operation.kind is OperationType.MUTATION and not writes:
            raise NeedsPost(ErrorCode.INVALID, "Send a mutation by POST.")
        variables, _ = operation.bind(request.variables, caller.ledger.settings)
        snapshot = root.snapshot
    except Exception as error:
        return failure(error)

    def ordinary() -> StrawberryResult:
        return schema.execute_sync(
            request.query,
            request.variables,
            context_value=root,
            root_value=root,
            operation_name=operation.name,
            operation_extensions={PREPARED: operation.document},
        )

    try:
        result = _run(operation, root, snapshot, variables, ordinary)
    except Exception as error:
        return failure(error)
    finally:
        snapshot.release()
    if operation.kind is OperationType.QUERY:
        result.snapshot = None if operation.hooked else snapshot
    else:
        result.wrote = True
        _log_write(result)
    return result


def show_event(
    operation: Operation, event: EventView, root: Root, given: Json, variables: VariableValues
) -> OperationResult:
    """Apply a subscription's selection to one event."""

    def ordinary() -> ExecutionResult:
        document, name = operation.document, operation.name
        return execute_sync(
            graphql_schema, document, event, root, given, name, executor_class=CountingExecutor
        )

    return _run(operation, event, event.snapshot, variables, ordinary)


def _run(
    operation: Operation,
    root: object,
    snapshot: Snapshot,
    variables: VariableValues,
    ordinary: Callable[[], ExecutionResult | StrawberryResult],
) -> OperationResult:
    """Execute by the compiled path, or else by Strawberry's, within the response size limit."""
    try:
        with AnswerSize(snapshot.settings.max_answer_bytes) as size:
            result = _compiled(operation, root, variables)
            if result is None:
                size.bytes = snapshot.usage.blob_bytes = 0
                result = _result_of(ordinary())
    except TooLarge:
        return too_large(snapshot.settings, wrote=operation.kind is OperationType.MUTATION)
    result.size = size.bytes
    return result


def too_large(limits: Limits, *, wrote: bool) -> OperationResult:
    """The error result that replaces a response which is over the size limit."""
    advice = "though what it wrote so far is kept" if wrote else "so ask for less at a time"
    refusal = limits.exceeded("max_answer_bytes", f"The answer has too many bytes, {advice}")
    return OperationResult(None, failure(refusal).errors)


def _compiled(
    operation: Operation, root: object, variables: VariableValues
) -> OperationResult | None:
    """Execute by the compiled path; None if Strawberry's ordinary path must be used instead."""
    if operation.compiled is None:
        return None
    try:
        return OperationResult(operation.compiled(root, variables))
    except (Refusal, Unavailable, GraphQLError):
        # Only the ordinary path knows where in the response such an error belongs.
        pass
    except Exception:
        logger.exception("unexpected error in a compiled read")
    return None


def _result_of(result: ExecutionResult | StrawberryResult) -> OperationResult:
    return OperationResult(result.data, [_public_error(e) for e in (result.errors or ())[:20]])


def failure(error: Exception) -> OperationResult:
    """The error result for an operation that could not start."""
    if isinstance(error, Malformed):
        errors = [_coded_error(e, e.message, ErrorCode.INVALID) for e in error.errors]
    else:
        errors = [_public_error(GraphQLError("", original_error=error))]
    return OperationResult(None, errors, request_error=type(error))


def _public_error(error: GraphQLError) -> GraphQLError:
    """The error as a caller may see it. An unexpected one is logged, and its message masked."""
    cause = error.original_error
    if isinstance(cause, Refusal):
        return _coded_error(error, cause.message, cause.code, field=list(cause.field))
    if isinstance(cause, Unavailable):
        # Clients are not told the database's location, so it goes to the server's log. Without log
        # handlers, Python would print just the word "unavailable" to the terminal.
        if logger.hasHandlers():
            logger.warning("unavailable", extra={"where": cause.where, "problem": cause.problem})
        public = _coded_error(error, cause.problem, UNAVAILABLE)
        public.original_error = cause
        return public
    if cause is None or isinstance(cause, GraphQLError):
        return _coded_error(error, error.message, ErrorCode.INVALID)
    logger.error("unexpected error", exc_info=cause)
    return _coded_error(error, "An unexpected error occurred; the server's log has it.", INTERNAL)


def _coded_error(error: GraphQLError, message: str, code: str, **more: Any) -> GraphQLError:
    # A message may quote input of any length, which may contain a lone surrogate.
    text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    extensions = {"code": str(code)} | {name: value for name, value in more.items() if value}
    return GraphQLError(
        text, error.nodes, error.source, error.positions, error.path, None, extensions
    )


def _log_write(result: OperationResult) -> None:
    for name, payload in (result.data or {}).items():
        refusals = payload.get("userErrors", ()) if isinstance(payload, dict) else ()
        codes = sorted({refusal.get("code", "REFUSED") for refusal in refusals})
        level = logging.DEBUG if name == "heartbeat" and not codes else logging.INFO
        logger.log(level, "mutation", extra={"field": name, "refused": codes})
