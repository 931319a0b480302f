"""The pages, as a reader without JavaScript gets them."""

import json
import re
import shlex
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from kledger import Client
from kledger_domain.digests import short
from tests.asking import run_of
from tests.claims import MS, claim
from tests.docs_examples import run_shell
from tests.e2e.site.sites import GRU, LAYERNORM, LSTM, MARKUP, every_page, fill, served_site
from tests.shared_data import ROOT

HEAVIEST = 150_000
RECORDS = sorted((ROOT / "examples" / "records").glob("*.txt"))
# Lines that we word in our own way.
REWORDED = ("Marked passed by", "Community attestations", "Show manifest", "harness", "●")


def squashed(text):
    return re.sub(r"[\s·]|\.0(?= µs)", "", text.lower())


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_a_run_page_shows_all_that_its_saved_record_shows(showcase, record):
    saved = record.read_text()
    page = showcase.get("/runs/" + re.search(r'"externalId": ?"(.*?)"', saved)[1])
    shown = squashed(page.text)
    for line in saved[: saved.index("\n{")].splitlines():
        if not line.startswith((*REWORDED, "gpu")):
            for part in re.sub(r" · run .*|^workload", "", line).split(" · "):
                assert squashed(part.rstrip("….")) in shown, line
    for phrase in (
        "Passed Reported evidence",
        "gpu NVIDIA H100 PCIe (sm_90)",
        "KernelBench timing scripts",
        "never change the evidence level",
        '"kind": "BenchmarkRun"',
        "Cite this record",
        "Report an issue with this run",
        "Published 2026-08-26 · KernelBench baseline timings · MIT · All results for",
    ):
        assert phrase in page.text


def test_every_page_is_light_and_every_link_on_it_works(showcase):
    pages = [showcase.get(address) for address in every_page(showcase)]
    shapes = {}
    for page in pages:
        assert len(page.response.content) <= HEAVIEST, page.response.url
        assert len(page.all("h1")) == 1
        for link in page.links:
            if link.startswith("/"):
                shapes.setdefault(
                    re.sub(r"(sha256:)?[0-9a-f-]{36,}|=[^&]*|(?<=schema/).*", "", link), link
                )
    for link in shapes.values():
        assert showcase.http.get(link).status_code == 200, link


def test_markup_is_text_and_only_https_links_leave_the_site(showcase):
    shown = 0
    for address in [*every_page(showcase), f"/search?q={MARKUP}", f"/graphql?query={MARKUP}"]:
        page = showcase.get(address)
        shown += MARKUP in page.text
        assert not page.all("img", class_="injected"), address
        assert all(re.match(r"/(?!/)|#|https://", link) for link in page.links), address
        for tag, attributes in page.elements:
            assert tag != "style" and not any(re.match("on|style", name) for name in attributes)
            if tag in ("script", "img", "link"):
                assert attributes.get("src", attributes.get("href")).startswith("/")
        policy = page.response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert shown >= 7
    marked = showcase.get(showcase.path("marked"))
    assert "javascript:alert(1)" in marked.text
    assert 'https://example.com/"><b>' in marked.links


def test_artifacts_download_as_attachments(showcase):
    links = [a for a in showcase.get(showcase.path("marked")).links if a.startswith("/artifacts/")]
    headers = showcase.http.get(links[-1]).headers
    assert headers["content-disposition"] == 'attachment; filename="log.html"'
    assert headers["content-type"] == "application/octet-stream"


def test_any_ref_leads_to_the_permalink(showcase):
    run, then = showcase.client.run(LSTM), showcase.client.query("{ position }")["position"]
    for ref in (LSTM, run.digest, short(run.digest)):
        assert showcase.get(f"/runs/{ref}?asOf={then}").response.url == (
            f"{showcase.url}/runs/{run.id}?asOf={then}"
        )


def test_date_means_its_end_as_on_the_command_line(showcase):
    (last,) = showcase.client.query("{ events(newestFirst: true, first: 1) { recordedAt } }")[
        "events"
    ]
    page = showcase.get(f"{showcase.path(LSTM)}?asOf={last['recordedAt'][:10]}")
    assert page.response.status_code == 200


def test_reruns_are_drawn_against_the_tolerance_band(showcase):
    def inside(ref):
        page = showcase.get(showcase.path(ref))
        band = page.all("rect", class_="band")[0]
        left, width = (float(band[name][:-1]) for name in ("x", "width"))
        dots = [dot for dot in page.all("circle") if dot["class"].strip() != "dot"]
        return [left <= float(dot["cx"][:-1]) <= left + width for dot in dots]

    assert inside(LAYERNORM) == [True] * 3
    assert inside(GRU) == [False] * 3


def test_home_counts_levels_and_lists_verdicts_and_contradictions(showcase):
    text = showcase.get("/").text
    assert "Verified3 " in text
    assert "Slower GRU · PyTorch eager" in text.partition("Recent verdicts")[2]
    assert "Claimed 39.1 ms" in text.partition("Contradicted claims")[2].partition("Latest")[0]
    assert "1 run newest first" in showcase.get("/runs?contradicted=true").text


def test_a_260_run_group_is_paged_whole_and_tells_its_records(showcase):
    link = next(a for a in showcase.get(showcase.path("entry-0")).links if "/groups/" in a)
    listed = []
    while link:
        page = showcase.get(link)
        assert len(page.response.content) <= HEAVIEST
        listed += [box["value"] for box in page.all("input", name="run")]
        link = next((a["href"] for a in page.all("a", rel="next")), None)
    assert listed[0] == showcase.client.run("entry-259").id
    assert len(set(listed)) == len(listed) == 260
    assert "It stands." in page.text and "Beaten on" not in page.text


def test_an_eager_run_shows_no_speed_up_over_eager(showcase):
    run = run_of(showcase.client, LAYERNORM, "speedupOverEager comparisonGroup { id }")
    assert run["speedupOverEager"]
    group = f"/groups/{run['comparisonGroup']['id']}"
    for address in (showcase.path(LAYERNORM), group, "/problems/LayerNorm"):
        text = showcase.get(address).text
        # Those of torch.compile, on each of two cards.
        assert {"17.65"} <= set(re.findall(r"(\S+)× eager", text)) <= {"17.65", "11.12"}
        assert "the speed of eager" not in text


def test_no_page_offers_trends_of_runs_that_are_all_of_one_moment(showcase):
    def offers(address):
        return any(link.startswith("/trends/") for link in showcase.get(address).links)

    for ref, expected in ((LSTM, False), ("rows-8", False), ("8888888", True)):
        run = run_of(showcase.client, ref, "comparisonGroup { id } operation { problemId }")
        group, problem = run["comparisonGroup"]["id"], run["operation"]["problemId"]
        pages = (f"/runs/{ref}", f"/groups/{group}", f"/problems/{problem}")
        assert [offers(address) for address in pages] == [expected] * 3


def test_a_run_beaten_by_its_own_code_stands_at_its_rank_among_its_rivals(site):
    codes = {"best": (MS, "# a"), "second": (2 * MS, "# a"), "rival": (3 * MS, "# b")}
    site.add(*(claim(name, ns, kernel=code) for name, (ns, code) in codes.items()))
    ticks = site.get(site.path("second")).all("input", name="run")
    assert [tick["value"] for tick in ticks] == [site.client.run(name).id for name in codes]


def test_a_problem_shows_speed_ups_and_scaling_on_real_axes(showcase):
    assert "460 µs ±5.9 17.65× eager" in showcase.get("/problems/LayerNorm").text
    page = showcase.get("/problems/Row Sum")
    assert re.findall(r"rows = (\d+)", page.text) == ["1", "8", "64", "512", "4096"]
    points = [dot for dot in page.all("circle") if "dot" not in dot.get("class", "")]
    assert ["class" in dot for dot in points] == [True, True, True, False, False]
    assert "Hollow points carry warnings: launch bound." in page.text
    assert [dot["cx"] for dot in points] == ["0.0%", "25.0%", "50.0%", "75.0%", "100.0%"]
    assert "10 µs 100 µs 1 ms 1 8 64 512 4,096" in page.text


def test_compare_gives_a_ratio_in_a_group_and_the_differences_across_groups(showcase):
    compiled = LAYERNORM.replace("/torch/", "/torch-compile-inductor/")
    same = showcase.get(f"/compare?run={LAYERNORM}&run={compiled}").text
    assert "17.65× the base's speed" in same
    other = showcase.get(f"/compare?run={LAYERNORM}&run=ebbd77041549").text
    assert "environment hardware form factor 80GB HBM3 PCIe" in other and "×" not in other


def test_queue_log_and_scores_show_what_graphql_answers(showcase):
    queue = showcase.get("/queue").text
    assert "no agent with NVIDIA H100 PCIe is connected" in queue and "GPU-lab-a" in queue
    log = showcase.get("/events?type=RerunCompleted").text
    assert showcase.client.query("{ checkpoint { rootHash } }")["checkpoint"]["rootHash"] in log
    assert log.count("The mean in 3 fresh processes") == 2 and "Ingested" not in log
    score = showcase.get("/scores/model").text
    assert "Correct 50% 0%" in score and "unknown (at most 50%)" in score


def test_the_query_behind_a_page_runs_as_it_is(showcase):
    link = next(a for a in showcase.get(showcase.path(LSTM)).links if a.startswith("/graphql?"))
    query = re.search(r"query Run\(.*\}(?=\s*Variables, as)", showcase.get(link).raw_text, re.S)[0]
    variables = json.loads(parse_qs(urlsplit(link).query)["variables"][0])
    assert showcase.client.query(query, variables)["run"]["headline"] == "29.4 ms ±0.08"


@pytest.mark.parametrize(
    ("ref", "title"),
    [
        (LAYERNORM, "8.12 ms ±0.001 on NVIDIA H100 80GB HBM3: verified"),
        (GRU, "39.1 ms ±0.03 on NVIDIA H100 80GB HBM3: contradicted"),
        ("marked", "1.00 ms on NVIDIA H100 80GB HBM3: retracted: odd"),
        ("failed", "NVIDIA H100 80GB HBM3: failed"),
    ],
)
def test_a_badge_says_the_gravest_thing_about_its_run(showcase, ref, title):
    response = showcase.http.get(f"{showcase.path(ref)}/badge.svg")
    assert response.headers["content-type"] == "image/svg+xml"
    assert ElementTree.fromstring(response.content)[0].text.replace(", stale", "") == title


def test_the_commands_on_a_page_bring_its_run_to_another_ledger(showcase, tmp_path):
    text = showcase.get(showcase.path(LSTM)).raw_text
    _, _, file, url = shlex.split(re.search(r"curl .*", text)[0])
    (tmp_path / file).write_bytes(showcase.http.get(url).content)
    run_shell(re.search(r"kledger import .*", text)[0], tmp_path)
    with Client(tmp_path / "kledger.db") as client:
        ref = re.search(r"kledger rerun (\w+) --local", text)[1]
        assert client.request_rerun(ref).state == "QUEUED"


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/nowhere", 404, "no page at this address"),
        ("/runs/nothing", 404, "no run called 'nothing'"),
        ("/runs/ebbd77041549?asOf=1", 404, "as of 1"),
        ("/runs/ebbd77041549?asOf=999999", 400, "positions run from 0"),
        ("/runs/ebbd77041549?asOf=yesterday", 400, "Give a log position or a time"),
        ("/runs/ebbd77041549?asOf=0001-01-01", 404, "as of 0001-01-01"),
        ("/runs/ebbd77041549?asOf=9999-12-31", 200, "9999-12-31 is not past yet"),
        ("/runs/%00", 400, "NUL"),
        ("/runs?after=nonsense", 400, "Not a cursor"),
        ("/runs?stale=maybe", 400, "true or false"),
        ("/runs?evidenceLevel=high", 400, "reported, reproducible"),
        ("/runs?dtpye=fp16", 400, "no parameter 'dtpye'. Did you mean dtype?"),
        ("/search?q=gru&gpu=h100", 400, "no parameter 'gpu'. It takes after, asOf"),
        ("/runs?utm_source=chat", 200, "newest first"),
        ("/runs?sort=slowest", 400, "“slowest” cannot be used. Choose from best, newest"),
        ("/runs?asOf=999999", 400, "work “999999” cannot be used. The log's positions"),
        ("/problems?sotr=title", 400, "Did you mean sort?"),
        ("/scores?evaluaton=a", 400, "Did you mean evaluation?"),
        ("/scores/model?levle=1", 400, "Did you mean level?"),
        ("/issues?al=true", 400, "Did you mean all?"),
        ("/problems?empty=yes", 400, "true or false"),
        ("/events?typ=RunIngested", 400, "Did you mean type?"),
        ("/events?before=soon", 400, "whole number"),
        ("/problems/nothing", 404, "no problem"),
        ("/groups/nothing", 404, "no comparison group"),
        ("/scores/nothing", 404, "no evaluation run"),
        ("/files/nothing", 404, "No artifact"),
        ("/schema/Nothing", 404, "no type"),
        ("/compare?run=failed", 200, "Tick two or more"),
        ("/search?q=zebra", 200, "No run matches zebra"),
        ("/search?q=lstm+zebra", 200, "Set aside zebra: not found in any run"),
        ("/graphql?query={position}&variables=[", 200, "INVALID"),
        ("/graphql?query=mutation{rebuildViews{events}}", 200, "Send a mutation by POST"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_what_is_wrong(showcase, address, status, message):
    assert message in showcase.get(address, status).text


def test_an_empty_ledger_says_how_to_fill_it(db):
    with served_site(db) as site:
        assert "kledger import PATH" in site.get("/").text
        for address in ("/runs", "/problems", "/scores", "/queue", "/events", "/graphql"):
            site.get(address)


def test_every_page_works_on_postgresql(cluster, tmp_path):
    with served_site(cluster.new_database()) as site:
        fill(site, tmp_path)
        for address in every_page(site):
            site.get(address)


def test_a_run_with_the_most_text_allowed_stays_light_and_loses_no_post(site):
    heavy = [
        {"metric": f"m{n}" + "x" * 200, "statistic": "mean", "unit": "ns", "value": n}
        for n in range(100)
    ]
    assert site.client.ingest([claim("heavy", MS, measurements=heavy)]).added == 1
    for n in range(12):
        site.client.attest(
            "heavy", "REPRODUCED", f"#{n:02}" + '"' * 1997, environment_summary='"' * 2000
        )
        site.change("reportIssue", run="heavy", category="OTHER", body='"' * 4000)
    link, seen = site.path("heavy"), []
    while link:
        page = site.get(link)
        assert len(page.response.content) <= HEAVIEST
        seen += re.findall(r'#(\d\d)"', page.text)
        link = next((a["href"] for a in page.all("a", rel="next") if "#attes" in a["href"]), None)
    assert seen == [f"{n:02}" for n in reversed(range(12))]


def test_odd_but_valid_runs_have_their_pages(site):
    def measured(name, unit, value):
        figure = {"metric": "score", "statistic": "geomean", "unit": unit, "value": value}
        return claim(name, timing=None, measurements=[figure])

    bare = claim("bare", shape=(2, 2), source="# bare")
    odd = [
        claim("zero", 0),
        claim("long", 2**53 - 1, interval=(0, 2**53 - 1)),
        measured("seconds", "s", 11.5),
        measured("negative", "s", -1),
        measured("rate", "tflops", 1e-300),
        {role: bare[role] for role in ("run", "protocol", "environment")},
    ]
    assert site.client.ingest(odd).added == len(odd)
    site.change("supersedeRun", run="long", by="zero", reason="Measured again.")
    assert "Superseded by run" in site.get("/runs/long").text
    assert "lacks this run's workload" in site.get("/runs/bare").text
    for name in (bundle["run"]["metadata"]["name"] for bundle in odd):
        for link in {*site.get(f"/runs/{name}").links, f"/compare?run=zero&run={name}"}:
            if link.startswith(("/groups/", "/problems/", "/compare")):
                site.get(link)


def test_hidden_text_is_on_no_page_at_any_position(site):
    post = site.client.attest(LSTM, "REPRODUCED", "a private remark")
    then = site.client.query("{ position }")["position"]
    assert "a private remark" in site.get(site.path(LSTM)).text
    hide = (
        'mutation($id: ID!) { hideAttestation(input: {id: $id, reason: "Asked."}) { __typename } }'
    )
    site.client.mutate(hide, {"id": post.id})
    for address in (site.path(LSTM), f"{site.path(LSTM)}?asOf={then}", "/events"):
        assert "a private remark" not in site.get(address).text
