"""`kledger measure --commits` and `--bisect`."""

import json
import math
from types import SimpleNamespace

import pytest

from kledger import Client
from kledger.workflows import bisection
from kledger.workflows.gate import GateOptions
from kledger.workflows.progress import SILENT
from kledger_agent.measuring import Job, SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.sources.repositories import Repository
from kledger_domain.errors import Refusal
from kledger_domain.evidence.sequential import decide
from tests.e2e.libraries import SWEEP, bundles_in, library, ops
from tests.gpu_agent.modules import brief_measurements

__all__ = ["brief_measurements", "library"]

POINT = "--axis rows=2 --axis dtype=fp32"


def test_a_range_follows_first_parents_and_a_bad_one_is_explained(library):
    first, repository = library.git("rev-parse", "HEAD"), Repository(library.root)
    library.git("checkout", "-qb", "side")
    library.commit("Aside", {"side.py": ""})
    library.git("checkout", "-q", "-")
    second = library.commit("Second", {"mylib/unused.py": "# 2"})
    library.git("merge", "-q", "--no-edit", "side")
    merge = library.git("rev-parse", "HEAD")
    assert repository.commits_in(f"{first}..") == [second, merge]
    assert repository.commits_in("HEAD") == [first, second, merge]
    for span, cause in (("side...HEAD", "two dots"), ("--all..HEAD", "no commit '--all'")):
        with pytest.raises(Refusal, match=cause):
            repository.commits_in(span)
    for options in (
        "--bisect",
        "--commits HEAD --against HEAD",
        "--commits HEAD --bisect --submit",
    ):
        assert library.measure(options).returncode == 2


def bisected(monkeypatch, *points, noisy=()):
    """Search commits whose times are given by point. None is broken, and `noisy` has any time."""

    class Gate:
        def __init__(self, gated, old, margin, budget):
            for point in gated:
                times, ends = points[int(point.title)], (old, point.job.candidate)
                before, after = (int(version.content) for version in ends)
                spread = 3 if {before, after} & set(noisy) else 1
                ratios = [times[after] / times[before] * spread ** (-1) ** n for n in range(21)]
                point.decision = decide(ratios, margin, len(gated))

        def run(self, host, progress):
            pass

    def check(job, host):
        broken = points[job.point["n"]][int(job.candidate.content)] is None
        return [SimpleNamespace(cause="Wrong." * broken, status="incorrect_numerical")]

    monkeypatch.setattr(bisection, "Gate", Gate)
    monkeypatch.setattr(bisection, "measure_candidate", check)
    history = SimpleNamespace(
        name="scale",
        commits=list(range(len(points[0]))),
        batches=[Batch(str(n), Job(SourceFile(b""), point={"n": n})) for n in range(len(points))],
        session=SimpleNamespace(
            progress=SILENT, host=SimpleNamespace(device=SimpleNamespace(is_cuda=False))
        ),
        repository=SimpleNamespace(
            revision=lambda name: None, require=lambda n: SimpleNamespace(version=n)
        ),
        version=lambda revision: SourceFile(b"%d" % revision.version),
    )
    found = bisection.Bisection(history, GateOptions("", None, False, 1)).run()
    named = {one.step.point.title: [c.version for c in one.commits] for one in found.slowdowns}
    return named, list(found.undecided)


def test_the_search_names_each_points_commit_and_none_that_a_gate_has_not_confirmed(monkeypatch):
    def doubled(at):
        return [1 + (n >= at) for n in range(17)]

    for at in range(1, 17):
        assert bisected(monkeypatch, doubled(at)) == ({"0": [at]}, [])
        for noisy in range(1, 16):
            assert bisected(monkeypatch, doubled(at), noisy=[noisy]) in (
                ({"0": [at]}, []),
                ({}, ["0"]),
            )
    several = bisected(monkeypatch, doubled(3), doubled(12), doubled(99), doubled(3))
    assert several == ({"0": [3], "1": [12], "3": [3]}, [])
    assert bisected(monkeypatch, [math.exp(n / 50) for n in range(17)]) == ({}, ["0"])
    assert bisected(monkeypatch, [None, 1, 1, None, None, 2, 2, None]) == ({"0": [3, 4, 5]}, [])
    with pytest.raises(Refusal, match="Fewer than two commits"):
        bisected(monkeypatch, [None, 1, None])


@pytest.mark.slow
def test_each_commit_is_recorded_once_as_a_checkout_of_it_would_be(library, tmp_path):
    library.commit("Lack it", {"mylib/ops.py": "", ".gitignore": "secret.txt"})
    library.commit("Break", {"mylib/ops.py": "def scale(:"})
    reads = ops("open(__file__.replace('ops.py', 'table.txt')).close()")
    library.commit("Read", {"mylib/ops.py": reads, "mylib/table.txt": "1"})
    library.write({"bench_scale.py": f"import mylib.factors\n{SWEEP}"})
    _, checked_out = bundles_in(library.measure(f"{POINT} --json"))
    library.commit("Plain", {"mylib/ops.py": ops()})
    assert library.measure(f"{POINT} --submit").returncode == 0
    library.write({"mylib/ops.py": ops("x = x + 1")})
    before = library.git("status", "--porcelain", "--ignored"), library.git("reflog")

    done = library.measure(f"{POINT} --commits HEAD~4..HEAD --submit --json")
    broken, read = bundles_in(done)[1::2]
    assert done.returncode == 1 and "it has no mylib/ops.py:scale" in done.stderr
    assert [one["run"]["spec"]["status"] for one in (broken, read)] == ["compile_error", "passed"]
    assert read["implementation"] == checked_out["implementation"]
    assert (library.git("status", "--porcelain", "--ignored"), library.git("reflog")) == before
    (trend,) = json.loads(library.run("trend --json").stdout)
    assert [point["subject"] for point in trend["points"]] == ["Read", "Plain"]
    assert all(point["peakBytes"] for point in trend["points"])
    assert [failure["subject"] for failure in trend["failures"]] == ["Break"]

    again = library.measure(f"{POINT} --commits HEAD~3.. --submit")
    assert (again.returncode, again.stdout) == (1, "") and "Skipped 3 commits" in again.stderr
    assert "It failed at 1 commit" in again.stderr
    with Client(tmp_path / "ledger.db") as client:
        assert len(list(client.runs())) == 6
    wrong = library.commit("Wrong", {"mylib/ops.py": ops("x = x + 1")})[:7]
    assert f"--commits '{wrong}~..{wrong}'" in library.measure(f"{POINT} --commits HEAD~..").stdout


@pytest.mark.slow
def test_bisecting_passes_over_a_wrong_commit_and_names_the_slow_one(library, monkeypatch):
    monkeypatch.setattr("kledger_agent.measuring.timing.gate._PAIR_SECONDS", 0)
    library.commit("Elsewhere", {"mylib/unused.py": "# 1"})
    library.commit("Wrong", {"mylib/ops.py": ops("x = x + 1")})
    library.commit("Fix", {"mylib/ops.py": ops()})
    slow = library.commit("Wait", {"mylib/ops.py": ops("time.sleep(0.005)")})
    library.commit("Elsewhere again", {"mylib/unused.py": "# 2"})
    done = library.measure(f"{POINT} --commits HEAD~5..HEAD --bisect")
    assert done.returncode == 0 and "incorrect_numerical" in done.stderr
    assert f'{slow[:7]} "Wait" made rows = 2' in done.stdout
