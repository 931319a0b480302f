"""An operator who signs the log afresh still cannot change anything that a verdict stores."""

import json
from dataclasses import fields

import pytest

from kledger_domain.errors import VerificationError
from kledger_domain.verification.verdicts import Judgement
from tests.app.audit.forgeries import events_in, exported, signed_afresh, verify
from tests.app.audit.histories import Stage
from tests.app.test_check_verdicts import THEIRS, missed, paper_claim
from tests.claims import MS, digest_of
from tests.runners import Runner

SPEEDUP, WRONG = range(2)
FORGERIES = [
    (SPEEDUP, "verdict", "FASTER", "the samples give CONFIRMED"),
    (SPEEDUP, "rules", 1, "not one of its lease's rules"),
    (SPEEDUP, "facts", None, "must record the facts"),
    (SPEEDUP, "tolerance", 1.8, "band of 180%"),
    (SPEEDUP, "claimed_ns", 1.0, "see its claimed_ns"),
    (SPEEDUP, "observed_ns", [1.0], "see its observed_ns"),
    (SPEEDUP, "claimed_speedup", 9.0, "see its claimed_speedup"),
    (SPEEDUP, "claimed_speedup", None, "claimed_speedup"),
    (SPEEDUP, "observed_speedups", [9.0] * 3, "see its observed_speedups"),
    (SPEEDUP, "differences", [], "see its differences"),
    (SPEEDUP, "hindered", True, "see its hindered"),
    (SPEEDUP, "findings", [{"code": "FAILED_CHECK", "message": "Wrong."}], "see its findings"),
    (SPEEDUP, "keeps_rank", False, "see its keeps_rank"),
    (WRONG, "findings", [], "see its findings"),
    (WRONG, "passed_check", True, "see its passed_check"),
]


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    with Stage(str(tmp_path_factory.mktemp("judged") / "ledger.db")) as stage:
        runner = Runner.on(stage.ledger)
        stage.ingest(paper_claim(), THEIRS, approve=True)
        paired = {"said": {"referenceNs": [2 * MS] * 5}, "details": {"modeMatters": False}}
        stage.rerun(digest_of(paper_claim()), runner, MS, **paired)
        stage.rerun(digest_of(THEIRS), runner, **missed())
        yield stage


def test_the_honest_log_verifies_and_every_field_but_the_reasons_is_forged_below(judged):
    assert verify(signed_afresh(exported(judged.operator), judged.ledger)).reruns == 2
    forged = {field for _, field, _, _ in FORGERIES}
    assert {field.name for field in fields(Judgement)} - forged == {"reasons"}


@pytest.mark.parametrize(("which", "field", "value", "says"), FORGERIES)
def test_a_changed_field_is_named(judged, which, field, value, says):
    lines = exported(judged.operator)
    event = events_in(lines, "RerunCompleted")[which]
    state = json.loads(event["state"])
    state["judgement"][field] = value
    event["state"] = json.dumps(state)
    with pytest.raises(VerificationError, match=says) as raised:
        verify(signed_afresh(lines, judged.ledger))
    assert raised.value.position == event["position"]
