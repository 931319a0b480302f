"""What counts in an evaluation's score: which samples, which speed-ups, and whose runs."""

import json
import random

import pytest
import zstandard

from kledger.cli.read.score import find_score, print_score
from kledger_domain.bundles import SAMPLES_FILE_NAME, Artifact
from kledger_domain.conditions import Conditions
from kledger_domain.digests import digest_bytes
from kledger_domain.evidence.scores import CUDA_L1_RESULTS, KERNELBENCH_RESULTS, OWN_RESULTS
from kledger_domain.manifests.envelope import artifact_ref
from kledger_domain.verification.protocols import CUDA_TIMER, measuring_protocol
from kledger_domain.verification.samples import SAMPLES_FORMAT, figures_of
from tests.app.importers.ledgers import imported
from tests.asking import change, position, refused, run_of
from tests.claims import MS, PCIE, claim, module
from tests.runners import Runner, client_on, new_token
from tests.shared_data import data_path

pytestmark = pytest.mark.sqlite_in_ci

WRONG = {"status": "incorrect_numerical", "timing": None}


def result(problem, ms=2, *, name=None, by=KERNELBENCH_RESULTS, labels=(), of="model", **options):
    """Of an evaluation whose levels have four problems."""
    metrics = {"level": 1, "problem": problem, "sample": 0, "level_problems": 4, "compiled": 1}
    metrics |= dict(labels)
    native = {"source": by, "benchmark": of, "metrics": metrics}
    name = (
        name or f"{'at' if of == 'model' else of}-{metrics['level']}-{problem}-{metrics['sample']}"
    )
    texts = {"source": module(f"return x + {problem}"), "kernel": f"# {name}"}
    return claim(name, round(ms * MS), sourceNative=native, **texts | options)


def eager(problem, ms=4, host="lab", **options):
    native = {"source": "kernelbench", "benchmark": f"{host}/torch"}
    text = module(f"return x + {problem}")
    return claim(f"{host}-{problem}-{ms}", ms * MS, source=text, sourceNative=native, **options)


def paired(
    problem,
    speedup,
    *,
    weak=False,
    waited=0,
    ms=(1, 1, 1),
    unhealthy=(),
    check=(),
    calls=(1,) * 5,
    **options,
):
    """As `kledger evaluate` records it: interleaved with a reference that takes `speedup` ms."""
    times, digest = [[round(each * call * MS) for call in calls] for each in ms], digest_bytes(b"")
    telemetry = {"referenceNs": [round(speedup * MS)] * len(calls), "waitShare": waited}
    flags = dict.fromkeys(("tf32Matmul", "tf32Cudnn", "cacheFlush", "confined"), False)
    ran = {"reference": digest, "candidate": digest, "interface": "new"}
    raw = {
        "format": SAMPLES_FORMAT,
        "processes": [{"samplesNs": ns, "telemetry": telemetry} for ns in times],
        "device": {"name": "CPU", "uuid": "host"},
        "unhealthy": list(unhealthy),
        "conditions": {"timer": "wall_clock"} | flags,
        "ran": ran | {"inputs": [], "constants": {}},
        "check": {"outcome": "passed", "details": {"weak": weak}} | dict(check),
    }
    samples = Artifact.of(SAMPLES_FILE_NAME, "application/json", json.dumps(raw).encode())
    figures = figures_of(times, artifact_ref(samples.digest))
    bundle = result(problem, by=OWN_RESULTS, **figures, **options)
    return bundle | {"artifacts": [*bundle["artifacts"], samples.document()]}


def stated(problem, speedup, **options):
    figure = {"metric": "speedup", "statistic": "mean", "unit": "x", "value": speedup}
    return result(problem, by=CUDA_L1_RESULTS, timing=None, measurements=[figure], **options)


def add(client, *bundles, **options):
    assert not client.ingest(bundles, **options).user_errors


def score(client, **choices):
    return find_score(client, "model", choices)


def fast(figures):
    return [one["share"] for one in figures["fastP"]]


def averages(figures):
    names = ("speedupCount", "meanSpeedup", "geometricMeanSpeedup", "medianSpeedup")
    return pytest.approx([figures[name] for name in names])


def flags(found):
    return {k["problem"]: [f["code"] for f in k["flags"]] for k in found["kernels"] if k["flags"]}


def codes(client, ref):
    return [finding["code"] for finding in run_of(client, ref, "findings { code }")["findings"]]


@pytest.fixture
def ann(ledger, operator):
    return client_on(ledger, new_token(operator, "ann"))


@pytest.fixture
def bob(ledger, operator):
    return client_on(ledger, new_token(operator, "bob"))


def test_pass_at_k_is_estimated_from_all_of_a_problems_samples(operator):
    outcomes = {1: [WRONG, {}, WRONG, WRONG], 2: [{}, {}, WRONG, WRONG], 3: [WRONG, {}]}
    for problem, samples in outcomes.items():
        add(operator, *(result(problem, labels={"sample": n}, **o) for n, o in enumerate(samples)))
    found = score(operator)
    solved = [1 / 4 + 1 / 2 + 1 / 2, 1 / 2 + 5 / 6 + 1, 3 / 4 + 1 + 1, 3]
    assert found["claimed"]["passAtK"] == [
        {"k": k, "share": pytest.approx(count / 4)} for k, count in enumerate(solved, 1)
    ]
    assert (found["samples"], found["claimed"]["correct"]) == ([0, 1, 2, 3], 1 / 4)
    assert [one["share"] for one in found["confirmed"]["passAtK"]] == [0] * 4


def test_paired_speedups_need_no_baseline_and_a_weak_problem_gives_none(operator):
    add(operator, paired(1, 0.5), paired(2, 32), paired(3, 1900, weak=True), eager(1), eager(2))
    found = score(operator)
    assert (found["baselines"], found["withoutBaseline"]) == ([], 0)
    assert fast(found["claimed"]) == [3 / 4, 1 / 4, 1 / 4]
    assert averages(found["claimed"]) == [2, 16.25, 4, 16.25]
    assert flags(found) == {3: ["WEAK_PROBLEM"]} and "1900" not in json.dumps(found["kernels"][2])
    assert [codes(operator, f"at-1-{n}-0") for n in (1, 2, 3)] == [
        [],
        ["EXCESSIVE_SPEEDUP"],
        ["WEAK_PROBLEM"],
    ]


def test_our_own_speedup_counts_only_if_it_is_clearly_above_p(operator):
    noisy = {"ms": (0.9, 1, 1.1)}
    add(operator, paired(1, 1.03), paired(2, 1.2, **noisy), paired(3, 2.2, **noisy))
    add(operator, paired(4, 3, unhealthy=["It was throttled."]))
    found = score(operator)
    assert fast(found["claimed"]) == [1, 1 / 4, 0]
    assert [one["atMost"] for one in found["claimed"]["fastP"]] == [1, 1 / 4, 0]
    low, high = found["kernels"][2]["speedupInterval"]
    assert 1.05 < low < 2 < found["kernels"][2]["speedup"] < high
    assert "Not in fast_1, since the speed-up is not clearly above 1×: " in found["notes"][0]
    assert "above 2×: " in found["notes"][1] and "(3" in found["notes"][1]


def test_kernelbenchs_results_count_by_its_own_definition(operator):
    add(operator, result(1, 3.99), result(2, 1.99), eager(1), eager(2))
    assert fast(score(operator)["claimed"]) == [2 / 4, 2 / 4, 1 / 4]


def test_few_copies_of_a_reference_count_as_faster_however_noisy_the_host(operator):
    rng, labels = random.Random(0), {"level_problems": 120}
    copies = [
        paired(n, 1, ms=[rng.lognormvariate(0, noise) for _ in range(3)], labels=labels)
        for n, noise in enumerate([0.002, 0.05, 0.5] * 40, 1)
    ]
    add(operator, *copies)
    found = score(operator)
    assert sum(kernel["speedup"] > 1 for kernel in found["kernels"]) > 40
    assert fast(found["claimed"])[1] <= 0.05


def test_time_with_a_backward_pass_is_no_baseline(operator):
    full = measuring_protocol(CUDA_TIMER, Conditions(passes="full"))
    add(operator, result(1, 1), eager(1, protocol=full))
    assert score(operator)["baselines"] == []


def test_our_own_result_never_takes_its_speedup_from_a_baseline(operator):
    add(operator, result(1, 1, by=OWN_RESULTS), eager(1))
    found = score(operator)
    assert (fast(found["claimed"]), found["withoutBaseline"]) == ([1 / 4, 0, 0], 0)
    assert found["kernels"][0]["speedup"] is None


@pytest.mark.parametrize(("by", "ranks"), [(OWN_RESULTS, [1, 1]), (KERNELBENCH_RESULTS, [1, 2])])
def test_our_own_results_tie_when_their_intervals_overlap(operator, by, ranks):
    for name, ms in (("one", 1), ("other", 1.01)):
        add(operator, result(1, ms, name=name, by=by, interval=(MS * 9 // 10, MS * 11 // 10)))
    assert [run_of(operator, name, "rank")["rank"] for name in ("one", "other")] == ranks


@pytest.mark.parametrize("ns", [0, 1, 9])
def test_a_time_that_no_timer_resolves_has_no_rank_record_or_score(operator, ns):
    add(operator, result(1, name="honest", labels={"sample": 1}), eager(1))
    add(operator, result(1, ns / MS, name="instant"), result(2), eager(2, 0))
    group = "comparisonGroup { records { run { name } } }"
    run = run_of(operator, "instant", f"rank unrankedReasons speedupOverEager {group}")
    assert (run["rank"], run["speedupOverEager"]) == (None, None)
    assert f"{ns} ns is not a measurement" in run["unrankedReasons"][0]
    assert [record["run"]["name"] for record in run["comparisonGroup"]["records"]] == ["honest"]
    found = score(operator)
    assert (found["claimed"]["correct"], found["claimed"]["speedupCount"]) == (2 / 4, 0)
    assert (fast(found["claimed"])[0], found["withoutBaseline"]) == (1 / 4, 1)
    assert "cannot be a measurement: 1 problem (1)." in " ".join(found["notes"])


@pytest.mark.parametrize("speedup", [0, -1, 1e15, 5e-324])
def test_a_speedup_that_no_two_times_give_has_no_rank_or_score(operator, speedup):
    add(operator, stated(1, speedup))
    run = run_of(operator, "at-1-1-0", "rank unrankedReasons")
    assert run["rank"] is None and "× is not a measurement" in run["unrankedReasons"][0]
    found = score(operator)
    assert (fast(found["claimed"]), found["withoutBaseline"]) == ([0, 0, 0], 0)


def test_the_score_names_kernels_that_were_timed_on_a_busy_host(operator):
    add(operator, paired(1, 2), paired(2, 2, waited=0.5))
    assert "busy host (BUSY_HOST): 1 problem (2)." in " ".join(score(operator)["notes"])


def test_a_sample_that_is_evaluated_again_counts_by_its_newer_run(operator):
    add(operator, paired(19, 3, name="newer", observed_at="2026-03-06T08:00:00.000Z"))
    add(operator, paired(19, 2, name="older"))
    found = score(operator)
    assert found["claimed"]["meanSpeedup"] == pytest.approx(3)
    assert (found["missing"], found["notes"]) == (
        [],
        [
            "Missing, and counted as failures: 3 problems.",
            "`kledger evaluate` has checked these kernels once. Only a rerun confirms them.",
        ],
    )
    change(operator, "retractRun", run="newer", reason="The wrong file.")
    assert score(operator)["claimed"]["meanSpeedup"] == pytest.approx(2)


def test_levels_add_up_to_the_evaluation(operator, capsys):
    second = {"level": 2, "level_problems": 1}
    add(operator, result(1, 1), result(2, 8), result(1, 0.25, labels=second), eager(1), eager(2))
    found = score(operator)
    assert (found["problems"], fast(found["claimed"])) == (5, [3 / 5, 2 / 5, 2 / 5])
    assert averages(found["claimed"]) == [3, 20.5 / 3, 32 ** (1 / 3), 4]
    assert found["levels"] == [score(operator, level=1), score(operator, level=2)]
    assert "(EXCESSIVE_SPEEDUP): 1 problem (level/problem 2/1)" in str(found["notes"])
    with refused("INVALID", "levels 1, 2."):
        operator.query('{ score(name: "model") { level } }')
    print_score(operator, "model")
    assert "level 2 100.0% 100.0% 16.00× 16.00× 0 1" in " ".join(capsys.readouterr().out.split())


def test_flags_from_reruns_keep_a_kernel_out_of_all_but_the_claimed_figures(ledger, operator):
    add(operator, *(result(n, 1) for n in (1, 2, 3, 4)), *map(eager, (1, 2, 3, 4)), approve=True)
    runner, elsewhere = Runner.on(ledger), Runner.on(ledger, "other", hardware=PCIE)

    def rerun(problem, by=runner, **outcome):
        operator.request_rerun(f"at-1-{problem}-0", any_hardware=True)
        return by.complete(**outcome)["verdict"]

    assert [rerun(1), rerun(2)] == ["CONFIRMED"] * 2
    varied = {"miss": {"draw": "signed", "seed": 1}}
    assert rerun(2, wrong=True, details=varied) == "INCONCLUSIVE"
    assert rerun(3, elsewhere, details={"weak": True}) == "OTHER_HARDWARE"
    rerun(4, wrong=True, details={"miss": {"seed": 1, "excuse": "ties"}})
    operator.request_rerun("at-1-4-0")
    runner.fail(runner.claim())
    found = score(operator)
    assert flags(found) == {2: ["FAILED_CHECK"], 3: ["WEAK_PROBLEM"]}
    assert [k["checked"] for k in found["kernels"]] == [True, True, True, False]
    ways = [found[way] for way in ("claimed", "unflagged", "confirmed")]
    assert [way["speedupCount"] for way in ways] == [4, 2, 1]
    assert [fast(way)[1] for way in ways] == [3 / 4, 2 / 4, 1 / 4]

    change(operator, "revokePrincipal", name="other", reason="A bad host.", distrusted=True)
    found = score(operator)
    assert (flags(found), found["notChecked"]) == ({2: ["FAILED_CHECK"]}, 2)


def test_a_score_lacks_its_source_until_the_file_arrives(operator):
    add(operator, stated(1, 10, files=False), result(2, kernel=None, files=False, **WRONG))
    assert (codes(operator, "at-1-1-0"), codes(operator, "at-1-2-0")) == (["NO_SOURCE"], [])
    add(operator, claim("other", kernel="# at-1-1-0"))
    assert codes(operator, "at-1-1-0") == []


def test_cuda_l1_scores_as_published_and_lower_without_the_kernels_it_lacks(operator, capsys):
    release = data_path("cuda-l1", "h100.json.zst")
    options = {"card": "NVIDIA H100 80GB HBM3", "observed_at": "2025-08-10T00:00:00.000Z"}
    assert imported(operator, release, name="model", **options)["added"] == 250
    print_score(operator, "model")
    printed = " ".join(capsys.readouterr().out.split())
    assert "mean speed-up 3.85× " in printed and "median speed-up 1.32× " in printed
    assert "problems averaged 250 233 0" in printed
    assert "Of 227 kernels scored as correct, a rerun has checked 0. Flagged: 17." in printed
    assert printed.count("(claimed ") == 17 and "NO_SOURCE: level 1 no." in printed
    rows = [json.loads(line) for line in zstandard.open(release, "rt")]
    over_compiled = [(r["score_default"] and r["score_torch_compile_default"]) or 1 for r in rows]
    found = score(operator, compile=True)
    assert found["terms"] == "torch.compile as the publisher states"
    assert found["claimed"]["meanSpeedup"] == pytest.approx(sum(over_compiled) / 250)


@pytest.mark.parametrize("speedup", [1e308, 5e-324, -1])
def test_absurd_labels_and_figures_break_no_score(operator, speedup):
    labels = {"level": 1e300, "sample": -7.5, "level_problems": 1e300}
    add(operator, *(stated(n, speedup, name=f"odd-{n}", labels=labels) for n in (1, 2)))
    found = score(operator)
    assert (found["problems"], found["claimed"]["meanSpeedup"]) == (10_000, 1)


def test_another_contributor_cannot_change_an_evaluation(operator, ann, bob):
    add(ann, result(1), result(2, **WRONG), eager(1))
    before = score(operator)
    spoilers = [result(3, labels={"level_problems": 10_000}), result(1, labels={"level": 2})]
    add(bob, *spoilers, result(1, name="again", **WRONG), result(1), eager(1, 1, host="bobs"))
    after = score(operator)
    assert (after["claimed"], after["baseline"]) == (before["claimed"], "lab")
    assert after["leftOut"] == [{"ingestedBy": "bob", "runs": 3, "host": None}]
    assert "since ann first submitted this evaluation: 3 runs by bob." in after["notes"][-1]
    assert score(operator, baseline="bobs")["claimed"]["meanSpeedup"] == 0.5
    add(operator, result(4))
    assert score(operator)["claimed"]["correct"] == 2 / 4


def test_another_contributor_can_neither_replace_nor_extend_a_hosts_baseline(operator, ann, bob):
    add(ann, eager(4))
    add(operator, result(1), result(2))
    add(bob, eager(2, 400))
    add(ann, eager(1))
    add(bob, eager(1, 400, observed_at="2026-04-01T00:00:00.000Z"))
    found = score(operator)
    assert (found["claimed"]["meanSpeedup"], found["withoutBaseline"]) == (2, 1)
    assert found["leftOut"] == [{"ingestedBy": "bob", "runs": 2, "host": "lab"}]
    assert "2 runs by bob as lab" in found["notes"][-1]


def test_retracted_runs_count_for_nothing(operator):
    add(operator, result(1))
    before = score(operator)
    add(operator, result(2, labels={"level_problems": 10_000}), result(1, labels={"level": 2}))
    spoilt = position(operator)
    for ref in ("at-1-2-0", "at-2-1-0"):
        change(operator, "retractRun", run=ref, reason="A mistake.")
    assert score(operator) == before
    assert score(operator, asOf={"position": spoilt})["problems"] == 10_004
    change(operator, "retractRun", run="at-1-1-0", reason="A mistake.")
    assert score(operator)["claimed"]["correct"] == 0


def test_a_name_passes_on_only_when_all_its_holders_runs_are_retracted(operator, ann, bob):
    add(bob, result(1, name="squat"))
    add(ann, result(2))
    change(operator, "retractRun", run="squat", reason="Not theirs.")
    add(bob, result(1, name="squat-again"))
    add(ann, result(3))
    change(operator, "retractRun", run="at-1-2-0", reason="A mistake.")
    assert [kernel["problem"] for kernel in score(operator)["kernels"]] == [3]
