"""`kledger rerun`, `queue` and `cancel`."""

import signal
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from typing import Annotated

import typer

from kledger.cli.check.agent import described
from kledger.cli.filters import Chosen, with_filters
from kledger.cli.options import Common, Device, Reason, client_of, open_ledger, with_common
from kledger.cli.output import TERMINAL, print_json, print_table, say, tell
from kledger.cli.read.listing import print_runs
from kledger.workflows.queries import change, nodes, result_of, title_of
from kledger_domain.digests import Json, short
from kledger_domain.units import counted, duration, moment

_MOST_REASONS = 20


@with_filters
@with_common
def rerun(
    common: Common,
    chosen: Chosen,
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF]...", help="Claims. Without any, all that the filters match."),
    ] = None,
    any_hardware: Annotated[
        bool, typer.Option("--any-hardware", help="Let an agent without the claimed GPU take it.")
    ] = False,
    check_only: Annotated[
        bool, typer.Option("--check-only", help="Check outputs, and take no times. Never confirms.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Stay until each has ended.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Measure here and now, with no server or agent.")
    ] = False,
    device: Device = "auto",
    keep_days: Annotated[
        int,
        typer.Option(
            min=0, max=36_500, metavar="N", help="With filters: keep verdicts this recent."
        ),
    ] = 7,
) -> None:
    """Have claims measured again. Exits 1 if one was refused or failed, whatever the verdicts."""
    from kledger.workflows.agents import local_agent
    from kledger.workflows.rerun_batch import RerunBatch

    if bool(refs) == bool(chosen):
        raise typer.BadParameter("Either name claims, or choose them by filters such as --stale.")
    if device != "auto" and not local:
        raise typer.BadParameter("It says where --local measures.", param_hint="--device")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if local:
            target = common.database("rerun with --local")
            ledger = stack.enter_context(open_ledger(target, required=True))
            client = client_of(ledger)
        else:
            client = stack.enter_context(common.connect(required=True))
        batch = RerunBatch(client, TERMINAL, any_hardware=any_hardware, check_only=check_only)
        if refs:
            batch.add_named(refs)
        else:
            batch.add_matching(dict(chosen), keep_days, queue=not local)
        agent = None
        if local and batch.pending:
            session = stack.enter_context(common.session(device))
            batch.confine_to(session.host.device.hardware, named=bool(refs))
            agent = local_agent(session, ledger)
            tell(f"Measuring on {described(session.host.device)}.")
        try:
            if wait or local:
                batch.follow(agent)
            else:
                batch.request()
        except KeyboardInterrupt:
            tell("Interrupted. What has ended is kept; repeat the command to go on.")
            raise typer.Exit(130) from None
    reruns = list(batch.reruns.values())
    if batch.already_open:
        tell(f"Already open, and not queued again: {counted(batch.already_open, 'rerun')}.")
    (print_json if common.as_json else _print_table)(reruns)
    if batch.pending:
        pending = counted(len(batch.pending), "claim")
        tell(f"{pending} could not be queued. {batch.limit} --wait queues them as others end.")
    # A check expects kernels that this machine cannot run, and counts them as not checked.
    unfinished = ("CANCELLED",) if check_only else ("FAILED", "CANCELLED")
    if batch.refused or batch.pending or any(r["state"] in unfinished for r in reruns):
        raise typer.Exit(1)


def _print_table(reruns: list[Json]) -> None:
    from kledger.workflows.rerun_batch import outcome_of

    if not reruns:
        return
    outcomes = list(map(outcome_of, reruns))
    rows = [
        (
            short(rerun["run"]["digest"]),
            title_of(rerun["run"]),
            result_of(rerun["run"]),
            ", ".join(
                [
                    *map(duration, rerun["observedNs"]),
                    *map("{:.2f}×".format, rerun["observedSpeedups"]),
                ]
            ),
            outcome,
            rerun["run"]["evidenceLevel"],
        )
        for rerun, outcome in zip(reruns, outcomes, strict=True)
    ]
    claims = [rerun["run"] for rerun in reruns]
    print_runs(claims, rows, ("Run", "Title", "Claimed", "Measured", "Outcome", "Level"))
    say()
    if len(reruns) == 1:
        for line in (*reruns[0]["reasons"], *reruns[0]["differences"]):
            say(line)
        say(f"The rerun's id is {reruns[0]['id']}.")
        return
    unanswered = Counter(" ".join(r["reasons"]) for r in reruns if not r["verdict"])
    for reason, count in unanswered.most_common(_MOST_REASONS):
        say(f"{count:,} × {reason}")
    say(", ".join(f"{count:,} {outcome}" for outcome, count in Counter(outcomes).most_common()))


_OPEN = """query($states: [RerunState!], $first: Int!, $after: String) {
  reruns(states: $states, first: $first, after: $after) {
    nodes {
      id state reasons requestedBy requestedAt runner
      run { id digest name title workload { summary } }
    }
    pageInfo { hasNextPage endCursor }
  }
}"""
_OVERVIEW = """{
  agents { runner device hardware card lastSeenAt connected }
  queued: reruns(states: [QUEUED], first: 0) { totalCount }
}"""
_QUEUED_SHOWN = 50
_PAGE = 500


@with_common
def queue(
    common: Common,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="How many queued reruns to list; 0 is all. Default: 50, or all with --json.",
        ),
    ] = None,
) -> None:
    """List the agents, and the reruns that are queued or running."""
    if limit is None:
        limit = 0 if common.as_json else _QUEUED_SHOWN
    with common.connect() as client:
        overview = client.query(_OVERVIEW)
        agents, queued = overview["agents"], overview["queued"]["totalCount"]
        if cut_short := 0 < limit < queued:
            running = list(nodes(client, _OPEN, {"states": ["RUNNING"]}))
            oldest = nodes(client, _OPEN, {"states": ["QUEUED"]}, min(limit, _PAGE))
            reruns = [*running, *islice(oldest, limit)]
        else:
            reruns = list(nodes(client, _OPEN, {"states": ["QUEUED", "RUNNING"]}, _PAGE))
    if common.as_json:
        print_json({"agents": agents, "reruns": reruns})
        return
    if agents:
        rows = [
            (a["runner"], a["card"], moment(a["lastSeenAt"]), "yes" if a["connected"] else "no")
            for a in agents
        ]
        print_table(rows, ("Runner", "Hardware", "Last heard (UTC)", "Connected"))
    else:
        say("No agent was heard from this week. Start one with `kledger agent`.")
    say()
    if reruns:
        rows = [
            (r["id"], title_of(r["run"]), moment(r["requestedAt"]), " ".join(r["reasons"]))
            for r in reruns
        ]
        print_runs([r["run"] for r in reruns], rows, ("Rerun", "Claim", "Requested (UTC)", "State"))
    else:
        say("No rerun is queued or running.")
    if cut_short:
        say(
            f"{queued:,} reruns are queued, and these are the first {limit:,}. --limit 0 lists all."
        )


@with_common
def cancel(
    common: Common,
    rerun: Annotated[str, typer.Argument(metavar="RERUN", help="An id from `kledger queue`.")],
    reason: Reason = "No longer wanted.",
) -> None:
    """Call off a rerun that is queued or running."""
    given = {"id": rerun, "reason": reason}
    with common.connect(required=True) as client:
        ended = change(client, "cancelRerun", given, "rerun { id state }", "ReasonedInput")
    kept = f"Took back your request. Others asked for rerun {ended['id']} too, so it goes on."
    common.done(ended, f"Cancelled rerun {ended['id']}." if ended["state"] == "CANCELLED" else kept)
