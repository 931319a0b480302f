"""Each built-in module is the problem that it stands in for."""

import runpy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kledger_agent.measuring import builtin_path
from kledger_domain.bundles import parse_bundle
from kledger_domain.digests import digest_bytes
from kledger_domain.kernelbench.builtin import SAMPLE_PROBLEMS
from kledger_domain.limits import Limits
from kledger_domain.verification.rules.common import workload_mismatch
from kledger_domain.verification.samples import Executed
from tests.shared_data import kernelbench_dir


def described(tensor):
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.made.append((operator, tree_map_only(torch.Tensor, described, (args, kwargs))))
        return operator(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, two threads take a minute over a recurrent layer."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


def aten_calls(path, where):
    """To draw the inputs, build the model and call it once."""
    module = runpy.run_path(str(path))
    with torch.device(where), torch.inference_mode(), Calls() as calls:
        inputs = module["get_inputs"]()
        output = module["Model"](*module["get_init_inputs"]())(*inputs)
    return calls.made, described(output)


@pytest.mark.parametrize("name", SAMPLE_PROBLEMS)
def test_builtin_issues_the_same_aten_calls_on_the_same_shapes_as_the_original(name):
    sample = SAMPLE_PROBLEMS[name]
    original = kernelbench_dir() / f"KernelBench/level{sample.level}" / sample.module.file_name
    assert digest_bytes(original.read_bytes()) == sample.module.digest
    # Meta tensors hold no memory, but take a recurrent layer through Python, step by step.
    where = "cpu" if name in ("lstm", "gru") else "meta"
    assert aten_calls(builtin_path(name), where) == aten_calls(original, where)


@pytest.mark.parametrize("name", SAMPLE_PROBLEMS)
def test_builtin_runs_the_workload_of_its_sample_claims(name):
    module = runpy.run_path(str(builtin_path(name)))
    with torch.device("meta"):
        inputs = module["get_inputs"]()
    assert {tensor.dtype for tensor in inputs} == {torch.float32}
    ran = {
        "reference": digest_bytes(b""),
        "interface": "torch_eager",
        "inputs": [{"shape": list(tensor.shape), "dtype": "fp32"} for tensor in inputs],
        "constants": {key: value for key, value in module.items() if type(value) in (int, float)},
    }
    for claim in SAMPLE_PROBLEMS[name].bundles().values():
        assert (
            workload_mismatch(parse_bundle(claim, Limits()), Executed.model_validate(ran)) is None
        )
