"""The root of subscriptions. A field only says what to follow; `streams` does the following."""

from dataclasses import dataclass

import strawberry

from kledger.api.callers import Root
from kledger.api.types.common import Decorator, Long
from kledger.api.types.events import Event, RerunEvent
from kledger.views.events import RERUN_TYPES
from kledger.views.run_lookup import require_run
from kledger_domain.errors import invalid

Asked = strawberry.Parent[Root]


@dataclass(frozen=True)
class Following:
    types: tuple[str, ...] | None = None
    run: str | None = None


def _stream(kind: type, description: str) -> Decorator:
    field: Decorator = strawberry.subscription(graphql_type=kind, description=description)
    return field


def _start(root: Root, after: int | None) -> int:
    position = root.snapshot.position
    if after is not None and not 0 <= after <= position:
        raise invalid(f"The log's positions run from 0 to {position}.", "after")
    return position if after is None else after


@strawberry.type(description="To resume, pass the last position received as `after`.")
class Subscription:
    @_stream(Event, "The log from just after a position, or from now: each event once, in order.")
    @staticmethod
    def events(root: Asked, after: Long | None = None) -> tuple[int, Following]:
        return _start(root, after), Following()

    @_stream(RerunEvent, "The same, for reruns alone: of every run, or of the one named.")
    @staticmethod
    def rerun_events(
        root: Asked, after: Long | None = None, run: str | None = None
    ) -> tuple[int, Following]:
        digest = None if run is None else require_run(root.snapshot, run).digest
        return _start(root, after), Following(tuple(RERUN_TYPES), digest)
