"""`kledger rerun`."""

import signal
from collections import Counter
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.agent import described, local_agent
from kledger.cli.filters import Chosen, with_filters
from kledger.cli.lookup import Json, title_of
from kledger.cli.options import (
    AsJson,
    Db,
    Device,
    Token,
    Url,
    client_of,
    connect,
    database,
    open_ledger,
    private_paths,
)
from kledger.cli.output import print_json, print_table, say, tell
from kledger_domain.digests import short
from kledger_domain.errors import invalid
from kledger_domain.units import counted, duration

if TYPE_CHECKING:
    from kledger_agent.measuring import Probe


@with_filters
def rerun(
    chosen: Chosen,
    refs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[REF]...", help="Claims. Without any, all that the filters match."),
    ] = None,
    any_hardware: Annotated[
        bool, typer.Option("--any-hardware", help="Let an agent without the claimed card take it.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Stay until each has ended.")] = False,
    local: Annotated[
        bool, typer.Option("--local", help="Measure here and now, with no server or agent.")
    ] = False,
    device: Device = "auto",
    again: Annotated[
        bool, typer.Option("--again", help="With filters: repeat the last day's reruns too.")
    ] = False,
    db: Db = None,
    url: Url = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Have claims measured again. Exits 1 if one was refused or failed, whatever the verdicts."""
    from kledger.cli.sweep import Sweep
    from kledger_agent.device_locks import take_device

    if bool(refs) == bool(chosen):
        raise typer.BadParameter("Name claims, or choose them with filters such as --stale.")
    if device != "auto" and not local:
        raise typer.BadParameter("It says where --local measures.", param_hint="--device")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if local:
            target = database(db, url, "rerun with --local")
            ledger = stack.enter_context(open_ledger(target, required=True))
        client = (
            client_of(ledger)
            if local
            else stack.enter_context(connect(db, url, token, required=True))
        )
        sweep = Sweep(client, any_hardware=any_hardware)
        if refs:
            sweep.name(refs)
        else:
            sweep.choose(dict(chosen), again=again)
        agent = None
        if local and sweep.unasked:
            found = stack.enter_context(take_device(device))
            if not any_hardware:
                _check_hardware(list(sweep.unasked), found)
            agent = local_agent(ledger, found, private_paths(db, url))
            tell(f"Measuring on {described(found)}.")
        try:
            sweep.follow(agent) if wait or local else sweep.ask()
        except KeyboardInterrupt:
            tell("Interrupted. What has ended is kept; repeat the command to go on.")
            raise typer.Exit(130) from None
    reruns = list(sweep.reruns.values())
    (print_json if as_json else print_rerun_table)(reruns)
    if sweep.unasked:
        tell(
            f"{counted(len(sweep.unasked), 'claim')} did not fit the queue. Repeat this with --wait."
        )
    if sweep.refused or sweep.unasked or any(r["state"] in ("FAILED", "CANCELLED") for r in reruns):
        raise typer.Exit(1)


def _check_hardware(claims: list[Json], device: "Probe") -> None:
    from kledger_domain.hardware import satisfies
    from kledger_domain.manifests import Hardware

    for claim in claims:
        claimed = Hardware.model_validate(claim["environment"]["manifest"]["spec"]["hardware"])
        if not satisfies(device.hardware, claimed):
            raise invalid(
                f"{title_of(claim)} is a claim about {claimed.label}, and this machine has "
                f"{device.hardware.label}. Add --any-hardware to measure it here all the same; "
                "the verdict will be OTHER_HARDWARE."
            )


def print_rerun_table(reruns: list[Json]) -> None:
    if not reruns:
        return
    outcomes = [rerun["verdict"] or rerun["state"] for rerun in reruns]
    rows = [
        (
            short(rerun["run"]["digest"]),
            title_of(rerun["run"]),
            rerun["run"]["headline"],
            ", ".join(map(duration, rerun["observedNs"])),
            outcome,
            rerun["run"]["evidenceLevel"],
        )
        for rerun, outcome in zip(reruns, outcomes, strict=True)
    ]
    print_table(rows, ("Run", "Title", "Claimed", "Measured", "Outcome", "Level"))
    say()
    if len(reruns) == 1:
        for line in (*reruns[0]["reasons"], *reruns[0]["differences"]):
            say(line)
        say(f"The rerun's id is {reruns[0]['id']}.")
        return
    unanswered = Counter(" ".join(r["reasons"]) for r in reruns if not r["verdict"])
    for reason, count in unanswered.most_common():
        say(f"{count:,} × {reason}")
    say(", ".join(f"{count:,} {outcome}" for outcome, count in Counter(outcomes).most_common()))
