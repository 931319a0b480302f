"""Small problems and candidates, and a short way to measure them."""

import os
from dataclasses import fields
from functools import cache
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest

from kledger_agent.measuring import Host, Job, SourceFile, measure, probe
from kledger_domain.bundles import parse_bundle
from kledger_domain.conditions import Conditions
from kledger_domain.limits import Limits
from kledger_domain.verification.methods import facts_about
from kledger_domain.verification.plan import plan_rerun
from kledger_domain.verification.rules import judge_result
from kledger_domain.verification.verdicts import Lease

_IMPORTS = "import gc, os, sys, threading, time\nimport torch\nfrom torch import nn\n"
ITSELF = "from kledger_reference import Model as ModelNew"


def _class(name, forward, init, arguments):
    return (
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"{indent(dedent(init), ' ' * 8)}\n    def forward(self, {arguments}):\n"
        f"{indent(dedent(forward), ' ' * 8)}\n"
    )


def problem(forward, inputs="torch.rand(64, 256)", *, init="", top="", arguments="x"):
    return (
        f"{_IMPORTS}{dedent(top)}\n{_class('Model', forward, init, arguments)}\n"
        f"def get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return []\n"
    )


def candidate(forward, *, init="", top="", arguments="x"):
    return f"{_IMPORTS}{dedent(top)}\n{_class('ModelNew', forward, init, arguments)}"


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@cache
def device(name="cpu"):
    return probe(name)


def _source(module):
    if isinstance(module, str):
        return SourceFile(module.encode())
    return module and SourceFile(module.read_bytes(), module)


def job_options(**options):
    """A job's fields, from those and from the fields of its conditions."""
    conditions = {f.name: options.pop(f.name) for f in fields(Conditions) if f.name in options}
    return options | {"conditions": Conditions(**conditions)}


def measured(reference, kernel=None, *, on="cpu", hidden=(), cancel=None, **options):
    """Each module is its text or its path. One process, unless the options say otherwise."""
    job = Job(_source(reference), _source(kernel), **job_options(**{"processes": 1} | options))
    return measure(job, Host(device(on), hidden, cancel))


@pytest.fixture(autouse=True)
def brief_measurements(monkeypatch):
    monkeypatch.setenv("KLEDGER_WARMUP_SECONDS", "0")
    monkeypatch.setenv("KLEDGER_SAMPLE_BUDGET_SECONDS", "0.1")
    # On a busy machine, threads that wait for each other make a short call take milliseconds.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # By which a test finds the processes that it started.
    monkeypatch.setenv("LC_TEST_MARK", str(os.getpid()))


def planned(claim):
    """The plan of an agent that is sent all the files which the claim carries."""
    held = {file.digest: SimpleNamespace(approved=True) for file in claim.artifacts}
    return plan_rerun(claim, held, retracted=False)


def judged(claim, document, on):
    """The judgement of a rerun's result, as the server reaches it."""
    result, plan = parse_bundle(document, Limits()), planned(claim)
    lease = Lease("1", "runner", "owner", on.hardware.document(), on.uuid, plan.builtin, plan)
    return judge_result(claim, (), result, lease, 0.1, facts_about(claim, result)).judgement
