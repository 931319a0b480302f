"""The parent's side of a measurement. It never imports torch or the module that it measures."""

from kledger_agent.measuring.errors import HostError, MeasurementError
from kledger_agent.measuring.job import Host, Job, SourceFile, builtin_path
from kledger_agent.measuring.measurement import Measurement
from kledger_agent.measuring.probing import Probe, cuda_devices, probe
from kledger_agent.measuring.rerun import rerun_claim
from kledger_agent.measuring.rounds import measure, precompile
from kledger_agent.measuring.settings import MeasuringSettings

__all__ = [
    "Host",
    "HostError",
    "Job",
    "Measurement",
    "MeasurementError",
    "MeasuringSettings",
    "Probe",
    "SourceFile",
    "builtin_path",
    "cuda_devices",
    "measure",
    "precompile",
    "probe",
    "rerun_claim",
]
