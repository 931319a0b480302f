"""The CPU of this host: its name, and an id that is the same every time."""

import hashlib
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def cpu_name() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "CPU"
    fields = {}
    for line in _text("/proc/cpuinfo").partition("\n\n")[0].splitlines():
        key, _, value = line.partition(":")
        fields[key.strip()] = " ".join(value.split())
    if "model name" not in fields and "CPU part" in fields:
        return f"Arm {fields.get('CPU implementer')} {fields['CPU part']}"
    return fields.get("model name") or f"{platform.machine()} CPU"


def host_id() -> str:
    # Machines made from one image share a machine id, and containers may have none.
    identity = f"kernelledger\n{_text('/etc/machine-id')}\n{platform.node()}\n{cpu_name()}"
    return "CPU-" + hashlib.sha256(identity.encode()).hexdigest()[:32]


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
