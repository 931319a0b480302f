"""A run's page, and its bundle."""

import math
import secrets
import shlex
from typing import Any, NamedTuple

from starlette.responses import Response

from kledger.web import charts
from kledger.web.page_request import PageRequest
from kledger.web.rendering import redirect, render
from kledger.web.wording import indented
from kledger_domain.aggregates.run import AttestationType, IssueCategory
from kledger_domain.digests import Json, short
from kledger_domain.errors import ErrorCode, not_found
from kledger_domain.evidence.coverage import Kernel, Trial, coverage_lines
from kledger_domain.evidence.levels import EvidenceLevel


class Refused(NamedTuple):
    """Why a form was refused, with the section and field of the page at which to say so."""

    section: str
    field: str | None
    message: str
    status: int


def find(request: PageRequest, query: str, **variables: Any) -> Json:
    """Run a query about the run in the page's address. Raises `Refusal` if there is none."""
    ref = request.path_part("ref")
    data = request.query(query, ref=ref, asOf=request.as_of, **variables)
    if data["run"] is None:
        then = f" as of {request.parameter('asOf')}" if request.as_of else ""
        raise not_found(f"The ledger has no run called {ref[:200]!r}{then}.")
    return data


def page(request: PageRequest, refused: Refused | None = None) -> Response:
    """A run's page, with any refused form. Another ref for the run redirects to its id."""
    events = request.page_size(20)
    data = find(
        request,
        "Run",
        few=request.page_size(6),
        posts=request.page_size(10),
        events=events,
        history=request.number("history"),
        **{name: request.parameter(name) for name in ("reruns", "attestations", "issues")},
    )
    run = data["run"]
    if run["id"] != request.path_part("ref") and refused is None:
        return redirect(request.link("runs", run["id"]))
    code, problem = run["implementation"] or {}, run["operation"] or {}
    rivals = run["comparisonGroup"]["runs"]["nodes"]
    if all(rival["id"] != run["id"] for rival in rivals):
        rivals = sorted([*rivals, run], key=lambda rival: rival["rank"] or math.inf)
    trials, kernels = [Trial(**t) for t in run["trials"]], [Kernel(**k) for k in run["kernels"]]
    return render(
        request,
        "run.html",
        refused.status if refused else 200,
        **data,
        refused=refused,
        awaits_approval=(run["rerunRefusal"] or {}).get("code") == ErrorCode.APPROVAL_REQUIRED,
        times_reference=bool(problem) and code.get("sourceDigest") == problem["problemId"],
        coverage=coverage_lines(trials, kernels, run["ownShare"]),
        rivals=rivals,
        rivals_scale=charts.ranking_scale(rivals),
        rerun_scale=charts.rerun_scale(run),
        spread_scale=charts.spread_scale(run),
        histogram=charts.histogram(run["samplesNs"], run["primaryNs"]),
        has_older_events=len(run["history"]) == events and run["history"][-1]["levelBefore"],
        commands=_commands(run, private=request.caller.private),
        nonce=secrets.token_hex(8),
        levels=list(EvidenceLevel),
        attestation_types=list(AttestationType),
        issue_categories=list(IssueCategory),
        limits=request.caller.ledger.settings,
    )


def _commands(run: Json, *, private: bool) -> dict[str, str]:
    """The shell commands that rerun a run, on this server and elsewhere.

    They hold only digests and the site's address, so no submitter's text reaches a shell.
    """
    ref, site = short(run["digest"]), run["permalink"].rpartition("/runs/")[0]
    bundle = shlex.quote(f"{site}/runs/{ref}/bundle.json?artifacts=true")
    token = ' -H "Authorization: Bearer $KLEDGER_TOKEN"' if private else ""
    approve = " --approve" if run["artifacts"] else ""
    return {
        "here": f"kledger rerun {ref} --wait --url {shlex.quote(site)}",
        "elsewhere": f"curl -fo run.json {bundle}{token}\n"
        f"kledger import run.json{approve}\n"
        f"kledger rerun {ref} --local",
    }


def bundle(request: PageRequest) -> Response:
    """A run's bundle as JSON, with its files if `artifacts=true`."""
    run = find(request, "Bundle", artifacts=request.parameter("artifacts") == "true")["run"]
    return Response(indented(run["manifest"]) + "\n", media_type="application/json")
