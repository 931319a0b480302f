"""The source that the ledger holds, and that no maintainer has yet let agents execute."""

from sqlalchemy import and_, bindparam, func, or_, select

from kledger.views.paging import Listing, Order, Page
from kledger.views.runs.view import RunView
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, at_position, files, runs
from kledger_domain.verification.kinds.module import BUILTIN_MODULES

_HELD = select(files.c.digest).where(files.c.since <= bindparam("position"))
_APPROVED = select(files.c.digest).where(files.c.approved_since <= bindparam("position"))
_SOURCES = (runs.c.problem, runs.c.module)
_LATEST = (
    select(func.max(runs.c.seq))
    .where(at_position(runs), runs.c.rerunnable)
    .where(*(or_(file.in_(_HELD), among(file, "builtin")) for file in _SOURCES))
    .where(or_(*(and_(file.not_in(_APPROVED), ~among(file, "builtin")) for file in _SOURCES)))
    .group_by(*_SOURCES)
)
_WAITING = Listing(runs, (at_position(runs), runs.c.seq.in_(_LATEST.correlate(None))))
_ORDER = Order("unapproved", (runs.c.seq,), descending=True)


def awaiting_approval(snapshot: Snapshot, first: int, after: str | None) -> Page[RunView]:
    """Return a page with the last run of each such kernel or reference, the last ingested first."""
    return _WAITING.page(snapshot, _ORDER, first, after, RunView, builtin=list(BUILTIN_MODULES))
