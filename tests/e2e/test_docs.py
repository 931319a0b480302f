"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import re
import shutil
import subprocess
import sys

import pytest
from graphql import parse, validate

from kledger import Client
from kledger.api.schema import graphql_schema
from tests.commands import kledger
from tests.docs_examples import blocks, run_shell_blocks
from tests.reference_pages import PAGES
from tests.shared_data import ROOT

MANUAL = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("path", PAGES)
def test_generated_page_is_current(path):
    assert (ROOT / path).read_text() == PAGES[path](), "Run `make generate`."


def test_links_and_anchors_exist():
    broken = []
    for page in MANUAL:
        for target, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()
        ):
            file = (ROOT / page).parent / target if target else ROOT / page
            headings = (
                re.findall(r"^#+ (.*)", file.read_text(), re.M) if anchor and file.exists() else []
            )
            anchors = {
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            }
            if not file.exists() or anchor not in {"", *anchors}:
                broken.append(f"{page}: {target}#{anchor}")
    assert broken == []
    assert [
        page for page in MANUAL[1:] if f"({page})" not in (ROOT / "README.md").read_text()
    ] == []


def test_files_and_names_on_the_architecture_page_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = dict(re.findall(r"^- \*\*([AGD])\*\* is `(\S+)`", page, re.M))
    places = re.findall(r"\b([AGD]) `([^`]+)`(?: \((`[\w`., ]+`)\))?", page, re.M)
    assert any(names for _, _, names in places)
    for package, path, names in places:
        file = ROOT / folders[package] / path
        assert file.exists()
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def |class |^){name}\b", file.read_text(), re.M), (path, name)


def test_operators_commands_run(checkout):
    assert "Verified the ledger" in run_shell_blocks("docs/running.md", checkout)


def test_the_score_example_runs(tmp_path):
    assert "mean speed-up 1.50×" in " ".join(run_shell_blocks("docs/scores.md", tmp_path).split())


def test_python_and_graphql_examples_run(checkout):
    kledger("import", "examples/records", cwd=checkout)
    # The second needs a server, and is run with the tests of subscriptions.
    script, _ = blocks("docs/api.md", "python")
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=checkout, text=True)
    assert all(said in printed for said in ("29.4 ms", "RerunRequested", "evidenceUrl"))
    for page in MANUAL:
        for example in blocks(page, "graphql"):
            assert validate(graphql_schema, parse(example)) == [], page
    with Client(checkout / "kledger.db") as client:
        for example in blocks("README.md", "graphql") + blocks("docs/api.md", "graphql"):
            if example.startswith("subscription"):
                assert next(client.subscribe(example, {"after": 0}))["rerunEvents"]["position"]
            else:
                (answer,) = client.query(example).values()
                first = answer[0] if isinstance(answer, list) else answer
                assert any(first.values())
                assert not first.get("userErrors")
