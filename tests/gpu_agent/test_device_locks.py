"""Agents on one host never take the same card. The cards are made up; the locks are real."""

import subprocess
import sys
import uuid

import pytest

from kledger_agent import device_locks
from kledger_agent.device_locks import take_device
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


def test_each_agent_gets_the_first_free_card_until_none_is_left(cards):
    with take_device("auto") as first, take_device("cuda") as second:
        assert [first.uuid, second.uuid] == cards
        with pytest.raises(Refusal, match="every CUDA device"), take_device("auto"):
            pass
    with take_device("auto") as again:
        assert again.device == "cuda:0"


def test_named_card_is_never_swapped_and_is_known_under_another_number(cards):
    with take_device("cuda:0"):
        # As another CUDA_VISIBLE_DEVICES would number them.
        cards.reverse()
        with pytest.raises(Refusal, match="serving cuda:1"), take_device("cuda:1"):
            pass


def test_card_of_a_killed_agent_is_free_again(cards, tmp_path):
    script = f"""
import pathlib
from kledger_agent import device_locks
from tests.gpu_agent.cards import card
device_locks.probe = lambda _: card(uuid={cards[0]!r})
device_locks._SHARED_FOLDER = pathlib.Path({str(tmp_path)!r})
with device_locks.take_device("cuda:0"):
    input("taken\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as other:
        assert other.stdout.readline() == b"taken\n"
        with take_device("auto") as found:
            assert found.device == "cuda:1"
        other.kill()
    with take_device("auto") as found:
        assert found.device == "cuda:0"


def test_agents_may_share_a_cpu(monkeypatch):
    monkeypatch.setattr(device_locks, "probe", device)
    with take_device("cpu") as first, take_device("cpu") as second:
        assert first.uuid == second.uuid
