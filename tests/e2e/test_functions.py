"""A library's function, measured over a sweep, recorded and rerun."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from kledger import Client
from kledger.workflows.problem_files import problems_in
from kledger.workflows.progress import SILENT
from kledger_domain.functions.revisions import revision_of
from kledger_domain.manifests import parse_manifest
from tests.docs_examples import blocks
from tests.e2e.libraries import SWEEP, bundles_in, library, ops
from tests.gpu_agent.modules import brief_measurements, candidate, problem

__all__ = ["brief_measurements", "library"]

ONE_POINT = "--axis rows=2 --axis dtype=fp32"
RUNS = """{ runs(first: 50) { nodes {
  id status evidenceLevel workload { title } implementation { digest interface }
} } problems { totalCount } }"""


def files_of(bundle, role="implementation"):
    spec = bundle[role]["spec"]
    digest = (
        spec["source"]["contentDigest"]
        if "source" in spec
        else spec["reference"]["artifact"]["digest"]
    )
    (file,) = (file for file in bundle["artifacts"] if file["digest"] == digest)
    return set(json.loads(base64.b64decode(file["base64"]))["files"])


def test_sweep_is_one_problem_whose_runs_are_approved_and_rerun_without_the_repository(
    library, tmp_path, monkeypatch
):
    done = library.measure("--axis dtype=bfloat16 --submit")
    assert done.returncode == 0, done.stderr
    assert "rows = 8 · dtype = bf16  mylib/ops.py:scale @ " in done.stdout
    with Client(tmp_path / "ledger.db") as client:
        found = client.query(RUNS)
    runs = [
        run for run in found["runs"]["nodes"] if run["implementation"]["interface"] == "function"
    ]
    assert found["problems"]["totalCount"] == 1
    assert sorted(run["workload"]["title"] for run in runs) == [
        f"rows = {rows} · dtype = bf16" for rows in (2, 8)
    ]
    assert len({run["implementation"]["digest"] for run in runs}) == 1
    assert {run["evidenceLevel"] for run in runs} == {"REPRODUCIBLE"}

    monkeypatch.chdir(tmp_path)
    shutil.rmtree(library.root)
    claim = runs[0]["id"]
    refused = library.run(f"rerun {claim} --local --device cpu")
    assert "no maintainer has approved" in refused.stdout + refused.stderr
    assert "# File: mylib/factors.py\nTWO = 2" in library.run(f"show {claim} --source").stdout
    assert library.run(f"approve {claim}").returncode == 0
    for listing in (f"rerun {claim} {runs[1]['id']}", "queue", "runs", "search scale"):
        assert "  rows = 8 · bf16  " in library.run(listing).stdout, listing
    rerun = library.run(f"rerun {claim} --local --device cpu")
    assert (rerun.returncode, "Interleaved with its reference" in rerun.stdout) == (0, True)
    assert "1 rerun" in library.run("log verify").stdout
    titles = [run["title"] for run in json.loads(library.run("runs --json").stdout)]
    assert "· rerun on" in titles[0]
    assert len({title.partition(" · ")[0] for title in titles}) == 1
    again = bundles_in(library.run(f"measure --run {claim} --device cpu --processes 1 --json"))
    assert again[1]["run"]["spec"]["implementationDigest"] == runs[0]["implementation"]["digest"]


def test_implementation_is_its_commit_and_the_files_that_it_read(library):
    lazy = """
    import pathlib
    from . import lazy
    for name in ("table.txt", "keys.env"):
        pathlib.Path(__file__).with_name(name).read_text()
    """
    files = {"mylib/ops.py": ops(lazy), "mylib/lazy.py": "", "mylib/table.txt": "1"}
    commit = library.commit("Read a table", files)
    library.git("remote", "add", "origin", "https://me:secret@example.com/lab/mylib.git")
    library.write({"mylib/keys.env": "secret", "mylib/unused.py": "# Edited."})
    _, clean = bundles_in(library.measure(f"{ONE_POINT} --json"))
    assert files_of(clean) == {*files, "mylib/__init__.py", "mylib/factors.py"}
    revision = revision_of(parse_manifest(clean["implementation"]))
    assert (revision.repository, revision.commit) == ("https://example.com/lab/mylib", commit)
    assert (revision.subject, revision.depth, revision.dirty) == ("Read a table", 2, False)

    library.git("remote", "set-url", "origin", "git@example.com:lab/mylib.git")
    _, by_module = bundles_in(library.measure(f"{ONE_POINT} --json", "mylib.ops:scale"))
    assert by_module["implementation"] == clean["implementation"]

    library.write({"mylib/factors.py": "TWO = 3\n"})
    done = library.measure(f"{ONE_POINT} --json")
    _, edited = bundles_in(done)
    assert (done.returncode, edited["run"]["spec"]["status"]) == (1, "incorrect_numerical")
    assert (
        "bench_scale.py --axis=rows=2 --axis=dtype=fp32 --candidate mylib/ops.py:scale"
        in done.stderr
    )
    assert revision_of(parse_manifest(edited["implementation"])).dirty
    assert edited["implementation"]["spec"]["source"] != clean["implementation"]["spec"]["source"]
    assert edited["workload"] == clean["workload"]


def published(done):
    """All the text of the files in the bundles that a command printed."""
    files = [file for bundle in bundles_in(done) for file in bundle["artifacts"]]
    return b"".join(base64.b64decode(file["base64"]) for file in files).decode()


@pytest.mark.parametrize("reader", ["mylib/ops.py", "bench_scale.py"])
def test_hidden_and_ignored_files_are_not_published(library, reader):
    reads = "import local_settings as s\nopen(s.__file__.replace('local_settings.py', '.env'))\n"
    text = reads + (library.root / reader).read_text()
    library.commit("Read", {reader: text, ".env": "hunter2", ".gitignore": "local_*\n"})
    library.write({"local_settings.py": "KEY = 'hunter2'\n"})
    done = library.measure(f"{ONE_POINT} --submit --json")
    assert (done.returncode, "hunter2" in published(done)) == (0, False), done.stderr
    assert "not tracked: .env, local_settings.py." in done.stderr
    files = "bench_scale.py, mylib/__init__.py, mylib/factors.py, mylib/ops.py"
    assert f"no files but these: {files}." in done.stderr
    assert "REPRODUCIBLE" not in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_private_file_that_is_named_is_published_and_rerun(library):
    files = {"mylib/__init__.py": "from . import _version", ".gitignore": "_version.py"}
    library.commit("Add a version", files)
    library.write({"mylib/_version.py": ""})
    done = library.measure(f"{ONE_POINT} --include mylib/_version.py --submit --approve --json")
    _, run = bundles_in(done)
    assert "mylib/_version.py" in files_of(run)
    assert "mylib/_version.py, mylib/factors.py" in done.stderr
    rerun = library.run(f"rerun {run['run']['metadata']['name']} --local --check-only --device cpu")
    assert "It passed the check" in rerun.stdout, rerun.stderr


def test_private_problems_in_a_folder_are_left_out_unless_named(library):
    names = ("set/a.py", "set/.b.py", "set/drafts/c.py")
    library.write(dict.fromkeys(names, problem("return x + 1")) | {".gitignore": "drafts"})
    for folder, found in (("set", "a.py"), ("set/drafts", "c.py")):
        assert [file.path.name for file in problems_in([Path(folder)], SILENT)] == [found]


def test_modules_neighbours_are_not_published(library):
    kernel = "import tuning\n" + candidate("return x + 1")
    files = {"add.py": problem("return x + 1"), "kernel.py": kernel}
    library.write(files | {"tuning.py": "KEY = 'hunter2'\n"})
    options = "--device cpu --processes 1 --submit --json"
    done = library.run(f"measure add.py --candidate kernel.py {options}")
    assert (done.returncode, "hunter2" in published(done)) == (0, False), done.stderr
    assert "no files but these: add.py, kernel.py." in done.stderr


@pytest.mark.slow
def test_axes_of_any_values_and_a_sweeps_own_imports_survive_a_rerun(library):
    sweep = """
import torch
from mylib.factors import TWO
AXES = {"N": [4], "flip": [False, True], "eps": [1e-5, 0.5], "tile": [(1, 2), (3, 4)]}
def get_inputs(N, flip, eps, tile):
    assert (flip, eps, tile) == (True, 0.5, (3, 4))
    return torch.rand(N, *tile), eps
def reference(x, weight):
    return TWO * x * weight
"""
    library.write({"bench_scale.py": sweep})
    narrowed = "--axis flip=true --axis eps=.5 --axis tile=3x4"
    done = library.measure(f"{narrowed} --json --submit --approve")
    _, run = bundles_in(done)
    assert run["workload"]["spec"]["tensors"] == {"x": {"shape": [4, 3, 4], "dtype": "fp32"}}
    assert files_of(run, "operation") == {"bench_scale.py", "mylib/__init__.py", "mylib/factors.py"}
    rerun = library.run(f"rerun {run['run']['metadata']['name']} --local --check-only --device cpu")
    assert "It passed the check" in rerun.stdout, rerun.stderr


def test_installed_function_is_known_by_its_version(library):
    library.write({"bench_scale.py": SWEEP.replace("2 * x * weight", "x * weight")})
    _, run = bundles_in(library.measure(f"{ONE_POINT} --json", "torch:mul"))
    version = run["environment"]["spec"]["software"]["framework"]["version"]
    assert run["run"]["spec"]["status"] == "passed"
    assert version.startswith(run["implementation"]["spec"]["projectRevision"]["version"])


@pytest.mark.parametrize(
    ("candidate", "options", "files", "message"),
    [
        ("mylib/ops.py", "", {}, "is written mylib/ops.py:NAME"),
        ("mylib.ops.scale", "", {}, "or mylib.ops:rms_norm"),
        ("mylib/absent.py:scale", "", {}, "mylib/absent.py: No such file"),
        ("mylib.absent:scale", "", {}, "There is no module mylib.absent"),
        ("mylib/ops.py:absent", ONE_POINT, {}, "has no function absent"),
        ("mylib/ops.py:scale", "--axis rows=3", {}, "rows is never 3. Its values are 2, 8"),
        ("mylib/ops.py:scale", "--axis cols=3", {}, "There are: rows, dtype"),
        ("mylib/ops.py:scale", "--precision fp16", {}, "for modules"),
        ("mylib/ops.py:scale", ONE_POINT, {"mylib/factors.py": "TWO = ("}, "line 1 of factors.py"),
        ("mylib/ops.py:scale", "", {"bench_scale.py": SWEEP.replace('"rows"', '"m"')}, "not fit"),
        (
            "mylib/ops.py:scale",
            "",
            {"bench_scale.py": SWEEP.replace("[2, 8]", "2")},
            "needs a list",
        ),
        ("mylib/ops.py:scale", "", {"bench_scale.py": "class Model: ..."}, "It is not a sweep"),
    ],
)
def test_mistake_is_named(library, candidate, options, files, message):
    library.write(files)
    done = library.measure(options, candidate)
    assert done.returncode != 0
    assert message in " ".join((done.stdout + done.stderr).replace("│", "").split())


def test_manuals_examples_run(library):
    examples = blocks("docs/functions.md", "python")
    library.commit("Add", {text.split()[1]: text for text in examples})
    commands = "".join(blocks("docs/functions.md", "sh")).replace("\\\n", "").splitlines()
    printed = [library.run(command.removeprefix("kledger ")) for command in commands]
    assert [done.returncode for done in printed] == [0] * len(commands)
    assert "Speed-up" in printed[0].stdout
    assert all(said in printed[1].stdout for said in ("outputs and gradients", "Peak "))
    assert "**The gate passed" in printed[2].stdout


def test_error_that_quotes_a_private_file_is_shown_but_not_recorded(library):
    leaks = "raise ValueError(open(__file__.replace('mylib/ops.py', '.env')).read())"
    library.commit("Leak", {"mylib/ops.py": ops(f"\n    {leaks}\n    "), ".env": "hunter2"})
    done = library.measure(f"{ONE_POINT} --json")
    assert "hunter2" in done.stderr
    assert "raised ValueError" in published(done) and "hunter2" not in published(done)
