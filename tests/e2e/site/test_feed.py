"""The Atom feed as a feed reader gets it, and what crawlers are told."""

import re

import feedparser

from tests.claims import MS, PCIE, claim
from tests.databases import sqlite_only
from tests.e2e.site.sites import LAYERNORM, MARKUP, every_page, own, served_site
from tests.runners import Runner, new_token


def read(site, address="/feed.atom", **options):
    response = site.http.get(address, **options)
    assert response.status_code == 200, response.text
    feed = feedparser.parse(response.content, response_headers=dict(response.headers))
    assert (feed.version, feed.get("bozo_exception")) == ("atom10", None)
    assert len({entry.id for entry in feed.entries}) == len(feed.entries)
    return feed.entries


def titles(site, query=""):
    return [entry.title.partition(": add one")[0] for entry in read(site, f"/feed.atom?{query}")]


def test_the_feed_tells_of_verdicts_findings_retractions_and_records_that_stand(db):
    with served_site(db) as site:
        assert read(site) == []
        site.add(claim("first", 4 * MS, interval=(3 * MS, 5 * MS)))
        site.add(claim("tied", 3_800_000, kernel="# tied", interval=(3 * MS, 5 * MS)))
        site.add(claim("elsewhere", hardware=PCIE), claim("slow", 9 * MS, kernel="# slow"))
        site.add(own("held", 4 * MS), own("same-code", 3 * MS, "held"))
        assert titles(site) == []
        best = site.add(own("best", MS, "held", kernel="# best"))
        (record,) = read(site)
        assert record.link == best and record.updated_parsed
        assert re.search("states 1.00 ms on NVIDIA H100.* beat the 3.00 ms", record.summary)

        finding = {"code": "NOISY", "message": f"{MARKUP}\x1b\uffff"}
        site.add(claim("elsewhere", hardware=PCIE) | {"provenance": {"findings": [finding]}})
        (noisy, kept) = read(site)
        assert kept.id == record.id and f"{MARKUP}\ufffd\ufffd" in noisy.summary
        site.client.request_rerun("best")
        Runner.on(site.ledger, "lab").complete(3 * MS)
        site.change("retractRun", run="elsewhere", reason="The GPU was shared.")
        assert titles(site) == ["Retracted", "Slower", "Noisy timing"]
        assert read(site)[2].id == noisy.id
        for query, expected in {
            "contradicted=true": ["Slower"],
            "run=best": ["Slower"],
            "hardware=pcie&sort=fastest": ["Retracted", "Noisy timing"],
            "q=pcie&queued=false": ["Retracted", "Noisy timing"],
            "q=pcie&contradicted=true": [],
            "q=.": [],
        }.items():
            assert titles(site, query) == expected, query
        site.get("/feed.atom?crad=H100", 400)
        site.get("/feed.atom?run=nothing", 404)

        site.add(*(own(f"brief-{n}", 10_000) for n in range(30)))
        assert titles(site) == [*["Launch bound"] * 25, "Retracted", "Slower"]
        site.change("revokePrincipal", name="lab", reason="Invented.", distrusted=True)
        assert titles(site, "run=best") == ["Withdrawn: slower", "New record"]


def test_pages_link_to_the_feed_of_what_they_show(showcase):
    def linked(address):
        page = showcase.get(address)
        (link,) = page.all("link", type="application/atom+xml")
        assert link["href"] in page.links
        return link["href"]

    assert linked("/runs?dtype=fp32&sort=fastest&asOf=9") == "/feed.atom?dtype=fp32"
    assert linked("/search?q=gru") == "/feed.atom?q=gru"
    assert linked("/scores/model") == "/feed.atom?evaluation=model"
    run = showcase.get(showcase.path(LAYERNORM))
    around = {link for link in run.links if re.match("/(problems|groups)/", link)}
    for address in (showcase.path(LAYERNORM), *around):
        entries = read(showcase, linked(address))
        assert entries and all("LayerNorm" in entry.title for entry in entries), address


def test_a_private_feed_takes_a_token_as_a_header_or_a_password(new_sqlite):
    with served_site(new_sqlite(), private=True) as site:
        site.add(own("secret", 10_000))
        token = new_token(site.client, "reader")
        for auth in (None, ("reader", "kl_wrong"), ("reader", "")):
            refused = site.http.get("/feed.atom", auth=auth)
            assert refused.status_code == 401 and "10.0" not in refused.text
            assert refused.headers["www-authenticate"].startswith("Basic")
        assert len(read(site, auth=("anyone", token))) == 1
        assert len(read(site, headers={"authorization": f"Bearer {token}"})) == 1
        # A browser repeats the password on every page, where it must neither count nor hinder.
        assert site.http.get("/runs", auth=("anyone", token)).status_code == 401
        site.post("/sign-in", token=token)
        assert site.http.get("/runs", auth=("anyone", token)).status_code == 200
        assert site.http.get("/robots.txt").text == "User-agent: *\nDisallow: /\n"


def test_crawlers_may_read_pages_but_not_facets_or_the_past(showcase):
    rules = re.findall(r"^(Allow|Disallow): (\S+)$", showcase.http.get("/robots.txt").text, re.M)

    def allowed(address):
        """By RFC 9309: the longest rule that matches."""
        found = [r for r in rules if re.match(re.escape(r[1]).replace(r"\*", ".*"), address)]
        return max(found, key=lambda rule: len(rule[1]), default=["Allow"])[0] == "Allow"

    facets = [link for link in showcase.get("/runs").links if link.startswith("/runs?")]
    assert facets and not any(map(allowed, [*facets, "/?asOf=3", "/problems?after=a&asOf=3"]))
    pages = [page for page in every_page(showcase) if "?" not in page]
    assert {page.split("/")[1] for page in pages if not allowed(page)} == {
        *("files", "graphql", "sign-in")
    }
    assert allowed("/problems?after=a") and allowed("/feed.atom?card=H100")


@sqlite_only
def test_a_finding_keeps_the_words_that_it_had_at_its_date(db):
    with served_site(db) as site:
        finding = {"code": "NO_OWN_KERNEL", "message": "As its source says."}
        site.add(claim("plain", kernel="# plain") | {"provenance": {"findings": [finding]}})
        site.client.request_rerun("plain")
        Runner.on(site.ledger, "lab").complete(details={"noOwnKernel": "It only calls torch."})
        verdict, first = read(site, "/feed.atom?run=plain")
        assert first.summary.endswith("). As its source says.") and verdict.id != first.id
