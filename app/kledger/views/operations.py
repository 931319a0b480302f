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
_BY_KEY = (
    select(definitions)
    .join_from(operation_keys, definitions, operation_keys.c.digest == definitions.c.key)
    .where(among(operation_keys.c.key), *_CURRENT)
)
_MAX_KEY_CHARS = 200


def name_key(text: str) -> str:
    """Normalise a name for lookup: `Layer_Norm`, `layer norm` and `LayerNorm` are one name."""
    return "".join(words.split(text))[:_MAX_KEY_CHARS]


def keys_of(operation: OperationSpec, digest: str) -> set[str]:
    """Return the keys that find an operation: its digest, problem id, name and title."""
    names = {name_key(operation.metadata.name), name_key(operation.metadata.title or "")}
    return names - {""} | {digest, operation.problem}


def find_operations(snapshot: Snapshot, text: str) -> list[OperationView]:
    """Find the operations with this digest, problem id, name or title.

    Anyone may choose a title, so digests come first, then problem ids, then names.
    """
    found = with_keys(snapshot, {text[:_MAX_KEY_CHARS], name_key(text)})
    return (
        [operation for operation in found if operation.digest == text]
        or [operation for operation in found if operation.problem_id == text]
        or found
    )


def with_keys(snapshot: Snapshot, keys: set[str]) -> list[OperationView]:
    """Find the operations that have any of these keys at the snapshot's position.

    The key table also has past and future names, so each match is checked against its manifest.
    """
    rows = {row.key: row for row in snapshot.rows_for(_BY_KEY, keys)}
    found = (view_of(snapshot, row) for row in sorted(rows.values(), key=lambda row: row.since))
    return [operation for operation in found if keys & keys_of(operation.model, operation.digest)]


def list_operations(snapshot: Snapshot, first: int, after: str | None) -> Page[OperationView]:
    """Return a page of all operations, in the order of their last change."""
    return _ALL.page(snapshot, _ORDER, first, after, view_of)
