"""The package as others install it: from a wheel built from a git URL, outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest

from tests.docs_examples import blocks, run_shell
from tests.servers import running
from tests.shared_data import ROOT

SOURCES = ("app", "domain", "gpu_agent", "examples")
FILES = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore")
# On a busy machine, threads that wait for each other make a short call take milliseconds.
BRIEF = {"KLEDGER_WARMUP_SECONDS": 0, "OMP_NUM_THREADS": 1, "PYTHONPATH": ""}
AGENT_EXTRA = ("torch", "functorch", "numpy", "pynvml", "nvidia", "triton")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    pip("wheel", "--no-build-isolation", "--wheel-dir", folder / "dist", f"git+{folder.as_uri()}")
    (built,) = (folder / "dist").iterdir()
    return built


def pip(command, *args, python=sys.executable):
    line = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        command,
        "--no-deps",
        "--no-index",
        *args,
    ]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def installed(wheel, folder, without=()):
    """Its `kledger`. The dependencies are links to this environment's, to spare the download."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.suffix != ".pth" and not entry.name.startswith(
            ("kernelledger", "kledger", "__pycache__", *without)
        ):
            (packages / entry.name).symlink_to(entry)
    pip("install", wheel, python=folder / "bin" / "python")
    return folder / "bin" / "kledger"


@pytest.fixture(scope="module")
def program(wheel, tmp_path_factory):
    return installed(wheel, tmp_path_factory.mktemp("venv"))


@pytest.mark.slow
def test_demo_runs_from_the_wheel_and_serves_on(program, tmp_path):
    brief = BRIEF | {"KLEDGER_SAMPLE_BUDGET_SECONDS": 0.2}
    with running(
        "demo", "--port", 0, "--device", "cpu", program=[program], cwd=tmp_path, env=brief
    ) as demo:
        link = demo.line_with("signs you in", seconds=240).split()[-1]
        with httpx.Client(trust_env=False, follow_redirects=True, timeout=60) as browser:
            assert browser.get(link).status_code == 200
            viewer = browser.get(
                httpx.URL(link).join("/graphql"), params={"query": "{ viewer { name } }"}
            )
            assert viewer.json()["data"] == {"viewer": {"name": "local"}}
        demo.process.terminate()
        assert demo.process.wait(30) == 0
        assert "20 runs added" in demo.log
        assert "RerunCompleted  OTHER_HARDWARE" in demo.log
        assert demo.log.count("  RerunCompleted  ") == 4
        assert re.search(r"incorrect_numerical. Output 1 at \[\d+, \d+\] has .* seed \d+", demo.log)
        assert re.search(r'× slower, .* "Call torch.abs" and \w{7} "Go row by row', demo.log)


def test_readme_commands_work_from_the_wheel_in_an_empty_folder(program, tmp_path):
    (work := tmp_path / "work" / "examples" / "library").mkdir(parents=True)
    (work / "ops.py").write_text((ROOT / "examples/library/ops.py").read_text() + "# Mine.\n")
    brief = BRIEF | {"KLEDGER_SAMPLE_BUDGET_SECONDS": 0}
    script = f'PATH="{program.parent}:$PATH"\n' + "".join(blocks("README.md", "sh"))
    printed = run_shell(script, tmp_path / "work", brief | {"CUDA_VISIBLE_DEVICES": ""})
    for said in (
        *("problem_1_sample_0_kernel.py: incorrect_numerical", "2 of 2 workloads were measured"),
        *("5 runs added", "29.4 ms ±0.08, mean of 100", "OTHER_HARDWARE", "Added attestation"),
    ):
        assert said in printed
    assert (work / "ops.py").read_text().endswith("# Mine.\n")


def test_without_the_agent_extra_the_server_works_and_measuring_says_what_to_install(
    wheel, tmp_path
):
    program = installed(wheel, tmp_path / "venv", without=AGENT_EXTRA)
    with running("serve", "--port", 0, program=[program], cwd=tmp_path) as server:
        url = json.loads(server.line_with('"serving"'))["url"]
        assert "kledger import" in httpx.get(url, trust_env=False, timeout=60).text
    module = ROOT / "gpu_agent" / "kledger_agent" / "problems" / "demo.py"
    for command in (["demo", "--exit", "--port", "0"], ["agent"], ["measure", module]):
        done = subprocess.run([program, *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert "[agent]" in done.stderr
