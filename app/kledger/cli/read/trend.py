"""`kledger trend`: each workload's time over commits or dates, and where it shifted."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import AsOf, Common, as_of_input, with_common
from kledger.cli.output import print_json, print_table, say, tell, with_memory
from kledger.workflows.queries import nodes
from kledger_domain.digests import Json
from kledger_domain.errors import not_found
from kledger_domain.units import counted, duration, slowdown

if TYPE_CHECKING:
    from kledger import Client

_POINT = "label commit subject date"
_SHIFT = (
    f"before {{ {_POINT} }} after {{ {_POINT} }} beforeNs afterNs byMinimum ratio commitsBetween"
)
_TRENDS = f"""query($ref: String!, $asOf: AsOf, $last: Int!, $first: Int!, $after: String) {{
  problem(ref: $ref, asOf: $asOf) {{ trends(first: $first, after: $after) {{
    pageInfo {{ hasNextPage endCursor }}
    nodes {{
      name repository overCommits pointCount failureCount
      comparisonGroup {{
        id workload {{ title summary }} protocol {{ timedPass }} environment {{ card summary }}
      }}
      points(first: $last) {{
        {_POINT} ns intervalNs peakBytes runCount run {{ id findings {{ code }} }}
      }}
      failures(first: $last) {{ {_POINT} laterPoints run {{ id status findings {{ code }} }} }}
      shifts {{ {_SHIFT} }} unconfirmedShift {{ {_SHIFT} }}
    }}
  }} }}
}}"""
_BY_REF = "query($ref: String!, $asOf: AsOf) {{ found: {}(ref: $ref, asOf: $asOf) {{ {} }} }}"
_PROBLEM = _BY_REF.format("problem", "id title")
_OF_RUN = "operation { problemId }"
_RUN = _BY_REF.format("run", _OF_RUN)
_NEWEST = f"query($asOf: AsOf) {{ runs(first: 1, asOf: $asOf) {{ nodes {{ {_OF_RUN} }} }} }}"


@with_common
def trend(
    common: Common,
    problem: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROBLEM]",
            help="A problem's name, id, sweep file or run. Default: the newest run's problem.",
        ),
    ] = None,
    last: Annotated[
        int, typer.Option(min=0, max=300, metavar="N", help="How many points of a trend to list.")
    ] = 30,
    as_of: AsOf = None,
) -> None:
    """Show each workload's time over commits, or else over dates, and where it shifted."""
    moment = as_of_input(as_of)
    with common.connect() as client:
        found = _problem_called(client, problem, moment)
        trends = trends_of(client, found["id"], last, moment)
    if common.as_json:
        print_json(trends)
    elif trends:
        shifted = sum(bool(one["shifts"]) for one in trends)
        say(f"{found['title']}: {counted(len(trends), 'trend')}, {shifted} with a shift", "bold")
        for one in trends:
            print_trend(one)
    else:
        tell(
            f"{found['title']} has no trend yet. One needs ranked runs of the same code, workload "
            "and environment at two commits or dates. Runs with uncommitted changes do not count."
        )


def trends_of(client: "Client", problem: str, last: int, moment: Json | None = None) -> list[Json]:
    """A problem's trends, each with its latest `last` points."""
    return list(nodes(client, _TRENDS, {"ref": problem, "asOf": moment, "last": last}, size=10))


def _problem_called(client: "Client", text: str | None, moment: Json | None) -> Json:
    """Find a problem by its name or by one of its runs. Without text, use the newest run's."""

    def ask(document: str, ref: str) -> Json | None:
        found: Json | None = client.query(document, {"ref": ref, "asOf": moment})["found"]
        return found

    if text is None:
        run = next(iter(client.query(_NEWEST, {"asOf": moment})["runs"]["nodes"]), None)
    elif found := ask(_PROBLEM, text) or ask(_PROBLEM, PurePath(text).stem):
        return found
    else:
        run = ask(_RUN, text)
    if run and run["operation"] and (found := ask(_PROBLEM, run["operation"]["problemId"])):
        return found
    what = "The newest run has no problem" if run else "The ledger has no runs"
    what = what if text is None else f"No problem or run is called {text!r}"
    advice = "Name a sweep's file, or a run that `kledger search` or `kledger runs` lists."
    raise not_found(f"{what}. {advice}")


def print_trend(trend: Json) -> None:
    """Print one trend's points and shifts."""
    group, points = trend["comparisonGroup"], trend["points"]
    workload = (trend["overCommits"] and group["workload"]["title"]) or group["workload"]["summary"]
    if (timed := group["protocol"]["timedPass"]) not in (None, "forward"):
        workload += f" · {timed} pass"
    say()
    say(f"{trend['name']} · {workload} · {group['environment']['summary']}", "bold")
    marks = {_key(shift["after"]): slowdown(shift["ratio"]) for shift in trend["shifts"]}
    when = "Commit" if trend["overCommits"] else "Date"
    header = [when, "Time", "95% interval", "Shift", "Notes"]
    # Rows are ordered by how many points come after them, and a failure follows its own commit's.
    rows = [
        (len(points) - 1 - n, _row(p, marks.get(_key(p))), p["peakBytes"])
        for n, p in enumerate(points)
    ]
    rows += [(failure["laterPoints"], _failed_row(failure), None) for failure in trend["failures"]]
    if rows:
        _, cells, peaks = zip(*sorted(rows, key=lambda row: -row[0]), strict=True)
        print_table(*with_memory(cells, header, peaks, 4), indent=2)
    if 0 < len(points) < trend["pointCount"]:
        say(f"  These are the latest {len(points)} of {trend['pointCount']:,}.")
    for shift in trend["shifts"]:
        say(f"  {_described(shift)}.", "bold")
        if unmeasured := shift["commitsBetween"]:
            say(f"  The cause may lie in {counted(unmeasured, 'untimed commit')} between them.")
    if newest := trend["unconfirmedShift"]:
        say(f"  Not confirmed: {_described(newest)}.")
        say("  These are too few points to tell a change in the code from a disturbed host.")
    elif not trend["shifts"]:
        say("  No shift stands out from the noise.")
    if failed := trend["failureCount"]:
        say(f"  The code failed at {counted(failed, when.lower())}.", "bold")


def _described(shift: Json) -> str:
    levels = f"{duration(shift['beforeNs'])} to {duration(shift['afterNs'])}"
    levels += " by the fastest calls" * shift["byMinimum"]
    sides = f"between {_named(shift['before'])} and {_named(shift['after'])}"
    return f"{slowdown(shift['ratio'])}, {levels}, {sides}"


def _failed_row(failure: Json) -> list[str | None]:
    run = failure["run"]
    notes = [failure["subject"], run["status"] != "passed" and run["status"]]
    notes += [finding["code"] for finding in run["findings"]]
    return [failure["label"], "failed", None, None, " · ".join(filter(None, notes))]


def _key(point: Json) -> str:
    return str(point["commit"] or point["date"])


def _named(point: Json) -> str:
    return f'{point["label"]} "{point["subject"]}"' if point["subject"] else str(point["label"])


def _row(point: Json, mark: str | None) -> list[str | None]:
    notes = [point["subject"], point["runCount"] > 1 and f"middle of {point['runCount']} runs"]
    notes += [finding["code"] for finding in point["run"]["findings"]]
    interval = " to ".join(map(duration, point["intervalNs"] or ())) or "not stated"
    return [point["label"], duration(point["ns"]), interval, mark, " · ".join(filter(None, notes))]
