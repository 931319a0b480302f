"""What is made of a driver's answers, which are made up. tests/mock_cuda has the timer."""

import ctypes
import sys
from functools import partial
from types import ModuleType, SimpleNamespace

import pynvml
import pytest
import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.sources.module import ModuleProblem
from kledger_agent.harness.timing.devices import open_device
from kledger_agent.harness.timing.nvml import NvmlMonitor
from kledger_agent.measuring import Probe
from kledger_agent.measuring.telemetry import complaints, gauge_of
from kledger_domain.conditions import Conditions
from kledger_domain.manifests.environment import hardware_named
from kledger_domain.verification.hardware import satisfies

H100 = "NVIDIA H100 80GB HBM3"


@pytest.fixture
def driver(monkeypatch):
    """NVML's answers by query and arguments. Any other is not supported; a setter is a fault."""
    answers = {
        ("nvmlInit",): None,
        ("nvmlShutdown",): None,
        ("nvmlSystemGetDriverVersion",): "570.86",
        ("nvmlDeviceGetHandleByUUID", "GPU-1234"): "card",
        ("nvmlDeviceIsMigDeviceHandle", "card"): ctypes.c_uint(0),
        ("nvmlDeviceGetMigMode", "card"): [0, 1],
        ("nvmlDeviceGetEnforcedPowerLimit", "card"): 700_000,
        ("nvmlDeviceGetPowerUsage", "card"): 698_500,
        ("nvmlDeviceGetClockInfo", "card", pynvml.NVML_CLOCK_SM): 1755,
        ("nvmlDeviceGetClockInfo", "card", pynvml.NVML_CLOCK_MEM): 2619,
        ("nvmlDeviceGetTemperature", "card", pynvml.NVML_TEMPERATURE_GPU): 61,
        ("nvmlDeviceGetCurrentClocksEventReasons", "card"): pynvml.nvmlClocksEventReasonSwPowerCap,
        ("nvmlDeviceGetComputeRunningProcesses", "card"): ["ours"],
    }

    def query(name):
        def answer(*arguments):
            assert name in ("nvmlInit", "nvmlShutdown") or "Get" in name or "Is" in name
            if (name, *arguments) not in answers:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answers[name, *arguments]

        return answer

    for name in dir(pynvml):
        if name.startswith(("nvmlInit", "nvmlShutdown", "nvmlSystem", "nvmlDevice")):
            monkeypatch.setattr(pynvml, name, query(name))
    return answers


@pytest.fixture
def two_cards(monkeypatch, driver):
    card = SimpleNamespace(name=H100, uuid="1234", major=9, minor=0, total_memory=2**36)
    cards = {0: SimpleNamespace(major=8, minor=0), 1: card}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", cards.get)
    monkeypatch.setattr(torch.version, "cuda", "12.8")


def test_card_that_is_not_there_is_an_error_and_never_the_cpu(two_cards, monkeypatch):
    with pytest.raises(Failure, match=r"There is no cuda:2\. Use cuda:0 to cuda:1"):
        open_device("cuda:2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Failure, match="sees no card"):
        open_device("cuda")
    assert open_device("auto").where.type == "cpu"


def probed():
    return Probe(open_device("cuda:1").facts())


def test_card_is_found_by_its_uuid_and_is_healthy_at_its_power_cap(two_cards):
    card = probed()
    assert (card.uuid, card.hardware) == ("GPU-1234", hardware_named(H100))
    assert (card.facts.driver, card.facts.power_limit_watts) == ("570.86", 700)
    with gauge_of(card) as gauge:
        reading = gauge()
    assert reading == {
        "smClockMhz": 1755,
        "memoryClockMhz": 2619,
        "temperatureC": 61,
        "powerWatts": 698.5,
        "throttleReasons": ["power_cap"],
        "processes": 1,
    }
    assert complaints([reading], own_processes=1) == []


def test_mig_slice_is_not_its_card_but_has_its_cards_clocks(two_cards, driver):
    del driver["nvmlDeviceGetHandleByUUID", "GPU-1234"]
    driver["nvmlDeviceGetHandleByUUID", "MIG-1234"] = "slice"
    driver["nvmlDeviceIsMigDeviceHandle", "slice"] = ctypes.c_uint(1)
    driver["nvmlDeviceGetDeviceHandleFromMigDeviceHandle", "slice"] = "card"
    driver["nvmlDeviceGetMigMode", "card"] = [1, 1]
    driver["nvmlDeviceGetComputeRunningProcesses", "slice"] = []
    assert probed().uuid == "MIG-1234"
    assert not satisfies(probed().hardware, hardware_named(H100))
    reading = NvmlMonitor("MIG-1234").reading()
    assert (reading["smClockMhz"], reading["processes"]) == (1755, 0)


@pytest.mark.parametrize("query", ["EventReasons", "ThrottleReasons"])
@pytest.mark.parametrize(
    "reason", ["HwSlowdown", "SwThermalSlowdown", "HwThermalSlowdown", "HwPowerBrakeSlowdown"]
)
def test_slowdown_in_any_reading_is_unhealthy_under_either_name(driver, query, reason):
    sound = NvmlMonitor("1234").reading()
    del driver["nvmlDeviceGetCurrentClocksEventReasons", "card"]
    mask = getattr(pynvml, f"nvmlClocksEventReason{reason}")
    driver[f"nvmlDeviceGetCurrentClocks{query}", "card"] = mask
    (complaint,) = complaints([sound, NvmlMonitor("1234").reading(), sound], own_processes=1)
    assert ("too hot" in complaint) == ("Thermal" in reason)


def test_another_process_on_the_card_is_unhealthy(driver):
    driver["nvmlDeviceGetComputeRunningProcesses", "card"] = ["reference", "candidate", "other"]
    found = complaints([NvmlMonitor("1234").reading()], own_processes=2)
    assert found == ["The card was shared with 1 other program."]


def test_figure_that_the_card_or_binding_lacks_is_left_out(two_cards, driver, monkeypatch):
    del driver["nvmlDeviceGetPowerUsage", "card"]
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    with gauge_of(probed()) as gauge:
        assert gauge().keys() == {"smClockMhz", "memoryClockMhz", "throttleReasons", "processes"}


def test_card_whose_health_cannot_be_read_is_not_called_healthy(driver, monkeypatch):
    del driver["nvmlInit",]
    assert "Not Supported" in complaints([NvmlMonitor("1234").reading()], 1)[0]
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "nvidia-ml-py is not installed" in complaints([NvmlMonitor("1234").reading()], 1)[0]


def problem_on_a_card(get_inputs):
    """Meta tensors stand in for the card's."""
    module = ModuleType("problem")
    vars(module).update(Model=torch.nn.Identity, get_inputs=get_inputs, get_init_inputs=list)
    card = SimpleNamespace(where=torch.device("meta"), seed=lambda _: None)
    return ModuleProblem(module, card, Conditions())


def test_inputs_are_drawn_on_the_card_unless_the_module_needs_the_host():
    drawn_on = []

    def get_inputs(reads_values):
        x = torch.rand(3)
        drawn_on.append(x.device.type)
        return [x / float(x.sum()) if reads_values else x]

    for reads_values in (False, True):
        problem = problem_on_a_card(partial(get_inputs, reads_values))
        assert problem.first_inputs()[0].is_meta
        assert problem.inputs(1)[0].is_meta
    assert drawn_on == ["meta", "meta", "meta", "cpu", "cpu"]


def test_side_that_is_short_of_memory_fails_and_never_draws_other_numbers_on_the_host():
    def get_inputs():
        if torch.rand(3).is_meta:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return []

    with pytest.raises(torch.OutOfMemoryError):
        problem_on_a_card(get_inputs).first_inputs()
