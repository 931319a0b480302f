import copy
import json

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kledger_domain import strict_json
from kledger_domain.bundles import Artifact, comparison_key, parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.digests import canonical_json
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.limits import Limits
from kledger_domain.manifests import parse_manifest
from kledger_domain.manifests.envelope import manifest
from kledger_domain.verification.protocols import (
    CPU_TIMER,
    CUDA_TIMER,
    measuring_protocol,
    own_conditions,
)
from tests.shared_data import data_path

LIMITS = Limits()


@pytest.fixture
def lstm():
    text = data_path("records", "lstm.txt").read_text()
    document = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    expected = json.loads(data_path("records", "expected.json").read_text())["lstm.txt"]
    document["operation"] = manifest("OperationSpec", "op", None, expected["operation"])
    document["workload"] = manifest("WorkloadCase", "case", None, expected["workload"])
    document["implementation"] = manifest(
        "ImplementationRevision", "impl", None, expected["implementation"]
    )
    return document, expected


def refusal_of(document):
    with pytest.raises(Refusal) as caught:
        parse_bundle(document, LIMITS)
    return caught.value


def test_digest_and_comparison_key_are_kernelindex_s(lstm):
    document, expected = lstm
    bundle = parse_bundle(document, LIMITS)
    assert bundle.run.digest == expected["digest"]
    assert comparison_key(bundle.run, bundle.workload) == expected["comparisonKey"]
    assert bundle.run.normalised == document["run"]


@pytest.mark.parametrize("spelling", ["29.4 ms", "29400us", "0.0294 s", 29400000.0])
def test_spelling_of_a_duration_does_not_change_the_digest(lstm, spelling):
    document, expected = lstm
    document["run"]["spec"]["timing"]["latencyNs"]["mean"] = spelling
    assert parse_bundle(document, LIMITS).run.digest == expected["digest"]


def test_a_whole_number_stays_whole_in_the_stored_form(lstm):
    run = lstm[0]["run"]
    run["spec"]["sourceNative"]["metrics"] = {"a": 3, "b": 3.0, "c": 3.5}
    stored = parse_manifest(run).normalised["spec"]["sourceNative"]["metrics"]
    assert str(stored) == "{'a': 3, 'b': 3, 'c': 3.5}"


def test_support_lists_are_sets(lstm):
    one = lstm[0]["implementation"]
    other = copy.deepcopy(one)
    one["spec"]["support"]["dtypes"] = ["fp32", "bf16", "fp32"]
    other["spec"]["support"]["dtypes"] = ["bf16", "fp32"]
    assert parse_manifest(one).digest == parse_manifest(other).digest


@pytest.mark.parametrize(
    ("path", "value", "says"),
    [
        ("run.spec.timing.latencyNs.mean", "21,7 ms", 'Write 21700000 or "21.7 ms"'),
        ("run.spec.timing.latencyNs.mean", "0.5 ns", "whole number of nanoseconds"),
        ("run.spec.timing.samples", None, "null is not allowed"),
        ("run.spec.timing.samples", "100", "valid integer"),
        ("run.spec.timing.samples", True, "valid integer"),
        ("run.spec.timing.samples", 2**53, "less than or equal"),
        ("run.spec.sourceNative.metrics.max_ms", 2**53, "2^53 - 1"),
        ("run.spec.sourceNative.metrics.max_ms", 2**70, "2^53 - 1"),
        ("run.spec.sourceNative.metrics.max_ms", float("nan"), "finite"),
        ("run.spec.observedAt", "2026-02-30T00:00:00Z", "not a time in UTC"),
        ("run.spec.observedAt", "2026-02-03T00:00:00+01:00", 'Write "2026-02-02T23:00:00.000Z"'),
        ("run.kind", "benchmarkrun", '"benchmarkrun" is not a kind'),
        ("run.spec.workloadDigest", "md5:abc", "not a digest"),
        ("run.spec.speed", 1, "Unknown field"),
        ("run.metadata.title", "\ud800", "unicode"),
        ("workload.spec.axes.batch_size", float("inf"), "valid integer"),
    ],
)
def test_a_bad_value_is_refused_with_its_path(lstm, path, value, says):
    document = target = lstm[0]
    *parents, last = path.split(".")
    for key in parents:
        target = target[key]
    target[last] = value
    refusal = refusal_of(document)
    assert refusal.field == tuple(path.split("."))
    assert says in refusal.message


def test_nul_is_refused_but_its_escaped_spelling_is_text(lstm):
    document = lstm[0]
    document["run"]["metadata"]["title"] = "\\u0000"
    assert parse_bundle(document, LIMITS).run.metadata.title == "\\u0000"
    document["run"]["metadata"]["title"] = "a\0b"
    assert "NUL" in refusal_of(document).message


def test_a_passed_run_needs_a_primary_and_a_failed_one_does_not(lstm):
    spec = lstm[0]["run"]["spec"]
    del spec["timing"], spec["measurements"]
    assert "primary measurement" in refusal_of(lstm[0]).message
    spec["status"] = "compile_error"
    assert parse_bundle(lstm[0], LIMITS).run.spec.primary is None


def test_a_changed_definition_is_refused_with_both_digests(lstm):
    document = lstm[0]
    named = document["run"]["spec"]["environmentDigest"]
    document["environment"]["spec"]["hardware"]["formFactor"] = "NVL"
    refusal = refusal_of(document)
    assert refusal.code is ErrorCode.DIGEST_MISMATCH
    assert named in refusal.message
    assert parse_manifest(document["environment"]).digest in refusal.message


def test_an_artifact_must_be_the_file_that_is_named(lstm):
    document = lstm[0]
    other = Artifact.of("35_LSTM.py", "text/x-python", b"pass").document()
    assert refusal_of(document | {"artifacts": [other]}).code is ErrorCode.DIGEST_MISMATCH
    forged = other | {"name": "notes", "base64": "AAAA"}
    assert refusal_of(document | {"artifacts": [forged]}).field == ("artifacts", "0", "digest")


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.floats(1e-8, 1e-3)
    | st.floats(1e14, 1e23)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=1000)
@given(JSON_VALUES)
@example({"\U0001f600": 1, "\uff00": 2})
@example([-0.0])
@example({"sha256": 1e-7, "sha256:": 2.0, "a": "sha256:9e"})
@example([1e-5, 1e-6, 1e-7, 1e21, 1e16])
def test_canonical_json_equals_the_reference_library(value):
    assert canonical_json({"v": value}) == rfc8785.dumps({"v": value})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"a": 1, "a": 2}', '"a" is repeated'),
        ('{"a": NaN}', "NaN is not"),
        ('{"a": [1, ', "cut short"),
        ("[" * 100_000, "KLEDGER_MAX_NESTING"),
        ("1" * 5000, "too many digits"),
    ],
    ids=lambda value: value[:16],
)
def test_json_that_needs_a_guess_is_refused(text, says):
    with pytest.raises(Refusal, match=says):
        strict_json.loads(text, LIMITS)


def test_brackets_inside_strings_are_not_nesting():
    assert strict_json.loads(json.dumps(['"[' * 200]), LIMITS) == ['"[' * 200]


@pytest.mark.parametrize(
    ("timer", "forward"), [(CUDA_TIMER, "4b0e61bb8bbc6960"), (CPU_TIMER, "a043f762635e7527")]
)
def test_each_pass_has_a_protocol_that_gives_it_back_and_forward_keeps_its_digest(timer, forward):
    def protocol(passes):
        return parse_manifest(measuring_protocol(timer, Conditions(passes=passes)))

    assert protocol(None).digest == protocol("forward").digest
    assert protocol(None).digest.startswith(f"sha256:{forward}")
    for passes in (None, "backward", "full"):
        found = own_conditions(protocol(passes))
        assert (found.passes, found.cover_launch) == (passes, timer == CUDA_TIMER)
