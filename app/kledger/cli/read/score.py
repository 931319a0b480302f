"""`kledger score`: an evaluation's score as claimed, without flagged kernels and as confirmed."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import AsOf, Common, as_of_input, with_common
from kledger.cli.output import print_json, print_table, say
from kledger_domain.digests import Json
from kledger_domain.errors import not_found
from kledger_domain.units import counted, listed, times

if TYPE_CHECKING:
    from kledger import Client

_FRAGMENTS = """
fragment scored on Scored {
  name sample samples problems hardware baseline baselines withoutBaseline notChecked notes
  notGeneral noOwnKernel notProfiled
  claimed { ...figures } unflagged { ...figures } confirmed { ...figures }
  leftOut { ingestedBy runs host }
}
fragment level on Score {
  ...scored level missing
  kernels {
    level problem runId speedup speedupInterval ownKernel checked confirmed flags { code message }
  }
}
fragment figures on ScoreFigures {
  compiled correct fastP { p share atMost } fastWithOwnKernel { share atMost } passAtK { k share }
  speedupCount meanSpeedup geometricMeanSpeedup medianSpeedup
}"""
_LEVEL = """query($name: String!, $baseline: String, $level: Int, $sample: Int, $asOf: AsOf) {
  found: score(name: $name, baseline: $baseline, level: $level, sample: $sample, asOf: $asOf) {
    ...level
  }
}"""
_ALL_LEVELS = """query($name: String!, $baseline: String, $sample: Int, $asOf: AsOf) {
  found: evaluation(name: $name, baseline: $baseline, sample: $sample, asOf: $asOf) {
    ...scored levels { ...level }
  }
}"""
_WAYS = ("claimed", "unflagged", "confirmed")
_AVERAGES = {
    "mean": "meanSpeedup",
    "geometric mean": "geometricMeanSpeedup",
    "median": "medianSpeedup",
}
_BANDS = {0.5: "up to 0.5×", 1: "0.5 to 1×", 1.5: "1 to 1.5×", 2: "1.5 to 2×", 5: "2 to 5×"}
_BANDS |= {10: "5 to 10×", math.inf: "over 10×"}
_LONGEST_BAR = 50


@with_common
def score(
    common: Common,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The evaluation's name.")],
    baseline: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="The host whose eager times are the baseline."),
    ] = None,
    level: Annotated[
        int | None, typer.Option(metavar="N", help="One level. Default: all together.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="The sample to score. Default: the first.")
    ] = None,
    as_of: AsOf = None,
) -> None:
    """Score an evaluation: as claimed, without its flagged kernels, and confirmed only."""
    choices = {"baseline": baseline, "level": level, "sample": sample, "asOf": as_of_input(as_of)}
    with common.connect() as client:
        print_score(client, name, choices, as_json=common.as_json)


def find_score(client: "Client", name: str, choices: Json | None = None) -> Json:
    """An evaluation's score: a `Score` if it is of one level, and otherwise an `Evaluation`.

    `choices` are further arguments of GraphQL's `score`. An unknown name raises `Refusal`.
    """
    given = {key: value for key, value in (choices or {}).items() if value is not None}
    document = _LEVEL if "level" in given else _ALL_LEVELS
    found: Json | None = client.query(document + _FRAGMENTS, {"name": name, **given})["found"]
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
    if found["baseline"] or found["withoutBaseline"]:
        say(f"Baseline: {found['baseline'] or 'none'}")
    columns = [_cells(found[way]) for way in _WAYS]
    rows = ((row, *(column[row] for column in columns)) for row in columns[0])
    print_table(rows, ("", "Claimed", "Without flagged", "Confirmed"))
    say(
        f"Of {counted(len(kernels), 'kernel')} scored as correct, {len(flagged)} flagged and "
        f"{found['notChecked']} not checked by a rerun."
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


def _cells(figures: Json) -> dict[str, str]:
    cells = {name: f"{figures[name]:.1%}" for name in ("compiled", "correct")}
    cells |= {f"fast_{fast['p']:g}": _share(fast) for fast in figures["fastP"]}
    cells["faster with its own kernel"] = _share(figures["fastWithOwnKernel"])
    if len(figures["passAtK"]) > 1:
        cells |= {f"pass@{one['k']}": f"{one['share']:.1%}" for one in figures["passAtK"]}
    cells |= {f"{name} speed-up": _times(figures[key]) for name, key in _AVERAGES.items()}
    return cells | {"problems averaged": str(figures["speedupCount"])}


def _share(fast: Json) -> str:
    share, most = fast["share"], fast["atMost"]
    known = "unknown" if share is None else f"{share:.1%}"
    return known if share == most else f"{known} (at most {most:.1%})"


def _times(ratio: float | None) -> str:
    return "unknown" if ratio is None else times(ratio)


def _print_levels(levels: list[Json]) -> None:
    shown = ("correct", "fast_1", "mean speed-up", "median speed-up")
    rows = (
        (
            f"level {level['level']}",
            *map(_cells(level["claimed"]).get, shown),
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
        claimed = f" (claimed {_times(kernel['speedup'])})" if kernel["speedup"] else ""
        for flag in kernel["flags"]:
            place = f"level {kernel['level']} no. {kernel['problem']}{claimed}"
            by_reason[flag["code"], flag["message"]].append(place)
    for (code, message), places in sorted(by_reason.items(), key=lambda item: item[0][0]):
        say()
        say(f"{code}: {', '.join(places)}", "bold")
        say(f"  {message}")
