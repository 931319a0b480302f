"""ExecutionEnvironment: the hardware and software that a time was taken on."""

from typing import Literal

from kledger_domain.manifests.envelope import Manifest
from kledger_domain.manifests.fields import (
    Digest,
    Opt,
    Positive,
    Strict,
    Text100,
    Text200,
    Text500,
    Token,
)
from kledger_domain.manifests.protocol import DevicePolicy

CPU_FORM_FACTOR = "CPU"

# The product, architecture and form factor for each driver name. These go into digests, so never
# add or change a row: the same file must always give the same runs. Add new GPUs to the table in
# verification/hardware.py.
_SPLIT_NAMES = {
    "NVIDIA H100 80GB HBM3": ("NVIDIA H100", "sm_90", "80GB HBM3"),
    "NVIDIA H100 PCIe": ("NVIDIA H100", "sm_90", "PCIe"),
    "NVIDIA H100 NVL": ("NVIDIA H100", "sm_90", "NVL"),
    "NVIDIA H200": ("NVIDIA H200", "sm_90", None),
    "NVIDIA A100-SXM4-80GB": ("NVIDIA A100", "sm_80", "SXM4-80GB"),
    "NVIDIA A100-SXM4-40GB": ("NVIDIA A100", "sm_80", "SXM4-40GB"),
    "NVIDIA B200": ("NVIDIA B200", "sm_100", None),
    "NVIDIA GeForce RTX 4090": ("NVIDIA GeForce RTX 4090", "sm_89", None),
}


class Hardware(Strict):
    """The GPU or CPU that a time was measured on."""

    vendor: Token
    product: Text200
    architecture: Token
    form_factor: Opt[Text100] = None
    memory_bytes: Opt[Positive] = None
    count: Opt[Positive] = None
    interconnect: Opt[Text200] = None

    @property
    def label(self) -> str:
        """The product with its form factor, such as `NVIDIA H100 PCIe`."""
        return f"{self.product} {self.form_factor}" if self.form_factor else self.product


class Framework(Strict):
    """The framework that ran the code, such as PyTorch, and its version."""

    name: Token
    version: Text100


class Software(Strict):
    """The versions of the system, driver, toolkit and libraries, as far as they are known."""

    operating_system: Opt[Text200] = None
    kernel: Opt[Text200] = None
    driver: Opt[Text100] = None
    cuda_toolkit: Opt[Text100] = None
    compiler: Opt[Text200] = None
    framework: Opt[Framework] = None
    libraries: Opt[dict[Token, Text100]] = None


class DeviceSettings(DevicePolicy):
    """How the device was set up when the time was taken."""

    ecc_enabled: Opt[bool] = None
    environment_variables: Opt[dict[Text200, Text500]] = None


class Spec(Strict):
    """The digested part of an environment: hardware, software and settings."""

    hardware: Hardware
    software: Software
    settings: Opt[DeviceSettings] = None
    image_digest: Opt[Digest] = None


class ExecutionEnvironment(Manifest):
    """The manifest that says on which hardware and software a time was taken."""

    kind: Literal["ExecutionEnvironment"]
    spec: Spec


def hardware_named(device_name: str, architecture: str = "unknown") -> Hardware:
    """Build a manifest's hardware from the driver's name for a GPU, such as `NVIDIA H100 PCIe`.

    A name that is not in `_SPLIT_NAMES` becomes the product, with the given architecture.
    """
    name = device_name.strip()[:200]
    product, architecture, form_factor = _SPLIT_NAMES.get(name, (name, architecture, None))
    words = set(name.lower().split())
    nvidia = words & {"nvidia", "tesla", "geforce", "quadro"}
    vendor = "nvidia" if nvidia else next(iter(sorted(words & {"amd", "intel"})), "unknown")
    stated = {"vendor": vendor, "product": product, "architecture": architecture}
    return Hardware.model_validate(stated | ({"formFactor": form_factor} if form_factor else {}))
