"""What a reader is shown, in a browser: records, warnings, comparisons and earlier moments."""

import re

from playwright.sync_api import expect

from kledger_domain.kernelbench.builtin import sample_bundles
from kledger_domain.kernelbench.definitions import (
    Input,
    KernelBenchProblem,
    ModuleFile,
    ProblemShape,
)
from kledger_domain.kernelbench.timings import Baseline, RuntimeStats, timing_bundle
from kledger_domain.manifests.envelope import manifest
from tests.claims import MS, PCIE, claim, digest_of
from tests.commands import kledger
from tests.e2e.site.sites import own, sign_in
from tests.runners import Runner, client_on, new_token

ODD = {"provenance": {"findings": [{"code": "ODD_CLOCK", "message": "Its clock was odd."}]}}


def entry(group, number, ns, day="2026-03-05", **options):
    dated = {"observed_at": f"{day}T08:00:00.000Z", "kernel": f"# {group} {number}"}
    return own(f"{group}-{number}", ns, group, **dated, **options)


def open_group(page, run):
    page.goto(run)
    page.get_by_role("link", name="in its comparison group").click()


def test_records_follow_the_dates_of_observation_whatever_the_order_of_import(shared, page):
    days = ("2026-03-01", "2026-02-01", "2026-02-01", "2026-02-15", "2026-02-20", "2026-01-01")
    times = (2, 4, 3, 3, 1, 5)
    run = shared.add(*(entry("dated", n, times[n] * MS, day) for n, day in enumerate(days)))
    before = shared.client.query("{ position }")["position"]
    shared.change("retractRun", run="dated-4", reason="Wrong.")
    open_group(page, run)
    expect(page.locator(".ranking tbody .date")).to_have_text([days[n] for n in (0, 2, 3, 1, 5, 4)])
    expect(page.locator("#records li")).to_have_text(
        [
            re.compile(r"2.00 ms.*Observed 2026-03-01.*It stands", re.S),
            re.compile(r"3.00 ms.*Observed 2026-02-01.*Beaten on 2026-03-01", re.S),
            re.compile(r"5.00 ms.*Observed 2026-01-01.*Beaten on 2026-02-01", re.S),
        ]
    )
    oldest, middle, newest = (dot.bounding_box() for dot in page.locator("#records circle").all())
    assert oldest["x"] < middle["x"] < newest["x"] and oldest["y"] < middle["y"] < newest["y"]

    group = shared.client.query(
        """query($then: Long) { run(ref: "dated-0", asOf: { position: $then }) { comparisonGroup {
             records { run { name } } recordsByDate(first: 2) { run { name } } } } }""",
        {"then": before},
    )["run"]["comparisonGroup"]
    assert [record["run"]["name"] for record in group["recordsByDate"]] == ["dated-2", "dated-4"]
    assert [record["run"]["name"] for record in group["records"]] == ["dated-0", "dated-4"]
    listed = kledger("history", "dated-0", "--by-date", "--url", shared.url).stdout
    assert re.findall(r"dated-\d", listed) == ["dated-5", "dated-2", "dated-0"]


def test_a_host_is_not_named_for_another_with_an_equal_environment(shared, page):
    shared.add(*sample_bundles())
    shape = ProblemShape((Input("x", (7, 7), "fp32"),))
    problem = KernelBenchProblem(1, ModuleFile.of("1_Elsewhere.py", b"# elsewhere"), shape, None)
    figures = RuntimeStats(mean=1.0, std=0.0, min=1.0, max=1.0, num_trials=100)
    run = shared.add(
        timing_bundle(Baseline("lab-b"), problem, figures, PCIE.label, "2026-03-05T08:00:00.000Z")
    )
    page.goto(run)
    for link in ("in its comparison group", "All results for this problem", "1 run"):
        assert "H100 PCIe" in (text := page.inner_text("main")) and "Lambda" not in text
        page.get_by_role("link", name=link).first.click()
    assert "Elsewhere" not in shared.get("/search?q=lambda").text


def test_a_finding_goes_wherever_its_runs_time_does(shared, page):
    run = shared.add(entry("warned", 0, 1_230_000) | ODD, entry("warned", 1, 2 * MS, "2026-01-01"))
    shared.change("reportIssue", run="warned-0", category="OTHER", body="Odd.")
    open_group(page, run)
    expect(page.locator(".ranking tr, #records li", has_text="1.23 ms")).to_contain_text(
        ["Odd clock", "odd clock"]
    )
    for address, place in {
        run: "#cite .code",
        f"{run}/badge.svg": "svg",
        f"{run}/source": ".subtitle",
        f"{shared.url}/search?q=warned": "tr",
        f"{shared.url}/issues": "li",
        f"{shared.url}/compare?run=warned-0&run=warned-1": "tr, p",
    }.items():
        page.goto(address)
        texts = page.locator(place, has_text="1.23 ms").all_text_contents()
        assert texts and all("odd clock" in text.lower() for text in texts), address


def test_compare_gives_the_stated_ratio_over_the_slower_run_and_whole_cells(shared, page):
    def noted(name, ending):
        notes = {"family": "bench", "notes": "Alike. " * 40 + ending}
        spec = {"harness": {"name": "bench"}, "comparability": notes}
        spec |= {"measurement": {"timer": "cuda_events", "primaryStatistic": "median"}}
        return own(name, group="noted", protocol=manifest("BenchmarkProtocol", name, None, spec))

    shared.add(entry("gap", 0, MS), entry("gap", 1, 17_650_000))
    page.goto(f"{shared.url}/compare?run=gap-0&run=gap-1")
    main = page.locator("main")
    expect(main.locator("section", has_text="Base:").locator("p b")).to_contain_text("17.6")
    expect(main).to_contain_text("17.65× the base's speed, by the stated figures No interval")
    expect(main).not_to_contain_text("Cannot tell")
    shared.add(noted("cold", "Cold cache."), noted("warm", "Warm cache."))
    page.goto(f"{shared.url}/compare?run=cold&run=warm")
    expect(main.locator(".differences td")).to_have_text(
        ["Alike. " * 40 + ending for ending in ("Cold cache.", "Warm cache.")]
    )


def test_ticks_outlast_a_page_and_more_than_twenty_are_compared(shared, page):
    shared.add(*(entry("crowd", n, MS + n * 10_000) for n in range(28)))
    page.goto(f"{shared.url}/search?q=crowd")
    page.locator("[type=checkbox]").evaluate_all("all => all.slice(0, 21).forEach(b => b.click())")
    page.get_by_role("link", name="Next page").click()
    page.get_by_role("checkbox").first.check()
    expect(page.locator("#compare")).to_contain_text("22 runs ticked, 21 on other pages.")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("main")).to_contain_text("21 runs against a base")
    expect(page.locator(".headline")).to_have_count(20)
    page.get_by_role("link", name="More of the ticked runs").click()
    expect(page.locator(".headline")).to_have_count(1)
    page.get_by_role("button", name="Remove").last.click()
    expect(page.locator("main")).to_contain_text("20 runs against a base")
    base = page.locator("section", has_text="Base:")
    expect(base.locator("p b")).to_have_text("1.25 ms")
    base.get_by_role("button", name="Remove").click()
    expect(base.locator("p b")).to_have_text("1.19 ms")
    page.goto(f"{shared.url}/search?q=crowd")
    expect(page.locator("#compare")).to_contain_text("Tick two or more runs.")
    expect(page.locator(":checked")).to_have_count(0)


def test_a_rerun_that_waited_long_is_the_first_of_those_recently_ended(shared, page):
    shared.add(own("patient", 7 * MS), own("hasty"))
    waited, runner = shared.client.request_rerun("patient").id, Runner.on(shared.ledger)
    for _ in range(10):
        runner.fail(runner.claim(shared.client.request_rerun("hasty").id))
    page.goto(f"{shared.url}/queue")
    runner.hand_in(runner.result(runner.claim(waited)))
    expect(page.locator("#ended li").first).to_contain_text(re.compile("Confirmed.*7.00 ms", re.S))


def test_the_date_field_takes_a_position_a_copied_time_and_a_day(shared, page):
    def view(label, text):
        page.get_by_text("View as of a date").click()
        page.get_by_label(label, exact=True).fill(text)
        page.get_by_role("button", name="View").click()

    run, main = shared.add(own("moment")), page.locator("main")
    author = client_on(shared.ledger, new_token(shared.client, "Lab-C"))
    author.attest("moment", "REPRODUCED", "At that second.")
    page.goto(run)
    view("or time or position", page.inner_text("#timeline small").partition(", ")[2])
    expect(main).to_contain_text("The ledger as of")
    expect(page.locator("#attestations")).to_contain_text("At that second.")
    view("Date", "2999-01-01")
    expect(main).to_contain_text("2999-01-01 is not past yet")
    expect(main).not_to_contain_text("Later events are left out")

    page.goto(f"{shared.url}/events")
    view("or time or position", "5")
    expect(page.locator(".events td:first-child")).to_have_text(["5", "4", "3", "2", "1"])
    page.get_by_role("link", name="See it as it is now").click()
    page.get_by_label("Actor").fill("lab-c")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".events tbody tr")).to_contain_text(["Attestation added"])


def test_a_seed_is_no_axis_and_a_suites_rank_is_not_a_cases(shared, page):
    def workload(name, document):
        bundle = claim(name, files=False)
        bundle["run"]["spec"]["workloadDigest"] = digest_of(document)
        return bundle | {"operation": problem.operation, "workload": document}

    cases = []
    for rows, seed in ((8, 1), (8, 2), (64, 3)):
        shape = ProblemShape((Input("x", ("rows", "seed")),), {"rows": rows, "seed": seed})
        problem = KernelBenchProblem(1, ModuleFile.of("Seeded.py", b"# seeded"), shape, None)
        cases.append(workload(f"seeded-{seed}", problem.workload))
    suite = {
        "operationSpecDigest": digest_of(problem.operation),
        "cases": [{"externalId": f"{n}", "axes": {"rows": n, "seed": 1}} for n in (8, 64)],
        "correctness": {"comparator": "allclose"},
        "aggregation": {"metric": "latency", "statistic": "mean"},
    }
    page.goto(shared.add(workload("suite", manifest("WorkloadSuite", "all", None, suite)), *cases))
    expect(page.locator("#summary")).to_contain_text("of 1, on the suite")
    page.get_by_role("link", name="All results for this problem").click()
    expect(page.locator("#scaling header")).to_have_text("Scaling with rows")
    page.get_by_role("link", name="4 runs").click()
    expect(page.locator("tr", has_text="on the suite")).to_contain_text(["of 2 cases"])
    expect(page.locator("tr", has_text="on this case")).to_have_count(3)


def test_a_reference_is_not_passed_off_as_the_kernels_source(shared, page):
    lacking = own("lacking", kernel="# never published")
    del lacking["artifacts"][1]
    files = page.locator(".facts section", has_text="Artifacts")
    for bundle, said in (
        (lacking, "lacks the source of the kernel"),
        (own("eager"), "What was timed is the reference itself"),
        (own("whole", kernel="# published"), "The kernel's source: kernel.py"),
    ):
        page.goto(shared.add(bundle))
        expect(files).to_contain_text("The problem's reference: add_one.py")
        expect(files).to_contain_text(said)


def test_problems_are_filtered_by_words_and_those_without_runs_are_left_out(shared, page):
    def problem(name):
        shape = ProblemShape((Input("x", (2, 2)),))
        return KernelBenchProblem(1, ModuleFile.of(f"{name}.py", name.encode()), shape, None)

    used, bundle = problem("Zeta_Used"), claim("zeta", files=False)
    bundle["run"]["spec"]["workloadDigest"] = digest_of(used.workload)
    shared.add(bundle | {"operation": used.operation, "workload": used.workload})
    shared.client.mutate(
        "mutation($all: [JSON!]!) { registerDefinitions(manifests: $all) { added } }",
        {"all": [problem("Zeta_Empty").operation]},
    )
    page.goto(f"{shared.url}/problems")
    page.get_by_label("Filter problems").fill("ZETA")
    page.keyboard.press("Enter")
    expect(page.locator(".index a")).to_have_text(["Zeta Used"])
    page.get_by_role("link", name="Include 1 without runs").click()
    expect(page.locator(".index a")).to_have_text(["Zeta Used", "Zeta Empty"])
    page.get_by_role("link", name="Title").click()
    expect(page.locator(".index a")).to_have_text(["Zeta Empty", "Zeta Used"])
    page.get_by_label("Filter problems").fill("empty, zet")
    page.keyboard.press("Enter")
    expect(page.locator(".index a")).to_have_text(["Zeta Empty"])


def test_commands_on_pages_name_this_server(shared, page):
    unheld = shared.add(own("unheld", files=False), approve=False)
    for address in (f"{shared.url}/sign-in", f"{shared.url}/scores", unheld):
        page.goto(address)
        commands = page.locator("code", has_text="kledger ").all_text_contents()
        assert commands and all(line.endswith(f"--url {shared.url}") for line in commands), address


def test_a_refused_forms_address_leads_back_to_its_run(shared, page):
    run = shared.add(own("refused"))
    shared.sign_in(page, "lab-d")
    page.goto(run)
    page.get_by_text("Add a reproduction or note").click()
    page.locator("#attestations").get_by_label("What you saw").fill("Slow.")
    page.get_by_label("Your time").fill("a while")
    page.get_by_role("button", name="Post the attestation").click()
    expect(page.get_by_role("alert")).to_contain_text("Give a time with its unit")
    page.goto(page.url.partition("#")[0])
    expect(page).to_have_url(run)


def test_the_console_keeps_its_text_picks_an_operation_and_shows_its_result(shared, page):
    shared.add(own("console"))
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{shared.url}/graphql")
    document = "query Size { position } # query Not\nquery Me { viewer { name } }"
    page.get_by_label("Document").fill(document)
    page.get_by_label("Operation to run").select_option("Me")
    page.locator("main").get_by_role("link", name="Sign in").click()
    sign_in(page, new_token(shared.client, "lab-e"))
    expect(page.get_by_label("Document")).to_have_value(document)
    expect(page.get_by_role("option")).to_have_text(["Size", "Me"])
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result")).to_contain_text('"name": "lab-e"')
    expect(page.locator("#result")).to_be_in_viewport(ratio=0.9)

    page.get_by_role("link", name="Post an attestation").click()
    expect(page.get_by_label("Variables")).to_have_value(re.compile("RUN_ID"))
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#result")).to_contain_text("NOT_FOUND")
    page.get_by_role("link", name="Schema", exact=True).click()
    page.get_by_role("link", name="ComparisonGroup", exact=True).click()
    expect(page.locator("#reference")).to_contain_text("recordsByDate")
