"""The examples for Slurm and Kubernetes."""

import os
import sysconfig

import kubernetes_validate
import pytest
import typer
from ruamel.yaml import YAML

from kledger import Client
from kledger.cli import app
from tests import slurm
from tests.claims import claim, module
from tests.commands import eventually, kledger_json
from tests.runners import new_token
from tests.servers import served
from tests.shared_data import ROOT

EXAMPLES = ROOT / "examples" / "clusters"
BRIEF = {"KLEDGER_WARMUP_SECONDS": 0, "KLEDGER_SAMPLE_BUDGET_SECONDS": 0.2, "OMP_NUM_THREADS": 1}


def test_the_cron_job_fits_kubernetes_schema_and_the_agents_options():
    volume, job = YAML(typ="safe").load_all(EXAMPLES / "agent-cronjob.yaml")
    for resource in (volume, job):
        assert kubernetes_validate.validate(resource, "1.33", strict=True) == "1.33"
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert f"--tag {container['image']} " in (ROOT / "Dockerfile").read_text()
    name, *options = container["args"]
    assert typer.main.get_command(app).commands[name].make_context(name, options).params["drain"]
    container["volumeMount"] = container.pop("volumeMounts")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job, "1.33", strict=True)


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="LONG_TESTS is not set")
@pytest.mark.skipif(not slurm.installed(), reason="Slurm and MUNGE are not installed")
@pytest.mark.timeout(0)
def test_a_job_array_shares_a_sweep_and_a_cancelled_task_returns_its_rerun(tmp_path):
    db, token, folder = tmp_path / "ledger.db", tmp_path / "gpu-1.token", tmp_path / "slurm"
    with Client(db) as operator, served(db) as server, slurm.one_node(folder) as command:
        token.write_text(new_token(operator, "gpu-1", "RUNNER") + "\n")
        path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
        env = BRIEF | {"KLEDGER_URL": server.url, "PATH": path}

        def submit(tasks):
            script = (EXAMPLES / "agent.sbatch", token, "--device", "cpu")
            return command("sbatch", "--parsable", f"--array={tasks}", *script, env=env).strip()

        def logs_at_the_end(job):
            eventually(lambda: not command("squeue", "--noheader"), 600)
            assert set(command("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").split()) <= {
                "COMPLETED",
                "CANCELLED",
            }
            return [log.read_text() for log in folder.glob(f"kledger-agent-{job}-*.log")]

        operator.ingest([claim(f"claim-{n}") for n in range(4)], approve=True)
        sweep = kledger_json("rerun", "--hardware", "H100", "--any-hardware", "--db", db)
        shares = [log.count("Measuring") for log in logs_at_the_end(submit("1-2"))]
        assert (len(shares), sum(shares), all(shares)) == (2, 4, True)
        assert [operator.rerun(rerun["id"]).verdict for rerun in sweep] == ["OTHER_HARDWARE"] * 4

        started = module("open('started', 'w').close(); time.sleep(1000)")
        operator.ingest([claim("endless", source=started)], approve=True)
        endless = operator.request_rerun("endless", any_hardware=True).id
        env["TMPDIR"] = scratch = tmp_path / "scratch"
        scratch.mkdir()
        job = submit("1")
        eventually(lambda: list(scratch.rglob("started")), 300)
        command("scancel", job)
        (log,) = logs_at_the_end(job)
        assert operator.rerun(endless).state == "QUEUED", log
        assert "gpu-1 was stopped." in operator.rerun(endless).reasons, log
