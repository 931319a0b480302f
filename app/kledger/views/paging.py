"""Cursor pages, keyed on sort values and log position."""

import base64
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Executable,
    Integer,
    Table,
    bindparam,
    func,
    select,
    tuple_,
)

from kledger.store.database import AnyRow
from kledger.views.snapshot import Snapshot
from kledger.views.tables import OPEN, among
from kledger_domain.errors import invalid

T = TypeVar("T")


@dataclass(frozen=True)
class PageInfo:
    """Whether a list goes on after a page, and the cursor to go on from."""

    has_next_page: bool
    end_cursor: str | None


@dataclass
class Page(Generic[T]):
    """One page of a list. `count` is a function, so that the list is counted only on request."""

    nodes: list[T]
    page_info: PageInfo
    count: Callable[[], int]
    hints: Sequence[str] = ()
    set_aside: Sequence[str] = ()

    @property
    def total_count(self) -> int:
        """The number of items in the whole list."""
        return self.count()


def check_size(snapshot: Snapshot, first: int) -> None:
    """Raise `Refusal` if a page size is negative or above the limit."""
    if first < 0:
        raise invalid("A page cannot have fewer than 0 items.", "first")
    snapshot.settings.check("max_page_size", first, "The page would have {} items", ("first",))


def latest(snapshot: Snapshot, items: Sequence[T], first: int) -> Sequence[T]:
    """Return the last `first` items of a list, after checking `first` as a page size."""
    check_size(snapshot, first)
    return items[max(len(items) - first, 0) :]


def encode_cursor(order: str, values: Sequence[object]) -> str:
    """Make an opaque cursor from an order's name and the last row's sort values."""
    return base64.urlsafe_b64encode(orjson.dumps([order, *values])).decode().rstrip("=")


def decode_cursor(order: str, cursor: str, kinds: Sequence[type]) -> list[Any]:
    """Return a cursor's sort values, of these types. Raises `Refusal` for another list's cursor."""
    try:
        name, *values = orjson.loads(base64.urlsafe_b64decode(cursor + "=="))
    except (ValueError, TypeError):
        name, values = None, []
    fitting = list(map(type, values)) == list(kinds)
    if name != order or not fitting or any(type(v) is int and abs(v) >= 2**62 for v in values):
        raise invalid("Not a cursor of this list. Pass the endCursor of its last page.", "after")
    return list(values)


@dataclass(frozen=True, eq=False)
class Order:
    """A sort order: numeric columns that together tell any two rows apart."""

    name: str
    columns: tuple[ColumnElement[Any], ...]
    descending: bool = False

    @property
    def kinds(self) -> list[type]:
        """The Python type of each column's values."""
        return [float if isinstance(column.type, Double) else int for column in self.columns]


@dataclass(frozen=True, eq=False)
class Listing:
    """Rows of one table under conditions, whose values arrive as parameters."""

    table: Table
    conditions: tuple[ColumnElement[bool], ...]

    def page(
        self,
        snapshot: Snapshot,
        order: Order,
        first: int,
        after: str | None,
        view: Callable[[Snapshot, AnyRow], T],
        **parameters: Any,
    ) -> Page[T]:
        """Return up to `first` rows after a cursor, each turned into a view."""
        check_size(snapshot, first)
        width = len(order.columns)
        values = decode_cursor(order.name, after, order.kinds) if after is not None else []
        cursor = {f"after_{index}": value for index, value in enumerate(values)}
        statement = _page_statement(self, order, bool(cursor))
        rows = snapshot.rows(statement, limit=first + 1, **cursor, **parameters)
        shown = rows[:first]
        end = encode_cursor(order.name, shown[-1][-width:]) if shown else None
        return Page(
            [view(snapshot, row) for row in shown],
            PageInfo(len(rows) > first, end),
            lambda: self.count(snapshot, **parameters),
        )

    def count(self, snapshot: Snapshot, **parameters: Any) -> int:
        """Count the rows that meet the conditions."""
        count: int = snapshot.rows(_count_statement(self), **parameters)[0][0]
        return count


@lru_cache(maxsize=256)
def _page_statement(listing: Listing, order: Order, resumed: bool) -> Executable:
    sort_values = [column.label(f"sort_{index}") for index, column in enumerate(order.columns)]
    table = listing.table
    listed = table.info.get("listed", table.c.keys())
    statement = select(*(table.c[name] for name in listed), *sort_values)
    if resumed:
        here = tuple_(*order.columns)
        last = tuple_(
            *(
                bindparam(f"after_{index}", type_=Double() if kind is float else BigInteger())
                for index, kind in enumerate(order.kinds)
            )
        )
        statement = statement.where(here < last if order.descending else here > last)
    # By label, or SQLite would work out each sort value twice.
    return (
        statement.where(*listing.conditions)
        .order_by(*(value.desc() if order.descending else value for value in sort_values))
        .limit(bindparam("limit", type_=Integer))
    )


@lru_cache(maxsize=256)
def _count_statement(listing: Listing) -> Executable:
    return select(func.count()).select_from(listing.table).where(*listing.conditions)


def _first_of_each(
    table: Table, conditions: Sequence[ColumnElement[bool]], newest_first: bool, *, one_run: bool
) -> Executable:
    position, after = table.c.position, bindparam("after", type_=BigInteger)
    order, beyond = (
        (position.desc(), position < after) if newest_first else (position, position > after)
    )
    limit: Any = bindparam("limit", type_=Integer)
    if one_run:
        # A window function would read all of a run's rows, while this reads only one page.
        return select(table).where(*conditions, beyond).order_by(order).limit(limit)
    place = func.row_number().over(partition_by=table.c.seq, order_by=order)
    numbered = select(table, place.label("place")).where(*conditions, beyond).subquery()
    return select(numbered).where(numbered.c.place <= limit).order_by(numbered.c.place)


class _Run(Protocol):
    snapshot: Snapshot
    seq: int

    def seqs(self) -> list[int]: ...


class RowsOfRuns(Generic[T]):
    """Pages of a run's reruns, posts or history, fetched for many runs in one query."""

    def __init__(
        self,
        table: Table,
        conditions: Sequence[ColumnElement[bool]],
        view: Callable[[Snapshot, AnyRow], T],
    ) -> None:
        self._view = view
        of_runs = (among(table.c.seq), *conditions)
        of_run = (table.c.seq == bindparam("seq"), *conditions)
        self._rows = {
            (newest, one): _first_of_each(table, of_run if one else of_runs, newest, one_run=one)
            for newest in (False, True)
            for one in (False, True)
        }
        self._counts = select(table.c.seq, func.count()).where(*of_runs).group_by(table.c.seq)

    def _fetch(
        self, snapshot: Snapshot, seqs: Collection[int], first: int, after: int, newest_first: bool
    ) -> dict[int, list[tuple[int, T]]]:
        found = defaultdict(list)
        statement = self._rows[newest_first, len(seqs) == 1]
        after = after or (OPEN if newest_first else 0)
        for row in snapshot.rows_for(statement, seqs, seq=min(seqs), after=after, limit=first + 1):
            found[row.seq].append((row.position, self._view(snapshot, row)))
        return found

    def _count(self, snapshot: Snapshot, seqs: Collection[int]) -> dict[int, int]:
        return {row[0]: row[1] for row in snapshot.rows_for(self._counts, seqs)}

    def page(
        self, run: _Run, first: int, after: str | int | None, newest_first: bool = False
    ) -> Page[T]:
        """Return a page of one run's rows. Those of the answer's other runs load with it."""
        snapshot, seq, others = run.snapshot, run.seq, run.seqs
        check_size(snapshot, first)
        start = decode_cursor("position", after, [int])[0] if isinstance(after, str) else after or 0
        found = snapshot.load(self._fetch, seq, others, first, start, newest_first) or []
        shown = found[:first]
        info = PageInfo(
            len(found) > first, encode_cursor("position", shown[-1][:1]) if shown else None
        )
        complete = not (start or info.has_next_page)
        return Page(
            [view for _, view in shown],
            info,
            lambda: len(shown) if complete else snapshot.load(self._count, seq, others) or 0,
        )


def numbered_page(
    snapshot: Snapshot,
    fetch: Callable[[int, int], Sequence[T]],
    count: Callable[[], int],
    first: int,
    after: str | None,
) -> Page[T]:
    """Return a page by offset, for lists with no numeric order. `fetch` takes offset and limit."""
    check_size(snapshot, first)
    start = min(max(decode_cursor("index", after, [int])[0], 0), 2**30) if after is not None else 0
    found = fetch(start, first + 1)
    shown = list(found[:first])
    cursor = encode_cursor("index", [start + len(shown)]) if shown else None
    return Page(shown, PageInfo(len(found) > first, cursor), count)


def page_of(snapshot: Snapshot, items: Sequence[T], first: int, after: str | None) -> Page[T]:
    """Return a page of a short list that is already in memory."""
    return numbered_page(snapshot, lambda at, n: items[at : at + n], items.__len__, first, after)
