"""Narrowing the list of runs, on the site and on the command line."""

import json
import re

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from kledger.cli import app
from tests.asking import position
from tests.claims import claim, stated
from tests.e2e.site.sites import MARKUP, served_site


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A site, its database, and its position before the runs with findings came."""

    def warned(name, card, *codes):
        findings = [{"code": code, "message": "Beware."} for code in codes]
        return claim(name, hardware=stated(card)) | {"provenance": {"findings": findings}}

    db = tmp_path_factory.mktemp("facets") / "ledger.db"
    with served_site(db) as site:
        old = claim("old", observed_at="2025-06-30T23:00:00.000Z", hardware=stated("NVIDIA B200"))
        old["run"]["metadata"]["authors"] = [{"name": "Zoë Ng"}]
        rare = [claim(f"rare-{n}", hardware=stated(f"Rare {n}")) for n in range(9)]
        rare.append(claim("marked", hardware=stated(f"Z{MARKUP}")))
        failed = claim("failed", status="timeout", timing=None, hardware=stated("NVIDIA B200"))
        assert site.client.ingest([old, failed, *rare]).added == 12
        earlier = position(site.client)
        site.client.ingest(
            [warned("one", "NVIDIA B200", "NOISY"), warned("two", "NVIDIA L40S", "NOISY", "ODD")]
        )
        yield site, db, earlier


def test_facets_count_and_narrow_the_list(page, varied):
    def choice(facet, name):
        return page.get_by_role("navigation", name=facet).get_by_role("link", name=name)

    def listed(count):
        expect(page.locator("section h2")).to_have_text(re.compile(f"^{count} runs? "))
        expect(page.locator("tbody tr")).to_have_count(count)

    page.goto(f"{varied[0].url}/runs")
    listed(14)
    for facet, name in (("Dtype", "fp32 14"), ("Status", "timeout 1"), ("Finding", "none 12")):
        expect(choice(facet, name)).to_be_visible()
    choice("Finding", "any 2").click()
    listed(2)
    choice("Hardware", "NVIDIA B200 1").click()
    listed(1)
    choice("Hardware", "NVIDIA L40S 1").click()
    listed(2)
    choice("Finding", "ODD 1").click()
    listed(1)
    page.get_by_role("link", name="finding: ODD ×").click()
    listed(4)
    choice("Hardware", "NVIDIA B200 3").click()
    listed(1)

    page.set_viewport_size({"width": 360, "height": 800})
    page.get_by_role("link", name="Filter by").click()
    page.get_by_text("4 more").click()
    choice("Hardware", "onerror").click()
    listed(2)
    page.get_by_role("link", name="Filter by").click()
    expect(choice("Hardware", "onerror")).to_have_attribute("aria-current", "true")
    assert page.locator(".injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_address_takes_every_filter_and_a_moment(varied):
    site, _, earlier = varied
    assert "NVIDIA B200 2" in site.get(f"/runs?asOf={earlier}").text
    assert "1 run newest" in site.get("/runs?observedBefore=2025-07-01&author=zoe+ng").text
    assert "Did you mean fp32" in site.get("/runs?dtype=fp23").text
    assert "is not a status" in site.get("/runs?status=pased", 400).text
    assert "Give a date" in site.get("/runs?observedAfter=soon", 400).text


def kledger(db, *words):
    return CliRunner().invoke(app, [*words, "--db", str(db)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--card", "NVIDIA L40S", "--card", "Rare 1"], ["rare-1", "two"]),
        (["--has-finding", "--dtype", "bf16,fp32"], ["one", "two"]),
        (["--no-finding", "--card", "b200", "--status", "passed"], ["old"]),
        (["--finding", "ODD", "--finding", "BUSY_HOST"], ["two"]),
        (["--author", "zoe ng"], ["old"]),
        (["--observed-after", "2025-06-30", "--observed-before", "2025-07-01"], ["old"]),
    ],
)
def test_commands_take_the_same_filters(varied, options, expected):
    listed = json.loads(kledger(varied[1], "runs", "--json", *options).stdout)
    assert sorted(run["name"] for run in listed) == expected
    exported = kledger(varied[1], "export", "-", *options).stdout.splitlines()
    assert sorted(json.loads(line)["run"]["metadata"]["name"] for line in exported) == expected


@pytest.mark.parametrize("command", ["runs", "approve", "rerun"])
def test_commands_say_why_nothing_matches(varied, command):
    assert (
        "Did you mean `NVIDIA L40S`?" in kledger(varied[1], command, "--card", "NVIDIA L4OS").stderr
    )
    assert "is not a status" in str(kledger(varied[1], command, "--status", "pased").exception)
