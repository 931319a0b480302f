"""Verifying, copying and signing a ledger in its database."""

import stat
from pathlib import Path

import pytest

from kledger.audit.copies import back_up
from kledger.audit.replay import TrustAnchors
from kledger.audit.verify import restore, verify_ledger
from kledger.ledger.access import authenticate
from kledger.settings import Settings
from kledger.store.keys import file_beside
from kledger.views import tables
from kledger_domain.errors import Refusal, Unavailable, VerificationError
from tests.app.audit.answers import view_rows
from tests.app.audit.forgeries import edit, events_in, exported, note_of, signed_afresh, verify
from tests.app.audit.histories import Stage
from tests.claims import claim
from tests.runners import new_token


@pytest.fixture
def copy(toured, new_db):
    target = new_db()
    back_up(toured.ledger, target)
    with Stage(target) as stage:
        yield stage


def tamper(stage, *statements):
    with stage.ledger.database.exclusive() as connection:
        for statement in statements:
            assert connection.exec_driver_sql(statement).rowcount > 0, statement


def breach_in(stage, says, **trusted):
    with pytest.raises(VerificationError, match=says) as raised:
        verify_ledger(stage.ledger, TrustAnchors(**trusted))
    return raised.value.position


def position_of(stage, type):
    document = "query($type: String!) { events(filter: {types: [$type]}) { position } }"
    return stage.operator.query(document, {"type": type})["events"][0]["position"]


def restored(lines, target):
    return restore(enumerate(lines, 1), target, TrustAnchors(), Settings())


def indexes(stage):
    """The definition of each index of the views, with its condition."""
    database = stage.ledger.database
    listing = "SELECT indexname, indexdef FROM pg_indexes WHERE schemaname = current_schema()"
    if database.is_sqlite:
        listing = "SELECT name, sql FROM sqlite_master WHERE type = 'index'"
    with database.exclusive() as connection:
        held = dict(connection.exec_driver_sql(listing).all())
    wanted = {index.name: index for table in tables.ALL for index in table.indexes}
    for name, index in wanted.items():
        assert (" WHERE " in held[name]) == (index.dialect_options["sqlite"]["where"] is not None)
    return {name: held[name] for name in wanted}


def _state(position):
    return f"(SELECT state FROM kl_events WHERE position = {position})"


def _move(old, new):
    return f"UPDATE kl_events SET position = {new} WHERE position = {old}"


_REPEAT = """INSERT INTO kl_events SELECT (SELECT max(position) + 1 FROM kl_events), time, topic,
  aggregate, 99, actor, hashes, state FROM kl_events WHERE position = 20"""


def test_an_untouched_ledger_verifies(toured):
    trust = TrustAnchors(toured.ledger.signer.verifier_key(), note_of(toured.operator))
    verified = verify_ledger(toured.ledger, trust)
    assert (verified.events, verified.reruns) == (toured.position, 5)


@pytest.mark.parametrize(
    "statements",
    [
        [f"UPDATE kl_events SET state = {_state(19)} WHERE position = 20"],
        ["UPDATE kl_events SET time = time + 1 WHERE position = 20"],
        ["UPDATE kl_events SET actor = 'someone' WHERE position = 20"],
        ["DELETE FROM kl_events WHERE position = 20"],
        [_move(20, 1000), _move(21, 20), _move(1000, 21)],
    ],
    ids=["state", "time", "actor", "removed", "reordered"],
)
def test_a_touched_event_is_named(copy, statements):
    tamper(copy, *statements)
    assert breach_in(copy, "changed|removed") == 20


def test_the_export_of_an_edited_database_names_the_event_too(copy):
    tamper(copy, "UPDATE kl_events SET time = time + 1 WHERE position = 20")
    with pytest.raises(VerificationError, match="At position 20"):
        verify(exported(copy.operator))
    tamper(copy, f"UPDATE kl_events SET state = {_state(1)} WHERE position = 20")
    with pytest.raises(Unavailable, match="Event 20: It is corrupt"):
        exported(copy.operator)


@pytest.mark.parametrize(
    ("table", "column"),
    [("kl_events", "state"), ("kl_blobs", "content"), ("kl_view_runs", "stored_manifest")],
)
def test_an_edit_that_leaves_text_in_a_sqlite_blob_is_named(toured_file, tmp_path, table, column):
    back_up(toured_file.ledger, target := str(tmp_path / "copy.db"))
    with Stage(target) as copy:
        edited = f"{column} = replace({column}, '1000000', '900000')"
        tamper(copy, f"UPDATE {table} SET {edited} WHERE instr({column}, '1000000')")
        assert breach_in(copy, "changed|another") == position_of(copy, "RunIngested")


def test_the_end_of_the_log_cannot_be_added_to_or_cut(copy):
    size = copy.position
    tamper(copy, _REPEAT)
    assert breach_in(copy, "changed or moved") == size + 1
    tamper(copy, f"DELETE FROM kl_events WHERE position >= {size}")
    assert breach_in(copy, "its head covers") == size


def test_a_changed_sample_is_named(copy):
    result = copy.operator.query("{ reruns { nodes { result { position } } } }")["reruns"]
    position = result["nodes"][0]["result"]["position"]
    brought = f"(SELECT digest FROM kl_view_files WHERE since = {position})"
    tamper(copy, f"UPDATE kl_blobs SET content = {_state(1)} WHERE digest = {brought}")
    assert breach_in(copy, "blob .* was changed") == position


def test_even_hidden_text_cannot_be_changed(copy):
    hidden = "(SELECT text FROM kl_view_posts WHERE hidden_since > 0)"
    tamper(copy, f"UPDATE kl_texts SET content = {_state(1)} WHERE digest = {hidden}")
    assert breach_in(copy, "was changed") == position_of(copy, "AttestationAdded") + 1


def test_a_changed_view_row_is_named_and_a_rebuild_mends_it(copy):
    retracted = position_of(copy, "RunRetracted")
    tamper(copy, f"UPDATE kl_view_runs SET level = 'REPLICATED' WHERE since = {retracted}")
    assert breach_in(copy, "kl_view_runs has another level .* `kledger rebuild`") == retracted
    copied = indexes(copy)
    copy.ledger.rebuild()
    verify_ledger(copy.ledger, TrustAnchors())
    assert indexes(copy) == copied


def test_a_rebuild_leaves_sqlite_as_durable_and_as_thorough_in_erasing(new_sqlite):
    with Stage(new_sqlite()) as stage:
        stage.ingest(claim())
        stage.ledger.rebuild()
        verify_ledger(stage.ledger, TrustAnchors())
        with stage.ledger.database.exclusive() as connection:
            wanted = {"journal_mode": "wal", "synchronous": 2, "secure_delete": 1}
            assert {n: connection.exec_driver_sql(f"PRAGMA {n}").scalar() for n in wanted} == wanted


def test_every_view_is_checked(copy):
    tamper(copy, "INSERT INTO kl_view_waits VALUES ('a digest', 7)")
    assert breach_in(copy, "kl_view_waits does not come from the log") == 7
    tamper(copy, "DELETE FROM kl_view_waits")
    # Tables are checked in this order, so each breach is of the one just emptied.
    for table in reversed(tables.ALL):
        if table is not tables.waits:
            tamper(copy, f"DELETE FROM {table.name}")
            breach_in(copy, f"{table.name} is missing")


def test_a_database_rewritten_whole_fails_against_an_earlier_checkpoint(toured, new_db):
    lines, key = exported(toured.operator), toured.ledger.signer.verifier_key()
    edit(events_in(lines, "RunRetracted")[0], "The timer was wrong.", "No reason.")
    restored(signed_afresh(lines, toured.ledger), target := new_db())
    with Stage(target) as rewritten:
        breach_in(rewritten, "not those that the", key=key, since=note_of(toured.operator))


def test_a_restored_ledger_has_the_same_root_and_views_and_goes_on(toured, new_db):
    lines = exported(toured.operator)
    restored(lines, target := new_db())
    with Stage(target) as again:
        assert note_of(again.operator).split("\n\n")[0] == lines[0]["checkpoint"].split("\n\n")[0]
        assert view_rows(again.ledger) == view_rows(toured.ledger)
        assert indexes(again) == indexes(toured)
        assert exported(again.operator)[1:] == lines[1:]
        again.ingest(claim("later"))
        trust = TrustAnchors(toured.ledger.signer.verifier_key(), lines[0]["checkpoint"])
        assert verify_ledger(again.ledger, trust).events == toured.position + 1


def test_a_failed_restore_keeps_nothing_and_can_be_repeated(toured, new_db):
    lines, target = exported(toured.operator), new_db()
    with pytest.raises(VerificationError):
        restored(lines[:-1], target)
    assert not Path(target).exists()
    assert restored(lines, target).events == toured.position


def test_neither_restore_nor_backup_overwrites_a_ledger(toured, stage):
    stage.ingest(claim())
    before = exported(stage.operator)
    with pytest.raises(Refusal, match="already holds a ledger"):
        restored(exported(toured.operator), stage.db)
    with pytest.raises(Refusal, match="already holds a ledger"):
        back_up(toured.ledger, stage.db)
    assert exported(stage.operator) == before


def test_a_backup_keeps_tokens(stage, new_db):
    token = new_token(stage.operator, "lab-a")
    back_up(stage.ledger, target := new_db())
    with Stage(target) as again:
        assert authenticate(again.ledger.snapshot(), token).name == "lab-a"


def test_checking_a_copy_gives_it_no_key(toured_file, tmp_path):
    back_up(toured_file.ledger, target := str(tmp_path / "copy.db"))
    key, note = toured_file.ledger.signer.verifier_key(), note_of(toured_file.operator)
    with Stage(target) as copy:
        assert verify_ledger(copy.ledger, TrustAnchors()).key is None
        assert verify_ledger(copy.ledger, TrustAnchors(key, note)).key == key
        for trust, says in (
            (TrustAnchors(key), "--since as well"),
            (TrustAnchors(None, note), "with --key"),
        ):
            with pytest.raises(Refusal, match=says):
                verify_ledger(copy.ledger, trust)
        assert not copy.ledger.signer.key_path.exists()


def test_the_key_is_a_private_file_that_is_never_replaced_unnoticed(stage):
    note_of(stage.operator)
    signer = stage.ledger.signer
    key = signer.verifier_key()
    assert stat.S_IMODE(signer.key_path.stat().st_mode) == 0o600
    signer.key_path.unlink()
    with pytest.raises(Unavailable, match="Put it back"):
        note_of(stage.operator)
    file_beside(stage.ledger.database, "checkpoint").unlink()
    note_of(stage.operator)
    breach_in(stage, "signs with another key", key=key)


def test_a_key_never_signs_two_histories(stage):
    stage.ingest(claim("one"))
    head = stage.ledger.database.head()
    stage.ingest(claim("two"))
    note_of(stage.operator)
    tamper(stage, f"DELETE FROM kl_events WHERE position > {head.position}")
    with stage.ledger.database.transaction() as transaction:
        transaction.head = head
    stage.ledger.rebuild()
    assert breach_in(stage, "last checkpoint signed here") == head.position + 1
    stage.ingest(claim("three"))
    with pytest.raises(Unavailable, match="no longer holds"):
        note_of(stage.operator)
