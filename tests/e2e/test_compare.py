"""`kledger compare`, on made-up measurements of a card."""

import json

import pytest

from kledger import Client
from tests.claims import MS, claim
from tests.commands import kledger
from tests.gpu_agent.cards import HOT, card, result_on
from tests.servers import served

RUNS = {
    "base": (card(), MS),
    "faster": (card(), MS // 2),
    "slower": (card(), MS + 80_000),
    "noisy": (card(), [MS // 2, MS, 3 * MS]),
    "pcie": (card("NVIDIA H100 PCIe"), MS // 2),
}


def saved(path, *bundles):
    path.write_text("".join(json.dumps(bundle) + "\n" for bundle in bundles))


@pytest.fixture
def bundles(tmp_path):
    """Each is called by its key, and saved under it with `.jsonl`."""
    made = {name: result_on(*how).bundle for name, how in RUNS.items()}
    for name, bundle in made.items():
        bundle["run"]["metadata"]["name"] = name
        saved(tmp_path / f"{name}.jsonl", bundle)
    return made


@pytest.fixture
def compare(bundles, tmp_path):
    return lambda arguments: kledger("compare", *arguments.split(), cwd=tmp_path, check=False)


def answers(done):
    return [result["answer"] for result in json.loads(done.stdout)]


def test_files_need_no_ledger_and_without_the_gate_any_answer_exits_0(compare, tmp_path):
    done = compare("base.jsonl faster.jsonl slower.jsonl base.jsonl noisy.jsonl pcie.jsonl --json")
    assert (done.returncode, done.stderr) == (0, "")
    assert answers(done) == ["FASTER", "SLOWER", "SAME", "CANNOT_TELL", None]
    assert json.loads(done.stdout)[0]["speedup"] == pytest.approx(2, rel=1e-4)
    assert not list(tmp_path.glob("kledger.db*"))


@pytest.mark.parametrize(
    ("arguments", "status", "texts"),
    [
        ("slower.jsonl --fail-if-slower 5%", 1, ["slower: 0.926× the base's speed (95% interval"]),
        ("slower.jsonl noisy.jsonl --fail-if-slower 10%", 0, ["same: 0.926×", "cannot tell: "]),
        ("pcie.jsonl --fail-if-slower 5%", 1, ["not comparable", "formFactor", "HBM3", "PCIe"]),
    ],
)
def test_gate_fails_what_is_slower_beyond_its_margin_or_not_comparable(
    arguments, status, texts, compare
):
    done = compare(f"base.jsonl {arguments}")
    assert done.returncode == status, done.stderr
    assert all(text in done.stdout for text in texts), done.stdout
    assert "faster" not in done.stdout
    assert ("1 of 2 comparisons were inconclusive" in done.stderr) == ("noisy" in arguments)


@pytest.mark.parametrize(
    ("ns", "how", "status"),
    [
        (33 * MS, {"said": {"waitShare": 0.9}}, 1),
        (MS, {"said": {"waitShare": 0.9}}, 0),
        (2 * MS, {"read": HOT}, 1),
        ([2 * MS], {}, 1),
        ([MS, 2 * MS, 30 * MS], {}, 1),
        ([MS + 40_000, MS + 60_000, MS + 80_000], {}, 1),
    ],
)
def test_gate_fails_an_inconclusive_run_that_is_probably_slower(ns, how, status, compare, tmp_path):
    saved(tmp_path / "new.jsonl", result_on(card(), ns, **how).bundle)
    done = compare("base.jsonl new.jsonl --fail-if-slower 5% --json")
    assert (done.returncode, answers(done)) == (status, ["CANNOT_TELL"])
    assert ("probably slower" in done.stderr) == bool(status)


def test_refs_and_files_mix_and_a_server_answers_as_its_database_does(compare, bundles, tmp_path):
    db = tmp_path / "kledger.db"
    with Client(db) as client:
        client.ingest([bundles["base"], bundles["faster"]])
        before = client.query("{ position }")["position"]
    kledger("retract", "faster", "--reason", "A wrong input.", cwd=tmp_path)
    refs = "base faster slower.jsonl --json"
    with served(db) as server:
        remote = compare(f"{refs} --url {server.url}")
    assert answers(remote) == [None, "SLOWER"]
    assert "retracted" in json.loads(remote.stdout)[0]["reasons"][0]
    assert answers(compare(f"{refs} --as-of {before}")) == ["FASTER", "SLOWER"]


def test_file_of_a_reference_and_its_candidate_stands_for_the_candidate(compare, tmp_path):
    reference = claim("reference")
    saved(tmp_path / "old.jsonl", reference, claim("old", kernel="# one"))
    wrong = claim("new", kernel="# two", status="incorrect_numerical", timing=None)
    saved(tmp_path / "new.jsonl", reference, wrong)
    done = compare("old.jsonl new.jsonl --fail-if-slower 5% --json")
    assert done.returncode == 1
    (result,) = json.loads(done.stdout)
    assert (result["base"]["name"], result["run"]["name"]) == ("old", "new")
    assert "It did not pass: incorrect_numerical." in result["reasons"][0]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("base.jsonl", 2, "at least one run"),
        ("base.jsonl base.jsonl --fail-if-slower 5", 2, "percentage"),
        ("base.jsonl absent.jsonl", 1, "No file or run is called 'absent.jsonl'"),
        ("base.jsonl all.jsonl", 1, "all.jsonl: It holds 5 runs"),
        ("base.jsonl cut.jsonl", 1, "cut.jsonl"),
    ],
)
def test_bad_input_is_refused_with_its_place(
    arguments, status, message, compare, bundles, tmp_path
):
    saved(tmp_path / "all.jsonl", *bundles.values())
    (tmp_path / "cut.jsonl").write_text(json.dumps(bundles["base"])[:500])
    done = compare(arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_sweeps_are_paired_by_workload_and_a_lacking_point_fails_the_gate(compare, tmp_path):
    def sweep(name, times):
        points = [(f"{name}-{rows}", (rows, 256), ns) for rows, ns in times.items()]
        runs = [claim(run, shape=shape, kernel=f"# {name}", ns=ns) for run, shape, ns in points]
        saved(tmp_path / f"{name}.jsonl", *runs)

    sweep("old", {1: MS, 2: 2 * MS, 4: 4 * MS})
    sweep("new", {8: MS, 2: 6 * MS, 1: MS})
    sweep("apart", {16: MS})
    done = compare("old.jsonl new.jsonl --json --fail-if-slower 5%")
    found = {(r["base"]["name"], r["run"]["name"]): r["speedup"] for r in json.loads(done.stdout)}
    assert found == {("old-1", "new-1"): 1, ("old-2", "new-2"): pytest.approx(1 / 3)}
    assert (done.returncode, done.stderr.count("had no counterpart")) == (1, 2)
    assert "no workload in common" in compare("old.jsonl apart.jsonl").stderr
