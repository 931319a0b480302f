"""Finding operations by what people call them."""

from sqlalchemy import select

from kledger.views import words
from kledger.views.definitions import OperationView, view_of
from kledger.views.paging import Listing, Order, Page
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, definitions, operation_keys
from kledger_domain.manifests import OperationSpec

_CURRENT = (definitions.c.role == "operation", at_position(definitions))
_ALL = Listing(definitions, _CURRENT)
_ORDER = Order("operations", (definitions.c.since,))
_CALLED = (
    select(definitions)
    .join_from(operation_keys, definitions, operation_keys.c.digest == definitions.c.key)
    .where(among(operation_keys.c.key), *_CURRENT)
)
_LONGEST_KEY = 200


def name_key(text: str) -> str:
    """`Layer_Norm`, `layer norm` and `LayerNorm` are one name."""
    return "".join(words.split(text))[:_LONGEST_KEY]


def keys_of(operation: OperationSpec, digest: str) -> set[str]:
    names = {name_key(operation.metadata.name), name_key(operation.metadata.title or "")}
    return names - {""} | {digest, operation.problem}


def called(snapshot: Snapshot, text: str) -> list[OperationView]:
    """By digest, problem id, name or title."""
    return with_keys(snapshot, {text[:_LONGEST_KEY], name_key(text)})


def with_keys(snapshot: Snapshot, keys: set[str]) -> list[OperationView]:
    """The table has former and later names too, so each operation's own are checked."""
    rows = {row.key: row for row in snapshot.rows_for(_CALLED, keys)}
    found = (view_of(snapshot, row) for row in sorted(rows.values(), key=lambda row: row.since))
    return [operation for operation in found if keys & keys_of(operation.model, operation.digest)]


def list_operations(snapshot: Snapshot, first: int, after: str | None) -> Page[OperationView]:
    return _ALL.page(snapshot, _ORDER, first, after, view_of)
