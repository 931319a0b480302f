"""What maintainers and requesters do on the site, and what an open page makes of it."""

import json
import re

import pytest
from playwright.sync_api import expect

from kledger.web.pages.forms import FORMS
from kledger_domain.functions.packs import SourcePack
from tests.asking import change, position
from tests.claims import MS
from tests.commands import eventually
from tests.e2e.site.markup import Page
from tests.e2e.site.sites import MARKUP, own, reader, served_site, sign_in
from tests.runners import Runner, client_on, new_token

WHEN = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def draft(place, invitation, text):
    place.get_by_text(invitation, exact=True).click()
    box = place.locator("details[open] textarea").last
    box.fill(text)
    return box


def decide(place, invitation, button, text):
    """With a double click, of which the second must do no harm."""
    draft(place, invitation, text)
    place.get_by_role("button", name=button).dblclick()


def report(site, run, body):
    given = {"run": run, "category": "OTHER", "body": body}
    return change(site.client, "reportIssue", "issue { id }", **given)["issue"]["id"]


def with_reason(client, name, subject, reason):
    change(client, name, "", "ReasonedInput", id=subject, reason=reason)


def test_a_maintainer_answers_the_open_reports_from_their_list(shared, page):
    run = shared.add(own("reported"))
    report(shared, "reported", "The clock was locked.")
    shared.sign_in(page, "ada", "MAINTAINER")
    page.goto(shared.url)
    page.get_by_role("link", name="Issues 1").click()
    first = page.locator("#issues li", has_text="The clock was locked.")
    first.get_by_text("Answer", exact=True).click()
    first.get_by_label("Your answer").fill("So it was.")
    # A report that arrives above it must take neither the draft nor its place.
    report(shared, "reported", "No licence.")
    expect(page.get_by_role("link", name="Issues 2")).to_be_visible()
    first.get_by_role("button", name="Answer and close").click()
    expect(page.locator("#issues h2")).to_contain_text("1 open report")
    expect(page.locator("#issues")).to_contain_text("No licence.")
    page.get_by_role("link", name="Include answered ones").click()
    answered = re.compile(f"Answered by ada, {WHEN}So it was.")
    expect(first).to_contain_text(answered)

    page.goto(run)
    expect(first).to_contain_text(answered)
    second = page.locator("#issues li").first
    decide(second, "Erase", "Erase its text", "It named a person.")
    expect(second).to_contain_text(re.compile(f"erased by ada, {WHEN}: It named a person."))


def test_a_maintainer_hides_supersedes_and_retracts_on_the_runs_page(shared, page):
    run = shared.add(own("old"), own("new", 2 * MS, "old"), own("unrelated"))
    shared.client.attest("old", "REPRODUCED", "Buy now")
    shared.sign_in(page, "grace", "MAINTAINER")
    page.goto(run)
    posts, corrections = page.locator("#attestations"), page.locator("#corrections")
    decide(posts, "Hide", "Hide its text", "Spam.")
    expect(posts).to_contain_text(re.compile(f"hidden by grace, {WHEN}: Spam."))
    expect(posts).not_to_contain_text("Buy now")

    corrections.get_by_text("Supersede", exact=True).click()
    page.get_by_label("takes its place").fill("nwe")
    corrections.locator("details[open] textarea").fill("Measured again.")
    page.get_by_role("button", name="Show both runs").click()
    expect(page.get_by_role("alert")).to_contain_text("nwe")
    expect(page.get_by_label("Reason")).to_have_value("Measured again.")
    before = position(shared.client)
    page.get_by_label("takes its place").fill("unrelated")
    page.get_by_role("button", name="Send again").click()
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(r"^\s*Run \w+ is of another problem")
    )
    page.get_by_label("takes its place").fill("new")
    page.get_by_role("button", name="Send again").click()
    expect(page.locator("#replaced")).to_contain_text("1.00 ms")
    expect(page.locator("#successor")).to_contain_text("2.00 ms")
    assert position(shared.client) == before
    page.get_by_role("button", name="Supersede the run").click()
    summary = page.locator("#summary")
    expect(summary).to_contain_text(re.compile(rf"Superseded.*by grace, {WHEN}\). Measured", re.S))

    decide(corrections, "Retract", "Retract the run", "Wrong card.")
    expect(summary).to_contain_text(re.compile(f"Retracted by grace, {WHEN}. Wrong card."))
    expect(corrections).to_have_count(0)

    page.goto(shared.add(own("joined"), approve=True))
    shared.client.request_rerun("joined")
    page.get_by_role("button", name="Request a rerun").click()
    reruns = page.locator("#reruns")
    expect(reruns.locator(".decision summary")).to_have_text(["Cancel", "Withdraw"])
    decide(reruns, "Withdraw", "Withdraw my request", "Not needed.")
    expect(reruns.locator(".decision summary")).to_have_text(["Cancel"])
    expect(page.locator(".unsent")).to_have_count(0)


def test_a_draft_outlives_its_form_on_a_live_page_and_a_reload(shared, page):
    run = shared.add(own("busy"))
    oldest, answered = report(shared, "busy", "Oldest."), report(shared, "busy", "Answered.")
    rerun = shared.client.request_rerun("busy").id
    shared.sign_in(page, "donald", "MAINTAINER")
    page.goto(run)
    places = [page.locator(at) for at in (f"#post-{oldest}", f"#post-{answered}", "#reruns")]
    texts = ["Still wanted.", MARKUP, "Too late."]
    boxes = list(map(draft, places, ("Answer", "Answer", "Cancel"), texts))
    with_reason(shared.client, "resolveIssue", answered, "I was first.")
    with_reason(shared.client, "cancelRerun", rerun, "So was I.")
    for number in range(9):
        report(shared, "busy", f"Report {number}.")
    for place, box, text in zip(places, boxes, texts, strict=True):
        expect(place).to_contain_text("Your text is kept")
        expect(box).to_have_value(text)
    expect(boxes[2]).to_be_focused()
    expect(places[1]).to_contain_text("I was first.")
    places[2].get_by_role("button", name="Discard it").click()
    expect(places[2].locator(".decision")).to_have_count(0)

    # Sending one form loads the page again, and the other draft has no form to go back to.
    places[0].get_by_role("button", name="Answer and close").click()
    expect(page.locator(".unsent textarea")).to_have_value(MARKUP)
    expect(page.locator("#timeline")).to_contain_text("Still wanted.")
    page.get_by_role("button", name="Discard it").click()
    page.reload()
    expect(page.locator(".unsent")).to_have_count(0)


def test_a_draft_outlives_a_refusal_a_lost_request_and_signing_in_again(shared, page):
    run, token = shared.add(own("drafted")), new_token(shared.client, "tony")
    page.goto(f"{shared.url}/sign-in?next={shared.path('drafted')}")
    sign_in(page, token)
    posts = page.locator("#attestations")
    box = draft(posts, "Add a reproduction or note", "A long account.")
    send, time = posts.get_by_role("button", name="Post the"), posts.get_by_label("Your time")
    time.fill("fast")
    send.click()
    expect(posts.get_by_role("alert")).to_contain_text("Give a time with its unit")
    shared.client.attest("drafted", "REPRODUCED", "Meanwhile.")
    expect(posts).to_contain_text("Meanwhile.")
    expect(time).to_have_value("fast")
    time.fill("2 ms")

    page.route(
        "**/attestations", lambda route: route.fulfill(status=429, body="Slow down."), times=1
    )
    send.click()
    expect(page.locator("body")).to_have_text("Slow down.")
    page.goto(run)
    page.context.clear_cookies()
    page.get_by_role("button", name="Request a rerun").click()
    sign_in(page, token)
    expect(page.locator("#reruns")).to_contain_text("tony asked")
    expect(box).to_have_value("A long account.")
    send.click()
    expect(posts.locator(".feed li").first).to_contain_text("A long account.Observed 2.00 ms")
    expect(posts.locator("textarea")).to_have_value("")


def test_the_console_sends_a_mutation_once_for_a_double_click_and_keeps_each_draft(shared, page):
    shared.add(own("noted"))
    shared.sign_in(page, "john")
    page.goto(f"{shared.url}/graphql?example=AddNote")
    typed, sockets = json.dumps({"ref": "noted", "body": "Once."}), []
    page.get_by_label("Variables").fill(typed)
    page.get_by_role("link", name="Search", exact=True).click()
    page.wait_for_load_state()
    page.get_by_label("Variables").fill("{}")
    page.get_by_role("link", name="Post an attestation").click()
    expect(page.get_by_label("Variables")).to_have_value(typed)
    page.on("websocket", lambda socket: sockets.append(socket))
    page.get_by_role("button", name="Run").dblclick()
    expect(page.locator("#result")).to_contain_text('"author": "john"')
    assert len(sockets) == 1


def test_source_is_approved_with_all_of_it_in_view(shared, page):
    kernel = f"# {MARKUP}\nsafe = '\N{RIGHT-TO-LEFT OVERRIDE}'\n"
    run = shared.add(own("unread", kernel=kernel), approve=False)
    shared.sign_in(page, "edsger", "MAINTAINER")
    unseen = page.request.post(f"{run}/approve", form={"shown": "sha256:0"})
    assert "other source files than those shown" in unseen.text()
    page.goto(run)
    page.get_by_role("link", name="Read its source to approve it").click()
    expect(page.locator("h2")).to_contain_text(["kernel's source: kernel.py", "reference: add_one"])
    expect(page.locator("pre")).to_contain_text([f"{MARKUP}\nsafe = '\\u202e'", "# unread"])
    page.get_by_role("button", name="Approve this source").click()
    expect(page.get_by_role("button", name="Request a rerun")).to_be_visible()
    expect(page.get_by_text(re.compile(f"approved by edsger, {WHEN}"))).to_have_count(2)


def test_source_can_be_approved_where_no_rerun_waits_for_that(shared, page):
    run = shared.add(own("timed-out", status="timeout", timing=None), approve=False)
    shared.sign_in(page, "frances", "MAINTAINER")
    page.goto(run)
    page.get_by_role("link", name="Review and approve").click()
    page.get_by_role("button", name="Approve this source").click()
    expect(page.locator(".facts")).to_contain_text("approved by frances")


def test_a_functions_pack_is_shown_as_the_files_in_it(shared):
    pack = SourcePack.of({"function": "f", "entry": "ops.py", "files": {"ops.py": "a = 1\nb = 2"}})
    run = shared.add(own("packed", kernel=pack.content.decode()))
    assert "# File: ops.py\na = 1\nb = 2" in shared.get(f"{run}/source").raw_text


def test_a_source_too_long_to_show_is_not_approved_by_one_click(shared, page):
    run = shared.add(own("long", kernel="# " + "x" * 200_000), approve=False)
    shared.sign_in(page, "barbara", "MAINTAINER")
    page.goto(f"{run}/source")
    expect(page.locator("pre").last).to_have_text("# long")
    page.get_by_role("button", name="Approve this source").click()
    page.get_by_label("I have downloaded and read").check()
    page.get_by_role("button", name="Approve this source").click()
    expect(page.get_by_role("button", name="Request a rerun")).to_be_visible()


def test_a_requester_learns_that_a_rerun_is_open_and_withdraws_or_cancels(shared, page):
    run = shared.add(own("wanted"))
    shared.client.request_rerun("wanted")
    alan = shared.sign_in(page, "alan")
    page.goto(run)
    reruns = page.locator("#reruns")
    expect(reruns.locator(".decision")).to_have_count(0)
    page.get_by_role("button", name="Request a rerun").click()
    expect(reruns).to_contain_text("open already, so no other was queued")
    expect(reruns).to_contain_text("local, alan asked")
    decide(reruns, "Withdraw", "Withdraw my request", "Not needed.")
    expect(reruns).not_to_contain_text("alan")
    expect(reruns.locator("li")).to_contain_text(["Queued"])

    # Each form is sent after someone else has changed what its button would do.
    rerun = alan.request_rerun("wanted", any_hardware=True).id
    other, item = client_on(shared.ledger, new_token(shared.client, "kurt")), f"#rerun-{rerun}"
    draft(page.locator(item), "Cancel", "For everyone.")
    other.request_rerun("wanted", any_hardware=True)
    expect(page.locator(item)).to_contain_text("Your text is kept")
    page.get_by_role("button", name="Cancel the rerun").click()
    expect(page.get_by_role("alert")).to_contain_text("You can only withdraw")
    page.get_by_role("link", name="Back to the run").click()
    expect(page.locator(".unsent textarea")).to_have_value("For everyone.")
    draft(page.locator(item), "Withdraw", "Only mine.")
    with_reason(other, "cancelRerun", rerun, "Not for me.")
    expect(page.locator(item)).to_contain_text("Your text is kept")
    page.get_by_role("button", name="Withdraw my request").click()
    expect(page.get_by_role("alert")).to_contain_text("cancel it instead")
    assert alan.rerun(rerun).state == "QUEUED"
    with_reason(alan, "cancelRerun", rerun, "Enough.")

    alan.request_rerun("wanted", any_hardware=True)
    page.goto(f"{shared.url}/queue")
    decide(page.locator("#open"), "Cancel", "Cancel the rerun", "My mistake.")
    expect(page.locator("#ended")).to_contain_text("Cancelled by alan: My mistake.")
    page.goto(run)
    expect(reruns).to_contain_text(re.compile(f"Cancelled by alan, {WHEN}: My mistake."))


@pytest.mark.parametrize(
    ("role", "offered"),
    [
        ("RUNNER", set()),
        ("CONTRIBUTOR", {"attestations", "issues", "reruns"}),
        ("MAINTAINER", FORMS.keys() - {"approve", "withdraw"}),
    ],
)
def test_a_form_is_offered_to_those_who_may_send_it_and_never_in_the_past(shared, role, offered):
    def forms(address):
        actions = (form["action"] for form in Page(http.get(address)).all("form", method="post"))
        return {re.sub("^.*/|#.*", "", action) for action in actions} - {"sign-out"}

    name = role.lower()
    run = shared.add(own(name))
    shared.client.request_rerun(name)
    shared.client.attest(name, "REPRODUCED", "Yes.")
    report(shared, name, "No.")
    with reader(shared.url) as http:
        assert forms(run) == set()
        http.post("/sign-in", data={"token": new_token(shared.client, name, role)})
        assert forms(run) == offered
        assert forms(f"{run}?asOf={shared.client.query('{ position }')['position']}") == set()
        sent = http.post(f"{run}/retract", data={"reason": "Mine."})
        assert sent.status_code == (200 if role == "MAINTAINER" else 403)


def test_an_open_page_follows_posts_verdicts_of_both_kinds_and_a_retraction(shared, page):
    def rerun(name, runner, ns):
        runner.hand_in(runner.result(runner.claim(shared.client.request_rerun(name).id), ns))

    runner = Runner.on(shared.ledger, "lab")
    fast, slow = shared.add(own("fast")), shared.add(own("slow", 2 * MS, "fast", kernel="# slow"))
    summary = page.locator("#summary")
    page.goto(fast)
    page.evaluate("window.unbroken = true")
    expect(summary).to_contain_text("Rank 1")
    shared.client.attest("fast", "REPRODUCED", "The same here.")
    expect(page.locator("#attestations .feed")).to_contain_text("The same here.")
    rerun("fast", runner, 3 * MS)
    expect(summary).to_contain_text("Contradicted")
    expect(page.locator("#reruns")).to_contain_text("Slower")
    shared.change("retractRun", run="fast", reason="It was.")
    expect(summary).to_contain_text("Retracted by local")
    expect(summary).not_to_contain_text("Rank 1")
    assert page.evaluate("window.unbroken")

    page.goto(slow)
    rerun("slow", runner, 2 * MS)
    expect(summary).to_contain_text("Verified evidence")
    expect(page.locator("#reruns")).to_contain_text("1 confirmed")


def test_an_open_page_notices_that_an_agent_has_stopped(page, tmp_path):
    def says_connected():
        runner.heartbeat()
        page.goto(run)
        return "Waiting its turn" in page.content()

    with served_site(tmp_path / "ledger.db", lease_seconds=3) as site:
        run, runner = site.add(own("waiting")), Runner.on(site.ledger)
        site.client.request_rerun("waiting")
        eventually(says_connected)
        expect(page.locator("#reruns")).to_contain_text("Waiting: no agent with")
        page.close()


def test_a_private_ledger_keeps_a_form_through_signing_in_and_back_but_not_signing_out(
    browser, page, tmp_path
):
    with served_site(tmp_path / "ledger.db", private=True) as site:
        run, token = site.add(own("secret", 29_400_000)), new_token(site.client, "lab")
        page.goto(run)
        sign_in(page, token)
        page.get_by_text("Add a reproduction or note").click()
        posts = page.locator("#attestations")
        posts.get_by_label("What you saw").fill("A long account.")
        posts.get_by_label("Your time").fill("35 \N{GREEK SMALL LETTER MU}s")
        page.context.clear_cookies()
        page.get_by_role("button", name="Post the attestation").click()
        expect(page.get_by_label("What you saw")).to_have_value("A long account.")
        sign_in(page, token)
        expect(posts.locator(".feed")).to_contain_text("A long account.")
        expect(page.locator("#timeline")).to_contain_text("reproduced, observed 35.0 µs")

        with browser.new_context(java_script_enabled=False) as plain:
            for number, tab in enumerate((plain.new_page(), page)):
                site.sign_in(tab, f"maintainer-{number}", "MAINTAINER")
                meant = f"#post-{report(site, 'secret', 'Meant.')}"
                tab.goto(f"{site.url}/issues")
                draft(tab.locator(meant), "Answer", "For this one.")
                tab.get_by_role("link", name="Queue", exact=True).click()
                newer = f"#post-{report(site, 'secret', 'Newer.')}"
                tab.go_back()
                expect(tab.locator(f"{meant} textarea").first).to_have_value("For this one.")
                expect(tab.locator(f"{newer} textarea").first).to_have_value("")

        page.get_by_role("link", name="Runs", exact=True).click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        for _ in range(2):
            page.go_back()
            expect(page.get_by_label("Token")).to_be_visible()
            assert "29.4" not in page.content()
        assert "For this one" not in page.evaluate("JSON.stringify(sessionStorage)")
