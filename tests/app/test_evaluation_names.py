"""Which evaluation a folder of samples goes into when no name is given."""

import shutil
import socket

import pytest

from kledger.workflows.evaluation_names import default_name
from kledger.workflows.progress import Progress
from kledger.workflows.sample_folders import read_folder
from kledger_domain.kernelbench.own_evaluations import as_result
from tests.asking import change
from tests.claims import claim
from tests.gpu_agent.modules import written


class Folders:
    def __init__(self, root, client):
        self.root, self.client, self.recorded = root, client, 0
        for number in (1, 2, 3):
            written(root / f"problems/level1/{number}_Problem.py", "")

    def read(self, path, kernels):
        for number, text in kernels.items():
            written(self.root / path / f"level_1_problem_{number}_sample_0_kernel.py", text)
        return read_folder(self.root / path, self.root / "problems", None, eval_mode=False).samples

    def naming(self, path, samples):
        return default_name(self.client, str(self.root), self.root / path, samples, Progress())

    def evaluate(self, path, kernels=None):
        """Record made-up results under the default name, and return that."""
        samples = self.read(path, kernels or {})
        with self.naming(path, samples) as name:
            for one in samples:
                self.recorded += 1
                text = one.job.candidate.content.decode()
                run = claim(f"run-{self.recorded}", 1000 + self.recorded, kernel=text)
                bundle = as_result(run, name, one.place, 3, "inputs", one.origin)
                assert not self.client.ingest([bundle]).user_errors
        return name


@pytest.fixture
def folders(tmp_path, operator):
    return Folders(tmp_path, operator)


def test_each_folder_keeps_a_name_of_its_own_while_it_is_edited(folders):
    paths, names = ("a/run", "b/run", "x/b/run", "y/b/run"), ["run", "b-run", "run-2", "run-3"]
    assert [folders.evaluate(path, {1: "# same"}) for path in paths] == names
    change(folders.client, "retractRun", run="run-1", reason="A mistake.")
    edits = {1: "# edited", 2: "# new"}
    assert [folders.evaluate(path, edits) for path in reversed(paths)] == names[::-1]


def test_a_folder_that_was_filled_with_other_samples_is_another(folders):
    folders.evaluate("a/run", {1: "# one"})
    shutil.rmtree(folders.root / "a/run")
    assert folders.evaluate("a/run", {2: "# two"}) == folders.evaluate("a/run") == "a-run"


def test_another_host_resumes_at_the_same_path_only_with_the_same_kernels(folders, monkeypatch):
    folders.evaluate("a/run", {1: "# one", 2: "# two", 3: "# three"})
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    assert folders.evaluate("a/run", {3: "# fixed"}) == "run"
    assert folders.evaluate("a/run", {1: "# other", 2: "# other"}) == "a-run"


def test_results_that_name_no_folder_are_resumed_by_their_kernels(folders, monkeypatch):
    folders.evaluate("a/run", {1: "# one"})
    monkeypatch.setattr("kledger.workflows.evaluation_names.origin_of", lambda _: None)
    assert folders.evaluate("b/run", {2: "# two"}) == "b-run"
    assert folders.evaluate("a/run", {2: "# two"}) == "run"


def test_two_folders_that_start_together_get_two_names(folders):
    one, other = folders.read("a/run", {1: "#"}), folders.read("b/run", {2: "#"})
    with folders.naming("a/run", one) as first, folders.naming("b/run", other) as second:
        assert (first, second) == ("run", "b-run")
