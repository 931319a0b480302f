"""A database that cannot be used gets a clear message, and is left as it was."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from kledger import Client, Unavailable
from kledger.ledger import Ledger
from kledger.settings import Settings
from tests.asking import position
from tests.claims import claim
from tests.commands import COMMAND, kledger
from tests.postgres import free_port
from tests.runners import client_on

ATTEST = ("attest", "claim", "--type", "reproduced", "-m", "Seen.")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    with Client(tmp_path / "data" / "ledger.db") as client:
        client.ingest([claim()])
    return tmp_path / "data" / "ledger.db"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def not_a_database(path):
    path.write_text("name,ms\n" * 200)


def someone_elses(path):
    path.unlink()
    execute(path, "CREATE TABLE notes (text)")


def newer(path):
    execute(path, "UPDATE kl_head SET format_version = format_version + 1")


def corrupt(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\xa5" * (len(content) - 4096))


@pytest.mark.parametrize(
    ("spoil", "saying"),
    [
        (not_a_database, "not a ledger"),
        (someone_elses, "not a ledger"),
        (newer, "Upgrade KernelLedger"),
        (corrupt, "damaged"),
    ],
)
def test_unusable_file_is_named_and_untouched(path, spoil, saying):
    spoil(path)
    before = path.read_bytes()
    for command in (ATTEST, ("serve", "--port", "0")):
        done = kledger(*command, "--db", path, check=False)
        assert (done.returncode, path.read_bytes()) == (1, before)
        assert str(path) in done.stderr
        assert saying in done.stderr


def test_read_only_ledger_can_be_read_and_refuses_writes(path):
    # Root may write anywhere, unless it gives up the capability.
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("setpriv is not installed")
    prefix = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    for file in path.parent.iterdir():
        file.chmod(0o444)
    path.parent.chmod(0o555)
    before = path.read_bytes()
    read, written = (
        subprocess.run([*prefix, *COMMAND, *command, "--db", path], capture_output=True, text=True)
        for command in (("show", "claim"), ATTEST)
    )
    path.parent.chmod(0o755)
    assert (read.returncode, read.stderr) == (0, "")
    assert (written.returncode, path.read_bytes()) == (1, before)
    assert "writable" in written.stderr


def test_full_database_refuses_the_write_whole(path):
    with closing(Ledger.open(str(path), Settings())) as ledger:
        client, batch = client_on(ledger), [claim(f"c{number}") for number in range(200)]
        with ledger.database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count=1")
        before = position(client)
        with pytest.raises(Unavailable, match="The disk is full"):
            client.ingest(batch)
        assert position(client) == before
    with Client(path) as client:
        assert client.ingest(batch).added == 200


def test_import_that_the_disk_refuses_can_be_repeated(path, tmp_path):
    file = tmp_path / "runs.jsonl"
    file.write_text("".join(json.dumps(claim(f"c{number}")) + "\n" for number in range(300)))
    done = subprocess.run(
        [*COMMAND, "import", file, "--db", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "not full" in done.stderr
    assert "unavailable" not in done.stderr.splitlines()
    assert "300 runs added" in kledger("import", file, "--db", path).stdout
    kledger("log", "verify", "--db", path)


def test_unreachable_database_and_server_are_named_without_the_password():
    address = f"127.0.0.1:{free_port()}"
    done = kledger("runs", "--db", f"postgresql://ledger:hunter2@{address}/x", check=False)
    assert done.returncode == 1
    assert "cannot be reached" in done.stderr
    assert "hunter2" not in done.stderr
    assert "`kledger serve`" in kledger("runs", "--url", f"http://{address}", check=False).stderr


def test_mistyped_path_starts_no_ledger(tmp_path):
    assert "There is no ledger" in kledger("runs", "--db", tmp_path / "typo.db").stderr
    assert kledger(*ATTEST, "--db", tmp_path / "typo.db", check=False).returncode == 1
    assert list(tmp_path.iterdir()) == []


def test_views_of_another_version_are_rebuilt_on_opening(path):
    execute(path, "UPDATE kl_head SET views_version = 0")
    execute(path, "DROP TABLE kl_view_runs")
    with Client(path) as client:
        assert client.run("claim").rank == 1
