"""ExecutionEnvironment: the hardware and software that a time was taken on."""

from typing import Literal

from kledger_domain.manifests.envelope import Manifest
from kledger_domain.manifests.fields import (
    AboveZero,
    Digest,
    Opt,
    Positive,
    Strict,
    Text100,
    Text200,
    Text500,
    Token,
)


class Hardware(Strict):
    vendor: Token
    product: Text200
    architecture: Token
    form_factor: Opt[Text100] = None
    memory_bytes: Opt[Positive] = None
    count: Opt[Positive] = None
    interconnect: Opt[Text200] = None

    @property
    def label(self) -> str:
        return f"{self.product} {self.form_factor}" if self.form_factor else self.product


class Framework(Strict):
    name: Token
    version: Text100


class Software(Strict):
    operating_system: Opt[Text200] = None
    kernel: Opt[Text200] = None
    driver: Opt[Text100] = None
    cuda_toolkit: Opt[Text100] = None
    compiler: Opt[Text200] = None
    framework: Opt[Framework] = None
    libraries: Opt[dict[Token, Text100]] = None


class DeviceSettings(Strict):
    clocks_locked: Opt[bool] = None
    power_limit_watts: Opt[AboveZero] = None
    persistence_mode: Opt[bool] = None
    ecc_enabled: Opt[bool] = None
    environment_variables: Opt[dict[Text200, Text500]] = None


class Spec(Strict):
    hardware: Hardware
    software: Software
    settings: Opt[DeviceSettings] = None
    image_digest: Opt[Digest] = None


class ExecutionEnvironment(Manifest):
    kind: Literal["ExecutionEnvironment"]
    spec: Spec
