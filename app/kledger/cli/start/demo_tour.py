"""The steps of `kledger demo`, which print whatever was measured."""

import shutil
from contextlib import closing

from kledger import Client
from kledger.cli.output import say, tell
from kledger.cli.read.history import history_of, print_history
from kledger.cli.read.trend import print_trend, trends_of
from kledger.cli.start.demo_library import RIGHT, WRONG, DemoLibrary
from kledger.workflows.queries import require_run, runs_matching
from kledger.workflows.rerun_batch import RERUN, hardware_of
from kledger.workflows.session import Session
from kledger_agent.connection import rerun_events
from kledger_agent.measuring import Job, builtin_path
from kledger_agent.measuring.submissions import MeasuredRun, measure_job, read_source
from kledger_domain.digests import Json, short
from kledger_domain.errors import invalid
from kledger_domain.kernelbench.builtin import sample_bundles
from kledger_domain.verification.hardware import satisfies
from kledger_domain.verification.kinds.module import EAGER

_CLAIM = "id title headline card evidenceLevel"
_RECORDED = f"{_CLAIM} digest status operation {{ problemId }}"
_LAST_POINTS = 30
_EVENT = f"position type summary rerun {{ {RERUN} }}"
_ENDS = ("RerunCompleted", "RerunFailed", "RerunCancelled")


class DemoSteps:
    """The demo's steps. They write as the ledger's operator, and subscribe through the server."""

    def __init__(self, operator: Client, served: Client, session: Session, *, quiet: bool) -> None:
        self._operator, self._served = operator, served
        self._session, self._quiet = session, quiet
        self._show = tell if quiet else say

    def take(self) -> Json:
        """Run every step of the demo.

        Returns both reruns, the wrong kernel's run, and the trends.
        """
        reruns = self._rerun_claims()
        library = DemoLibrary(self._session)
        wrong = self._check_wrong_kernel(library)
        return {"reruns": reruns, "wrongKernel": wrong, "trends": self._follow_commits(library)}

    def _rerun_claims(self) -> list[Json]:
        self._step("1. Load sample claims: five KernelBench problems, measured on two H100 hosts")
        loaded = self._operator.ingest(sample_bundles())
        self._show(f"{loaded.added} runs added, {loaded.unchanged} already there.")

        self._step("2. Rerun a published claim")
        published = self._rerun(*self._layernorm_claim({run.id for run in loaded.runs}))

        self._step("3. Measure a small module here, record that as a claim, and rerun it")
        measured = measure_job(Job(read_source(builtin_path("demo"))), self._session.host)
        own = self._rerun(self._record(measured), fits=True)
        if own["verdict"] == "INCONCLUSIVE":
            self._show("A firm verdict needs steady times. Close other programs, and try again.")

        for rerun in () if self._quiet else (published, own):
            self._step(f"History of {rerun['run']['title']}")
            print_history(history_of(self._served, rerun["run"]["id"]))
        return [published, own]

    def _check_wrong_kernel(self, library: DemoLibrary) -> Json:
        self._step("4. Check a kernel that is right on its benchmark's own inputs")
        self._show(f"  Reference  {RIGHT}")
        self._show(f"  Kernel     {WRONG}")
        measured = library.measure_wrong_kernel()
        run, cause = self._record(measured), measured[-1].cause
        self._show(f"Recorded as {short(run['digest'])}: {run['status']}. {cause or ''}")
        return {"id": run["id"], "status": run["status"], "cause": cause}

    def _follow_commits(self, library: DemoLibrary) -> list[Json]:
        self._step("5. Measure a function at each commit of a small library")
        if not shutil.which("git"):
            self._show("Left out, since git is not installed.")
            return []
        for subject, measured in library.measure_commits():
            run = self._record(measured)
            self._show(f"  {subject}: {run['headline'] or measured[-1].cause}")
        trends = trends_of(self._served, run["operation"]["problemId"], _LAST_POINTS)
        for trend in () if self._quiet else trends:
            print_trend(trend)
        return trends

    def _record(self, measured: list[MeasuredRun]) -> Json:
        """Record runs with their files approved, and return the last."""
        recorded = self._operator.ingest([run.bundle for run in measured], approve=True)
        for error in recorded.user_errors:
            raise invalid(error.message, *error.field)
        return require_run(self._operator, recorded.runs[-1].id, _RECORDED)

    def _step(self, title: str) -> None:
        self._show("")
        self._show(title, "bold")

    def _layernorm_claim(self, samples: set[str]) -> tuple[Json, bool]:
        """Pick a sample LayerNorm claim, and say whether it is about this machine's GPU."""
        selection = f"{_CLAIM} implementation {{ interface }} environment {{ manifest }}"
        claims = [
            run
            for run in runs_matching(self._operator, {"operation": "layernorm"}, selection)
            if run["id"] in samples and run["implementation"]["interface"] == EAGER
        ]
        for claim in claims:
            if satisfies(self._session.host.device.hardware, hardware_of(claim)):
                return claim, True
        return claims[0], False

    def _rerun(self, claim: Json, fits: bool) -> Json:
        self._show("{title}: {headline} on {card}, {evidenceLevel}.".format_map(claim))
        with closing(rerun_events(self._served, _EVENT, claim["id"])) as events:
            request = self._operator.request_rerun(claim["id"], any_hardware=not fits)
            while True:
                event = next(events)["rerunEvents"]
                self._show(f"  {event['position']:>4}  {event['type']:<15} {event['summary']}")
                if event["type"] in _ENDS and event["rerun"]["id"] == request.id:
                    rerun: Json = event["rerun"]
                    self._show(f"The claim is now {rerun['run']['evidenceLevel']}.")
                    return rerun
