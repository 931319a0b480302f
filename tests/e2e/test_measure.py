"""`kledger measure`, as a user runs it."""

import json
import re

import pytest

from kledger import Client
from tests.asking import run_of
from tests.commands import kledger
from tests.docs_examples import run_shell_blocks
from tests.gpu_agent.modules import brief_measurements, candidate, problem, written
from tests.gpu_agent.schemas import assert_fits_schemas
from tests.servers import served

__all__ = ["brief_measurements"]

ADD_ONE = problem("return x + 1")
RUN = """query($ref: String!) {
  run(ref: $ref) { status evidenceLevel contradicted unrankedReasons }
}"""


@pytest.fixture
def measure(tmp_path):
    """Runs the command on the CPU, in a folder that holds the given modules."""

    def run(arguments, modules=(), processes=1):
        for name, text in dict(modules).items():
            written(tmp_path / name, text)
        given = ["--device", "cpu", "--processes", str(processes), *arguments.split()]
        return kledger("measure", *given, cwd=tmp_path, check=False)

    return run


def bundles_in(done):
    bundles = [json.loads(line) for line in done.stdout.splitlines()]
    for bundle in bundles:
        assert_fits_schemas(bundle)
    return bundles


def statuses(bundles):
    return [bundle["run"]["spec"]["status"] for bundle in bundles]


def recorded(done):
    return re.findall(r"^Recorded \S+ as (\w+): (\w+), (\w+)\.$", done.stderr, re.MULTILINE)


def test_report_gives_figures_and_conditions_and_needs_no_ledger(measure, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    linear = problem("print('noise'); return self.layer(x)", init="self.layer = nn.Linear(256, 8)")
    done = measure("[red]m.py --device auto --precision bf16 --tf32 off", {"[red]m.py": linear}, 2)
    assert done.returncode == 0, done.stderr
    assert "(cpu), as there is no CUDA device." in done.stderr
    for line in (
        r"\[red\]m\.py · .*",
        r"  Inputs +bf16 \[64, 256\]",
        r"  Conditions CPU timer; TF32 off for matmul, off for cuDNN; .*",
        r"  Median +.* \(95% interval .* to .*\)",
        r"  Mean +.* samples in 2 processes",
        r"  Histogram .*\|.*█.*\|.*",
        r"  Memory +.*B/s of inputs, weights and outputs",
        r"  Arithmetic .*FLOP/s of matrix products and convolutions",
    ):
        assert re.search(f"^{line}$", done.stdout, re.MULTILINE), done.stdout
    assert "noise" not in done.stdout + done.stderr
    assert not list(tmp_path.glob("kledger.db*"))


def test_folder_gives_a_bundle_a_problem_failures_too_and_import_reads_them(measure, tmp_path):
    modules = {
        "set/10_broken.py": ADD_ONE + "def (:",
        "set/2_alone.py": ADD_ONE,
        "set/3_with_neighbour.py": problem("return x", "torch.rand(N)", top="from app import N"),
        "set/app.py": "N = 5",
    }
    done = measure("set --json", modules)
    assert done.returncode == 1
    bundles = bundles_in(done)
    assert statuses(bundles) == ["passed", "passed", "compile_error"]
    assert "10_broken.py: Failed: compile_error: The reference has a syntax error" in done.stderr
    assert "3_with_neighbour.py: Caution: It needs app from beside it" in done.stderr
    assert "2 of 3 problems were measured." in done.stderr

    imported = kledger("import", "-", "--json", cwd=tmp_path, stdin=done.stdout)
    assert json.loads(imported.stdout)["added"] == 3
    with Client(tmp_path / "kledger.db") as client:
        runs = [client.query(RUN, {"ref": b["run"]["metadata"]["name"]})["run"] for b in bundles]
    # The ledger does not hold all the source of a module that needs its neighbour.
    assert [run["evidenceLevel"] for run in runs] == ["REPRODUCIBLE", "REPORTED", "REPORTED"]


@pytest.mark.slow
def test_what_is_recorded_as_compiled_was_compiled(measure, monkeypatch):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    module = problem("assert torch.compiler.is_compiling(); return x")
    (bundle,) = bundles_in(measure("m.py --compile --json", {"m.py": module}))
    assert statuses([bundle]) == ["passed"]
    assert bundle["implementation"]["spec"]["callable"]["interface"] == "torch_compile_inductor"


def test_candidate_that_passes_exits_0_with_its_speed_up_and_an_interval(measure):
    modules = {"m.py": problem("time.sleep(0.05); return x + 1"), "k.py": candidate("return 1 + x")}
    done = measure("m.py --candidate k.py", modules, processes=2)
    assert done.returncode == 0, done.stdout
    assert "passed at 0.0001, scaled: whole outputs for 11 seeds" in done.stdout
    assert "  Trials     passed own, signed, large, small, uneven" in done.stdout
    assert "  Weights    its own\n" in done.stdout
    found = re.search(r"Speed-up (\S+)× \(95% interval (\S+)× to (\S+)×\)", done.stdout)
    speedup, low, high = map(float, found.groups())
    assert low * 0.99 <= speedup <= high * 1.01
    assert speedup > 2


def test_wrong_candidate_exits_1_and_has_no_time_but_its_reference_has(measure):
    done = measure("m.py --candidate k.py --json", {"m.py": ADD_ONE, "k.py": candidate("return x")})
    assert done.returncode == 1
    bundles = bundles_in(done)
    assert statuses(bundles) == ["passed", "incorrect_numerical"]
    assert ["timing" in bundle["run"]["spec"] for bundle in bundles] == [True, False]
    assert "k.py: Failed: incorrect_numerical: Output 1 at [" in done.stderr


def test_options_of_the_check_are_refused_where_they_cannot_apply(measure):
    modules = {"m.py": ADD_ONE, "k.py": candidate("return 1 + x")}
    on_a_cpu = measure("m.py --candidate k.py --sanitize", modules)
    assert on_a_cpu.returncode == 2 and "compute-sanitizer" in on_a_cpu.stderr
    alone = measure("m.py --strict")
    assert alone.returncode == 2 and "check of a candidate" in alone.stderr


def test_several_candidates_share_a_reference_and_a_miss_has_its_command(measure, tmp_path):
    drop = "self.drop = nn.Dropout(0.5)"
    modules = {"m.py": problem("return self.drop(x).relu()", init=drop)}
    modules |= {"wrong.py": candidate("return x + 0"), "right.py": problem("return x.clamp(min=0)")}
    done = measure(
        "m.py --candidate wrong.py --candidate right.py --eval --strict --submit", modules
    )
    assert done.returncode == 1
    (_, *_), (wrong, status, _), (_, *right) = recorded(done)
    assert (status, right) == ("incorrect_numerical", ["passed", "REPRODUCIBLE"])
    assert done.stdout.count("Speed-up") == 1
    failure, command = re.search(r"(  Failed .*)\n  Repeat +kledger (.*)", done.stdout).groups()
    assert "the signed inputs" in failure and " --strict " in command
    assert failure in kledger(*command.split(), "--processes", 1, cwd=tmp_path, check=False).stdout
    with Client(tmp_path / "kledger.db") as client:
        run = run_of(client, wrong, "findings { code } protocol { title }")
    assert run["findings"] == [{"code": "FAILED_CHECK"}]
    assert "eval mode" in run["protocol"]["title"]


def test_weak_problem_is_named_and_its_candidate_has_no_speed_up_rate_or_rank(measure, tmp_path):
    zeros = candidate("return self.kept", init="self.kept = torch.zeros(64, 64)")
    modules = {"m.py": problem("return (x @ x.T).neg().relu() * 0"), "k.py": zeros}
    assert "  Weak       WEAK_PROBLEM" in measure("m.py", modules).stdout
    done = measure("m.py --candidate k.py --submit")
    ours = done.stdout.partition("k.py · candidate")[2]
    assert "No speed-up is given" in ours and "FLOP" not in ours
    with Client(tmp_path / "kledger.db") as client:
        run = run_of(client, recorded(done)[1][0], "rank speedupOverEager findings { code }")
    assert (run["rank"], run["speedupOverEager"]) == (None, None)
    assert {"code": "WEAK_PROBLEM"} in run["findings"]


def test_submitted_candidate_needs_approval_and_can_end_incorrect(measure, tmp_path, monkeypatch):
    kernel = candidate("return x + 1 + ('TORCH_TEST_FAULT' in os.environ)")
    done = measure("m.py --candidate k.py --submit", {"m.py": ADD_ONE, "k.py": kernel})
    assert done.returncode == 0, done.stderr
    (_, *reference), (ref, *ours) = recorded(done)
    assert reference == ours == ["passed", "REPRODUCIBLE"]

    monkeypatch.setenv("TORCH_TEST_FAULT", "wrong")
    rerun = ("rerun", ref, "--local", "--device", "cpu")
    refused = kledger(*rerun, cwd=tmp_path, check=False)
    assert refused.returncode == 1
    assert "kledger approve" in refused.stderr
    kledger("approve", ref, cwd=tmp_path)
    assert "INCORRECT" in kledger(*rerun, cwd=tmp_path, check=False).stdout
    with Client(tmp_path / "kledger.db") as client:
        run = client.query(RUN, {"ref": ref})["run"]
    assert (run["evidenceLevel"], run["contradicted"]) == ("REPRODUCIBLE", True)
    assert run["unrankedReasons"]


@pytest.mark.slow
def test_server_refuses_a_token_before_anything_is_measured(measure, tmp_path):
    db, modules = tmp_path / "team.db", {"m.py": ADD_ONE}
    token = kledger("token", "create", "lab-a", "--role", "contributor", "--db", db).stdout.strip()
    with served(db) as server:
        submit = f"m.py --submit --json --url {server.url}"
        for arguments in (submit, f"{submit} --token={token} --approve"):
            refused = measure(arguments, modules)
            assert (refused.returncode, refused.stdout) == (1, "")
            assert "token" in refused.stderr
        done = measure(f"{submit} --token={token}")
    assert statuses(bundles_in(done)) == ["passed"]
    assert [level for _, _, level in recorded(done)] == ["REPRODUCIBLE"]


def test_examples_in_the_manual_run(tmp_path):
    printed = run_shell_blocks("docs/measuring.md", tmp_path, {"CUDA_VISIBLE_DEVICES": ""})
    assert re.search(r"^Recorded broadcast\.py as \w+: passed, REPRODUCIBLE\.$", printed, re.M)
    assert "2 QUEUED" in printed
    assert float(re.search(r"(\S+)× the base's speed \(95% interval", printed)[1]) > 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("m.py --device cuda", 1, "CUDA is not available"),
        ("m.py --device tpu", 1, "is not a device"),
        ("absent.py", 1, "absent.py: No such file"),
        ("m.py m.py --candidate m.py", 2, "one problem"),
        ("m.py --approve", 2, "--submit"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_measured(
    arguments, status, message, measure, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = measure(arguments, {"m.py": ADD_ONE})
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
