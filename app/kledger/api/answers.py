"""Running queries and mutations, and telling callers what went wrong."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from graphql import GraphQLError, OperationType, execute_sync
from graphql.execution.values import VariableValues

from kledger.api.callers import Caller, Root
from kledger.api.operations import Malformed, Operation, prepare
from kledger.api.schema import graphql_schema
from kledger.views.snapshot import Snapshot
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, Unavailable, invalid

UNAVAILABLE = "UNAVAILABLE"
INTERNAL = "INTERNAL"
_LONGEST_MESSAGE = 2000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    query: str
    variables: Json = field(default_factory=dict)
    operation_name: str | None = None

    @classmethod
    def of(cls, query: object, variables: object, name: object) -> "Request":
        if not isinstance(query, str) or not query.strip():
            raise invalid('Send {"query": "..."}, with the operation as text.', "query")
        if not isinstance(variables, dict | None):
            raise invalid("Give the variables as a JSON object.", "variables")
        if not isinstance(name, str | None):
            raise invalid("Give the operation's name as text.", "operationName")
        return cls(query, variables or {}, name or None)


@dataclass
class Answer:
    data: Json | None
    errors: list[GraphQLError] = field(default_factory=list)
    snapshot: Snapshot | None = None
    """What a query read, by which a cache knows how long the answer holds."""

    def document(self) -> Json:
        errors = {"errors": [error.formatted for error in self.errors]} if self.errors else {}
        return {"data": self.data, **errors}

    @property
    def code(self) -> str | None:
        return (self.errors[0].extensions or {})["code"] if self.errors else None


def answer(caller: Caller, request: Request, *, writes: bool = True) -> Answer:
    try:
        caller.admit()
        operation = prepare(request.query, request.operation_name, caller.ledger.settings)
        if operation.kind is OperationType.SUBSCRIPTION:
            raise invalid("Subscribe over graphql-transport-ws, or with Accept: text/event-stream.")
        if operation.kind is OperationType.MUTATION and not writes:
            raise invalid("Send a mutation by POST.")
        variables, _ = operation.bind(request.variables, caller.ledger.settings)
        root = Root(caller)
        found = run(operation, root, root.snapshot, request.variables, variables)
    except Exception as error:
        return failure(error)
    root.snapshot.release()
    if operation.kind is OperationType.QUERY:
        found.snapshot = root.snapshot
    else:
        _log_write(found)
    return found


def run(
    operation: Operation, root: object, snapshot: Snapshot, given: Json, variables: VariableValues
) -> Answer:
    if operation.plan:
        with suppress(Exception):
            return Answer(operation.plan(root, variables))
        snapshot.account.blob_bytes = 0
    result = execute_sync(graphql_schema, operation.document, root, None, given, operation.name)
    return Answer(result.data, [_told(error) for error in (result.errors or ())[:20]])


def failure(error: Exception) -> Answer:
    """The answer to an operation that could not start."""
    if isinstance(error, Malformed):
        return Answer(None, [_coded(e, e.message, ErrorCode.INVALID) for e in error.errors])
    return Answer(None, [_told(GraphQLError("", original_error=error))])


def _told(error: GraphQLError) -> GraphQLError:
    cause = error.original_error
    if isinstance(cause, Refusal):
        return _coded(error, cause.message, cause.code, field=list(cause.field))
    if isinstance(cause, Unavailable):
        # Where the database lies is the operator's business. Without a server's log to go to,
        # the record would reach the terminal as one bare word.
        if logger.hasHandlers():
            logger.warning("unavailable", extra={"where": cause.where, "problem": cause.problem})
        told = _coded(error, cause.problem, UNAVAILABLE)
        told.original_error = cause
        return told
    if cause is None or isinstance(cause, GraphQLError):
        return _coded(error, error.message, ErrorCode.INVALID)
    logger.error("unexpected error", exc_info=cause)
    return _coded(error, "An unexpected error occurred; the server's log has it.", INTERNAL)


def _coded(error: GraphQLError, message: str, code: str, **more: Any) -> GraphQLError:
    # A message may quote input of any size, with half a character in it.
    text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    extensions = {"code": str(code)} | {name: value for name, value in more.items() if value}
    return GraphQLError(
        text, error.nodes, error.source, error.positions, error.path, None, extensions
    )


def _log_write(found: Answer) -> None:
    for name, result in (found.data or {}).items():
        refusals = result.get("userErrors", ()) if isinstance(result, dict) else ()
        codes = sorted({refusal.get("code", "REFUSED") for refusal in refusals})
        level = logging.DEBUG if name == "heartbeat" and not codes else logging.INFO
        logger.log(level, "mutation", extra={"field": name, "refused": codes})
