"""`kledger show`: all that the ledger holds about one run."""

import base64
import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from kledger.cli.options import AsOf, Common, Ref, as_of_input, with_common
from kledger.cli.output import out, plain, print_json, print_table, say, tell
from kledger.workflows.queries import nodes, require_run, title_of
from kledger_domain.digests import Json, short
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.units import credited, device_kind, duration, moment, size, words

if TYPE_CHECKING:
    from kledger import Client

_CAUSE_LINES = 10
_POST = "id author body evidenceUrl createdAt hidden hiddenReason"
_LISTS = {
    "attestations": f"{_POST} type observedNs environmentSummary",
    "issues": f"{_POST} category resolution",
    "reruns": "id state verdict reasons differences requestedAt runner hardware card "
    "rules withdrawn result { digest headline }",
}


@with_common
def show(
    common: Common,
    ref: Ref,
    manifest: Annotated[
        bool, typer.Option("--manifest", help="Print its manifests alone, as a bundle.")
    ] = False,
    source: Annotated[
        bool, typer.Option("--source", help="Print the source files that a rerun would execute.")
    ] = False,
    bibtex: Annotated[bool, typer.Option("--bibtex", help="Print its citation as BibTeX.")] = False,
    as_of: AsOf = None,
) -> None:
    """Show all that the ledger holds about a run."""
    if manifest + source + bibtex > 1:
        raise typer.BadParameter("Give one of --manifest, --source and --bibtex.")
    moment = as_of_input(as_of)
    with common.connect() as client:
        if source:
            return _print_source(client, ref, moment, common.as_json)
        if manifest:
            document = require_run(client, ref, "manifest", moment)["manifest"]
            return print(json.dumps(document, indent=None if common.as_json else 2))
        if bibtex:
            cited = require_run(client, ref, "bibtex", moment)
            return print_json(cited) if common.as_json else _print_text(cited["bibtex"])
        run = require_run(client, ref, SELECTION, moment)
        for name, selection in _LISTS.items():
            document = f"""query($ref: String!, $asOf: AsOf, $first: Int!, $after: String) {{
              run(ref: $ref, asOf: $asOf) {{ {name}(first: $first, after: $after) {{
                nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
              }} }}
            }}"""
            run[name] = list(nodes(client, document, {"ref": run["id"], "asOf": moment}))
    if moment:
        tell(f"As the ledger stood at {as_of}.")
    return print_json(run) if common.as_json else print_run(run)


def _print_source(client: "Client", ref: str, moment: Json | None, as_json: bool) -> None:
    from kledger.settings import read_settings
    from kledger_domain.bundles import parse_bundle
    from kledger_domain.functions.packs import parse_pack, readable
    from kledger_domain.verification.kinds import function
    from kledger_domain.verification.plan import plan_code

    document = require_run(client, ref, "manifest(artifacts: true)", moment)["manifest"]
    bundle = parse_bundle(document, read_settings())
    plan = plan_code(bundle)
    wanted, packed = plan.files, plan.kind == function.NAME
    files = [artifact for artifact in bundle.artifacts if artifact.digest in wanted]
    if not files:
        message = "The ledger holds no source for this run. Import the checkout or bundle with it."
        raise Refusal(ErrorCode.SOURCE_UNAVAILABLE, message)
    if as_json:
        return print_json(
            [
                {"name": f.name, "digest": f.digest, "base64": base64.b64encode(f.content).decode()}
                for f in files
            ]
        )
    for file in files:
        tell(f"# {file.name} ({file.digest})")
        # Escaped in a pipe too: whoever approves a file must see all that is in it.
        text = readable(parse_pack(file.content)) if packed else None
        _print_text((text or file.content.decode(errors="backslashreplace")).replace("\r\n", "\n"))
    return None


def _print_text(text: str) -> None:
    sys.stdout.write(plain(text.removesuffix("\n"), keep="\n\t").plain + "\n")
    out.file.flush()


SELECTION = """
id digest name title aliases externalId status outcome observedAt publishedAt ingestedBy position
evaluation host cause
primary { metric statistic unit value sampleCount } primaryNs headline peakBytes
measurements { metric statistic unit value sampleCount }
correctness { comparator maximumAbsoluteError maximumRelativeError matchedRatio }
trials { name outcome detail } kernels { name origin share } ownShare
sourceNative sourceMetrics { name value }
authors { name github } sourceRefs { url }
operation { digest name title description family authors { name github } sourceRefs { url } }
workload { digest summary comparator cases axes { name value } tensors { name dtype shape }
  scalars { name value } }
implementation { digest name title language interface revision license sourceDigest }
project { name title repository }
protocol { digest fields { name value } }
environment { digest architecture formFactor fields { name value } }
hardware card timer source { slug name license attribution url terms }
artifacts { digest name size approved role }
comparisonKey rank unrankedReasons speedupOverEager evidenceLevel evidenceReasons tally { summary }
contradicted stale findings { code name message explanation }
retraction { actor at reason } supersession { actor at reason byDigest }
resultOf { id run { digest } } rerunRefusal { code message } permalink citation manifest
"""

Rows = Iterable[Sequence[object]]


def print_run(run: Json) -> None:
    """Print a run section by section. It has the fields of `SELECTION` and of `_LISTS`."""
    say(title_of(run), "bold")
    for line, style in _summary(run):
        say(line, style)
    _section("Findings", _findings(run))
    _section("Evidence", ([reason] for reason in run["evidenceReasons"]))
    _section("Identity", _identity(run))
    _section("Correctness", _correctness(run), _without_check(run))
    _section("Workload", _workload(run["workload"]), "The ledger lacks this run's workload.")
    _section("Measurements", _measurements(run), "The run has no measurements.")
    _section("Protocol", [*_fields(run["protocol"]), ("timed with", run["timer"])])
    device = device_kind(run["environment"])
    _section("Environment", [(device, _gpu(run)), *_fields(run["environment"])])
    _section("Artifacts", map(_artifact, run["artifacts"]), "No artifacts came with this run.")
    _section("Reruns", _reruns(run), _without_reruns(run))
    _section("Attestations", _posts(run["attestations"], "type"), "No attestations yet.")
    say("  Attestations never change the evidence level; only a rerun does.", "dim")
    _section("Issues", _posts(run["issues"], "category"))
    _section("Source", [pair for pair in (run["source"] or {}).items() if pair[1]])
    _section("Cite", [[run["citation"]]])
    ref = short(run["digest"])
    say()
    say(f"More: kledger show {ref} --manifest, kledger history {ref}, kledger report {ref}", "dim")
    if run["evaluation"]:
        say(f"Its evaluation's score: kledger score {shlex.quote(run['evaluation'])}", "dim")


def _findings(run: Json) -> Rows:
    for found in run["findings"]:
        yield found["code"], f"{found['name']}. {found['message']}"
        yield "", found["explanation"]


def _section(title: str, rows: Rows, otherwise: str | None = None) -> None:
    if listed := list(rows) or ([[otherwise]] if otherwise else []):
        say()
        say(title, "bold")
        print_table(listed, indent=2)


def _gpu(run: Json) -> str:
    return f"{run['card']} ({run['environment']['architecture']})"


def _summary(run: Json) -> Iterator[tuple[str, str]]:
    from kledger_domain.verification.kinds.module import EAGER

    yield " · ".join(filter(None, [_gpu(run), (run["workload"] or {}).get("summary")])), ""
    if primary := run["primary"]:
        count = f" of {primary['sampleCount']}" if primary["sampleCount"] else ""
        yield f"{run['headline']}, {primary['statistic']}{count}", "bold"
    if run["peakBytes"] is not None:
        yield f"{size(run['peakBytes'])} of peak memory beyond its inputs", ""
    stale = ", not re-observed recently" if run["stale"] else ""
    yield f"{run['outcome']}, {words(run['evidenceLevel'])} evidence{stale}", ""
    yield from ((line, "") for line in (run["cause"] or "").splitlines()[:_CAUSE_LINES])
    if run["contradicted"]:
        yield f"Contradicted: {run['tally']['summary']}", "bold red"
    for name, done in (("retraction", "Retracted"), ("supersession", "Superseded")):
        if found := run[name]:
            by = f" by run {short(found['byDigest'])}" if found.get("byDigest") else ""
            why = f": {found['reason']}" if found["reason"] else ""
            yield f"{done}{by} on {found['at'][:10]} ({found['actor']}){why}", "bold red"
    is_eager = (run["implementation"] or {}).get("interface") == EAGER
    over_eager = None if is_eager else run["speedupOverEager"]
    parts = [
        f"Rank {run['rank']} in its comparison group" if run["rank"] else "Unranked",
        run["sourceNative"] and "source-native comparison",
        over_eager and f"{over_eager:.2f}× eager",
        f"observed {run['observedAt'][:10]}",
    ]
    yield " · ".join(filter(None, parts)), ""
    yield from ((reason, "") for reason in run["unrankedReasons"])


def _identity(run: Json) -> Rows:
    code, project, operation = run["implementation"], run["project"], run["operation"]
    rows = {
        "id": run["id"],
        "digest": run["digest"],
        "name": run["name"],
        "aliases": ", ".join(run["aliases"]),
        "operation": operation and f"{title_of(operation)} ({operation['family']})",
        "description": operation and operation["description"],
        "problem by": operation and _authors(operation),
        "problem from": operation and _origins(operation),
        "implementation": title_of(code) if code else "unknown",
        "evaluation": run["evaluation"],
        "host": run["host"],
        "authors": _authors(run),
        "origin": _origins(run),
        "language": code and code["language"],
        "project": project and title_of(project),
        "revision": (code and code["revision"]) or "unknown",
        "licence": code and code["license"],
        "comparison key": run["comparisonKey"],
        "source": run["source"] and run["source"]["name"],
        "external id": run["externalId"],
        "result of": run["resultOf"] and f"a rerun of {short(run['resultOf']['run']['digest'])}",
        "published": run["publishedAt"][:10],
        "ingested": f"by {run['ingestedBy']} at position {run['position']}",
    }
    return [pair for pair in rows.items() if pair[1]]


def _authors(of: Json) -> str:
    return ", ".join(filter(None, map(credited, of["authors"])))


def _origins(of: Json) -> str:
    return " ".join(ref["url"] for ref in of["sourceRefs"])


def _correctness(run: Json) -> Rows:
    from kledger_domain.evidence.coverage import Kernel, Trial, coverage_lines

    yield from (pair for pair in (run["correctness"] or {}).items() if pair[1] is not None)
    trials, kernels = [Trial(**t) for t in run["trials"]], [Kernel(**k) for k in run["kernels"]]
    yield from coverage_lines(trials, kernels, run["ownShare"]).items()


def _without_check(run: Json) -> str:
    return f"Its source marks it {run['status']}, and states no check of its outputs."


def _workload(workload: Json | None) -> Rows:
    if workload:
        yield from ((axis["name"], axis["value"]) for axis in workload["axes"])
        yield from ((t["name"], f"{t['dtype']} {t['shape']}") for t in workload["tensors"])
        yield from ((scalar["name"], f"{scalar['value']:g}") for scalar in workload["scalars"])
        if workload["cases"] > 1:
            yield "cases", workload["cases"]
        yield "definition comparator", workload["comparator"]


def _measurements(run: Json) -> Rows:
    for figure in run["measurements"]:
        value, unit = figure["value"], figure["unit"]
        shown = duration(value) if unit == "ns" else f"{value:g} {unit}"
        shown = size(value) if unit == "bytes" else shown
        count = f" · n={figure['sampleCount']}" if figure["sampleCount"] else ""
        yield f"{figure['metric']} · {figure['statistic']}", shown + count
    if stated := [f"{figure['name']} {figure['value']:g}" for figure in run["sourceMetrics"]]:
        yield "as the source gives them", " · ".join(stated)


def _fields(manifested: Json) -> Rows:
    return [(field["name"], field["value"]) for field in manifested["fields"]]


def _artifact(file: Json) -> Sequence[object]:
    approved = "approved" * file["approved"]
    return file["name"], words(file["role"]), size(file["size"]), short(file["digest"]), approved


def _reruns(run: Json) -> Rows:
    for rerun in run["reruns"]:
        outcome = rerun["verdict"] or rerun["state"]
        yield moment(rerun["requestedAt"]), outcome, " ".join(rerun["reasons"])
        if result := rerun["result"]:
            measured = f"{result['headline'] or 'no time'} on {rerun['card']} by {rerun['runner']}"
            yield "", "", f"Run {short(result['digest'])}: {measured}."
        yield from (("", "", difference) for difference in rerun["differences"])


def _without_reruns(run: Json) -> str:
    if refusal := run["rerunRefusal"]:
        return f"None. {refusal['message']}"
    return f"None yet. Ask for one: kledger rerun {short(run['digest'])}"


def _posts(posts: list[Json], kind: str) -> Rows:
    for post in posts:
        yield moment(post["createdAt"]), f"{post['author']}: {words(post[kind])} ({post['id']})"
        lines = [
            *(post["body"] or "").splitlines(),
            post["hidden"] and f"Its text was removed: {post['hiddenReason']}",
            post.get("observedNs") and f"Observed {duration(post['observedNs'])}",
            post.get("environmentSummary"),
            post["evidenceUrl"],
            post.get("resolution") and f"Resolved: {post['resolution']}",
        ]
        yield from (("", f"  {line}") for line in lines if line)
