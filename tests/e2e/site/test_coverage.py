"""A run's trials, kernels and heading, on its page and in `kledger show`."""

from kledger.cli.read.show import SELECTION, print_run
from kledger.workflows.queries import require_run
from tests.app.test_evaluations import add, paired
from tests.app.test_pass_coverage import NARROW, OWN, STRIDES, checked
from tests.e2e.site.sites import MARKUP


def shown(site, ref, capsys):
    run = require_run(site.client, ref, SELECTION)
    print_run(run | {"reruns": [], "attestations": [], "issues": []})
    return site.get(f"/runs/{run['id']}").text, capsys.readouterr().out, run["id"]


def test_trials_and_kernels_take_a_line_each_and_stay_text(site, capsys):
    kernels = [{"name": f"\x1b[2J{MARKUP}"[:200], "origin": "own", "share": 0.001}] * 900
    odd = {"kernels": kernels, "generalTrials": [STRIDES | {"detail": MARKUP}]}
    add(site.client, checked(1, 3, NARROW), checked(2, 3, odd))
    for text in shown(site, "at-1-1-0", capsys)[:2]:
        assert "passed own, signed; wrong strides; refused sizes" in text
        assert "75% of the time in its own kernels: fused (own, 75%), aten::add (library" in text
    page, printed, id = shown(site, "at-1-2-0", capsys)
    html = site.http.get(f"/runs/{id}").text
    assert MARKUP in page and "<img src=x" not in html and len(html) < 150_000
    assert "and 897 others" in printed and "\x1b" not in printed
    assert "Faster with its own kernel 50% 50% 0%" in site.get("/scores/model").text


def test_the_heading_says_how_the_check_went(site, capsys):
    wrong = checked(1, 3, OWN)
    wrong["provenance"] = {"findings": [{"code": "FAILED_CHECK", "message": "It differs."}]}
    add(site.client, wrong, paired(2, 3, status="incomplete_evidence"))
    page, printed, _ = shown(site, "at-1-1-0", capsys)
    assert "Failed a check" in page and "Passed" not in page
    assert "\nfailed_a_check, " in printed and "\npassed" not in printed
    page, printed, id = shown(site, "at-1-2-0", capsys)
    assert "Passed without timing" in page and "\npassed_without_timing, " in printed
    assert "did not pass" not in page + printed
    assert "failed" not in site.http.get(f"/runs/{id}/badge.svg").text
