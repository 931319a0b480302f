"""Sessions on one host never take the same GPU. The GPUs are made up; the locks are real."""

import subprocess
import sys
import uuid

import pytest

from kledger import Checker
from kledger.cli.options import Common
from kledger.workflows.session import Session
from kledger_agent import device_locks
from kledger_domain.errors import Refusal
from tests.gpu_agent.cards import card
from tests.gpu_agent.modules import device
from tests.shared_data import ROOT


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """The UUIDs of cuda:0 and cuda:1."""
    uuids = [f"GPU-{uuid.uuid4()}" for _ in range(2)]

    def probe(name):
        index = int(name.partition(":")[2] or 0)
        return card(uuid=uuids[index], device=f"cuda:{index}")

    monkeypatch.setattr(device_locks, "probe", probe)
    monkeypatch.setattr(device_locks, "cuda_devices", lambda: ["cuda:0", "cuda:1"])
    monkeypatch.setattr(device_locks, "_SHARED_FOLDER", tmp_path)
    return uuids


def test_each_session_gets_the_first_free_card_until_none_is_left(cards):
    with Session("auto") as first, Session("cuda") as second:
        assert [first.host.device.uuid, second.host.device.uuid] == cards
        with pytest.raises(Refusal, match="every CUDA device"), Session("auto"):
            pass
    with Session("auto") as again:
        assert again.host.device.device == "cuda:0"


def test_trainers_gpu_is_taken_only_if_there_is_no_other(cards, monkeypatch):
    cards.append(f"GPU-{uuid.uuid4()}")
    monkeypatch.setattr(device_locks, "cuda_devices", lambda: ["cuda:0", "cuda:1", "cuda:2"])
    monkeypatch.setattr(device_locks, "_is_in_use", lambda gpu: gpu.device == "cuda:0")
    with Session("cuda") as session:
        assert [host.device.device for host in session.every_host()] == ["cuda:1", "cuda:2"]
        with Session("cuda") as second:
            assert [host.device.device for host in second.every_host()] == ["cuda:0"]
    with Session("cuda:1") as named:
        assert named.every_host() == [named.host]


def test_checker_and_commands_lock_alike(cards):
    with Checker("cuda:0"), pytest.raises(Refusal, match="measuring on cuda:0"):
        Common().session("cuda:0")


def test_named_card_is_never_swapped_and_is_known_under_another_number(cards):
    with Session("cuda:0"):
        # As another CUDA_VISIBLE_DEVICES would number them.
        cards.reverse()
        with pytest.raises(Refusal, match="measuring on cuda:1"), Session("cuda:1"):
            pass


def test_card_of_a_killed_agent_is_free_again(cards, tmp_path):
    script = f"""
import contextlib, pathlib
from kledger_agent import device_locks
from tests.gpu_agent.cards import card
device_locks.probe = lambda _: card(uuid={cards[0]!r})
device_locks._SHARED_FOLDER = pathlib.Path({str(tmp_path)!r})
device_locks.take_device("cuda:0", contextlib.ExitStack())
input("taken\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as other:
        assert other.stdout.readline() == b"taken\n"
        with Session("auto") as found:
            assert found.host.device.device == "cuda:1"
        other.kill()
    with Session("auto") as found:
        assert found.host.device.device == "cuda:0"


def test_agents_may_share_a_cpu(monkeypatch):
    monkeypatch.setattr(device_locks, "probe", device)
    with Session("cpu") as first, Session("cpu") as second:
        assert first.host.device.uuid == second.host.device.uuid
