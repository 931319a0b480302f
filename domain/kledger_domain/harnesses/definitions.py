"""The manifests of a benchmark that is known only by its name and its axes."""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from kledger_domain.digests import MAX_SAFE_INTEGER, Json, digest
from kledger_domain.kernelbench.timings import digests_of
from kledger_domain.manifests import Hardware
from kledger_domain.manifests.envelope import manifest, manifest_digest
from kledger_domain.manifests.fields import Strict, quoted
from kledger_domain.manifests.workload import text_scalar
from kledger_domain.provenance import slugify

AxisValue = int | float | str

TERMS = (
    "The licence is the harness's, and covers the results in its repository. "
    "Results that others took with it are theirs."
)


def _name(text: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise ValueError(f"{quoted(text)} is not a name. Give 1 to 200 printable characters.")
    return name


Name = Annotated[str, AfterValidator(_name)]


class Stated(Strict):
    """The base model for other harnesses' files: numbers may be text, and extras are ignored."""

    model_config = ConfigDict(strict=False, extra="ignore", alias_generator=None)


@dataclass(frozen=True)
class Benchmark:
    """One benchmark of a harness. Its name is all that is known of what it computes."""

    harness: str
    name: str
    family: str
    short_name: str | None = None
    """What its problem is called in commands, if not by the harness and the whole name."""

    @property
    def operation(self) -> Json:
        """The benchmark's OperationSpec, with placeholders for the required input and output."""
        spec = {
            "family": slugify(self.family),
            "axes": {},
            "inputs": [{"name": "unspecified"}],
            "outputs": [{"name": "unspecified"}],
            "semantics": {
                "expression": f"What {self.harness} measures as: {self.name}",
                "mutation": "none",
                "determinism": "unspecified",
            },
        }
        name = slugify(self.short_name or f"{self.harness} {self.name}")
        return manifest("OperationSpec", name, self.name, spec)

    def workload(self, axes: Iterable[tuple[str, AxisValue]]) -> Json:
        """The benchmark's WorkloadCase at these axis values. Integers are sizes, others scalars."""
        sizes, scalars, labels = {}, {}, {}
        for name, value in (stated := list(axes)):
            key = _token(name)
            while key in sizes or key in scalars:
                key += "_"
            if isinstance(value, str) or abs(value) > MAX_SAFE_INTEGER:
                labels[key], scalars[key] = text_scalar(str(value))
            elif isinstance(value, int):
                sizes[key] = value
            else:
                scalars[key] = {"dtype": "fp64", "value": value}
        operation = self.operation
        spec = {
            "operationSpecDigest": manifest_digest(operation),
            "axes": sizes,
            "tensors": {},
            "correctness": {"comparator": "not_asserted"},
        } | ({"scalars": scalars} if scalars else {})
        title = " · ".join(f"{name} = {value}" for name, value in stated)
        found = manifest("WorkloadCase", f"{operation['metadata']['name']}-workload", title, spec)
        found["metadata"] |= {"labels": labels} if labels else {}
        return found

    def implementation(self, title: str, language: str, symbol: str, version: str | None) -> Json:
        """An ImplementationRevision with no source and no interface, which no agent will take."""
        spec = {
            "projectRevision": {"version": version[:100]} if version else {},
            "operation": {"specDigest": manifest_digest(self.operation)},
            "callable": {"language": language, "symbol": symbol},
            "support": {"hardwareArchitectures": [], "dtypes": []},
            "licensing": {},
        }
        return manifest("ImplementationRevision", slugify(f"{self.name} {title}"), title, spec)

    def bundle(self, definitions: dict[str, Json], observed: Json, source: Json, who: str) -> Json:
        """Build the bundle of a passed run from its manifests by role and its `observed` results.

        `who` distinguishes runs of one workload and GPU. The id depends on no date or file name.
        """
        digests = digests_of(definitions)
        same_setting = {key: digests[key] for key in ("workloadDigest", "environmentDigest")}
        setting = digest(same_setting)[7:23]
        place = f"{self.name[:200]}/{who[:250]}/{setting}"
        native = {"source": source["slug"], "benchmark": self.name[:200], "externalId": place}
        spec = digests | observed | {"status": "passed"}
        spec["sourceNative"] = native | observed.get("sourceNative", {})
        title = f"{self.name} · {definitions['implementation']['metadata']['title']}"
        name = f"{slugify(f'{self.name} {who}')}-{setting}"
        return definitions | {
            "run": manifest("BenchmarkRun", name, title, spec),
            "operation": self.operation,
            "provenance": {"source": source},
        }


def _token(name: str) -> str:
    token = slugify(name).replace("-", "_")
    return token if token[0].isalpha() else f"n_{token}"


def nanoseconds(seconds: float) -> int:
    """A time in whole nanoseconds."""
    return math.floor(seconds * 1e9 + 0.5)


def environment_with(hardware: Hardware) -> Json:
    """The environment manifest for a GPU on a host whose software versions are unknown."""
    spec = {"hardware": hardware.document(), "software": {"libraries": {}}}
    return manifest("ExecutionEnvironment", slugify(hardware.label), hardware.label, spec)
