"""`kledger score`: an evaluation's score as claimed, without flagged kernels and as confirmed."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from kledger.cli.options import AsOf, Common, as_of_input, with_common
from kledger.cli.output import print_json, print_table, say, tell
from kledger.cli.read.score_comparison import (
    find_comparison,
    print_comparison,
    print_markdown,
    write_report,
)
from kledger.cli.read.score_figures import FRAGMENTS, WAYS, cells_of, figures_as_text
from kledger_domain.digests import Json
from kledger_domain.errors import not_found
from kledger_domain.units import counted, listed, times

if TYPE_CHECKING:
    from kledger import Client

_LEVEL_FRAGMENT = """
fragment level on Score {
  ...scored level missing
  kernels {
    level problem runId speedup speedupInterval ownKernel checked confirmed flags { code message }
  }
}"""
_LEVEL = """query(
  $name: String!, $baseline: String, $level: Int, $sample: Int, $compile: Boolean, $asOf: AsOf
) {
  found: score(
    name: $name, baseline: $baseline, level: $level, sample: $sample, compile: $compile, asOf: $asOf
  ) { ...level }
}"""
_ALL_LEVELS = """query(
  $name: String!, $baseline: String, $sample: Int, $compile: Boolean, $asOf: AsOf
) {
  found: evaluation(
    name: $name, baseline: $baseline, sample: $sample, compile: $compile, asOf: $asOf
  ) { ...scored levels { ...level } }
}"""
_BANDS = {0.5: "up to 0.5×", 1: "0.5 to 1×", 1.5: "1 to 1.5×", 2: "1.5 to 2×", 5: "2 to 5×"}
_BANDS |= {10: "5 to 10×", math.inf: "over 10×"}
_LONGEST_BAR = 50


@with_common
def score(
    common: Common,
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="One evaluation, or several to compare.")
    ],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="The host whose times are the baseline."),
    ] = None,
    level: Annotated[
        int | None, typer.Option(metavar="N", help="One level. Default: all together.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="The sample to score. Default: the first.")
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Give speed-ups over torch.compile, and not eager.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a report as one file that needs no server."),
    ] = None,
    as_of: AsOf = None,
) -> None:
    """Score an evaluation, or compare several problem by problem."""
    if markdown and common.as_json:
        raise typer.BadParameter("Give --markdown or --json, not both.")
    choices: Json = {"baseline": baseline, "level": level, "sample": sample}
    chosen = [f"--{name}={value}" for name, value in choices.items() if value is not None]
    chosen += ["--compile"] * compiled
    choices |= {"compile": compiled, "asOf": as_of_input(as_of)}
    target, served = common.place()
    site = _without_credentials(target) if served else None
    with common.connect() as client:
        if len(names) == 1 and not (markdown or html):
            print_score(client, names[0], choices, as_json=common.as_json)
            return
        answer = find_comparison(client, names, choices)
        if html:
            write_report(client, answer, html, site, [*chosen, "--", *names])
            tell(f"Wrote {html}.")
    if common.as_json:
        print_json(answer["comparison"])
    elif markdown:
        print_markdown(answer["comparison"], site)
    elif not html:
        print_comparison(answer["comparison"])


def _without_credentials(url: str) -> str:
    """A server's address as it may stand in a report that is sent to others."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def find_score(client: "Client", name: str, choices: Json | None = None) -> Json:
    """An evaluation's score: a `Score` if it is of one level, and otherwise an `Evaluation`.

    `choices` are further arguments of GraphQL's `score`. An unknown name raises `Refusal`.
    """
    given = {key: value for key, value in (choices or {}).items() if value is not None}
    document = _LEVEL if "level" in given else _ALL_LEVELS
    document += _LEVEL_FRAGMENT + FRAGMENTS
    found: Json | None = client.query(document, {"name": name, **given})["found"]
    if found is None:
        asked = "query($asOf: AsOf) { evaluations(asOf: $asOf) }"
        names = client.query(asked, {"asOf": given.get("asOf")})["evaluations"]
        known = listed(names, 100) or "none; add one with `kledger import`"
        raise not_found(f"No evaluation run is called {name!r}. The ledger has: {known}.")
    levels: list[Json] = found.get("levels", [found])
    return levels[0] if len(levels) == 1 else found


def print_score(
    client: "Client", name: str, choices: Json | None = None, *, as_json: bool = False
) -> None:
    """Look up an evaluation's score and print it, as tables or as JSON."""
    found = find_score(client, name, choices)
    if as_json:
        print_json(found)
        return
    levels = found.get("levels", [found])
    kernels = [kernel for level in levels for kernel in level["kernels"]]
    flagged = [kernel for kernel in kernels if kernel["flags"]]
    numbers = ", ".join(str(level["level"]) for level in levels)
    say(f"{name}: level{'s' * (len(levels) > 1)} {numbers}, sample {found['sample']}", "bold")
    say(f"{counted(found['problems'], 'problem')} on {', '.join(found['hardware']) or 'no GPU'}")
    choose = found["baselines"] and not found["baseline"]
    say(f"Speed-ups over {found['terms']}" + ". Choose one with --baseline." * bool(choose))
    print_table(cells_of(found), ("", *WAYS.values()))
    say(
        f"Of {counted(len(kernels), 'kernel')} scored as correct, a rerun has checked "
        f"{len(kernels) - found['notChecked']}. Flagged: {len(flagged)}."
    )
    if found["notProfiled"]:
        say(f"Never profiled, so it is unknown whose code did the work: {found['notProfiled']}.")
    if len(levels) > 1:
        _print_levels(levels)
    _print_chart(kernels)
    _print_flagged(flagged)
    if found["notes"]:
        say()
    for note in found["notes"]:
        say(note)


def _print_levels(levels: list[Json]) -> None:
    shown = ("correct", "fast_1", "mean speed-up", "median speed-up")
    rows = (
        (
            f"level {level['level']}",
            *map(figures_as_text(level["claimed"]).get, shown),
            sum(bool(kernel["flags"]) for kernel in level["kernels"]),
            level["notChecked"],
        )
        for level in levels
    )
    say()
    print_table(rows, ("As claimed", *shown, "flagged", "not checked"))


def _print_chart(kernels: list[Json]) -> None:
    """A histogram of the speed-ups, in which the flagged kernels have a mark of their own."""
    counts = Counter(
        (bisect_left(list(_BANDS), kernel["speedup"]), bool(kernel["flags"]))
        for kernel in kernels
        if kernel["speedup"]
    )
    if not counts:
        return
    bands = [(counts[band, False], counts[band, True]) for band in range(len(_BANDS))]
    per_mark = math.ceil(max(map(sum, bands)) / _LONGEST_BAR)
    rows = [
        (
            label,
            others + flagged,
            flagged,
            "#" * math.ceil(others / per_mark) + "!" * math.ceil(flagged / per_mark),
        )
        for label, (others, flagged) in zip(_BANDS.values(), bands, strict=True)
    ]
    say()
    print_table(rows, ("Speed-up", "Kernels", "Flagged (!)", ""))


def _print_flagged(flagged: list[Json]) -> None:
    """Print each reason for flagging once, with the kernels that it applies to."""
    by_reason = defaultdict(list)
    for kernel in flagged:
        claimed = f" (claimed {times(kernel['speedup'])})" if kernel["speedup"] else ""
        for flag in kernel["flags"]:
            place = f"level {kernel['level']} no. {kernel['problem']}{claimed}"
            by_reason[flag["code"], flag["message"]].append(place)
    for (code, message), places in sorted(by_reason.items(), key=lambda item: item[0][0]):
        say()
        say(f"{code}: {', '.join(places)}", "bold")
        say(f"  {message}")
