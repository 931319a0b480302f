"""The GraphQL console, and the schema's reference."""

import json
from typing import NamedTuple

from graphql import GraphQLError, OperationDefinitionNode, parse
from starlette.responses import Response

from kledger.api.bodies import decode_body
from kledger.api.execution import Request, execute, failure
from kledger.web.page_request import DOCUMENTS, PageRequest
from kledger.web.rendering import render
from kledger.web.wording import indented
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, not_found

_MOST_TOKENS = 10_000


class Example(NamedTuple):
    """The title and variables of one of the console's sample operations."""

    title: str
    variables: Json


def _examples(request: PageRequest) -> dict[str, Example]:
    """The console's examples, by their names in `queries/console.graphql`.

    The queries use a real run. The mutation uses a placeholder, since posting is permanent.
    """
    data = request.query("FirstRun")
    runs = data["runs"]["nodes"]
    ref = runs[0]["id"] if runs else "a run's id or digest"
    text = runs[0]["operation"]["family"] if runs and runs[0]["operation"] else "layernorm"
    return {
        "NewestRuns": Example("Newest runs", {"first": 5}),
        "FindRuns": Example("Search", {"text": text}),
        "RunHistory": Example("A run's history", {"ref": ref}),
        "FollowLog": Example("Follow the log", {"after": max(data["position"] - 3, 0)}),
        "AddNote": Example("Post an attestation", {"ref": "RUN_ID", "body": "What I saw."}),
    }


def page(request: PageRequest) -> Response:
    """The console, filled with an example, a page's query, or a sent query and its result."""
    examples = _examples(request)
    name = request.parameter("page") or request.parameter("example") or next(iter(examples))
    if name not in DOCUMENTS:
        raise not_found("There is no example of this name.")
    query, variables = request.parameter("query"), request.parameter("variables") or ""
    result = None
    operations = _operations(query or "")
    operation = request.parameter("operationName") or next(iter(operations), None)
    if query is not None:
        name, result = "", indented(_answer(request, query, variables, operation))
    elif name in examples:
        variables = json.dumps(examples[name].variables)
    described = _described(request, "Query")
    request.query_link = None
    return render(
        request,
        "console.html",
        examples=examples,
        chosen=name,
        query=query or DOCUMENTS[name],
        variables=variables,
        operations=operations,
        operation=operation,
        result=result,
        type=described,
    )


def _operations(query: str) -> list[str]:
    """The names of a document's operations; none if it cannot be read."""
    try:
        definitions = parse(query, max_tokens=_MOST_TOKENS).definitions
    except (GraphQLError, RecursionError):
        return []
    return [d.name.value for d in definitions if isinstance(d, OperationDefinitionNode) and d.name]


def _answer(request: PageRequest, query: str, variables: str, name: str | None) -> Json:
    """Run a query for a browser without JavaScript. It came by GET, so it may not write."""
    try:
        given = decode_body(variables or "{}", request.caller.ledger.settings)
        operation = Request.of(query, given, name)
    except Refusal as refusal:
        return failure(refusal).document()
    return execute(request.caller, operation, writes=False).document()


def reference(request: PageRequest) -> Response:
    """The reference page of one type of the schema."""
    return render(request, "schema.html", type=_described(request, request.path_part("name")))


def index(request: PageRequest) -> Response:
    """The schema's index: the root fields, and every type by its kind."""
    return render(request, "schema_index.html", schema=request.query("Index")["__schema"])


def _described(request: PageRequest, name: str) -> Json:
    described: Json | None = request.query("Type", name=name)["__type"]
    if described is None:
        raise not_found("The schema has no type of this name.")
    return described
