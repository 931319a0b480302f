"""As much of `make gpu-check` as a CPU can show."""

import os
import subprocess
import sys

import pytest

from benchmarks.gpu_check import modal_claims, rerun_checks
from tests.shared_data import ROOT


def test_without_a_card_it_refuses_and_claims_nothing():
    command = [sys.executable, "-m", "benchmarks.gpu_check"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("gpu-check needs a GPU, and checked nothing.")


@pytest.mark.slow
def test_modal_claim_goes_through_server_and_agent_to_a_verdict():
    claims = {
        bundle["run"]["spec"]["sourceNative"]["externalId"]: bundle for bundle in modal_claims()
    }
    assert len(claims) == 10
    name = "H100_Modal/torch/level1/40_LayerNorm.py"
    (check,) = rerun_checks([claims[name]], "cpu")
    assert check.met
    assert check.text.startswith(f"{name}: OTHER_HARDWARE. ")
    assert "built-in layernorm" in check.text
