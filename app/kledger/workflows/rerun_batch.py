"""Asking for many reruns, and following them to their ends."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing

from kledger.client import Client
from kledger.tasks import counting
from kledger.workflows.progress import Progress
from kledger.workflows.queries import nodes, require_run, title_of
from kledger_agent.agent import Agent
from kledger_agent.connection import Listener, retry
from kledger_domain.api_calls import mutation, refusal_of
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid, not_found
from kledger_domain.manifests import Hardware
from kledger_domain.units import counted
from kledger_domain.verification.hardware import card_name, satisfies
from kledger_domain.verification.verdicts import WEAK_PROBLEM

RERUN = """id state verdict rules reasons differences observedNs tolerance runner hardware card
observedSpeedups checkOnly passedCheck findings { code message }
run { id digest name title headline evidenceLevel contradicted findings { code }
  workload { summary } }
result { id digest headline }"""

_CLAIM = "id name title card environment { manifest }"
_REQUEST_MATCHING = mutation(
    "requestReruns",
    f"""reruns {{ id }} alreadyOpen kept {{ id }} due {{ {_CLAIM} }} hints
    skipped {{ reason {{ code message }} run {{ id name title resultOf {{ id }} }} }}
    pageInfo {{ hasNextPage endCursor }}""",
    filter="RunFilter!",
    anyHardware="Boolean!",
    checkOnly="Boolean!",
    keepDays="Int!",
    dryRun="Boolean!",
    first="Int!",
    after="String",
)
_REQUEST = mutation("requestRerun", f"alreadyOpen rerun {{ {RERUN} }}")
_OPEN = ("QUEUED", "RUNNING")
_NOT_QUEUED = ["RUNNING", "COMPLETED", "FAILED", "CANCELLED"]
_PAGE = 200
_POLL_SECONDS = 5


class RerunBatch:
    """A set of claims to rerun: those not yet asked for, and the reruns of the others."""

    def __init__(
        self, client: Client, progress: Progress, *, any_hardware: bool, check_only: bool
    ) -> None:
        self._client, self._progress, self._note = client, progress, progress.note
        self._flags: Json = {"anyHardware": any_hardware, "checkOnly": check_only}
        self._last_explanation = ""
        self.pending: deque[Json] = deque()
        self.reruns: dict[str, Json] = {}
        self.refused = self.already_open = 0
        self.limit = ""
        """What the ledger said if it did not take all of the last requests."""

    def add_named(self, refs: list[str]) -> None:
        """Add the claims that the refs name. One that cannot be rerun is reported and counted."""
        runs = [
            require_run(self._client, ref, f"{_CLAIM} rerunRefusal {{ code message }}")
            for ref in counting(refs, "Finding the claims", "runs", len(refs))
        ]
        for claim in {run["id"]: run for run in runs}.values():
            if claim["rerunRefusal"]:
                self._refuse(claim, claim["rerunRefusal"]["code"], claim["rerunRefusal"]["message"])
            else:
                self.pending.append(claim)

    def add_matching(self, chosen: Json, keep_days: int, *, queue: bool) -> None:
        """Add the claims that match a filter, and with `queue` request their reruns at once.

        A claim with a verdict from the last `keep_days` keeps it, so a batch can be resumed.
        """
        given = self._flags | {"filter": chosen, "keepDays": keep_days, "dryRun": not queue}
        left_out: defaultdict[str, list[str]] = defaultdict(list)
        kept = 0
        what = "Requesting reruns" if queue else "Finding the claims"
        for page in counting(self._request_pages(given), what, "runs", size=_runs_on):
            ids = [rerun["id"] for rerun in (*page["kept"], *page["reruns"])]
            self.reruns |= {rerun["id"]: rerun for rerun in self._read(ids)}
            self.already_open += page["alreadyOpen"]
            self.pending += page["due"]
            kept += len(page["kept"])
            for run, reason in ((one["run"], one["reason"]) for one in page["skipped"]):
                if reason["code"] == ErrorCode.LIMIT_EXCEEDED:
                    self.pending.append(run)
                elif not run["resultOf"]:
                    left_out[reason["code"]].append(f"{title_of(run)}: {reason['message']}")
        for code, examples in left_out.items():
            self._note(f"Left out {counted(len(examples), 'run')} ({code}), such as {examples[-1]}")
        if kept:
            self._note(f"Kept {counted(kept, 'recent verdict')}. --keep-days 0 repeats those.")
        if not (self.pending or self.reruns):
            raise not_found(
                "No claim that can be rerun matches. Try the filters with `kledger runs`."
            )

    def _request_pages(self, given: Json) -> Iterator[Json]:
        after = None
        while True:
            variables = given | {"first": _PAGE, "after": after}
            page = self._client.query(_REQUEST_MATCHING, variables)["requestReruns"]
            if not page["pageInfo"]:
                refusal = refusal_of(page["userErrors"][0])
                if refusal.code is not ErrorCode.NOT_FOUND:
                    raise refusal
                self._note(refusal.message)
                return
            for hint in () if after else page["hints"]:
                self._note(hint)
            yield page
            if not page["pageInfo"]["hasNextPage"]:
                return
            after = page["pageInfo"]["endCursor"]

    def confine_to(self, hardware: Hardware, *, named: bool) -> None:
        """Leave out claims about other hardware. One that was named is an error."""
        others = [claim for claim in self.pending if not satisfies(hardware, hardware_of(claim))]
        if self._flags["anyHardware"] or not others:
            return
        why = (
            f"{title_of(others[0])} is a claim about {others[0]['card']}, and this "
            f"machine has {card_name(hardware.label)}. Add --any-hardware to measure it here "
            "all the same; the verdict will be OTHER_HARDWARE."
        )
        if named or (len(others) == len(self.pending) and not self.reruns):
            raise invalid(why)
        self._note(f"Left out {counted(len(others), 'claim')} about other hardware. {why}")
        left_out = {claim["id"] for claim in others}
        self.pending = deque(claim for claim in self.pending if claim["id"] not in left_out)

    def request(self, most: int | None = None) -> None:
        """Request reruns until all, or `most`, are queued, or the requester is at its limit."""
        self.limit = ""
        wanted = min(len(self.pending), most or len(self.pending))
        for _ in counting(range(wanted), "Requesting reruns", "runs", wanted):
            claim = self.pending[0]
            given = self._flags | {"run": claim["id"]}
            try:
                asked = self._client.mutate(_REQUEST, {"input": given})
                self.reruns[asked["rerun"]["id"]] = asked["rerun"]
                self.already_open += asked["alreadyOpen"]
            except Refusal as refusal:
                if refusal.code is ErrorCode.LIMIT_EXCEEDED:
                    self.limit = refusal.message
                    return
                if refusal.code in (ErrorCode.UNAUTHENTICATED, ErrorCode.FORBIDDEN):
                    raise
                self._refuse(claim, refusal.code, refusal.message)
            self.pending.popleft()

    def follow(self, agent: Agent | None) -> None:
        """Request reruns and wait for all to end. An agent is given them one at a time."""
        with self._progress.activity("") as show, closing(Listener(self._client)) as listener:
            while self.pending or self._open():
                show(f"{self._ended()} of {counted(self._total(), 'rerun')} have ended")
                # A batch can take days, and outlasts a restart of the server.
                retry(lambda: self._advance(agent, listener), self._note, threading.Event())

    def _advance(self, agent: Agent | None, listener: Listener) -> None:
        if not (agent and self._open()):
            self.request(1 if agent else None)
        waiting = self._open()
        if not (waiting or self.limit):
            return
        if not (agent and waiting and agent.work(waiting[0])):
            self._explain_wait([self.reruns[id] for id in waiting])
            listener.wait(_POLL_SECONDS)
        # Thousands may be queued, and the first one's reasons apply to the rest.
        queued = [id for id in waiting[1:] if self.reruns[id]["state"] == "QUEUED"]
        taken = [id for id in waiting[1:] if self.reruns[id]["state"] != "QUEUED"]
        states = [*self._read(taken, "id state"), *self._read(queued, "id state", _NOT_QUEUED)]
        changed = [new["id"] for new in states if new["state"] != self.reruns[new["id"]]["state"]]
        for rerun in self._read([*waiting[:1], *changed]):
            self.reruns[rerun["id"]] = rerun
            if rerun["state"] not in _OPEN and self._total() > 1:
                outcome = outcome_of(rerun)
                self._note(f"{self._ended()}/{self._total()} {title_of(rerun['run'])}: {outcome}")

    def _explain_wait(self, waiting: list[Json]) -> None:
        running = [rerun for rerun in waiting if rerun["state"] == "RUNNING"]
        if waiting:
            why = " ".join((running or waiting)[0]["reasons"])
        else:
            why = f"Waiting for your other reruns to end. {self.limit}"
        if why != self._last_explanation:
            self._last_explanation = why
            self._note(why)

    def _open(self) -> list[str]:
        return [id for id, rerun in self.reruns.items() if rerun["state"] in _OPEN]

    def _ended(self) -> int:
        return len(self.reruns) - len(self._open())

    def _total(self) -> int:
        return len(self.reruns) + len(self.pending)

    def _read(
        self, ids: list[str], selection: str = RERUN, states: list[str] | None = None
    ) -> Iterator[Json]:
        document = f"""query($ids: [ID!], $states: [RerunState!], $first: Int!, $after: String) {{
          reruns(ids: $ids, states: $states, first: $first, after: $after) {{
            nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
          }}
        }}"""
        for start in range(0, len(ids), _PAGE):
            given = {"ids": ids[start : start + _PAGE], "states": states}
            yield from nodes(self._client, document, given, _PAGE)

    def _refuse(self, claim: Json, code: str, message: str) -> None:
        self.refused += 1
        self._note(f"{title_of(claim)} cannot be rerun ({code}). {message}")


def _runs_on(page: Json) -> int:
    return sum(len(page[part]) for part in ("reruns", "kept", "due", "skipped"))


def outcome_of(rerun: Json) -> str:
    """A rerun's verdict or state or, if it only checked, what the check found."""
    if not rerun["checkOnly"] or rerun["state"] in (*_OPEN, "CANCELLED"):
        return str(rerun["verdict"] or rerun["state"])
    if not rerun["verdict"]:
        return "not checked"
    found = [finding["code"] for finding in rerun["findings"]]
    if rerun["passedCheck"] and WEAK_PROBLEM not in found:
        return f"passed with {' '.join(found)}" if found else "passed"
    return " ".join(found) or "mismatched, with no finding"


def hardware_of(claim: Json) -> Hardware:
    """The hardware that a claim's environment states."""
    return Hardware.model_validate(claim["environment"]["manifest"]["spec"]["hardware"])
