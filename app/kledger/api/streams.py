"""A subscription as a reader of the log: it holds a position, never a queue."""

from typing import Any

from graphql import OperationType
from graphql.execution.collect_fields import FragmentDetails, collect_fields
from graphql.execution.values import get_argument_values

from kledger.api.answers import Answer, Request, run
from kledger.api.callers import Caller, Root
from kledger.api.operations import prepare
from kledger.api.schema import graphql_schema
from kledger.api.subscription import Following
from kledger.views.events import EventFilter, list_events
from kledger_domain.errors import invalid

_PAGE = 50


class Stream:
    def __init__(self, caller: Caller, request: Request) -> None:
        caller.admit()
        settings = caller.ledger.settings
        self._caller = caller
        self._given = request.variables
        self._operation = prepare(request.query, request.operation_name, settings)
        if self._operation.kind is not OperationType.SUBSCRIPTION:
            raise invalid("This is not a subscription.")
        self._variables, objects = self._operation.bind(request.variables, settings)
        self._page = max(
            1, min(_PAGE, settings.max_page_size, settings.max_query_objects // (objects + 1))
        )
        root = Root(caller)
        self.start, self._following = self._subscribe(root)
        self.head = root.snapshot.position
        self.likeness = (self._operation.shape(request.variables), self._following, caller.site)
        """Streams that are alike can share their pages."""

    def _subscribe(self, root: Root) -> tuple[int, Following]:
        kind, operation = graphql_schema.subscription_type, self._operation
        assert kind is not None
        fragments = {name: FragmentDetails(node) for name, node in operation.fragments.items()}
        fields = collect_fields(
            graphql_schema, fragments, self._variables, kind, operation.definition
        )
        node = next(iter(fields[0].values()))[0].node
        field = kind.fields[node.name.value]
        subscribe: Any = field.subscribe
        started: tuple[int, Following] = subscribe(
            root, None, **get_argument_values(field, node, self._variables)
        )
        return started

    def page(self, after: int) -> tuple[list[Answer], int]:
        """The next events, and the position to go on from."""
        snapshot, following = self._caller.ledger.snapshot(self._caller.site), self._following
        chosen = EventFilter(types=list(following.types)) if following.types else None
        events = list_events(snapshot, chosen, after, self._page)
        answers = []
        for event in events:
            if following.run in (None, event.run_digest):
                snapshot.account.blob_bytes = 0
                answers.append(run(self._operation, event, snapshot, self._given, self._variables))
        snapshot.release()
        whole = len(events) < self._page
        return answers, max(snapshot.position, after) if whole else events[-1].position
