"""`kledger compare`: runs against a base, from the ledger or from files."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from kledger.cli.options import AsOf, Common, as_of_input, client_of, scratch_ledger, with_common
from kledger.cli.output import print_json, print_table, say, tell
from kledger.workflows.queries import require_run, result_of, runs_matching, title_of
from kledger_domain.digests import Json, short
from kledger_domain.errors import Refusal, invalid
from kledger_domain.units import counted, listed, percentage_in, words
from kledger_domain.verification.kinds import CANDIDATES

if TYPE_CHECKING:
    from kledger import Client
    from kledger_domain.evidence.comparison import RunComparison

_MOST_RUNS = 20_000
_SIDE = "id digest name title headline findings { code } unrankedReasons manifest(artifacts: true)"


@with_common
def compare(
    common: Common,
    refs: Annotated[
        list[str],
        typer.Argument(metavar="BASE NEW...", help="Runs of the ledger, or files of runs."),
    ],
    fail_if_slower: Annotated[
        str | None,
        typer.Option(
            metavar="5%",
            help="Exit 1 if a run is slower by more, or probably is, or is not comparable.",
        ),
    ] = None,
    margin: Annotated[
        str | None,
        typer.Option(metavar="5%", help="The smallest difference that counts. Default: 5%."),
    ] = None,
    as_of: AsOf = None,
) -> None:
    """Say whether runs are faster than a base, slower or the same, or that it cannot be told."""
    from kledger.settings import read_settings
    from kledger_domain.bundles import parse_bundle
    from kledger_domain.evidence.comparison import DEFAULT_MARGIN, ComparedRun, compare_bundles

    if len(refs) < 2:
        raise typer.BadParameter("Give a base and at least one run to compare with it.")
    if margin is not None and fail_if_slower is not None:
        raise typer.BadParameter("--fail-if-slower is itself the margin.", param_hint="--margin")
    stated = margin if fail_if_slower is None else fail_if_slower
    share, moment = DEFAULT_MARGIN if stated is None else share_in(stated), as_of_input(as_of)
    found = {ref: _runs_in(ref) for ref in refs if os.path.exists(ref)}
    if named := [ref for ref in refs if ref not in found]:
        with common.connect() as client:
            found |= {ref: [_run_called(client, ref, moment)] for ref in named}
    pairings = [_paired(found[refs[0]], found[ref], refs[0], ref) for ref in refs[1:]]
    limits = read_settings()

    def compared(*pair: Json) -> "RunComparison":
        base, new = (
            ComparedRun(parse_bundle(run["manifest"], limits), run["unrankedReasons"])
            for run in pair
        )
        return compare_bundles(base, new, share)

    results = [(*pair, compared(*pair)) for pairing in pairings for pair in pairing.pairs]
    if common.as_json:
        print_json([{"base": _shown(b), "run": _shown(n), **asdict(r)} for b, n, r in results])
    else:
        _print_all(results)
    for ref, pairing in zip(refs[1:], pairings, strict=True):
        for where, runs in ((refs[0], pairing.only_base), (ref, pairing.only_new)):
            if runs:
                titles = listed([_workload_of(run) for run in runs], 10)
                tell(f"{counted(len(runs), 'run')} of {where} had no counterpart: {titles}.")
    if fail_if_slower is None:
        return
    undecided = [result for *_, result in results if result.answer == "CANNOT_TELL"]
    suspect = sum(result.probably_slower(share) for result in undecided)
    if undecided:
        outcome = f"In {suspect:,} of those the new run is probably slower, which is a failure."
        tell(
            f"{len(undecided):,} of {counted(len(results), 'comparison')} "
            f"{'were' if len(results) > 1 else 'was'} inconclusive. "
            f"{outcome if suspect else 'None gives good reason to think the new run slower.'} "
            "`kledger measure --against REV` samples until it can decide, also on a busy host."
        )
    lacking = any(pairing.only_base for pairing in pairings)
    if lacking or suspect or any(result.answer in (None, "SLOWER") for *_, result in results):
        raise typer.Exit(1)


def share_in(text: str) -> float:
    """A margin such as `5%` as a share."""
    if (share := percentage_in(text)) is None:
        raise typer.BadParameter(f"Write the margin as a percentage, such as 5%, not {text!r}.")
    return share


def _run_called(client: "Client", ref: str, moment: Json | None) -> Json:
    try:
        return require_run(client, ref, _SIDE, moment)
    except Refusal as refusal:
        # A mistyped path arrives here too.
        message = refusal.message.replace("No run is called", "No file or run is called", 1)
        raise Refusal(refusal.code, message) from None


def _runs_in(path: str) -> list[Json]:
    """Read a file's runs through a temporary ledger, leaving out references beside candidates."""
    from kledger.importers.job import import_paths

    with scratch_ledger() as ledger:
        client = client_of(ledger)
        report = import_paths(client, [path], ledger.settings)
        if report.rejected:
            raise invalid(" ".join(report.rejection_lines()))
        if not 0 < report.added <= _MOST_RUNS:
            advice = "Give a file with one or with a sweep, or import it and name one."
            raise invalid(f"It holds {report.added:,} runs. {advice}", path)
        runs = list(runs_matching(client, {}, _SIDE))
    candidates = [run for run in runs if _callable(run).get("interface") in CANDIDATES]
    checked = set(map(_workload_digest, candidates))
    kept = [*candidates, *(run for run in runs if _workload_digest(run) not in checked)]
    return sorted(kept, key=lambda run: run["manifest"]["run"]["spec"]["observedAt"])


class _Pairing(NamedTuple):
    pairs: list[tuple[Json, Json]]
    only_base: list[Json]
    only_new: list[Json]


def _paired(base: list[Json], new: list[Json], *names: str) -> _Pairing:
    """Pair runs by workload and, where a side has several of one, by the function as well."""
    if len(base) == len(new) == 1:
        return _Pairing([(base[0], new[0])], [], [])
    several = any(len(set(map(_workload_digest, side))) < len(side) for side in (base, new))

    def key(run: Json) -> tuple[object, ...]:
        called = _callable(run) if several else {}
        return _workload_digest(run), called.get("path"), called.get("symbol")

    before, after = ({key(run): run for run in side} for side in (base, new))
    if len(before) < len(base) or len(after) < len(new):
        where, runs = (names[0], base) if len(before) < len(base) else (names[1], new)
        message = f"It holds {len(runs):,} runs, with several of one workload and function."
        raise invalid(f"{message} Import it and name one.", where)
    if not (pairs := [(run, after[at]) for at, run in before.items() if at in after]):
        advice = "Editing a sweep's file changes its workloads, so measure both with the same file."
        what = "workload and function" if several else "workload"
        raise invalid(f"It has no {what} in common with the base. {advice}", names[1])
    return _Pairing(
        pairs,
        [run for at, run in before.items() if at not in after],
        [run for at, run in after.items() if at not in before],
    )


def _workload_digest(run: Json) -> object:
    return run["manifest"]["run"]["spec"]["workloadDigest"]


def _workload_of(run: Json) -> str:
    return run["manifest"].get("workload", {}).get("metadata", {}).get("title") or title_of(run)


def _callable(run: Json) -> Json:
    found: Json = run["manifest"].get("implementation", {}).get("spec", {}).get("callable", {})
    return found


def _shown(run: Json) -> Json:
    return {key: run[key] for key in run if key not in ("manifest", "unrankedReasons")}


def _print_all(results: list[tuple[Json, Json, "RunComparison"]]) -> None:
    by_base: dict[str, list[tuple[Json, Json, RunComparison]]] = {}
    for result in results:
        by_base.setdefault(result[0]["digest"], []).append(result)
    for group in by_base.values():
        if len(by_base) > 1:
            say(_workload_of(group[0][0]), "bold")
        say(f"Base: {_described(group[0][0])}")
        for _, run, comparison in group:
            _print(run, comparison)


def _described(run: Json) -> str:
    return f"{short(run['digest'])}  {title_of(run)}  {result_of(run)}"


def _print(run: Json, result: "RunComparison") -> None:
    say(f"New:  {_described(run)}")
    if result.answer is None:
        say("  not comparable", "bold")
    else:
        ratio = f"{result.speedup:.3f}× the base's speed"
        if result.interval:
            interval = "95% interval {:.3f} to {:.3f}".format(*result.interval)
            say(f"  {words(result.answer)}: {ratio} ({interval})", "bold")
        else:
            say(f"  {ratio} by the stated figures, with no interval", "bold")
    for reason in result.reasons:
        say(f"  {reason}")
    if result.differences:
        rows = [
            (d.field, d.base or "not stated", d.new or "not stated") for d in result.differences
        ]
        print_table(rows, ("Field", "Base", "New"), indent=2)
