"""The site in headless Chromium."""

import pytest
from playwright.sync_api import expect

from kledger import Client
from kledger_domain.kernelbench.builtin import sample_bundles
from tests.claims import MS, PCIE
from tests.e2e.site.sites import LSTM, every_page, sign_in
from tests.runners import Runner, new_token
from tests.servers import served

# The lowest ratio of any text's colour to what lies behind it, as WCAG 2 reckons it.
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour) => { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); };
  const linear = (v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
  const light = () => {
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const kinds = new Map([...document.querySelectorAll("body :not(svg *)")]
    .filter((e) => e.textContent.trim())
    .map((e) => [e.parentElement.className + e.localName + e.className, e]));
  return Math.min(...[...kinds.values()].map((element) => {
    behind(element).forEach(paint);
    const back = light();
    paint(getComputedStyle(element).color);
    return Math.max(back / light(), light() / back);
  }));
}"""


def test_a_reader_finds_a_run_attests_and_sees_a_verdict_arrive(page, tmp_path):
    with Client(tmp_path / "ledger.db") as client:
        client.ingest(sample_bundles())
        token, runner_token = new_token(client, "lab-a"), new_token(client, "h100", "RUNNER")
    with (
        served(tmp_path / "ledger.db") as server,
        Client(url=server.url, token=runner_token) as agent,
    ):
        runner = Runner(agent, hardware=PCIE)
        page.goto(server.url)
        page.get_by_role("searchbox").fill("LSTM h100 pcie")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="LSTM · PyTorch eager").click()
        expect(page.locator("#summary")).to_contain_text("29.4 ms ±0.08 · mean of 100")

        page.get_by_role("link", name="Sign in to request a rerun").click()
        sign_in(page, token)
        page.get_by_text("Add a reproduction or note").click()
        page.locator("#attestations").get_by_label("What you saw").fill("The <b>same</b> here.")
        page.get_by_role("button", name="Post the attestation").click()
        expect(page.locator("#attestations .feed")).to_contain_text("The <b>same</b> here.")
        expect(page.locator("#summary")).to_contain_text("Reported evidence")

        # A reload would lose this draft.
        page.get_by_text("Report an issue with this run").click()
        draft = page.locator("#issues").get_by_label("What you saw")
        draft.fill("Half a thought")
        page.evaluate("window.unbroken = true")
        page.get_by_role("button", name="Request a rerun").click()
        reruns = page.locator("#reruns")
        expect(reruns).to_contain_text("no agent with NVIDIA H100 PCIe is connected")
        job = runner.claim()
        expect(reruns).to_contain_text("h100 is measuring it")
        runner.hand_in(runner.result(job, 30 * MS))
        expect(reruns).to_contain_text("1 confirmed")
        expect(page.locator("#summary")).to_contain_text("Verified evidence")
        expect(draft).to_have_value("Half a thought")
        expect(page.get_by_role("button", name="Request a rerun")).to_be_focused()
        assert page.evaluate("window.unbroken")

        page.locator("#timeline li", has_text="Attestation added").get_by_role("link").click()
        expect(page.locator("#summary")).to_contain_text("Reported evidence")
        expect(page.locator("main")).to_contain_text("The ledger as of position")
        expect(reruns).to_contain_text("No reruns")
        expect(page.locator("#attestations")).to_contain_text("The <b>same</b> here.")


def test_the_queue_follows_its_reruns(site, page):
    page.goto(f"{site.url}/queue")
    site.client.request_rerun(LSTM)
    expect(page.locator("#open")).to_contain_text("Queued")
    Runner.on(site.ledger, hardware=PCIE).complete(90 * MS)
    expect(page.locator("#ended")).to_contain_text("Slower")
    expect(page.locator("#open")).to_contain_text("0 open reruns")
    expect(page.locator("#agents")).to_contain_text("NVIDIA H100 PCIe")


def test_every_example_in_the_console_works(site, page):
    page.goto(f"{site.url}/sign-in?next=/graphql")
    sign_in(page, new_token(site.client, "lab-a"))
    result = page.locator("#result")
    for example, answer in {
        "Newest runs": '"totalCount": 20',
        "Search": '"headline"',
        "A run's history": '"levelAfter": "REPORTED"',
        "Post an attestation": '"author": "lab-a"',
        "Follow the log": '"AttestationAdded"',
    }.items():
        page.get_by_role("link", name=example, exact=True).click()
        page.wait_for_load_state()
        variables = page.get_by_label("Variables")
        variables.fill(variables.input_value().replace("RUN_ID", LSTM))
        page.get_by_role("button", name="Run").click()
        expect(result).to_contain_text(answer)
    site.client.request_rerun(LSTM)
    expect(result).to_contain_text("RerunRequested")
    page.locator("#field-runs").get_by_role("link", name="RunFilter").click()
    expect(page.locator("#reference h2")).to_have_text("RunFilter")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_contain_text("Ended")


def test_runs_are_found_ticked_and_compared_by_keyboard_without_javascript(showcase, browser):
    def tab_to(target):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus")).count():
                return
        pytest.fail(f"The keyboard does not reach {target}")

    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(showcase.url)
        tab_to(page.get_by_role("searchbox"))
        page.keyboard.type("layernorm lambda\n")
        expect(page.get_by_role("checkbox")).to_have_count(2)
        tab_to(page.get_by_role("link", name="Skip the filters"))
        page.keyboard.press("Enter")
        for box in page.get_by_role("checkbox").all():
            tab_to(box)
            page.keyboard.press("Space")
        tab_to(page.get_by_role("button", name="Compare"))
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("11.12× the base's speed")


@pytest.mark.slow
def test_every_page_fits_both_widths_and_is_legible_in_light_and_dark(showcase, page):
    requests, looks = [], [(390, "dark"), (1400, "light")]
    page.on("request", lambda request: requests.append(request.url))
    for address in every_page(showcase):
        page.goto(showcase.url + address)
        page.evaluate("document.querySelectorAll('details').forEach((one) => one.open = true)")
        looks.reverse()
        for width, scheme in looks:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, address
            assert page.evaluate(LOWEST_CONTRAST) >= 4.5, (address, scheme)
    assert all(url.startswith(showcase.url) for url in requests)
