"""One benchmark of pytest-benchmark's JSON as a bundle. It gives times in seconds."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kledger_domain.digests import Json
from kledger_domain.functions.definitions import token_of
from kledger_domain.functions.revisions import Revision
from kledger_domain.harnesses.definitions import (
    TERMS,
    AxisValue,
    Benchmark,
    Name,
    Stated,
    nanoseconds,
)
from kledger_domain.manifests.envelope import manifest
from kledger_domain.manifests.environment import CPU_FORM_FACTOR, hardware_named
from kledger_domain.manifests.fields import quoted, timestamp_of
from kledger_domain.provenance import slugify

_NAME = "pytest-benchmark"
_REPOSITORY = "https://github.com/ionelmc/pytest-benchmark"
_SOURCE = {
    "slug": _NAME,
    "name": "pytest-benchmark results",
    "license": "BSD-2-Clause",
    "attribution": "Measured with pytest-benchmark",
    "url": _REPOSITORY,
    "terms": TERMS,
}
_NOTES = (
    "The median of rounds in one process, each the mean of one call or more by the host's clock. "
    "A GPU's work is included only if the test waits for it. Outputs are not checked."
)
_NO_COMMIT = ("unversioned", "unknown")
# What JSON cannot hold is written as its repr. A dotted name, such as a dtype's, is the same in
# every run. Any other may hold an address or random numbers, or be that of another value too.
_UNSERIALIZABLE = "UNSERIALIZABLE["
_DOTTED_NAME = re.compile(r"UNSERIALIZABLE\[(\w+(?:\.\w+)+)\]")


def _moment(value: object) -> datetime:
    """A time in UTC. Releases before 5 write no zone, and mean UTC."""
    try:
        if not re.match(r"\d{4}-\d\d-\d\d[T ]\d", str(value)):
            raise ValueError
        found = datetime.fromisoformat(str(value))
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(value)} is not a time such as 2026-03-05T08:38:15Z.") from None


def _commit(text: str) -> str | None:
    if not (text in _NO_COMMIT or re.fullmatch(r"[0-9a-fA-F]{40}", text)):
        raise ValueError(f"{quoted(text)} is not a commit. Give its 40 hex digits.")
    return None if text in _NO_COMMIT else text.lower()


def _normal(value: Any) -> Any:
    """A parameter in one spelling, whichever program saved the file: 2, 2.0 and "2" are 2."""
    if isinstance(value, dict):
        return {_normal_text(key): _normal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_normal, value))
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                if str(number := kind(value)) == value and abs(number) < math.inf:
                    return _normal(number)
        return _DOTTED_NAME.sub(r"\1", _normal_text(value))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _normal_text(text: str) -> str:
    return unicodedata.normalize("NFC", text)


_Moment = Annotated[datetime, BeforeValidator(_moment)]
_Seconds = Annotated[float, Field(ge=0, le=1e6)]
_BLANK_IS_ABSENT = BeforeValidator(lambda value: None if value == "" else value)
_Known = Annotated[Name | None, _BLANK_IS_ABSENT]


class _Cpu(Stated):
    brand_raw: _Known = None
    brand: _Known = None
    """What py-cpuinfo calls `brand_raw` before its version 6."""
    count: Annotated[int, Field(gt=0, lt=10**6)] | None = None


class _Machine(Stated):
    machine: _Known = None
    system: _Known = None
    python_implementation: _Known = None
    python_version: _Known = None
    cpu: _Cpu = Field(default_factory=_Cpu)


class _CommitInfo(Stated):
    id: Annotated[str, AfterValidator(_commit)] | None = None
    time: _Moment | None = None
    dirty: bool = False
    project: _Known = None


class ResultsFile(Stated):
    """What pytest-benchmark writes with `--benchmark-json` or `--benchmark-autosave`."""

    machine_info: _Machine
    commit_info: _CommitInfo = Field(default_factory=_CommitInfo)
    benchmarks: list[Any]
    written_at: _Moment | None = Field(default=None, alias="datetime")

    @property
    def project(self) -> str:
        """The name of the project that was tested."""
        return (self.commit_info.project or "tests")[:80]

    def revision(self, depth: int = 0, subject: str = "") -> Revision | None:
        """The commit, if the file has it and its time. No file states a depth or a subject."""
        info = self.commit_info
        if not (info.id and info.time):
            return None
        repository = f"urn:project:{slugify(self.project)}"
        return Revision(repository, info.id, info.time, depth, subject, info.dirty)

    @property
    def observed_at(self) -> str | None:
        """When the tests ended, as a manifest's timestamp."""
        return timestamp_of(self.written_at) if self.written_at else None


class _Stats(Stated):
    min: _Seconds
    max: _Seconds
    mean: _Seconds
    median: _Seconds
    stddev: _Seconds
    rounds: Annotated[int, Field(gt=0, lt=2**53)]

    @model_validator(mode="after")
    def _are_in_order(self) -> Self:
        for name in ("median", "mean"):
            if not self.min - 1e-9 <= (value := getattr(self, name)) <= self.max + 1e-9:
                raise ValueError(f"The {name}, {value:g}, is not between min and max. Restore it.")
        return self


class _Options(Stated):
    timer: Name = "perf_counter"
    disable_gc: bool = False


class Result(Stated):
    """One test's times, at one value of each of its parameters."""

    fullname: Annotated[str, Field(min_length=1), AfterValidator(_normal_text)]
    params: Annotated[dict[str, Any] | None, AfterValidator(_normal)] = None
    options: _Options = Field(default_factory=_Options)
    stats: _Stats

    def test_and_id(self) -> tuple[str, str]:
        """The test's node id without its parameters, and pytest's id of those."""
        file, colons, rest = self.fullname.partition("::")
        test, _, id = (rest if colons else file).partition("[")
        return (f"{file}::{test}" if colons else test), id.removesuffix("]")

    @property
    def case(self) -> str:
        """What two results share if their tests and axes are the same."""
        return json.dumps([self.test_and_id()[0], *self.axes()])

    def axes(self, *, with_id: bool = False) -> Iterator[tuple[str, AxisValue]]:
        """Yield the parameters by name, and pytest's id if they do not tell the cases apart."""
        needs_id, id = with_id or not self.params, self.test_and_id()[1]
        for name, value in sorted((self.params or {}).items()):
            plain = value if type(value) in (int, float, str) else json.dumps(value, sort_keys=True)
            if _UNSERIALIZABLE in str(plain):
                needs_id = True
            else:
                yield name, plain
        if needs_id and id:
            yield "id", id


def pytest_bundle(
    file: ResultsFile,
    result: Result,
    revision: Revision | None,
    card: str | None,
    at: str,
    *,
    with_id: bool,
) -> Json:
    """One result as a bundle. Its test is the operation, and the project's commit implements it."""
    test, project, info = result.test_and_id()[0], file.project, file.commit_info
    function = test.rpartition("::")[2]
    benchmark = Benchmark(_NAME, f"{test[-1000:]} ({project})", function, short_name=function)
    version = (info.id or "")[:7] + "-dirty" * info.dirty
    title = f"{project} @ {version}" if version else project
    code = benchmark.implementation(title, "python", function[:200], version)
    if revision:
        code["spec"]["projectRevision"] = revision.project_revision()
        code["metadata"]["labels"] = revision.labels()
    definitions = {
        "protocol": _protocol(result.options),
        "environment": _environment(file.machine_info, card),
        "workload": benchmark.workload(result.axes(with_id=with_id)),
        "implementation": code,
    }
    stats = result.stats
    stated = {"median": stats.median, "mean": stats.mean, "minimum": stats.min}
    latency = {name: nanoseconds(s) for name, s in (stated | {"maximum": stats.max}).items()}
    timing = {"primaryStatistic": "median", "samples": stats.rounds, "latencyNs": latency}
    observed: Json = {"timing": timing, "observedAt": at}
    if stats.rounds > 1:
        std = {"metric": "latency", "statistic": "std", "unit": "ns"}
        observed["measurements"] = [std | {"value": nanoseconds(stats.stddev)}]
    return benchmark.bundle(definitions, observed, _SOURCE, version or "unversioned") | {
        "project": manifest("SoftwareProject", slugify(project), None, {"name": project})
    }


def _protocol(options: _Options) -> Json:
    """It leaves out the harness's version, so that an upgrade does not end every trend."""
    timer = token_of(options.timer)
    notes = _NOTES + " The garbage collector is off." * options.disable_gc
    spec = {
        "harness": {"name": _NAME, "repository": _REPOSITORY},
        "measurement": {"timer": timer, "primaryStatistic": "median"},
        "comparability": {"family": "pytest_benchmark", "notes": notes},
    }
    return manifest("BenchmarkProtocol", f"{_NAME}-v1", f"{_NAME} · {timer}", spec)


def _environment(machine: _Machine, card: str | None) -> Json:
    """It leaves out the host's name and patch levels, which change from one CI job to the next."""
    cpu = machine.cpu.brand_raw or machine.cpu.brand or "unknown"
    architecture = token_of(machine.machine or "unknown")
    hardware = hardware_named(cpu).document() | {"architecture": architecture}
    hardware |= {"formFactor": CPU_FORM_FACTOR}
    hardware |= {"count": machine.cpu.count} if machine.cpu.count else {}
    python = ".".join((machine.python_version or "").split(".")[:2])
    libraries = (
        {token_of(machine.python_implementation or "python"): python[:100]} if python else {}
    )
    if card:
        # The host's clock takes the times, so its CPU still matters.
        hardware, libraries["host_cpu"] = hardware_named(card).document(), cpu[:100]
    software: Json = {"libraries": libraries}
    software |= {"operatingSystem": machine.system} if machine.system else {}
    spec = {"hardware": hardware, "software": software}
    return manifest("ExecutionEnvironment", slugify(card or cpu), card or cpu, spec)
