"""A paper's claims, from its release to a checked score."""

import json

import pytest

from tests.commands import kledger, kledger_json
from tests.gpu_agent.modules import brief_measurements, candidate, problem, written

__all__ = ["brief_measurements"]

DROP = "self.drop = nn.Dropout(0.5)"
KERNELS = [
    (problem("return self.drop(x) + 1", init=DROP), candidate("return x + 1"), 2.0),
    (problem("return x + 2"), candidate("return x"), 50.0),
    (problem("return x * 0"), candidate("return torch.zeros_like(x)"), 90.0),
    (problem("return x + 3"), candidate("return x.cuda() + 3"), 8.0),
    (problem("return x + 4"), "None", 5.0),
]


@pytest.mark.slow
def test_check_without_times_flags_what_it_saw_and_confirms_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    rows = (
        {"level_id": 4, "task_id": n, "ref_code": ref, "custom_code": code, "score_default": score}
        for n, (ref, code, score) in enumerate(KERNELS, 1)
    )
    written(tmp_path / "h100.json", "\n".join(map(json.dumps, rows)))
    card = ("--card", "NVIDIA H100 80GB HBM3")
    kledger("import", "h100.json", *card, "--name", "paper", "--approve", cwd=tmp_path)
    sweep = ("rerun", "--evaluation", "paper", "--local", "--any-hardware")
    checked = kledger(*sweep, "--check-only", cwd=tmp_path).stdout.splitlines()[-1]
    assert set(checked.split(", ")) == {
        f"1 {outcome}"
        for outcome in (
            "passed with NO_OWN_KERNEL",
            "FAILED_CHECK",
            "WEAK_PROBLEM NO_OWN_KERNEL",
            "not checked",
        )
    }

    (failed,) = kledger_json("runs", "--finding", "FAILED_CHECK", cwd=tmp_path)
    findings = kledger_json("show", failed["id"], cwd=tmp_path)["findings"]
    (message,) = (found["message"] for found in findings if found["code"] == "FAILED_CHECK")
    repeated = kledger(*message.partition("it: kledger ")[2].split(), cwd=tmp_path, check=False)
    assert (
        message.partition("incorrect_numerical: ")[2].partition(" That was")[0] in repeated.stdout
    )

    timed = kledger_json(*sweep, cwd=tmp_path, check=False)
    assert [(r["checkOnly"], len(r["observedSpeedups"])) for r in timed] == [
        *((False, 3), (False, 0), (False, 0), (False, 0))
    ]
    kledger("log", "verify", cwd=tmp_path)
