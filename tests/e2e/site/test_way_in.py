"""Finding one's way: the home page, search with facets, and the names that runs go by."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from kledger.cli import app
from kledger_domain.bundles import Artifact
from kledger_domain.kernelbench.cuda_l1 import Release, ReleaseRow, release_bundle
from kledger_domain.kernelbench.definitions import implementation_of
from kledger_domain.kernelbench.own_evaluations import Origin, Place, as_result
from kledger_domain.manifests.envelope import artifact_ref
from tests.asking import position, run_of
from tests.claims import H100, MS, digest_of, kernelbench_claim, module, stated
from tests.e2e.site.sites import history, own, served_site
from tests.runners import Runner, under_rules

ODD_NAME = "model/b?#"
RTX = stated("NVIDIA GeForce RTX 4090")
TIMES = [7_920_000, 6 * MS, 3 * MS, *range(1_160_000, 400_000, -100_000)]


def titled(bundle, title):
    bundle["run"]["metadata"]["title"] = title
    return bundle


def evaluated(name, ns):
    bundle = titled(own(f"result-{ns}", ns, "evaluated", kernel=f"# {name}"), "Add · kernel.py")
    return as_result(bundle, name, Place(1, 2, 0), 100, "inputs", Origin("path", "host"))


def paper():
    source = module().replace("Module):\n", 'Module):\n    "Model that whitens its rows."\n')
    row = ReleaseRow(level_id=1, task_id=8, ref_code=source, custom_code="x = 1", score_default=40)
    return release_bundle(Release("paper", H100.label, "2026-03-05T08:00:00.000Z"), row)


def records():
    """Eleven kernels, each of which beat the one of the day before."""
    for n, ns in enumerate(TIMES):
        day = f"2026-02-{n + 1:02}T08:00:00.000Z"
        bundle = own(f"record-{n}", ns, "record", kernel=f"# {n}", observed_at=day)
        bundle["run"]["metadata"]["authors"] = [{"name": f"Author {n}"}]
        yield bundle


def rivals():
    """Ten solutions with one entry point, of which the later five are slower."""
    for n in range(10):
        day = f"2026-01-{n + 1:02}T08:00:00.000Z"
        bundle = own(f"rival-{n}", MS * (1 + n // 5), "rivals", observed_at=day)
        code = implementation_of(bundle["operation"], None, title=f"r{n}", version=f"r{n}")
        bundle["run"]["spec"]["implementationDigest"] = digest_of(code)
        yield bundle | {"implementation": code}


def unchecked():
    log = Artifact.of("cause.txt", "text/plain", b"This host has no <nvcc>.")
    evidence = {"logs": artifact_ref(log.digest)}
    bundle = own("unchecked", status="incomplete_evidence", timing=None, evidence=evidence)
    return bundle | {"artifacts": [log.document()]}


@pytest.fixture(scope="module")
def held(new_sqlite):
    """A site with claims at every level, and its position before any rerun."""
    with served_site(new_sqlite()) as site:
        norms = [
            titled(own(f"norm-{n}", n * MS, shape=(n, 4096)), "RMSNorm exclusive")
            for n in (1, 2, 3)
        ]
        others = [evaluated("model-a", MS), evaluated(ODD_NAME, 2 * MS), *records(), *history()]
        others += rivals()
        site.add(*norms, *others, titled(own("rtx", hardware=RTX), "Softmax"), unchecked())
        site.add(
            own("cpu", hardware=stated("AMD EPYC CPU"), software={"operatingSystem": "Linux 6"})
        )
        site.add(
            paper(), kernelbench_claim("lab-x", 5.0), kernelbench_claim("lab-y", 6.0), approve=False
        )
        before = position(site.client)
        first, second = (Runner.on(site.ledger, name, f"lab-{name}") for name in "ab")
        for ref, runner, ns in (
            *(("norm-1", first, None), ("norm-2", first, None), ("norm-2", second, None)),
            ("norm-3", first, 9 * MS),
        ):
            site.client.request_rerun(ref)
            runner.complete(ns)
        yield site, before


def box(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def listed(site, *words):
    return CliRunner().invoke(app, [*words, "--url", site.url]).stdout


def test_home_leads_to_what_the_ledger_holds_and_has_no_empty_box(held, page):
    site, before = held
    page.goto(site.url)
    expect(page.locator(".tiles .chip")).to_have_text(["Reported", "Verified", "Replicated"])
    for title, text in {
        "Evaluations": "model-a 1 run",
        "Findings": "Excessive speed-up 1 runA speed-up over 10× can be real",
        "Contradicted claims": "Claimed 3.00 ms (contradicted)",
        "Recent verdicts": "Slower",
        "Recent records": "460 µs, down from 560 µs",
        "Recent regressions": "1.00 ms to 2.00 ms at 6666666",
        "Most contested problems": "11 implementations",
    }.items():
        expect(box(page, title)).to_contain_text(text)
    for title in ("Recent records", "Recent regressions"):
        expect(box(page, title).locator("li")).to_have_count(1)
    box(page, "Recent regressions").get_by_role("link").click()
    expect(page.locator(".trend")).to_contain_text("2.00× slower")

    earlier = site.get(f"/?asOf={before}")
    assert "Every run has Reported evidence" in earlier.text
    assert not re.search("Recent verdicts|Contradicted claims|Replicated", earlier.text)
    assert "held no runs then" in site.get("/?asOf=0").text


def test_a_kernel_has_its_evaluations_name_everywhere_and_a_baseline_its_host(held, page):
    site, names = held[0], ["model-a", ODD_NAME]
    page.goto(site.url + site.path(f"result-{MS}"))
    expect(page.locator("h1")).to_have_text("add one · model-a · kernel.py")
    for link, rows in (("All results for this problem", ".ranking .name"), ("2 runs", ".lead")):
        page.get_by_role("link", name=link).first.click()
        for name in names:
            row = page.locator(f"tbody {rows.split()[-1]}", has_text=f"{name} · kernel.py")
            expect(row.get_by_role("link", name="Score")).to_have_attribute(
                "href", f"/scores/{quote(name, safe='')}"
            )
    page.get_by_role("link", name="Score", exact=True).first.click()
    expect(page.locator("h1")).to_contain_text(ODD_NAME)
    assert "PyTorch eager · lab-x" in site.get("/runs?source=kernelbench").text
    assert "Ingested Add · kernel.py · model-a" in site.get("/events?type=RunIngested").text

    (found,) = json.loads(listed(site, "runs", "--evaluation", "model-a", "--json"))
    assert (found["title"], found["evaluation"]) == ("Add · kernel.py · model-a", "model-a")
    assert f"kledger score '{ODD_NAME}'" in listed(site, "show", f"result-{2 * MS}")
    assert re.search("host +lab-y", listed(site, "show", "lab-y-6.0"))


def test_typing_keeps_the_filters_and_the_results_can_be_sorted(held, page):
    def facet(name):
        return page.get_by_role("navigation", name=name).get_by_role("link")

    site, times = held[0], page.locator("tbody .figure b")
    page.goto(f"{site.url}/runs")
    facet("Evidence").get_by_text("replicated").click()
    page.get_by_role("searchbox").fill("rmsnrom")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("Read rmsnrom as rmsnorm")
    expect(times).to_have_text(["2.00 ms"])
    expect(facet("Evidence")).to_have_text(["replicated 1", "reported 1", "verified 1"])
    page.get_by_role("link", name="evidence: replicated ×").click()
    expect(page.locator("tbody .chip")).to_have_text(["Verified", "Replicated", "Contradicted"])
    page.get_by_role("link", name="Newest").click()
    expect(times).to_have_text(["3.00 ms", "2.00 ms", "1.00 ms"])
    page.get_by_role("link", name="Contradicted").click()
    expect(times).to_have_text(["3.00 ms"])

    both = "/search?q=rmsnorm+level:verified+gpu:h100&hardware=hbm3&evidenceLevel="
    assert "1 run best" in site.get(f"{both}verified").text
    assert "No match passes these filters" in site.get(f"{both}reported").text
    found = listed(site, "search", "rmsnorm", "--uncontradicted", "--order", "newest", "--json")
    assert [run["name"] for run in json.loads(found)] == ["norm-2", "norm-1"]


@pytest.mark.parametrize(
    ("text", "titles", "aside"),
    [
        ("excessive speedup", {"Level 1 problem 8 · paper"}, []),
        ("Excessive speed-ups", {"Level 1 problem 8 · paper"}, []),
        ("excesive", {"Level 1 problem 8 · paper"}, []),
        ("finding:EXCESSIVE_SPEEDUP", {"Level 1 problem 8 · paper"}, []),
        ("rmsnorm finding:noisy", set(), []),
        ("rmsnorm busy host", {"RMSNorm exclusive"}, ["busy host"]),
        ("stalls", set(), []),
        ("whitens rows", {"Level 1 problem 8 · paper"}, []),
        ("softmax rtx 4090", {"Softmax"}, []),
        ("rmsnorm exclusive rtx 4090", {"RMSNorm exclusive"}, ["rtx 4090"]),
        ("rmsnorm exclusive 4090", {"RMSNorm exclusive"}, ["4090"]),
        ("rmsnorm rtx 5090", {"RMSNorm exclusive"}, ["rtx 5090"]),
    ],
)
def test_findings_descriptions_and_gpus_are_searched_by_their_names(held, text, titles, aside):
    query = "query($text: String!) { search(text: $text) { hints setAside nodes { title } } }"
    found = held[0].client.query(query, {"text": text})["search"]
    assert ({run["title"] for run in found["nodes"]}, found["setAside"]) == (titles, aside)
    assert not re.search("`exclusive`|4096", " ".join(found["hints"]))


def test_problems_come_by_runs_and_a_record_chart_begins_with_the_first_record(held, page):
    site = held[0]
    assert "1 problem Sort" in (text := site.get("/problems?q=whitens").text)
    assert "Level 1 problem 8 Whitens its rows." in text
    page.goto(f"{site.url}/problems")
    counts = [int(n) for n in re.findall(r"(\d+) runs?", page.inner_text(".index"))]
    assert counts == sorted(counts, reverse=True) and counts[0] == len(TIMES)
    page.locator(".index a").first.click()
    page.get_by_text("The record over time").first.click()
    expect(page.locator(".frame circle")).to_have_count(len(TIMES))
    expect(page.locator(".frame text.y").last).to_have_text("8 ms")
    expect(page.locator("main")).to_contain_text("the latest 8 of 11 records")
    page.get_by_role("link", name="Author 10").click()
    expect(page.locator("tbody .figure b")).to_have_text(["460 µs"])

    query = '{ run(ref: "record-0") { comparisonGroup { recordSteps(first: 3) { ns } } } }'
    steps = site.client.query(query)["run"]["comparisonGroup"]["recordSteps"]
    assert [step["ns"] for step in steps] == [TIMES[0], TIMES[5], TIMES[-1]]


def test_trends_are_offered_exactly_where_there_are_some(held):
    site, offered = held[0], []
    for problem in site.client.query("{ problems { nodes { id } } }")["problems"]["nodes"]:
        offered.append(f"/trends/{problem['id']}" in site.get(f"/problems/{problem['id']}").links)
        assert offered[-1] == bool(site.get(f"/trends/{problem['id']}").all("circle"))
    assert True in offered and False in offered


def test_maintainers_are_led_to_the_source_that_awaits_approval(held, page):
    site = held[0]
    site.add(own("waiting", kernel="# a"), own("unheld", files=False), approve=False)
    site.add(own("gone"), own("crashed", status="timeout", timing=None), approve=False)
    site.change("retractRun", run="gone", reason="Wrong.")
    site.sign_in(page, "keeper", "MAINTAINER")
    page.goto(site.url)
    page.get_by_role("link", name="Approvals").click()
    rows = page.locator(".feed li")
    expect(rows).to_contain_text(["kernel.py", "lab-y", "paper"])
    expect(rows).to_have_count(3)
    rows.first.get_by_role("link", name="Read the source").click()
    page.get_by_role("button", name="Approve this source").click()
    page.get_by_role("link", name="Approvals").click()
    expect(page.locator("main h2")).to_contain_text("2 sources awaiting approval")


def test_the_header_and_its_search_stay_at_the_moment(held, page):
    site, before = held
    page.goto(f"{site.url}{site.path('norm-2')}?asOf={before}")
    links = page.locator("header nav a, .brand").evaluate_all("all => all.map(a => a.search)")
    assert set(links) == {f"?asOf={before}"}
    page.get_by_role("searchbox").fill("rmsnorm")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .chip")).to_have_text(["Reported"] * 3)
    assert "/runs" in site.get("/runs?asOf=soon", 400).links


def test_a_phone_shows_runs_before_facets_and_breaks_no_chip(held, page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{held[0].url}/runs?finding=EXCESSIVE_SPEEDUP")
    expect(page.locator("tbody tr")).to_be_in_viewport(ratio=1)
    expect(page.locator("main")).to_contain_text("Excessive speed-up. A speed-up over 10×")
    page.get_by_role("link", name="finding: Excessive speed-up ×").click()
    page.get_by_role("link", name="Filter by").click()
    expect(page.get_by_role("link", name="NVIDIA GeForce RTX 4090 1")).to_be_in_viewport()
    heights = page.locator(".filters a, .chip").evaluate_all("all => all.map(e => e.offsetHeight)")
    assert max(heights) < 35


def test_pages_use_their_readers_words(held):
    site = held[0]
    with under_rules(2):
        site.client.request_rerun("cpu", any_hardware=True)
        Runner.on(site.ledger, "c", hardware=stated("AMD EPYC", "x86_64", "CPU")).complete()
    text = site.get(site.path("cpu")).text.partition("Canonical manifest")
    assert "operating system Linux 6" in text[2]
    (rerun,) = run_of(site.client, "cpu", "reruns { nodes { result { id } } }")["reruns"]["nodes"]
    measured = rerun["result"]["id"]
    assert "device AMD EPYC CPU (x86_64)" in site.get(f"/runs/{measured}").text
    assert "another model of AMD EPYC CPU" in text[0] and "about a claim for" not in text[0]
    group = next(to for to in site.get(site.path("cpu")).links if to.startswith("/groups/"))
    assert "operating system Linux 6" in site.get(group).text
    assert "hardware: AMD EPYC CPU" in site.get("/runs?card=AMD+EPYC+CPU").text
    assert re.search("device +AMD EPYC CPU", listed(site, "show", measured))


def test_a_run_that_was_not_checked_says_why(held):
    site = held[0]
    assert "not checked or timedThis host has no <nvcc>." in site.get("/runs/unchecked").text
    assert "This host has no <nvcc>." in listed(site, "show", "unchecked")
