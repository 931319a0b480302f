"""Where the tests keep their databases, and which tests need only one kind."""

import os
import shutil
import tempfile

import pytest

sqlite_only = pytest.mark.parametrize("new_db", ["sqlite"], indirect=True)
"""For a test that needs a ledger, but runs no SQL that other tests do not run on PostgreSQL."""


def temporary_folder(*, durable=False):
    """In memory where there is room, since waiting for the disk is much of what a write costs."""
    roomy = not durable and os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4e9
    return tempfile.TemporaryDirectory(prefix="kledger-tests-", dir="/dev/shm" if roomy else None)
