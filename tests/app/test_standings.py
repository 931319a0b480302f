"""Ranks and records are kept between reads. They are never stale, and cost no more as they grow."""

import random
from contextlib import closing, contextmanager
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from kledger.ledger import Ledger
from kledger.settings import Settings
from kledger.store.statements import Statements
from kledger.views import standings
from kledger.views.standings import NO_STANDINGS, Member
from kledger.views.tables import runs
from kledger_domain.evidence.ranking import rank_starts
from tests.asking import change, position, run_of
from tests.claims import MS, claim
from tests.runners import client_on

STANDINGS = """query($asOf: AsOf) { runs(orderBy: INGESTED, asOf: $asOf) { nodes {
  rank speedupOverEager
  comparisonGroup {
    runCount runs { nodes { name } }
    records { run { name } began { position } ended { position } endedBecause }
  }
} } }"""


def test_kept_standings_equal_those_of_a_first_read_whoever_wrote(db, clock, operator):
    def first_read(variables):
        with closing(Ledger.open(db, Settings(), clock=clock)) as fresh:
            return client_on(fresh).query(STANDINGS, variables)

    chance = random.Random(1)
    with closing(Ledger.open(db, Settings(), clock=clock)) as other:
        for step in range(16):
            writer = chance.choice([operator, client_on(other)])
            shape = chance.choice([(1, 1), (2, 2)])
            writer.ingest([claim(f"dry-{step}", 1, shape=shape)], dry_run=True)
            writer.ingest([claim(f"run-{step}", chance.randint(1, 6) * MS, shape=shape)])
            if step % 3 == 2:
                change(writer, "retractRun", run=f"run-{chance.randint(0, step)}", reason="Wrong.")
            past = {"asOf": {"position": chance.randint(0, position(writer))}}
            for variables in ({}, past):
                assert operator.query(STANDINGS, variables) == first_read(variables)


def member(seq, since, ns, half=None, unranked=False, eager=False):
    tie = (None, None) if half is None else (ns - half, ns + half)
    return Member(int(unranked), ns, seq, since, int(eager), *tie, None, str(seq % 3), 0)


VERSIONS = st.tuples(
    st.integers(0, 12),
    st.integers(1, 14),
    st.sampled_from([None, 0, 1, 1, 2, 5]),
    st.sampled_from([False, False, False, True]),
    st.booleans(),
)


@settings(max_examples=150)
@given(st.lists(st.lists(VERSIONS, min_size=1, max_size=3), min_size=5, max_size=20))
def test_ranks_that_are_updated_in_place_equal_those_worked_out_whole(batches):
    kept, latest, since = NO_STANDINGS, {}, 0
    for batch in batches:
        changes = [member(seq, since := since + 1, *rest) for seq, *rest in batch]
        kept, latest = kept.after(changes), latest | {new.seq: new for new in changes}
        ranked = sorted(m for m in latest.values() if not m.unranked)
        assert kept.order == sorted(latest.values()) and kept.ranked_count == len(ranked)
        assert kept.eager == [m for m in ranked if m.eager]
        assert kept.starts == list(rank_starts((m.sort_ns, m.tie_low, m.tie_high) for m in ranked))


def test_a_new_run_is_ranked_against_its_neighbours_alone():
    large = NO_STANDINGS.after(member(n, n, 10 * n) for n in range(1, 1000))
    with patch.object(standings, "_ENTRANT", wraps=standings._ENTRANT) as looked_at:
        after = large.after([member(1000, 1000, 5005)])
    assert [after.rank_at(ns) for ns in (5000, 5005, 9990)] == [500, 501, 1000]
    assert 0 < looked_at.call_count < 6 and large.rank_at(9990) == 999


def test_standings_are_read_from_their_index_alone():
    (index,) = (index for index in runs.indexes if index.name == "kl_view_runs_group")
    assert set(Member._fields) - {"unranked"} <= set(index.columns.keys())


@contextmanager
def rows_read():
    counts, select = [], Statements.select

    def counting(*given):
        counts.append(len(rows := select(*given)))
        return rows

    with patch.object(Statements, "select", counting):
        yield counts


def test_rank_and_post_read_no_more_rows_in_a_larger_group_or_discussion(operator):
    def cost(sizes):
        operator.ingest([claim(f"run-{n}", MS + n) for n in sizes])
        for _ in sizes:
            operator.attest("run-0", "REPRODUCED", "Seen.")
        selection = "rank comparisonGroup { runCount records { run { name } } }"
        run_of(operator, "run-0", selection)
        operator.ingest([claim(f"late-{sizes.stop}", 2 * MS)])
        with rows_read() as counts:
            assert run_of(operator, "run-0", selection)["rank"] == 1
            operator.attest("run-0", "REPRODUCED", "Seen.")
        return sum(counts)

    assert 0 < cost(range(3)) == cost(range(3, 30))


def test_whether_a_group_has_trends_is_worked_out_once_for_each_change(operator):
    def has_trends():
        selection = "comparisonGroup { hasTrends }"
        return run_of(operator, "monday", selection)["comparisonGroup"]["hasTrends"]

    operator.ingest([claim("monday", observed_at="2026-03-02T08:00:00.000Z")])
    assert not has_trends()
    operator.ingest([claim("tuesday", observed_at="2026-03-03T08:00:00.000Z")])
    assert has_trends()
    with patch("kledger.views.problems.changes.trends_of") as reading_all_runs:
        assert has_trends() and not reading_all_runs.called
    change(operator, "retractRun", run="tuesday", reason="The wrong file.")
    assert not has_trends()
