"""A PostgreSQL cluster of one's own, in a temporary folder and on a free loopback port."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.databases import temporary_folder

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None


def programs():
    """The folder with initdb, or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    def __init__(self, folder, durable):
        self._folder, self.port = folder, free_port()
        self._durable = durable
        self._run(
            "initdb", "--no-sync", "-U", "kledger", "-A", "trust", "-E", "UTF8", "--no-locale"
        )

    def _run(self, program, *args):
        command = [programs() / program, "-D", self._folder / "data", *args]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=300"
        if not self._durable:
            # Autovacuum would visit each of the hundreds of finished tests' databases every minute.
            options += " -c fsync=off -c autovacuum=off"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self._folder / "log")

    def stop(self):
        """As in a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self):
        name, base = f"ledger_{secrets.token_hex(6)}", f"postgresql://kledger@127.0.0.1:{self.port}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"


@contextmanager
def cluster(*, durable=False):
    with temporary_folder(durable=durable) as folder:
        if _USER:
            shutil.chown(folder, _USER)
        made = Cluster(Path(folder), durable)
        made.start()
        try:
            yield made
        finally:
            made.stop()
