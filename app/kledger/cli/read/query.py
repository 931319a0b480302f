"""`kledger query`: any GraphQL operation from the command line."""

import json
import sys
from contextlib import closing
from typing import Annotated

import typer

from kledger.cli.options import Common, with_common
from kledger.cli.output import print_json


@with_common
def query(
    common: Common,
    graphql: Annotated[
        str,
        typer.Argument(
            metavar="GRAPHQL", help="A query, mutation or subscription; - reads standard input."
        ),
    ],
    variables: Annotated[str, typer.Option(metavar="JSON", help="A JSON object.")] = "{}",
) -> None:
    """Print the response to GraphQL, or a line for each event of a subscription.

    Exits 1 if the response has errors or userErrors.
    """
    try:
        given = json.loads(variables)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"It is not JSON: {error}.", param_hint="--variables") from None
    if not isinstance(given, dict):
        raise typer.BadParameter('Give an object: {"ref": "..."}.', param_hint="--variables")
    document = sys.stdin.read() if graphql == "-" else graphql
    kinds = _kinds_in(document)
    with common.connect(create=bool(kinds - {"query"})) as client:
        if "subscription" in kinds:
            with closing(client.subscribe(document, given)) as events:
                for data in events:
                    print_json({"data": data})
            return
        response = client.execute(document, given)
    print(json.dumps(response, indent=None if common.as_json else 2))
    payloads = [found for found in (response["data"] or {}).values() if isinstance(found, dict)]
    if response.get("errors") or any(payload.get("userErrors") for payload in payloads):
        raise typer.Exit(1)


def _kinds_in(document: str) -> set[str]:
    from graphql import GraphQLError, OperationDefinitionNode, parse

    try:
        definitions = parse(document).definitions
    except (GraphQLError, RecursionError):
        # The ledger's answer says what is wrong with it.
        return set()
    return {d.operation.value for d in definitions if isinstance(d, OperationDefinitionNode)}
