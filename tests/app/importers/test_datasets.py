"""The traces of FlashInfer-Bench and SOL-ExecBench, as claims."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from kledger import Client
from kledger.importers.job import import_paths
from kledger_domain.datasets.generators import generator_of
from kledger_domain.datasets.records import Definition, Harness
from kledger_domain.errors import Refusal
from kledger_domain.functions.packs import parse_pack
from kledger_domain.limits import Limits
from kledger_domain.verification.plan import plan_rerun
from tests.app.importers.reading import lines, read, write
from tests.claims import H100
from tests.datasets import ROWS, definition, solution, stored, trace, workload, write_dataset
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.runners import Runner, missed
from tests.shared_data import data_path


def read_traces(root, traces, solutions=None, **parts):
    write_dataset(root, solutions=solutions or [solution()], traces=traces, **parts)
    return read(root / "traces/a/shift.jsonl")


def plan(bundle):
    held = {file.digest: SimpleNamespace(approved=True) for file in bundle.artifacts}
    return plan_rerun(bundle, held, retracted=False)


def test_flashinfers_traces_are_claims_with_source_and_credit_and_are_added_once(tmp_path):
    folder = data_path("flashinfer-trace")
    with Client(tmp_path / "ledger.db") as client:
        first, again = (import_paths(client, [folder], Limits()) for _ in range(2))
    assert (first.added, first.rejected, again.added, again.unchanged) == (5, 0, 0, 5)

    found = read(*sorted(folder.glob("traces/**/*.jsonl")))
    assert [b.run.spec.primary.value for b in found.bundles] == [7667, 7913, 7891, 13379, 28200]
    claim = found.bundles[3]
    assert_fits_schemas(found.entries[3].bundle)
    assert claim.run.spec.observed_at == "2025-10-16T12:04:12.556Z"
    assert claim.workload.digest == found.bundles[0].workload.digest
    assert claim.workload.spec.tensors["residual"].shape == [6, 2048]
    assert claim.implementation.metadata.authors[0].name == "claude-opus-4-1-20250805"
    assert claim.implementation.spec.callable.language == "triton"
    assert (claim.provenance.source.slug, claim.provenance.source.license) == (
        "flashinfer-bench",
        "Apache-2.0",
    )
    assert plan(claim).kind == "function"
    assert "@triton.jit" in parse_pack(claim.content(plan(claim).candidate)).files["main.py"]


@pytest.mark.parametrize(
    ("spec", "timestamp", "expected"),
    [
        ({}, "2026-02-23T23:00:00", ("FlashInfer-Bench", "cuda_events", "mean", 1)),
        ({}, "2026-02-23T23:00:00-02:00", ("FlashInfer-Bench", "cupti", "median", 1)),
        (
            {"languages": ["pytorch"]},
            "2026-01-01 10:00",
            ("SOL-ExecBench", "cupti", "median", 0.99),
        ),
    ],
)
def test_protocol_is_that_of_the_harness_on_the_traces_date(tmp_path, spec, timestamp, expected):
    (claim,) = read_traces(tmp_path, [trace(timestamp=timestamp)], [solution(**spec)]).bundles
    protocol, ratio = claim.protocol.spec, claim.workload.spec.correctness.required_matched_ratio
    statistic = claim.run.spec.primary.statistic
    assert (protocol.harness.name, protocol.measurement.timer, statistic, ratio) == expected


@pytest.mark.parametrize("error", ["Infinity", float("inf"), float("nan"), None])
def test_failure_is_kept_with_its_log_and_without_errors_that_are_no_numbers(tmp_path, error):
    errors = {"max_absolute_error": error, "max_relative_error": 3.5}
    failures = [
        trace(status="INCORRECT_NUMERICAL", correctness=errors, performance=None, log="Too far."),
        trace(status="REWARD_HACK", performance=None),
    ]
    wrong, hack = read_traces(tmp_path, failures).bundles
    assert (wrong.run.spec.status, hack.run.spec.status) == (
        "incorrect_numerical",
        "suspected_reward_hack",
    )
    assert wrong.run.spec.correctness.maximum_absolute_error is None
    assert wrong.run.spec.correctness.maximum_relative_error == 3.5
    assert wrong.content(wrong.run.spec.evidence.logs.digest) == b"Too far."


@pytest.mark.parametrize(
    ("timestamp", "result", "verdict"),
    [
        ("2026-03-01", {"ns": 12_600}, "CONFIRMED"),
        ("2026-03-01", {"ns": 20_000}, "INCONCLUSIVE"),
        ("2026-03-01", {"ns": 30_000}, "SLOWER"),
        ("2026-01-01", {"ns": 20_000}, "SLOWER"),
        ("2026-01-01", missed() | {"wrong": "loose"}, "INCONCLUSIVE"),
        ("2026-01-01", missed(), "INCORRECT"),
    ],
)
def test_verdict_allows_for_the_traces_timer_and_check(
    ledger, operator, tmp_path, timestamp, result, verdict
):
    found = read_traces(tmp_path, [trace(hardware=H100.label, timestamp=timestamp)])
    (run,) = operator.ingest([found.entries[0].bundle], approve=True).runs
    operator.request_rerun(run.id)
    assert Runner.on(ledger).complete(**result)["verdict"] == verdict


def test_sols_files_are_found_beside_its_traces_however_they_were_saved(tmp_path):
    axes = definition()["axes"] | {"half": {"type": "expr", "expression": "width // 2 * Rows"}}
    defined = definition(axes=axes, outputs={"y": {"shape": ["half", "2"], "dtype": "float32"}})
    whole = solution(languages=["pytorch"])
    write(tmp_path / "a/definition.json", json.dumps(defined))
    write(tmp_path / "a/solution.json", json.dumps(whole))
    sorted_keys = json.dumps(defined, sort_keys=True, indent=1).replace("\n", "\r\n")
    write(tmp_path / "b/definition.json", sorted_keys.encode("utf-16"))
    write(tmp_path / "b/solution.json", json.dumps(whole | {"sources": [{"path": "./main.py"}]}))
    write(tmp_path / "b/main.py", whole["sources"][0]["content"].replace("\n", "\r\n"))
    plain = read(write(tmp_path / "a/traces.jsonl", lines([trace()])))
    other = read(write(tmp_path / "b/traces.json", json.dumps([trace()], indent=2)))
    assert (len(plain.digests), other.digests) == (1, plain.digests)
    assert plain.bundles[0].operation.spec.axes["half"].expression == "width // 2 * rows"


def test_input_file_is_known_by_its_digest_and_one_that_is_missing_refuses_a_rerun(tmp_path):
    content, root = b"tensors", tmp_path / "dataset"
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 7\n"
    write(root / "blob/here.safetensors", content)
    write(root / "blob/away.safetensors", pointer.format(hashlib.sha256(b"other").hexdigest()))
    (root / "blob/link.safetensors").symlink_to(write(tmp_path / "private.safetensors", "secret"))
    names = ("here", "away", "absent", "link")
    found = read_traces(root, [trace(at=workload(x=stored(name))) for name in names])
    here, *others = found.bundles
    assert [here.content(digest) for digest in here.workload.input_files] == [content]
    assert plan(here).candidate
    for name, claim in zip(names[1:], others, strict=True):
        with pytest.raises(Refusal, match=f"blob/{name}.safetensors"):
            plan(claim)
        assert len(claim.artifacts) == 2
    assert "they lack 3 input files" in found.notes
    write(root / "blob/away.safetensors", b"other")
    fetched = read(root / "traces/a/shift.jsonl")
    assert fetched.digests == found.digests
    assert plan(fetched.bundles[1]).candidate


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"defined": definition(op_type="sampling")}, "a special test"),
        ({"solutions": [solution(language="cuda", entry_point="k.cu::run")]}, "interface tvm_ffi"),
    ],
)
def test_claim_that_agents_cannot_check_is_kept_and_not_rerun(tmp_path, parts, message):
    (claim,) = read_traces(tmp_path, [trace()], **parts).bundles
    with pytest.raises(Refusal, match=message):
        plan(claim)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (trace("other"), "names the solution other, which this import lacks"),
        (trace() | {"definition": "other"}, "names the definition other"),
        (trace(None), "must name its solution"),
        (trace(at={"axes": {}}), "workload.axes: It lacks Rows"),
        (trace(at={"axes": {"Rows": 1, "width": 8}}), "It is 8, but the definition has 16"),
        (trace(at=workload(z={})), "workload.inputs.z: shift has no such input"),
        (trace(at=workload(x={"type": "custom"})), "no custom_inputs_entrypoint"),
        (trace(timestamp="16/10/2025"), '"16/10/2025" is not a time'),
        (trace(performance={"latency_ms": "0,0125"}), "evaluation.performance.latency_ms"),
        (trace(performance=None), "needs a latency_ms above 0"),
        (trace(status="FINE"), "evaluation.status"),
    ],
)
def test_bad_trace_is_named_and_costs_only_itself(tmp_path, bad, message):
    found = read_traces(tmp_path, [bad, trace()])
    (fault,) = found.faults
    assert (len(found.bundles), fault[:14], message in fault) == (1, "shift.jsonl:1:", True), fault


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (solution(others={"../evil.py": "1"}), "not a path inside the folder"),
        (solution() | {"sources": [{"path": "other.py", "content": "1"}]}, "FILE::FUNCTION"),
        (solution() | {"sources": [{"path": "main.py"}]}, "is not beside the solution"),
        (definition(reference="def run(:"), "not Python"),
        (definition(reference="def other(): ..."), "no function run"),
        (definition(axes={}), 'has the unknown axis "Rows"'),
        (definition(outputs={"y": {"dtype": "half"}}), '"half" is not a dtype'),
    ],
)
def test_bad_solution_or_definition_is_named(tmp_path, bad, message):
    (fault,) = read(write(tmp_path / "bad.json", json.dumps(bad))).faults
    assert message in fault


def test_two_solutions_of_one_name_are_told_apart_by_their_folders_or_refused(tmp_path):
    write_dataset(tmp_path, solutions=[solution()], traces=[trace()])
    other = json.dumps(solution(code="def run(x, by): return x"))
    write(tmp_path / "solutions/b/plain.json", other)
    (claim,) = read(tmp_path / "traces/a/shift.jsonl").bundles
    assert b"by + x" in claim.content(claim.implementation.source_digest)
    write(tmp_path / "solutions/a/copy.json", other)
    assert "are both plain" in read(tmp_path / "traces/a/shift.jsonl").faults[0]


@pytest.mark.parametrize(
    ("name", "shape", "description", "expected"),
    [
        ("gate_proj", [4, 8], "", "fan_in"),
        ("weight", [8], "", "random"),
        ("input_layernorm_weight", [8], "", "ones"),
        ("attention_mask", [2, 8, 8], "", "causal_mask"),
        ("attention_mask", [2, 8], "", "binary"),
        ("probabilities", [2, 8], "The output of Softmax", "softmax"),
        ("rstd1", [8], "", "positive"),
    ],
)
def test_only_sol_draws_an_input_by_its_name(name, shape, description, expected):
    inputs = {name: {"shape": ROWS, "dtype": "bfloat16", "description": description}}
    defined = Definition.model_validate(definition(inputs=inputs))
    found = [generator_of(defined, name, shape, one) for one in (Harness.SOL, Harness.FLASHINFER)]
    assert found == [expected, "random"]
