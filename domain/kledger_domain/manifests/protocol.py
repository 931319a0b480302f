"""BenchmarkProtocol: how a time was taken."""

from typing import Literal

from kledger_domain.manifests.envelope import Manifest
from kledger_domain.manifests.fields import (
    AboveZero,
    Commit,
    Duration,
    Natural,
    Opt,
    Positive,
    Strict,
    Text100,
    Text200,
    Text500,
    Text1000,
    Text2000,
    Token,
)


class Harness(Strict):
    name: Text200
    version: Opt[Text100] = None
    repository: Opt[Text2000] = None
    commit: Opt[Commit] = None


class Method(Strict):
    timer: Token
    synchronization: Opt[Token] = None
    compile_included: Opt[bool] = None
    setup_included: Opt[bool] = None
    warmup_iterations: Opt[Natural] = None
    warmup_duration: Opt[Duration] = None
    measured_iterations: Opt[Positive] = None
    samples: Opt[Positive] = None
    input_regeneration: Opt[Token] = None
    outlier_policy: Opt[Text500] = None
    primary_statistic: Token


class CorrectnessMethod(Strict):
    reference: Text500
    comparator: Token


class DevicePolicy(Strict):
    clocks_locked: Opt[bool] = None
    power_limit_watts: Opt[AboveZero] = None
    persistence_mode: Opt[bool] = None


class Comparability(Strict):
    family: Token
    notes: Opt[Text1000] = None


class Spec(Strict):
    harness: Harness
    measurement: Method
    correctness: Opt[CorrectnessMethod] = None
    device_policy: Opt[DevicePolicy] = None
    comparability: Opt[Comparability] = None


class BenchmarkProtocol(Manifest):
    kind: Literal["BenchmarkProtocol"]
    spec: Spec
