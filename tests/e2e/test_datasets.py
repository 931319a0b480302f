"""Datasets measured from their folders, and their claims rerun, on the CPU."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from kledger import Client
from kledger_agent.harness.sources.dataset import Dataset
from kledger_agent.measuring import probe
from tests.datasets import definition, solution, stored, trace, workload, write_dataset
from tests.e2e.libraries import bundles_in, library
from tests.gpu_agent.modules import brief_measurements
from tests.shared_data import data_path

__all__ = ["brief_measurements", "library"]

HERE = "--device cpu --processes 1"
RERUNS = "{ reruns { nodes { state verdict reasons run { title } } } }"


def outcomes(done):
    return [
        (bundle["implementation"]["metadata"]["title"], bundle["run"]["spec"]["status"])
        for bundle in bundles_in(done)
    ]


def query(library, text):
    with Client(library.root.parent / "ledger.db") as client:
        return client.query(text)


def test_sols_pytorch_example_is_measured_and_rerun_to_a_verdict(library):
    shutil.copytree(
        data_path("sol-execbench/pytorch/gemma3_swiglu"), "sol", copy_function=shutil.copyfile
    )
    # At its own sizes, one call takes seconds.
    file = library.root / "sol/definition.json"
    file.write_text(file.read_text().replace(": 3072", ": 32").replace(": 24576", ": 64"))
    done = library.run(f"measure sol --axis batch_size=1 {HERE} --submit --approve --json")
    assert outcomes(done) == [("Reference", "passed"), ("gemma3_swiglu_python", "passed")]
    claim = bundles_in(done)[1]
    assert claim["workload"]["spec"]["axes"] == {"batch_size": 1, "seq_len": 128}
    assert claim["workload"]["spec"]["tensors"]["up_proj"]["data"] == {"generator": "fan_in"}
    rerun = library.run(f"rerun {claim['run']['metadata']['name']} --local --device cpu")
    (ended,) = query(library, RERUNS)["reruns"]["nodes"]
    assert (rerun.returncode, ended["state"]) == (0, "COMPLETED")
    assert ended["verdict"] in ("CONFIRMED", "FASTER", "SLOWER", "INCONCLUSIVE")
    assert "Interleaved with its reference" in ended["reasons"][-1]
    assert "1 rerun" in library.run("log verify").stdout


def test_solutions_fill_outputs_or_work_in_place_and_what_the_host_lacks_is_no_result(library):
    files = {"add.py": "def add(x, by): return x + by", "copier.py": "def put(y, z): y.copy_(z)"}
    filling = "from .add import add\nimport copier\ndef run(x, by, y): copier.put(y, add(x, by))"
    solutions = [
        solution("a_fills", filling, files, destination_passing_style=True),
        solution("b_in_place", "def run(x, by): return {'y': x.add_(by)}"),
        solution("c_idle", "def run(x, by, y): pass", destination_passing_style=True),
        solution("lazy", "def run(x, by):\n    import no_such_library"),
        solution("for_a_card", language="triton"),
        solution("foreign", "", language="cuda", entry_point="k.cu::run"),
        solution("compiled", "", language="cpp", entry_point="k.cpp::run", binding="torch"),
    ]
    workloads = [workload(), workload(8, x=stored("absent"))]
    write_dataset(library.root / "data", solutions=solutions, workloads=workloads)
    other = {"definition": "other", "workload": workload()}
    library.write({"data/definitions/other.json": json.dumps(definition(name="other"))})
    library.write({"data/workloads/other.jsonl": json.dumps(other)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler")
        done = library.run(f"measure data/definitions/misc/shift.json {HERE} --json --submit")
    assert outcomes(done) == [
        ("Reference", "passed"),
        ("a_fills", "passed"),
        ("b_in_place", "passed"),
        ("c_idle", "incorrect_numerical"),
    ]
    told = " ".join(done.stderr.split())
    for refusal in (
        "shift.jsonl:2 was not measured: Its input file blob/absent.safetensors is missing",
        "lazy was not measured: The candidate imports no_such_library",
        "for_a_card was not measured: The candidate runs only on a GPU",
        "foreign was not measured: Its binding is tvm-ffi",
        "compiled was not measured: The candidate needs a C++ compiler",
        "shift.json --axis=Rows=4 --candidate c_idle",
    ):
        assert refusal in told
    assert (done.returncode, query(library, "{ runs { totalCount } }")["runs"]["totalCount"]) == (
        1,
        4,
    )


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_cpp_is_built_with_its_flags_and_a_library_that_is_lacking_is_no_result(library):
    # Without torch's headers, which take a minute to compile.
    code = """
#include <Python.h>
static PyObject *run(PyObject *, PyObject *given) {
    return OPERATION(PyTuple_GetItem(given, 0), PyTuple_GetItem(given, 1));
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "shift", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_kledger_solution() { return PyModule_Create(&module); }
"""
    flags = {"cflags": ["-DOPERATION=PyNumber_Add"], "ld_flags": []}
    spec = {"language": "cpp", "binding": "torch", "entry_point": "k.cpp::run"}
    solutions = [
        solution("built", code, compile_options=flags, **spec),
        solution("lacking", "#include <cutlass/absent.h>", **spec),
    ]
    write_dataset(library.root / "data", solutions=solutions, workloads=[workload()])
    done = library.run(f"measure data {HERE} --json")
    assert outcomes(done) == [("Reference", "passed"), ("built", "passed")], done.stderr
    assert "needs cutlass/absent.h, which this host lacks" in " ".join(done.stderr.split())


def test_traces_are_rerun_with_their_files_and_under_their_harnesss_allowance(library):
    inputs = definition()["inputs"] | {"rows": {"shape": ["Rows"], "dtype": "int64"}}
    defined = definition(inputs=inputs, reference="def run(x, by, rows): return x[rows] + by")
    right = "def run(x, by, rows):\n    y = x[rows] + by\n    y[0, :{}] = 9\n    return y"
    solutions = [
        solution("right", right.format(0)),
        solution("one_off_strict", right.format(1)),
        solution("one_off_allowed", right.format(1), languages=["pytorch"]),
        solution("all_off", "def run(x, by, rows): return x + 9", languages=["pytorch"]),
        solution("for_a_card", language="triton"),
    ]
    at, cpu = workload(64, rows=stored("rows", "order")), probe("cpu").name
    traces = [trace(one["name"], at, cpu) for one in solutions]
    root = write_dataset(library.root / "data", solutions=solutions, traces=traces, defined=defined)
    (root / "blob").mkdir()
    save_file({"order": torch.arange(64).flip(0)}, root / "blob/rows.safetensors")
    assert library.run("import data --approve").returncode == 0
    shutil.rmtree(root)
    ids = " ".join(
        run["id"] for run in query(library, "{ runs { nodes { id } } }")["runs"]["nodes"]
    )
    library.run(f"rerun {ids} --local --check-only --device cpu")
    ended = {
        rerun["run"]["title"].removeprefix("shift · "): rerun
        for rerun in query(library, RERUNS)["reruns"]["nodes"]
    }
    said = {name: " ".join(rerun["reasons"]) for name, rerun in ended.items()}
    assert "It passed the check" in said["right"]
    allowed = {name for name in said if "where 1% of elements may be wrong" in said[name]}
    assert allowed == {"one_off_allowed"}
    assert all("incorrect_numerical" in said[name] for name in ("one_off_strict", "all_off"))
    assert (ended["for_a_card"]["state"], ended["for_a_card"]["verdict"]) == ("FAILED", None)


def test_definition_makes_its_own_inputs_and_a_librarys_function_is_its_candidate(library):
    reference = """
import torch
def make(numbers, device):
    return {"x": torch.rand(numbers["Rows"], numbers["twice"] // 2), "by": numbers["twice"]}
def run(x, by):
    assert by == 32
    return 2 * x * by
"""
    axes = definition()["axes"] | {"twice": {"type": "expr", "expression": "2 * width"}}
    defined = definition(axes=axes, reference=reference, custom_inputs_entrypoint="make")
    custom = workload(x={"type": "custom"}, by={"type": "custom"})
    library.write({"sol/definition.json": json.dumps(defined)})
    library.write({"sol/workload.jsonl": json.dumps(custom)})
    done = library.run(f"measure sol --candidate mylib.ops:scale {HERE} --json")
    assert [status for _, status in outcomes(done)] == ["passed", "passed"], done.stderr
    assert outcomes(done)[1][0].startswith("mylib/ops.py:scale @ ")


@pytest.mark.parametrize(
    ("options", "parts", "message"),
    [
        ("--axis rows=5", {}, "rows is never 5. Its values are 4"),
        ("--candidate other", {}, "other is not a solution"),
        ("--precision fp16", {}, "for modules"),
        ("mylib/ops.py", {}, "It is not a dataset"),
        ("", {"workloads": []}, "It needs a definition and a workload of it"),
        ("", {"defined": definition(reference="")}, "defines no function run"),
    ],
)
def test_mistake_is_named(library, options, parts, message):
    write_dataset(library.root / "data", **{"workloads": [workload()]} | parts)
    done = library.run(f"measure data {options} {HERE}")
    assert done.returncode != 0
    assert message in " ".join(done.stderr.replace("│", "").split())


@pytest.mark.parametrize(
    ("generator", "dtype", "holds"),
    [
        ("random", "int8", lambda x: x.min() < -100 and x.max() > 100),
        ("random", "float8_e4m3fn", lambda x: x.float().abs().max() == 2),
        ("fan_in", "fp32", lambda x: 0.1 < x.std() < 0.15),
        ("causal_mask", "bf16", lambda x: x.tril().abs().sum() == 0 and x[0, 1] < -1e38),
        ("softmax", "fp32", lambda x: torch.allclose(x.sum(-1), torch.ones(64))),
        ("decay_sum", "fp32", lambda x: (x.diff() <= 0).all()),
    ],
)
def test_input_is_drawn_as_its_generator_says(generator, dtype, holds):
    torch.manual_seed(0)
    one = {"name": "x", "shape": [64, 64], "dtype": dtype, "generator": generator}
    (drawn,) = Dataset(torch, {"inputs": []}, {}, torch.device("cpu")).generate({"inputs": [one]})
    assert holds(drawn)


def test_ignored_solution_and_hidden_source_are_not_published(library):
    leaking = solution("leaking", others={".env": None})
    write_dataset(library.root, solutions=[solution("draft"), leaking], workloads=[workload()])
    library.write({".gitignore": "draft.json", "solutions/a/.env": "hunter2"})
    done = library.run(f"measure . {HERE} --json")
    assert outcomes(done) == [("Reference", "passed")]
    assert "git ignores them: solutions/a/draft.json" in done.stderr
    assert ".env is a hidden file" in done.stderr
