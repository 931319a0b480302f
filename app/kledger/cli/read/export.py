"""`kledger export`: runs as bundles or as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from kledger.cli.filters import Chosen, with_filters
from kledger.cli.options import AsOf, Common, as_of_input, with_common
from kledger.cli.output import TERMINAL, print_json, say, tell
from kledger.cli.output_files import PACKED_SUFFIXES, write_file
from kledger.workflows.queries import runs_matching
from kledger_domain.conditions import Pass
from kledger_domain.digests import Json, short
from kledger_domain.errors import Refusal
from kledger_domain.units import counted

if TYPE_CHECKING:
    from kledger import Client


@with_filters
@with_common
def export(
    common: Common,
    chosen: Chosen,
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="The output. It may end in .gz or .zst; - is stdout."),
    ],
    form: Annotated[
        Literal["jsonl", "csv"] | None,
        typer.Option("--format", help="Default: csv if the name says so, and otherwise jsonl."),
    ] = None,
    as_of: AsOf = None,
) -> None:
    """Write runs as bundles that `import` reads, or as CSV. `log export` keeps history too."""
    suffixes = [s for s in Path(file.lower()).suffixes if s not in PACKED_SUFFIXES]
    as_csv = form == "csv" or (form is None and suffixes[-1:] == [".csv"])
    moment, written = as_of_input(as_of), 0

    def counting(runs: Iterator[Json]) -> Iterator[Json]:
        nonlocal written
        for run in runs:
            written += 1
            yield run

    with common.connect(required=True) as client:
        # Each page is a separate request, so fix the moment to keep them consistent.
        moment = moment or {"time": client.query("{ now }")["now"]}
        selection = _CSV_SELECTION if as_csv else _BUNDLE_SELECTION
        runs = counting(runs_matching(client, dict(chosen), selection, moment, hints=TERMINAL))
        write_file(file, _csv_lines(runs) if as_csv else _bundles(client, runs))
    if common.as_json and file != "-":
        print_json({"file": file, "runs": written})
    else:
        (tell if file == "-" else say)(f"Exported {counted(written, 'run')}.")


_BUNDLE_SELECTION = "name digest manifest artifacts { digest name mediaType size }"
_FILE = "query($digest: String!) { artifact(digest: $digest) { base64 } }"
_LARGEST_CACHED_FILE = 64 * 1024


def _bundles(client: "Client", runs: Iterator[Json]) -> Iterator[bytes]:
    """Yield each run as a line. Files are fetched singly, to stay within the response limit."""
    import orjson

    from kledger.settings import read_settings

    def fetch(digest: str) -> str:
        return str(client.query(_FILE, {"digest": digest})["artifact"]["base64"])

    longest, fetch_small = read_settings().max_line_bytes, lru_cache(maxsize=512)(fetch)
    for run in runs:
        bundle = run["manifest"]
        for file in run["artifacts"]:
            small = file.pop("size") <= _LARGEST_CACHED_FILE
            try:
                file["base64"] = (fetch_small if small else fetch)(file["digest"])
            except Refusal as refusal:
                where = f"The file {file['name']} of the run {short(run['digest'])}"
                advice = "A maintainer can remove an attachment with `kledger mend`."
                raise Refusal(refusal.code, f"{where}: {refusal.message} {advice}") from None
        if run["artifacts"]:
            bundle |= {"artifacts": run["artifacts"], "provenance": bundle.pop("provenance")}
        line = orjson.dumps(bundle, option=orjson.OPT_APPEND_NEWLINE)
        if len(line) > longest:
            tell(f"{run['name']} is large. Import it with KLEDGER_MAX_LINE_BYTES={len(line)}.")
        yield line


_CSV_SELECTION = """id digest name title status observedAt hardware card primaryNs rank
comparisonKey evidenceLevel contradicted stale speedupOverEager findings { code }
peakBytes evaluation host externalId cause
operation { name title family } workload { summary tensors { dtype } }
implementation { name language commit dirty } project { name } protocol { harness timer timedPass }
primary { metric statistic unit value }
timing { samples meanNs medianNs minNs maxNs stdNs confidence95Ns }
retraction { at } supersession { at } source { slug license attribution }"""

_COLUMNS = {
    "id": "id",
    "digest": "digest",
    "name": "name",
    "title": "title",
    "status": "status",
    "observed_at": "observedAt",
    "operation": "operation.name",
    "family": "operation.family",
    "workload": "workload.summary",
    "dtypes": "dtypes",
    "implementation": "implementation.name",
    "language": "implementation.language",
    "project": "project.name",
    "hardware": "hardware",
    "harness": "protocol.harness",
    "timer": "protocol.timer",
    "metric": "primary.metric",
    "statistic": "primary.statistic",
    "unit": "primary.unit",
    "value": "primary.value",
    "primary_ns": "primaryNs",
    "samples": "timing.samples",
    "mean_ns": "timing.meanNs",
    "median_ns": "timing.medianNs",
    "min_ns": "timing.minNs",
    "max_ns": "timing.maxNs",
    "std_ns": "timing.stdNs",
    "ci95_low_ns": "low",
    "ci95_high_ns": "high",
    "comparison_key": "comparisonKey",
    "rank": "rank",
    "speedup_over_eager": "speedupOverEager",
    "evidence_level": "evidenceLevel",
    "contradicted": "contradicted",
    "stale": "stale",
    "findings": "codes",
    "retracted_at": "retraction.at",
    "superseded_at": "supersession.at",
    "source": "source.slug",
    "license": "source.license",
    "attribution": "source.attribution",
    "card": "card",
    "peak_bytes": "peakBytes",
    "evaluation": "evaluation",
    "level": "level",
    "problem_number": "problem",
    "sample": "sample",
    "cause": "cause",
    "commit": "commit",
    "pass": "pass",
}
# How the external id of an evaluation's result ends, and that of a KernelBench timing.
_PLACE = re.compile(r"/level(?P<level>\d+)/(?P<problem>\d+)(?:/(?P<sample>\d+)|_[^/]*)$")
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def _csv_lines(runs: Iterable[Json]) -> Iterator[bytes]:
    # Without a byte-order mark, Excel reads UTF-8 as a local code page. pandas ignores the mark.
    yield "\ufeff".encode() + _line(_COLUMNS)
    for run in runs:
        low, high = _at(run, "timing.confidence95Ns") or (None, None)
        dtypes = dict.fromkeys(tensor["dtype"] for tensor in _at(run, "workload.tensors") or ())
        codes = (finding["code"] for finding in run["findings"])
        row = run | {"low": low, "high": high, "dtypes": " ".join(dtypes), "codes": " ".join(codes)}
        row |= _place(run) | {"commit": _commit(run["implementation"]), "pass": _pass(run)}
        yield _line(_cell(_at(row, path)) for path in _COLUMNS.values())


def _place(run: Json) -> Json:
    found = _PLACE.search(run["externalId"] or "") if run["evaluation"] or run["host"] else None
    return found.groupdict() if found else dict.fromkeys(_PLACE.groupindex)


def _pass(run: Json) -> str | None:
    # Liger has one protocol for all passes, and each pass of a kernel is an operation.
    if _at(run, "source.slug") == "liger-kernel":
        mode = (_at(run, "operation.title") or "").rpartition(" ")[2]
        return mode if mode in get_args(Pass) else None
    timed: str | None = run["protocol"]["timedPass"]
    return timed


def _commit(code: Json | None) -> str | None:
    return code["commit"] + "-dirty" * code["dirty"] if code and code["commit"] else None


def _at(run: Json, path: str) -> Any:
    outer, _, inner = path.partition(".")
    return run[outer][inner] if inner and run[outer] else run[outer]


def _cell(value: object) -> object:
    """A value for a CSV cell, with a quote before text that a spreadsheet would execute."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (value[:1].isspace() or value.startswith(_FORMULA_SIGNS)):
        return f"'{value}"
    return value


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode()
