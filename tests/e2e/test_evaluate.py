"""`kledger evaluate`, on folders in KernelBench's layout."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

from kledger import Client
from kledger.workflows.sample_folders import read_folder
from tests.commands import COMMAND, kledger, kledger_json
from tests.docs_examples import blocks, run_shell_blocks
from tests.gpu_agent.modules import brief_measurements, candidate, problem, written

__all__ = ["brief_measurements"]

EVALUATE = ("evaluate", "run", "--problems", "problems", "--device", "cpu")
RUNS = "{ runs(first: 100, orderBy: INGESTED) { nodes { externalId status } } }"
APPROVED = "{ runs(first: 4, orderBy: INGESTED) { nodes { externalId sourceFiles { approved } } } }"


def sample(folder, level, number, index, text):
    name = f"level_{level}_problem_{number}_sample_{index}_kernel.py"
    return written(folder / "run" / name, text)


def recorded(folder):
    with Client(folder / "kledger.db") as client:
        return [(run["externalId"], run["status"]) for run in client.query(RUNS)["runs"]["nodes"]]


@pytest.fixture
def folder(tmp_path):
    written(tmp_path / "problems/level1/1_Add.py", problem("time.sleep(0.005); return x + 1"))
    written(tmp_path / "problems/level1/2_Sine.py", problem("return x.sin()"))
    return tmp_path


@pytest.mark.slow
def test_a_result_is_kept_only_for_a_repeat_that_is_as_strict(folder):
    sample(folder, 1, 1, 0, "def (:")
    counts = []
    for options in ([], ["--strict"], ["--strict"], []):
        kledger(*EVALUATE, *options, cwd=folder)
        counts.append(len(recorded(folder)))
    assert counts == [1, 2, 2, 3]


def test_wrong_sample_is_read_approved_and_repeated_from_the_ledger(folder):
    sample(folder, 1, 2, 0, candidate("return x.abs().sin()"))
    failure = re.search(r"Output 1 .* seed (\d+)", kledger(*EVALUATE, cwd=folder).stderr)
    (run,) = kledger_json("runs", "--status", "incorrect_numerical", cwd=folder)
    assert "maximumAbsoluteError" not in kledger("show", run["id"], "--manifest", cwd=folder).stdout
    assert "x.abs().sin()" in kledger("show", run["id"], "--source", cwd=folder).stdout
    repeat = ("measure", "--run", run["id"], "--seed", failure[1], "--device", "cpu")
    assert "kledger approve" in kledger(*repeat, cwd=folder, check=False).stderr
    kledger("approve", run["id"], cwd=folder)
    assert failure[0] in " ".join(kledger(*repeat, cwd=folder, check=False).stdout.split())


def test_each_fault_costs_one_sample_and_only_what_changed_is_done_again(folder, monkeypatch):
    monkeypatch.setenv("KLEDGER_COMPILE_TIMEOUT_SECONDS", "4")
    sample(folder, 1, 1, 0, candidate("return x"))
    sample(folder, 1, 1, 1, "\ufeff" + candidate("return 1 + x").replace("\n", "\r\n"))
    sample(folder, 1, 2, 0, "import time; time.sleep(600)")
    sample(folder, 1, 2, 1, "").write_bytes(b"\xff\xfe\0")
    sample(folder, 1, 9, 0, candidate("return x"))
    done = kledger(*EVALUATE, "--jobs", 2, "--results", "out.json", cwd=folder, check=False)
    assert done.returncode == 1
    assert "level_1_problem_9_sample_0_kernel.py is left out" in done.stderr
    assert "No run has" not in done.stderr
    assert "1/4 " in done.stderr and " left)" in done.stderr
    statuses = ["incorrect_numerical", "passed", "timeout", "compile_error"]
    assert [status for _, status in sorted(recorded(folder))] == statuses
    assert "pass@2" in done.stdout

    wrong, right = json.loads((folder / "out.json").read_text())["1"]
    assert (wrong["compiled"], wrong["correctness"], wrong["runtime"]) == (True, False, -1)
    assert right["correctness"]
    # Other tests' load may leave it without a time that counts.
    if "error_during_performance" in right["metadata"]:
        statuses_read = [statuses[0], "incomplete_evidence", *statuses[2:]]
    else:
        assert 0 < right["runtime"] == right["runtime_stats"]["mean"] < 5
        statuses_read = statuses
    read_back = ("--problems", "problems", "--level", 1, "--name", "copy")
    kledger("import", "out.json", *read_back, cwd=folder)
    assert [status for _, status in recorded(folder)[4:]] == statuses_read

    sample(folder, 1, 9, 0, "").unlink()
    sample(folder, 1, 1, 0, candidate("return x + 1"))
    again = kledger(*EVALUATE, "--json", "--approve", cwd=folder)
    with Client(folder / "kledger.db") as client:
        runs = client.query(APPROVED)
    approved = {
        run["externalId"]: all(file["approved"] for file in run["sourceFiles"])
        for run in runs["runs"]["nodes"]
    }
    # The first is of the file as it was before its change.
    assert [approved[name] for name in sorted(approved)] == [False, True, True, True]
    assert recorded(folder)[8:] == [("run/level1/1/0", "passed")]
    claimed = json.loads(again.stdout)["claimed"]
    # Other tests' load may leave it without a speed-up.
    unverified = kledger("runs", "--finding", "UNVERIFIED_TIME", cwd=folder).stdout
    assert claimed["correct"] == 0.5
    assert claimed["fastP"][1]["share"] == 0.5 or "sample_0" in unverified


@pytest.mark.slow
def test_folders_of_one_name_are_two_evaluations_unless_a_name_joins_them(folder):
    sample(folder / "a", 1, 1, 0, "")
    sample(folder / "b", 1, 2, 0, "")

    def evaluate(path, *options):
        return kledger("evaluate", path, *EVALUATE[2:], *options, cwd=folder)

    evaluate("a/run")
    assert "so this one is called b-run" in evaluate("b/run").stderr
    assert "are recorded and unchanged" in evaluate(folder / "a/../b/run").stderr
    evaluate("b/run", "--name", "run")
    assert [name for name, _ in recorded(folder)] == [
        "run/level1/1/0",
        "b-run/level1/2/0",
        "run/level1/2/0",
    ]


@pytest.mark.slow
def test_twenty_samples_interrupted_twice_are_each_recorded_once(folder):
    written(folder / "problems/level2/1_Cosine.py", problem("return x.cos()"))
    for index in range(10):
        sample(folder, 1, 2, index, candidate("return x.sin()") if index == 9 else "")
        sample(folder, 2, 1, index, "def (:")
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        options = {"cwd": folder, "stderr": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen([*COMMAND, *EVALUATE], **options) as running:
            next(line for line in running.stderr if line.startswith(b"4/"))
            os.killpg(running.pid, stop)
            assert running.wait() == status
        assert len(recorded(folder)) < 20
    done = kledger(*EVALUATE, "--results", "eval_results.json", cwd=folder)
    assert "are recorded and unchanged" in done.stderr
    assert Counter(Counter(name for name, _ in recorded(folder)).values()) == {1: 20}
    assert Counter(status for _, status in recorded(folder))["passed"] == 1
    assert len(json.loads((folder / "level2/eval_results.json").read_text())["1"]) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent --problems problems", "absent is not a folder"),
        ("problems --problems problems", "has no file with a name like level_1_problem_19"),
        ("run", "Add --problems DIR"),
        ("run --problems run", "has no level1 folder"),
        ("run --problems problems --name a/b", "Add --name NAME"),
        ("run --problems problems --results absent/out.json", "a folder that exists"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_before_a_ledger_is_made(folder, arguments, message):
    sample(folder, 1, 1, 0, "")
    done = kledger("evaluate", *arguments.split(), cwd=folder, check=False)
    assert done.returncode and message in done.stderr
    assert not (folder / "kledger.db").exists()


def test_no_file_that_is_meant_as_a_sample_is_dropped_without_a_word(folder):
    kept = sample(folder, 1, 1, 0, "")
    sample(folder, 1, "01", 0, "")
    written(folder / "run/level_1_problem_2_sample_0.py", "")
    (folder / "run/level_1_problem_2_sample_1_kernel.py").symlink_to("gone.py")
    for unrelated in ("level_1_problem_1_sample_0_prompt.txt", "generate.py"):
        written(folder / "run" / unrelated, "")
    found = read_folder(folder / "run", folder / "problems", None, eval_mode=False)
    assert [one.job.candidate.name for one in found.samples] == [kept.name]
    reasons = (f"{kept.name} has the same", "Give it a name like level_1_problem_19", "broken link")
    assert all(why in fault for why, fault in zip(reasons, found.faults, strict=True))


def test_examples_in_the_manual_run(tmp_path):
    printed = run_shell_blocks("docs/evaluating.md", tmp_path, {"CUDA_VISIBLE_DEVICES": ""})
    assert "problem_1_sample_0_kernel.py: incorrect_numerical" in printed
    assert "problem_2_sample_0_kernel.py: passed" in printed
    script = "".join(blocks("docs/evaluating.md", "python"))
    script += """
with Checker(timed=False, reward=faster_and_general) as checker:
    print("own:", checker.reward([f"Here:\\n```\\n{problem.read_text()}```", "No."], problem))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.startswith(b"False incorrect_numerical") and b"signed inputs" in done.stdout
    assert all(
        said in done.stdout for said in (b"used up its 2 s", b"[0.0, 0.0]", b"own: [0.2, 0.0]")
    )
