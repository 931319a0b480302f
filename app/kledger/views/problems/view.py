"""Problems: operations whose reference modules are the same file."""

from collections import defaultdict
from collections.abc import Collection
from enum import StrEnum
from functools import cache
from typing import Any

from sqlalchemy import Executable, Integer, bindparam, case, exists, func, select

from kledger.views import operations, words
from kledger.views.definitions import OperationView, fetch_definitions
from kledger.views.paging import Page, numbered_page, page_of
from kledger.views.problems.groups import GroupView, fetch_by_seq
from kledger.views.snapshot import Snapshot, lazy
from kledger.views.tables import among, at_position, problem_names, problems, runs
from kledger_domain.errors import invalid

_POSITION: Any = bindparam("position")
_MOST_WORDS = 32
_GROUPS_OF = (
    select(func.count().label("size"))
    .add_columns(*(func.min(runs.c[n]).label(n) for n in ("seq", "hardware", "workload_digest")))
    .where(runs.c.problem == bindparam("problem"), at_position(runs))
    .group_by(runs.c.group_id)
)


class ProblemOrder(StrEnum):
    """How to sort problems: by title, or by their numbers of runs or of ranked implementations."""

    TITLE = "TITLE"
    MOST_RUNS = "MOST_RUNS"
    MOST_IMPLEMENTATIONS = "MOST_IMPLEMENTATIONS"


_COUNTED = {
    ProblemOrder.MOST_RUNS: func.count(),
    ProblemOrder.MOST_IMPLEMENTATIONS: func.count(
        case((runs.c.ranked, runs.c.implementation_digest)).distinct()
    ),
}
_COUNTS = {
    order: select(runs.c.problem, count)
    .where(among(runs.c.problem), at_position(runs))
    .group_by(runs.c.problem)
    for order, count in _COUNTED.items()
}


def _counts(snapshot: Snapshot, problems: Collection[str], of: ProblemOrder) -> dict[str, int]:
    return {row[0]: row[1] for row in snapshot.rows_for(_COUNTS[of], problems)}


class ProblemView:
    """A problem with its operations, of which the first gives the title and family."""

    def __init__(self, snapshot: Snapshot, operations: list[OperationView]) -> None:
        self.snapshot = snapshot
        self.operations = operations
        self.id = operations[0].problem_id
        self.title = operations[0].title or operations[0].name
        self.family = operations[0].family
        self.description = next((one.description for one in operations if one.description), None)

    def _count(self, of: ProblemOrder) -> int:
        seen = self.snapshot.seen[ProblemView]
        return self.snapshot.load(_counts, self.id, lambda: (p.id for p in seen), of) or 0

    @property
    def run_count(self) -> int:
        """The number of runs of this problem, on any workload and hardware."""
        return self._count(ProblemOrder.MOST_RUNS)

    @property
    def implementation_count(self) -> int:
        """The number of implementations that have a ranked run of this problem."""
        return self._count(ProblemOrder.MOST_IMPLEMENTATIONS)

    @lazy
    def _first_members(self) -> list[int]:
        """One run's `seq` from each group: the largest first, then by hardware and sizes."""
        rows = self.snapshot.rows(_GROUPS_OF, problem=self.id)
        views = fetch_definitions(self.snapshot, {("workload", r.workload_digest) for r in rows})
        sizes = {digest: view.axes for (role, digest), view in views.items() if role == "workload"}
        order = sorted((-r.size, r.hardware, sizes.get(r.workload_digest, []), r.seq) for r in rows)
        return [key[-1] for key in order]

    def groups(self, first: int, after: str | None) -> Page[GroupView]:
        """Return a page of the problem's comparison groups, the largest first."""
        page = page_of(self.snapshot, self._first_members, first, after)
        members = fetch_by_seq(self.snapshot, page.nodes)
        return Page([GroupView(members[seq]) for seq in page.nodes], page.page_info, page.count)


def _problems(snapshot: Snapshot, ids: list[str]) -> list[ProblemView]:
    by_problem = defaultdict(list)
    for operation in operations.with_keys(snapshot, set(ids)):
        by_problem[operation.problem_id].append(operation)
    found = [ProblemView(snapshot, by_problem[id]) for id in ids]
    snapshot.seen[ProblemView] += found
    return found


@cache
def _statements(
    word_count: int, has_runs: bool | None, order: ProblemOrder
) -> tuple[Executable, Executable]:
    """The statements for a page of the matching problems, and for their number."""
    conditions = [problems.c.since <= _POSITION]
    named = (problem_names.c.id == problems.c.id, problem_names.c.since <= _POSITION)
    for index in range(word_count):
        has_word = problem_names.c.names.like(bindparam(f"word_{index}"))
        conditions.append(exists().where(*named, has_word))
    if has_runs is not None:
        any_run = exists().where(runs.c.problem == problems.c.id, at_position(runs))
        conditions.append(any_run if has_runs else ~any_run)
    listed = select(problems.c.id).where(*conditions)
    if order in _COUNTED:
        count = select(_COUNTED[order]).where(runs.c.problem == problems.c.id, at_position(runs))
        listed = listed.order_by(count.scalar_subquery().desc())
    page = (
        listed.order_by(problems.c.sort_title, problems.c.id)
        .offset(bindparam("start", type_=Integer))
        .limit(bindparam("limit", type_=Integer))
    )
    return page, select(func.count()).select_from(problems).where(*conditions)


def list_problems(
    snapshot: Snapshot,
    text: str | None,
    has_runs: bool | None,
    order: ProblemOrder,
    first: int,
    after: str | None,
) -> Page[ProblemView]:
    """Return a page of the problems that have all of a text's words in names or descriptions."""
    wanted = set(words.split(text or ""))
    if len(wanted) > _MOST_WORDS or len(text or "") > 1000:
        raise invalid(f"Give at most {_MOST_WORDS} words, in 1,000 characters.", "text")
    page, count = _statements(len(wanted), has_runs, order)
    # A word has only letters and digits, so LIKE takes it as it is.
    given = {f"word_{index}": f"%{word}%" for index, word in enumerate(wanted)}

    def fetch(start: int, limit: int) -> list[ProblemView]:
        rows = snapshot.rows(page, start=start, limit=limit, **given)
        return _problems(snapshot, [row.id for row in rows])

    return numbered_page(snapshot, fetch, lambda: snapshot.rows(count, **given)[0][0], first, after)


def find_problem(snapshot: Snapshot, ref: str) -> ProblemView | None:
    """Find a problem by id, or by an operation's digest, name or title. Refuses if several fit."""
    named = operations.find_operations(snapshot, ref.strip())
    found = _problems(snapshot, list(dict.fromkeys(operation.problem_id for operation in named)))
    if len(found) > 1:
        listed = "; ".join(f"{problem.id} ({problem.title})" for problem in found[:8])
        raise invalid(f"{ref!r} names {len(found)} problems. Use an id, such as: {listed}.", "ref")
    return found[0] if found else None
