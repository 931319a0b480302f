"""A host's load is seen while it lasts, and only then."""

import sys

import pytest

from kledger_agent.measuring import rerun_claim
from kledger_domain.bundles import parse_bundle
from kledger_domain.limits import Limits
from tests.claims import MS, claim
from tests.gpu_agent.modules import device, judged, planned, problem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler figures")

# The module brings the load with it, so that neither torch's start nor other tests are slowed.
CROWDS_ITS_CORE = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in range(5):
    os.system("sh -c 'while :; do :; done' &")
"""


def test_honest_claim_is_not_contradicted_on_a_busy_host(monkeypatch):
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "0.3")
    work = "end = time.thread_time() + 0.01\nwhile time.thread_time() < end: pass\nreturn x + 1"
    source = problem(work, top=CROWDS_ITS_CORE)
    honest = parse_bundle(claim(ns=10 * MS, hardware=device().hardware, source=source), Limits())
    judgement = judged(honest, rerun_claim(honest, planned(honest), device()), device())
    assert judgement.verdict == "INCONCLUSIVE"
    assert judgement.reasons[0].startswith("The host was busy")
