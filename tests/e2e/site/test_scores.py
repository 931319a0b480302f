"""The pages of scores: one evaluation, the leaderboards, a comparison and the report."""

from kledger.cli.read.score_comparison import find_comparison, write_report
from tests.app.test_comparing_evaluations import add_rivals
from tests.app.test_evaluations import WRONG, add, eager, result, stated
from tests.e2e.site.sites import MARKUP


def test_pickers_choose_a_level_a_sample_and_a_baseline(site, page):
    add(site.client, eager(1, 4), eager(1, 12, host="slow"), result(1, 2))
    add(site.client, result(1, labels={"level": 2}, **WRONG))
    add(site.client, result(1, 1, labels={"level": 2, "sample": 1}))
    page.goto(f"{site.url}/scores/model")

    def row(name):
        return page.get_by_role("row").filter(
            has=page.get_by_role("rowheader", name=name, exact=True)
        )

    def pick(picker, choice):
        page.get_by_role("navigation", name=picker).get_by_role("link", name=choice).click()
        return row("Mean").get_by_role("cell").first.inner_text()

    assert row("pass@2").inner_text().split() == ["pass@2", "25%", "25%", "0%"]
    assert "--" not in page.inner_text("main")
    assert pick("Baseline", "slow") == "6.00×"
    assert pick("Level", "2") == "unknown"
    assert pick("Sample", "1") == "12.00×"
    assert pick("Baseline", "lab") == "4.00×"
    page.get_by_role("link", name="its runs").click()
    assert page.get_by_role("heading", level=2).inner_text().startswith("3 runs")
    assert "only for levels 1, 2." in site.get("/scores/model?level=3", 400).text


def test_flagged_kernels_are_marked_in_the_chart_and_listed_with_their_reasons(site):
    marked = stated(3, 30)
    marked["operation"]["metadata"]["title"] = MARKUP
    marked["provenance"] = {"findings": [{"code": "WEAK_PROBLEM", "message": MARKUP}]}
    add(site.client, stated(1, 0.5), stated(2, 4, files=False), marked)
    html, text = site.http.get("/scores/model").text, site.get("/scores/model").text
    assert "Mean 8.88× 0.75× unknown" in text and "has checked 0. Flagged: 2." in text
    assert (html.count('<rect class="series-1"'), html.count('<rect class="series-4"')) == (2, 1)
    assert (
        "came without its code, so it cannot be checked. Level 1, no. 2 add one (claimed 4.00×)"
        in text
    )
    assert "<img src=x" not in html and text.count(MARKUP) == 3


def fits_a_phone(page):
    """Whether nothing overflows at 390 px, and no cell breaks the word `unknown`."""
    page.set_viewport_size({"width": 390, "height": 800})
    return page.evaluate(
        """() => {
          const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
          while (texts.nextNode()) {
            const [node, range] = [texts.currentNode, new Range()];
            if (!node.data.startsWith("unknown")) continue;
            range.setStart(node, 0);
            range.setEnd(node, 7);
            const [box, ...others] = range.getClientRects();
            if (others.length) return false;
            const cell = node.parentElement.closest("td").getBoundingClientRect();
            if (box.right > cell.right + 1) return false;
          }
          return document.documentElement.scrollWidth <= innerWidth;
        }"""
    )


def test_the_leaderboard_leads_to_a_comparison_a_score_and_a_run(shared, page, tmp_path):
    add_rivals(shared.ledger, shared.client)
    add(shared.client, stated(1, 30, of="paper", name="paper"))

    def table(index=0):
        page.wait_for_load_state()
        rows = page.locator("tbody").nth(index).locator("tr").all_inner_texts()
        return [" ".join(row.split()) for row in rows]

    def problems():
        return [row.split()[0] for row in table(-1)]

    page.goto(f"{shared.url}/scores")
    assert [row.split()[:2] for row in table()] == [["1", "ann"], ["2", "bob"], ["3", "paper"]]
    assert "not all on equal terms" in page.inner_text("main")
    assert "counted as failures: 1 of 4 results" in table()[1]
    page.get_by_label("Compare paper").uncheck()
    page.get_by_role("button", name="Compare").click()
    assert "Speed-ups are on equal terms" in page.inner_text("main")
    assert "ann wins 1, loses 0 and ties 3. The difference may be chance" in page.inner_text("main")
    assert page.locator(".frame").count() == 1 and page.locator(".curve").count() == 2
    assert table(-1) == [
        "1 add one Passed 4.00× Replicated Passed 2.00× Verified",
        "2 add one Passed 2.00× Passed 8.00× Contradicted",
        "3 add one Passed 0.50× Failed a check 4.00× Contradicted",
        "4 add one Incorrect numerical No result",
    ]
    page.get_by_role("link", name="Speed-up", exact=True).last.click()
    assert problems() == ["2", "3", "1", "4"]
    page.get_by_role("link", name="Only those").click()
    assert problems() == ["3"] and fits_a_phone(page)

    page.get_by_role("link", name="bob", exact=True).click()
    for order in ("2314", "1324"):
        page.get_by_role("link", name="Speed-up", exact=True).click()
        assert problems() == list(order)
    contradicted = page.locator(".notice", has_text="reruns contradict it").get_by_role("link")
    assert contradicted.first.get_attribute("href") == shared.path("bob-1-2-0")
    page.locator(".frame a").first.click()
    assert page.url == shared.url + shared.path("bob-1-2-0")
    page.goto(f"{shared.url}/scores/ann")
    page.get_by_role("link", name="torch.compile").click()
    assert "Speed-up over torch.compile" in page.inner_text("main") and fits_a_phone(page)

    unequal = shared.get("/scores?evaluation=ann&evaluation=paper")
    assert "Speed is not compared" in unequal.text and len(unequal.all("svg", role="img")) == 2
    assert "cannot be used" not in shared.get("/scores/ann?baseline=x", 400).text
    page.goto(f"{shared.url}/scores?evaluation=ann&evaluation=bob&evaluation=paper")
    assert fits_a_phone(page) and page.get_by_text("Scroll sideways for all 3").is_visible()
    for wrong in ("levle=1", "sort=size", "by=nobody", "over=jax", "level=2", "baseline=none"):
        shared.get(f"/scores?evaluation=ann&{wrong}", 400)

    report, asked = tmp_path / "report.html", []
    write_report(
        shared.client, find_comparison(shared.client, ["ann", "bob"], {}), report, None, []
    )
    page.on("request", lambda request: asked.append(request.url))
    page.goto(report.as_uri())
    assert asked == [report.as_uri()] and fits_a_phone(page)
    assert page.locator(".curve line").first.evaluate("e => getComputedStyle(e).stroke") != "none"
    assert page.locator("a:not([href^='#'])").count() == 0
