"""What is asked of CUDA and NVML, and in which order. It shows nothing about real hardware."""

import ctypes
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec

import pynvml
import pytest
import torch
from torch.overrides import TorchFunctionMode

from kledger_agent.harness.devices import open_device
from kledger_agent.harness.failures import Failure
from kledger_agent.harness.nvml import Monitor
from kledger_agent.harness.problem import Problem
from kledger_agent.measuring import Probe
from kledger_agent.measuring.answers import Facts
from kledger_agent.measuring.health import complaints
from kledger_agent.measuring.telemetry import gauge_of
from kledger_domain.hardware import hardware_named, satisfies

H100 = "NVIDIA H100 80GB HBM3"
L2_BYTES = 200 * 2**20


class Recorder(TorchFunctionMode):
    """Stands in for a host with two cards. Each step on them takes a millisecond."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.steps = steps = []
        self.allocated = []
        names = iter(("start", "end", "drained"))

        class Event:
            def __init__(self, enable_timing=False):
                assert enable_timing
                self.name = next(names)
                steps.append("new event")

            def record(self, stream):
                assert stream == "stream of cuda:1"
                self.at = len(steps)
                steps.append(f"record {self.name}")

            def synchronize(self):
                steps.append(f"wait for {self.name}")

            def elapsed_time(self, later):
                assert steps[-1] == "wait for drained"
                return float(later.at - self.at)

        card = SimpleNamespace(
            name=H100, uuid="1234", major=9, minor=0, total_memory=2**36, L2_cache_size=L2_BYTES
        )
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "get_device_properties": {0: SimpleNamespace(major=8, minor=0), 1: card}.get,
            "current_stream": lambda device: f"stream of {device}",
            "set_device": lambda device: steps.append(f"use {device}"),
            "set_stream": lambda stream: steps.append(f"use {stream}"),
            "synchronize": lambda device: steps.append(f"synchronise {device}"),
        }
        for name, answer in answers.items():
            stand_in = create_autospec(getattr(torch.cuda, name), side_effect=answer)
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.version, "cuda", "12.8")
        driver = SimpleNamespace(cuCtxResetPersistingL2Cache=lambda: steps.append("release L2"))
        monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": driver}.get)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.empty:
            self.steps.append(f"allocate on {kwargs['device']}")
            self.allocated.append(function(*args, **kwargs | {"device": "meta"}))
            return self.allocated[-1]
        writes = {"zero_": "flush", "fill_": "spoil inputs", "copy_": "mend inputs"}
        if function.__name__ in writes:
            self.steps.append(writes[function.__name__])
        return function(*args, **kwargs)

    def take(self):
        taken, self.steps[:] = list(self.steps), []
        return taken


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
def recorder(monkeypatch, driver):
    with Recorder(monkeypatch) as recording:
        yield recording


def test_buffer_of_twice_the_l2_and_events_exist_before_any_sample(recorder):
    open_device("cuda:1").prepare()
    events = [*["new event"] * 3, "record start", "record end", "record drained"]
    assert recorder.take() == ["use cuda:1", "allocate on cuda:1", *events]
    assert recorder.allocated[0].nbytes >= 2 * L2_BYTES


def test_only_the_call_is_in_the_window_and_nothing_waits_between_flush_and_start(recorder):
    card = open_device("cuda:1")
    card.prepare()
    recorder.take()
    for _ in range(2):
        timed = card.time(lambda: recorder.steps.append("call") or "outputs", [])
        assert recorder.take() == [
            *("use stream of cuda:1", "synchronise cuda:1", "release L2", "flush"),
            *("record start", "call", "record end"),
            *("synchronise cuda:1", "record drained", "wait for drained"),
        ]
        assert timed == ("outputs", 2_000_000, 2_000_000)


def test_fresh_inputs_are_whole_only_once_the_flush_is_over(recorder):
    card = open_device("cuda:1")
    card.prepare()
    recorder.take()
    inputs = [torch.arange(9), torch.rand(100, 100), torch.rand(3)]
    originals = [tensor.clone() for tensor in inputs]
    timed = card.time(lambda: list(map(torch.equal, inputs, originals)), inputs)
    assert recorder.take()[1:7] == [
        *("spoil inputs", "synchronise cuda:1", "release L2", "flush"),
        *("mend inputs", "record start"),
    ]
    assert timed.result == [True] * 3


def test_card_that_is_not_there_is_an_error_and_never_the_cpu(recorder, monkeypatch):
    with pytest.raises(Failure, match=r"There is no cuda:2\. Use cuda:0 to cuda:1"):
        open_device("cuda:2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Failure, match="sees no card"):
        open_device("cuda")
    assert open_device("auto").where.type == "cpu"


def probed():
    stated = {"device": "cuda:1", "system": "Linux", "torch": "2.13.0"}
    return Probe(Facts.model_validate(open_device("cuda:1").facts() | stated))


def test_card_is_found_by_its_uuid_and_is_healthy_at_its_power_cap(recorder):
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


def test_mig_slice_is_not_its_card_but_has_its_cards_clocks(recorder, driver):
    del driver["nvmlDeviceGetHandleByUUID", "GPU-1234"]
    driver["nvmlDeviceGetHandleByUUID", "MIG-1234"] = "slice"
    driver["nvmlDeviceIsMigDeviceHandle", "slice"] = ctypes.c_uint(1)
    driver["nvmlDeviceGetDeviceHandleFromMigDeviceHandle", "slice"] = "card"
    driver["nvmlDeviceGetMigMode", "card"] = [1, 1]
    driver["nvmlDeviceGetComputeRunningProcesses", "slice"] = []
    assert probed().uuid == "MIG-1234"
    assert not satisfies(probed().hardware, hardware_named(H100))
    reading = Monitor("MIG-1234").reading()
    assert (reading["smClockMhz"], reading["processes"]) == (1755, 0)


@pytest.mark.parametrize("query", ["EventReasons", "ThrottleReasons"])
@pytest.mark.parametrize(
    "reason", ["HwSlowdown", "SwThermalSlowdown", "HwThermalSlowdown", "HwPowerBrakeSlowdown"]
)
def test_slowdown_in_any_reading_is_unhealthy_under_either_name(driver, query, reason):
    sound = Monitor("1234").reading()
    del driver["nvmlDeviceGetCurrentClocksEventReasons", "card"]
    mask = getattr(pynvml, f"nvmlClocksEventReason{reason}")
    driver[f"nvmlDeviceGetCurrentClocks{query}", "card"] = mask
    (complaint,) = complaints([sound, Monitor("1234").reading(), sound], own_processes=1)
    assert ("too hot" in complaint) == ("Thermal" in reason)


def test_another_process_on_the_card_is_unhealthy(driver):
    driver["nvmlDeviceGetComputeRunningProcesses", "card"] = ["reference", "candidate", "other"]
    found = complaints([Monitor("1234").reading()], own_processes=2)
    assert found == ["The card was shared with 1 other program."]


def test_figure_that_the_card_or_binding_lacks_is_left_out(recorder, driver, monkeypatch):
    del driver["nvmlDeviceGetPowerUsage", "card"]
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperature")
    with gauge_of(probed()) as gauge:
        assert gauge().keys() == {"smClockMhz", "memoryClockMhz", "throttleReasons", "processes"}


def test_card_whose_health_cannot_be_read_is_not_called_healthy(driver, monkeypatch):
    del driver["nvmlInit",]
    assert "Not Supported" in complaints([Monitor("1234").reading()], 1)[0]
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert "nvidia-ml-py is not installed" in complaints([Monitor("1234").reading()], 1)[0]


def problem_on_a_card(get_inputs):
    """Meta tensors stand in for the card's."""
    module = SimpleNamespace(Model=torch.nn.Identity, get_inputs=get_inputs, get_init_inputs=list)
    return Problem(module, SimpleNamespace(where=torch.device("meta"), seed=lambda _: None))


def test_inputs_are_drawn_on_the_card_unless_the_module_needs_the_host():
    drawn_on = []

    def get_inputs(reads_values):
        x = torch.rand(3)
        drawn_on.append(x.device.type)
        return [x / float(x.sum()) if reads_values else x]

    for reads_values in (False, True):
        problem = problem_on_a_card(partial(get_inputs, reads_values))
        assert problem.first_inputs(None)[0].is_meta
        assert problem.inputs(1)[0].is_meta
    assert drawn_on == ["meta", "meta", "meta", "cpu", "cpu"]


def test_side_that_is_short_of_memory_fails_and_never_draws_other_numbers_on_the_host():
    def get_inputs():
        if torch.rand(3).is_meta:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return []

    with pytest.raises(torch.OutOfMemoryError):
        problem_on_a_card(get_inputs).first_inputs(None)
