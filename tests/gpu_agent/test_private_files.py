"""Which files count as private, in real repositories and outside them."""

import shutil

import pytest

from kledger_agent.measuring.sources.private_files import PrivateFiles
from tests.e2e.libraries import Library, library

__all__ = ["library"]

PUBLIC = {"mylib/ops.py", "untracked.py", "inner/mylib/ops.py"}
PRIVATE = {"local.py", "build/a.py", ".env", ".config/a.py", "link.py", "inner/own.py"}


@pytest.fixture
def root(library, capfd):
    (library.root / "inner").mkdir()
    Library(library.root / "inner", capfd).commit("Ignore", {".gitignore": "own.py\n"})
    library.commit("Ignore", {".gitignore": "local.py\nbuild/\n", ".env": "", ".config/a.py": ""})
    library.write(dict.fromkeys(["local.py", "build/a.py", "untracked.py", "inner/own.py"], ""))
    (library.root / "link.py").symlink_to("local.py")
    return library.root


def private_in(root):
    return set(filter(PrivateFiles(root).holds, PUBLIC | PRIVATE))


def test_hidden_and_ignored_files_are_private_also_in_inner_repositories(root):
    assert private_in(root) == PRIVATE
    (root / ".git/info/exclude").write_text("inner\n")
    assert private_in(root) == PRIVATE | {"inner/mylib/ops.py"}


def test_rules_hold_in_a_copy_without_its_repository(root):
    shutil.rmtree(root / ".git")
    assert private_in(root) == PRIVATE


def test_rules_hold_in_a_repository_of_another_user(root, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert private_in(root) == PRIVATE


def test_without_git_every_file_that_may_be_ignored_is_private(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert private_in(root) == PUBLIC | PRIVATE
    (tmp_path / "plain.py").touch()
    assert not PrivateFiles(tmp_path).holds("plain.py")
