"""Attestations and issue reports as readers see them."""

from collections.abc import Collection
from uuid import UUID

import orjson
from sqlalchemy import BigInteger, bindparam, func, or_, select

from kledger.store import blobs
from kledger.store.database import AnyRow
from kledger.views.acts import ActView, act_at, noted
from kledger.views.paging import Listing, Order, Page, RowsOfRuns
from kledger.views.runs.view import RunView, run_by_digest
from kledger.views.snapshot import Snapshot
from kledger.views.tables import among, posts
from kledger_domain.aggregates.discussion import Post
from kledger_domain.digests import Json
from kledger_domain.proofs.entries import from_micros

_POSITION = bindparam("position", type_=BigInteger)
_POSTED = posts.c.position <= _POSITION
_IS_ISSUE = posts.c.kind == "issue"
_BY_ID = select(posts).where(among(posts.c.id), _POSTED)
_RECENT = select(func.count()).where(
    posts.c.author == bindparam("author"), posts.c.time > bindparam("after")
)
_UNRESOLVED = or_(posts.c.resolved_since.is_(None), posts.c.resolved_since > _POSITION)
_ISSUES = {
    False: Listing(posts, (_POSTED, _IS_ISSUE)),
    True: Listing(posts, (_POSTED, _IS_ISSUE, _UNRESOLVED)),
}
_NEWEST = Order("issues", (posts.c.position,), descending=True)


class PostView:
    """An attestation or an issue report. Its text fields are None once it is hidden or erased."""

    def __init__(self, snapshot: Snapshot, row: AnyRow) -> None:

        self.snapshot = snapshot
        self.id: str = row.id
        self.kind: str = row.kind
        self.run_digest: str = row.run_digest
        self.type = self.category = row.type
        self.author: str = row.author
        self.observed_ns: int | None = row.observed_ns
        self.created_at = from_micros(row.time)
        # Hidden text stays hidden at every position, even those before it was hidden.
        self.hidden_since: int | None = row.hidden_since or row.erased_since
        self.hidden = self.hidden_since is not None
        self.hidden_reason: str | None = row.erased_reason or row.hidden_reason
        is_resolved = snapshot.has_reached(row.resolved_since)
        self.resolution: str | None = row.resolved_reason if is_resolved else None
        self.erased = row.erased_since is not None
        self._removed = noted(snapshot, row.erased_since or row.hidden_since)
        self._resolved = noted(snapshot, row.resolved_since if is_resolved else None)
        self.text: str | None = None if self.hidden else row.text
        self._row = row
        snapshot.seen[PostView].append(self)
        snapshot.named_runs.append(self.run_digest)

    @property
    def state(self) -> Post:
        """The post's current moderation state, whatever the snapshot's position."""
        row = self._row
        outcomes = (row.hidden_since, row.erased_since, row.resolved_since)
        return Post(UUID(row.id), row.text, *(since is not None for since in outcomes))

    @property
    def removed(self) -> ActView | None:
        """Who erased its text, or else hid it, and when; None while it is shown."""
        return act_at(self.snapshot, self._removed)

    @property
    def resolved(self) -> ActView | None:
        """Who answered the report, and when; None while it is open."""
        return act_at(self.snapshot, self._resolved)

    def _text_field(self, field: str) -> str | None:
        if self.text is None:
            return None
        seen = self.snapshot.seen[PostView]
        fields = self.snapshot.load(_fetch_texts, self.text, lambda: (post.text for post in seen))
        return fields.get(field) if fields else None

    @property
    def body(self) -> str | None:
        """What the author wrote."""
        return self._text_field("body")

    @property
    def evidence_url(self) -> str | None:
        """The https:// link that the author gave in support, if any."""
        return self._text_field("evidenceUrl")

    @property
    def environment_summary(self) -> str | None:
        """The author's description of their own setup, if any."""
        return self._text_field("environmentSummary")

    @property
    def run(self) -> RunView | None:
        """The run that the post is about."""
        return run_by_digest(self.snapshot, self.run_digest)


def _fetch_texts(snapshot: Snapshot, digests: Collection[str]) -> dict[str, Json]:
    found = blobs.texts.get_many(snapshot.reader, digests)
    return {digest: orjson.loads(content) for digest, content in found.items()}


ATTESTATIONS = RowsOfRuns(posts, (_POSTED, posts.c.kind == "attestation"), PostView)
ISSUES = RowsOfRuns(posts, (_POSTED, _IS_ISSUE), PostView)


def fetch_posts(snapshot: Snapshot, ids: Collection[str]) -> dict[str, PostView]:
    """Load attestations and issue reports by id."""
    return {row.id: PostView(snapshot, row) for row in snapshot.rows_for(_BY_ID, ids)}


def find_post(snapshot: Snapshot, post_id: str) -> PostView | None:
    """Return the attestation or issue report with this id, or None."""
    return fetch_posts(snapshot, [post_id]).get(post_id)


def list_issues(
    snapshot: Snapshot, open_only: bool, first: int, after: str | None
) -> Page[PostView]:
    """Return a page of all runs' issue reports, newest first."""
    return _ISSUES[open_only].page(snapshot, _NEWEST, first, after, PostView)


def count_posts_after(snapshot: Snapshot, author: str, time: int) -> int:
    """Count an author's posts after a time, which is in microseconds since the epoch."""
    count: int = snapshot.rows(_RECENT, author=author, after=time)[0][0]
    return count
