"""`kledger export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from kledger.cli import export_csv
from kledger.cli.filters import Chosen, with_filters
from kledger.cli.lookup import runs_matching
from kledger.cli.options import AsJson, AsOf, Db, Token, Url, as_of_input, connect
from kledger.cli.output import print_json, say, tell
from kledger.cli.written import PACKED_SUFFIXES, write_file
from kledger_domain.digests import Json
from kledger_domain.units import counted


@with_filters
def export(
    chosen: Chosen,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="It may end in .gz or .zst; - is standard output.")
    ],
    form: Annotated[
        Literal["jsonl", "csv"] | None,
        typer.Option("--format", help="Default: csv if the name says so, and otherwise jsonl."),
    ] = None,
    as_of: AsOf = None,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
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

    with connect(db, url, token, required=True) as client:
        # Pages come in separate answers, and all must be of one moment.
        moment = moment or {"time": client.query("{ now }")["now"]}
        selection = export_csv.SELECTION if as_csv else "name manifest(artifacts: true)"
        runs = counting(runs_matching(client, dict(chosen), selection, moment))
        write_file(file, export_csv.lines(runs) if as_csv else _bundles(runs))
    if as_json and file != "-":
        print_json({"file": file, "runs": written})
    else:
        (tell if file == "-" else say)(f"Exported {counted(written, 'run')}.")


def _bundles(runs: Iterator[Json]) -> Iterator[bytes]:
    import orjson

    from kledger.settings import read_settings

    longest = read_settings().max_line_bytes
    for run in runs:
        line = orjson.dumps(run["manifest"], option=orjson.OPT_APPEND_NEWLINE)
        if len(line) > longest:
            tell(f"{run['name']} is large. Import it with KLEDGER_MAX_LINE_BYTES={len(line)}.")
        yield line
