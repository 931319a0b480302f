"""One entry of KernelBench's `eval_results.json`, and the status that it amounts to."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from kledger_domain.digests import Json
from kledger_domain.kernelbench.figures import MOST_MS, Figures, card_name, nanoseconds
from kledger_domain.manifests.fields import Natural, Strict
from kledger_domain.manifests.run import Status

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED", re.IGNORECASE)
_TIMED_OUT = re.compile(r"timed out|TimeoutError", re.IGNORECASE)
_DIAGNOSTIC = re.compile(r"\d\)?: error: ")
_FAULT_KEY = re.compile(r"error|issue|difference")
_MOST_LOG_CHARACTERS = 1_000_000


def _as_metadata(value: object) -> object:
    # Some versions write the metadata as text when it will not serialise.
    return {"error": value} if isinstance(value, str) else value or {}


class Outcome(Strict):
    model_config = ConfigDict(extra="ignore", alias_generator=None)

    sample_id: Natural = 0
    compiled: bool
    correctness: bool
    metadata: Annotated[dict[str, Any], BeforeValidator(_as_metadata)] = Field(default_factory=dict)
    runtime: Annotated[float, Field(le=MOST_MS)] | None = None
    runtime_stats: Annotated[Figures | None, BeforeValidator(lambda stats: stats or None)] = None

    @property
    def device_name(self) -> str | None:
        timed_on = self.runtime_stats.hardware if self.runtime_stats else None
        return card_name(self.metadata.get("hardware")) or card_name(timed_on)

    @property
    def log(self) -> bytes:
        """What the harness said about a failure; empty if it said nothing."""
        faults = sorted(item for item in self.metadata.items() if _FAULT_KEY.search(item[0]))
        text = "".join(f"{key}: {value}\n" for key, value in faults)
        return text[:_MOST_LOG_CHARACTERS].encode(errors="replace")

    @property
    def status(self) -> Status:
        """KernelBench calls a kernel that ran out of memory or time wrong, or not compiled."""
        if self.compiled and self.correctness and self.run_fields():
            return "passed"
        said = self.log.decode()
        # A compiler quotes the kernel's source, whose own words prove nothing.
        if not self.compiled and _DIAGNOSTIC.search(str(self.metadata.get("compilation_error"))):
            return "compile_error"
        if _OUT_OF_MEMORY.search(said):
            return "resource_exceeded"
        if _TIMED_OUT.search(said):
            return "timeout"
        if self.correctness or "Kernel not found" in said:
            return "incomplete_evidence"
        if self.metadata.keys() & {"runtime_error", "cuda_error", "other_error", "error"}:
            return "runtime_error"
        if not self.compiled:
            return "compile_error"
        issue = str(self.metadata.get("correctness_issue")).lower()
        if "shape" in issue:
            return "incorrect_shape"
        return "incorrect_dtype" if "dtype" in issue else "incorrect_numerical"

    def run_fields(self) -> Json:
        if self.runtime_stats:
            return self.runtime_stats.run_fields()
        if self.runtime is None or self.runtime <= 0:
            return {}
        latency = {"mean": nanoseconds(self.runtime)}
        return {"timing": {"primaryStatistic": "mean", "latencyNs": latency}}
