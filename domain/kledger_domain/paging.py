"""Reading a long list from the API, page by page."""

from collections.abc import Callable, Iterator

from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal

Query = Callable[[str, Json], Json]
"""Runs a document with its variables, and returns the response's `data`."""


def all_nodes(query: Query, document: str, variables: Json, size: int = 200) -> Iterator[Json]:
    """Yield the nodes of every page of a query, halving the page size if it exceeds a limit.

    `document` takes `$first` and `$after`, and has one connection, perhaps inside one object.
    """
    after = None
    while True:
        try:
            page = query(document, {**variables, "first": size, "after": after})
        except Refusal as refusal:
            if refusal.code is not ErrorCode.LIMIT_EXCEEDED or size == 1:
                raise
            size //= 2
            continue
        while "pageInfo" not in page:
            (page,) = page.values()
        yield from page["nodes"]
        if not page["pageInfo"]["hasNextPage"]:
            return
        after = page["pageInfo"]["endCursor"]


def runs_query(selection: str) -> str:
    """The document for pages of runs. It takes `$filter`, `$order` and `$asOf` too."""
    return f"""
    query($filter: RunFilter, $order: RunOrder!, $asOf: AsOf, $first: Int!, $after: String) {{
      runs(filter: $filter, orderBy: $order, asOf: $asOf, first: $first, after: $after) {{
        nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
      }}
    }}"""
