"""What a run, a comparison group and the log say of their past, and how a run is cited."""

from datetime import timedelta

import pytest

from kledger_domain.digests import short
from kledger_domain.errors import ErrorCode, Refusal
from tests.app.audit.histories import change, report
from tests.asking import refused
from tests.claims import MS, claim, digest_of
from tests.runners import Runner


def run(stage, ref, selection, **as_of):
    document = f"query($ref: String!, $at: AsOf) {{ run(ref: $ref, asOf: $at) {{ {selection} }} }}"
    return stage.operator.query(document, {"ref": ref, "at": as_of or None})["run"]


def events(stage, **chosen):
    document = "query($chosen: EventFilter) { events(filter: $chosen) { type } }"
    return [e["type"] for e in stage.operator.query(document, {"chosen": chosen})["events"]]


def test_a_run_s_history_says_who_when_why_and_the_level_before_and_after(toured):
    selection = "history { event { type actor recordedAt } summary levelBefore levelAfter }"
    history = run(toured, "first", selection)["history"]
    assert [
        (h["event"]["type"], h["event"]["actor"], h["event"]["recordedAt"][5:13], h["levelAfter"])
        for h in history
        if h["levelBefore"] != h["levelAfter"]
    ] == [
        ("RunIngested", "lab-a", "03-06T09", "REPRODUCIBLE"),
        ("RerunCompleted", "gpu-01", "03-06T12", "VERIFIED"),
        ("RerunCompleted", "gpu-02", "03-06T12", "REPLICATED"),
        ("PrincipalRevoked", "local", "03-07T12", "VERIFIED"),
    ]
    assert [h["levelBefore"] for h in history] == [None, *(h["levelAfter"] for h in history[:-1])]
    assert history[-1]["summary"].endswith("withdraws its results: Its key leaked.")


def test_a_runner_that_is_retired_and_later_distrusted_shows_each_in_its_time(stage):
    stage.ingest(claim(), approve=True)
    stage.rerun("claim", Runner.on(stage.ledger))
    change(stage.operator, "revokePrincipal", name="runner", reason="Retired.")
    change(stage.operator, "revokePrincipal", name="runner", reason="Faulty.", distrusted=True)
    change(stage.operator, "revokePrincipal", name="runner", reason="Retired.")
    for distrusted in (False, True):
        with refused("CONFLICT", "Your text was not recorded"):
            given = {"name": "runner", "reason": "Sold.", "distrusted": distrusted}
            change(stage.operator, "revokePrincipal", **given)
    document = """query($at: AsOf) {
      principals(asOf: $at) { revokedReason } run(ref: "claim", asOf: $at) { evidenceLevel }
    }"""
    then, now = (
        stage.operator.query(document, {"at": {"position": stage.position - n}}) for n in (1, 0)
    )
    assert then == {
        "principals": [{"revokedReason": "Retired."}],
        "run": {"evidenceLevel": "VERIFIED"},
    }
    assert now == {
        "principals": [{"revokedReason": "Faulty."}],
        "run": {"evidenceLevel": "REPORTED"},
    }


def test_as_of_a_time_has_the_events_up_to_it_and_its_clock(stage):
    start = stage.now
    stage.ingest(claim(observed_at=f"{start:%Y-%m-%dT%H:%M:%S}.000Z"))
    stage.wait(days=400)
    change(stage.operator, "retractRun", run="claim", reason="Wrong.")

    def at(**span):
        return run(stage, "claim", "rank stale", time=(start + timedelta(**span)).isoformat())

    assert at(microseconds=-1) is None
    assert at(days=0) == at(days=180, microseconds=-1) == {"rank": 1, "stale": False}
    assert at(days=180) == {"rank": 1, "stale": True}
    assert at(days=400) == {"rank": None, "stale": True}


def test_a_group_s_history_says_who_held_the_record_and_what_ended_it(stage):
    for name, ns in (("a", 4 * MS), ("slow", 5 * MS), ("b", 3 * MS), ("equal", 3 * MS), ("c", MS)):
        stage.ingest(claim(name, ns), approve=True)
    before = stage.position
    stage.rerun("c", Runner.on(stage.ledger), 3 * MS)
    change(stage.operator, "retractRun", run="b", reason="Wrong.")
    change(stage.operator, "supersedeRun", run="equal", by="a", reason="Older.")

    def records(**as_of):
        selection = "comparisonGroup { records { run { name } ended { type } endedBecause } }"
        found = run(stage, "a", selection, **as_of)["comparisonGroup"]["records"]
        return [
            (r["run"]["name"], r["ended"] and r["ended"]["type"], r["endedBecause"]) for r in found
        ]

    held = records()
    assert [(name, ended) for name, ended, _ in held] == [
        ("a", "RunIngested"),
        ("b", "RunIngested"),
        ("c", "RerunCompleted"),
        ("b", "RunRetracted"),
        ("equal", "RunSuperseded"),
        ("a", None),
    ]
    assert held[0][2] == f"Beaten by {short(digest_of(claim('b', 3 * MS)))}, at 3.00 ms."
    assert "more than twice" in held[2][2]
    assert records(position=before) == [*held[:2], ("c", None, None)]


def test_the_log_is_read_by_actor_type_and_time(toured):
    assert events(toured, actor="gpu-02", types=["RerunClaimed", "RunRetracted"]) == [
        "RerunClaimed"
    ]
    hour = {"since": "2026-03-06T11:00:00Z", "until": "2026-03-06T11:00:00Z"}
    assert events(toured, actor="local", **hour) == ["AttestationHidden", "TextErased"]
    assert events(toured, since="2026-03-07T14:00:00+02:00")[0] == "IssueResolved"
    assert events(toured, types=[]) == []
    with pytest.raises(Refusal, match="not one of"):
        events(toured, types=["Retracted"])


def test_old_links_keep_working_and_show_what_happened(toured):
    selection = "rank retraction { actor reason } supersession { reason by { name } }"
    assert run(toured, digest_of(claim("fast", MS // 4)), selection) == {
        "rank": None,
        "retraction": {"actor": "local", "reason": "The timer was wrong."},
        "supersession": None,
    }
    assert run(toured, "changed", selection)["supersession"] == {
        "reason": "Measured again.",
        "by": {"name": "first"},
    }


def test_a_correction_needs_a_maintainer_and_a_reason(stage):
    stage.ingest(claim("a"), claim("b"))
    lab, other = stage.principal("lab-a"), stage.principal("ada", "MAINTAINER")
    post, issue = lab.attest("a", "REPRODUCED", "Yes.").id, report(lab, "a", "No.")
    for deed, given in {
        "retractRun": {"run": "a"},
        "supersedeRun": {"run": "a", "by": "b"},
        "hideAttestation": {"id": post},
        "eraseText": {"id": post},
        "resolveIssue": {"id": issue},
    }.items():
        position = stage.position
        for client, reason, code in ((lab, "Why.", "FORBIDDEN"), (stage.operator, " ", "INVALID")):
            with pytest.raises(Refusal) as raised:
                change(client, deed, reason=reason, **given)
            assert raised.value.code is ErrorCode(code)
        for _ in range(2):
            change(stage.operator, deed, reason="Why.", **given)
        if deed != "supersedeRun":
            for client, reason in ((stage.operator, "Rather this."), (other, "Why.")):
                with pytest.raises(Refusal, match=r"already, by local on 2026-03-06 .*'Why\.'"):
                    change(client, deed, reason=reason, **given)
        assert stage.position == position + 1
    with pytest.raises(Refusal, match="by a run that it supersedes"):
        change(stage.operator, "supersedeRun", run="b", by="a", reason="A circle.")
    with pytest.raises(Refusal, match="No issue has this id"):
        change(stage.operator, "resolveIssue", id=post, reason="Why.")


def test_a_successor_is_a_live_run_of_the_same_problem_and_a_reason_can_be_corrected(stage):
    def supersede(ref, by, reason="Why.", **more):
        change(stage.operator, "supersedeRun", run=ref, by=by, reason=reason, **more)

    stage.ingest(*map(claim, ("old", "new", "dead-end", "wrong")), claim("other", source="# other"))
    supersede("dead-end", "wrong")
    change(stage.operator, "retractRun", run="wrong", reason="Wrong.")
    before = stage.position
    for by, why in (("wrong", "is retracted"), ("dead-end", "which is retr"), ("other", "another")):
        with pytest.raises(Refusal, match=f"by: Run .*{why}"):
            supersede("old", by)
    supersede("old", "new", dryRun=True)
    assert stage.position == before
    for reason in ("Maesured again.", "Measured again."):
        supersede("old", "new", reason)
        assert run(stage, "old", "supersession { reason }") == {"supersession": {"reason": reason}}
    stage.ingest(claim("old") | {"provenance": {"supersession": {"by": digest_of(claim("new"))}}})
    assert stage.position == before + 2


def test_a_citation_gives_link_digest_position_and_date(stage):
    stage.ingest(claim())
    cited, position = run(stage, "claim", "id digest citation"), stage.position
    assert cited["citation"] == (
        "claim. 1.00 ms on NVIDIA H100 80GB HBM3; reported evidence. "
        f"KernelLedger run {cited['digest']}, log position {position}, accessed 2026-03-06. "
        f"http://127.0.0.1:8000/runs/{cited['id']}?asOf={position}"
    )
    stage.wait(days=2)
    change(stage.operator, "retractRun", run="claim", reason="Wrong.")
    assert run(stage, "claim", "id digest citation", position=position) == cited
    assert "evidence, retracted. " in run(stage, "claim", "citation")["citation"]


def test_anyone_s_text_stays_text_in_bibtex(stage):
    bundle = claim()
    bundle["run"]["metadata"]["title"] = "GEMM } \\input{x} 50% a_b <1"
    source = {"name": "Bench", "attribution": "Lab A and\n\nLab B & Co"}
    stage.ingest(bundle | {"provenance": {"source": source}})
    cited = run(stage, "claim", "id digest bibtex")
    assert cited["bibtex"].splitlines() == [
        f"@misc{{kernelledger-{short(cited['digest'])},",
        r"  title = {{GEMM \textbraceright{} \textbackslash{}input\textbraceleft{}x"
        r"\textbraceright{} 50\% a\_b \textless{}1}},",
        r"  author = {{Lab A and Lab B \& Co}},",
        "  year = {2026},",
        f"  url = {{http://127.0.0.1:8000/runs/{cited['id']}?asOf={stage.position}}},",
        "  note = {1.00 ms on NVIDIA H100 80GB HBM3; reported evidence. KernelLedger run "
        f"{cited['digest']}, log position {stage.position}, accessed 2026-03-06}}",
        "}",
    ]
