"""What becomes of a card's measurement. Its facts and times are made up; no card is used."""

import pytest

from kledger.cli.check.measure_report import report
from kledger_agent.measuring import rerun
from kledger_agent.protocol.messages import WorkCounts
from kledger_domain.bundles import parse_bundle
from kledger_domain.kernelbench.builtin import SAMPLE_PROBLEMS
from kledger_domain.kernelbench.timings import MODAL_HOST
from kledger_domain.limits import Limits
from kledger_domain.verification.verdicts import Verdict
from tests.gpu_agent.cards import HOT, card, measuring, result_on
from tests.gpu_agent.modules import judged, planned
from tests.gpu_agent.schemas import assert_fits_schemas


@pytest.mark.parametrize(
    ("device", "unhealthy", "verdict"),
    [
        (card(), [], Verdict.CONFIRMED),
        (card(), HOT, Verdict.INCONCLUSIVE),
        (card("NVIDIA H100 PCIe"), [], Verdict.OTHER_HARDWARE),
    ],
)
def test_only_a_healthy_card_of_the_claimed_kind_confirms(device, unhealthy, verdict, monkeypatch):
    bundles = SAMPLE_PROBLEMS["layernorm"].bundles()
    claim = parse_bundle(next(b for at, b in bundles.items() if at.host == MODAL_HOST), Limits())
    claimed_ns = round(claim.run.spec.primary.nanoseconds)
    monkeypatch.setattr(rerun, "measure", measuring(claimed_ns, unhealthy))
    document = rerun.rerun_claim(claim, planned(claim), device)
    assert_fits_schemas(document)
    assert judged(claim, document, device).verdict == verdict


def test_equal_cards_share_a_comparison_group():
    one = result_on(card(uuid="GPU-1"), 1000)
    other = result_on(card(uuid="GPU-2"), 2000, HOT)
    for part in ("workload", "protocol", "environment"):
        assert one.bundle[part] == other.bundle[part]


@pytest.mark.parametrize(
    ("convolution", "share"), [(False, "50% of the GPU's fp32"), (True, "7% of the GPU's tf32")]
)
def test_rates_are_held_against_the_peak_that_applies(convolution, share):
    work = WorkCounts(bytes_moved=335_000_000, flops=33_500_000_000, mostly_convolution=convolution)
    text = "\n".join(report([result_on(card(), 1_000_000, HOT, work)]))
    assert "335 GB/s of inputs, weights and outputs, 10% of the GPU's peak" in text
    assert f"33.5 TFLOP/s of matrix products and convolutions, {share} peak" in text
    assert "too hot" in text
    unlisted = "\n".join(report([result_on(card("NVIDIA A40"), 1_000_000, work=work)]))
    assert "33.5 TFLOP/s" in unlisted
    assert "peak" not in unlisted


def test_agent_on_an_unlisted_card_keeps_the_architecture_that_its_driver_reports():
    environment = result_on(card("NVIDIA GH200 480GB"), 1000).bundle["environment"]
    assert environment["spec"]["hardware"]["architecture"] == "sm_90"
