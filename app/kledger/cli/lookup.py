"""Reading one run, or every page of a list."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal

if TYPE_CHECKING:
    from kledger import Client


def require_run(client: "Client", ref: str, selection: str, as_of: Json | None = None) -> Json:
    document = (
        f"query($ref: String!, $asOf: AsOf) {{ run(ref: $ref, asOf: $asOf) {{ {selection} }} }}"
    )
    run: Json | None = client.query(document, {"ref": ref, "asOf": as_of})["run"]
    if run is None:
        then = " at that moment" if as_of else ""
        message = (
            f"No run is called {ref!r}{then}. Find one with `kledger search` or `kledger runs`."
        )
        raise Refusal(ErrorCode.NOT_FOUND, message)
    return run


def nodes(client: "Client", document: str, variables: Json, size: int = 200) -> Iterator[Json]:
    """`document` takes `$first` and `$after`, and has one connection, perhaps inside one object."""
    after = None
    while True:
        try:
            page = client.query(document, {**variables, "first": size, "after": after})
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


def runs_matching(
    client: "Client",
    chosen: Json,
    selection: str,
    as_of: Json | None = None,
    order: str = "INGESTED",
    size: int = 200,
) -> Iterator[Json]:
    document = f"""
    query($filter: RunFilter, $order: RunOrder!, $asOf: AsOf, $first: Int!, $after: String) {{
      runs(filter: $filter, orderBy: $order, asOf: $asOf, first: $first, after: $after) {{
        nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
      }}
    }}"""
    return nodes(client, document, {"filter": chosen, "order": order, "asOf": as_of}, size)


def change(
    client: "Client", field: str, given: Json, selection: str = "", kind: str | None = None
) -> Json:
    """Run a mutation that takes `input`, and return its payload."""
    from kledger_agent.calls import mutation

    return client.mutate(mutation(field, selection, kind), {"input": given})


def title_of(run: Json) -> str:
    return str(run["title"] or run["name"])
