"""Asking for many reruns, and following them to their ends."""

import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from kledger import Client
from kledger.cli.lookup import nodes, require_run, runs_matching, title_of
from kledger.cli.output import err, tell
from kledger_agent.agent import Agent
from kledger_agent.connection import Listener, retry
from kledger_domain.api_calls import mutation
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, invalid
from kledger_domain.manifests import Hardware
from kledger_domain.units import counted
from kledger_domain.verification.hardware import card_name, satisfies
from kledger_domain.verification.kinds import CANDIDATES

RERUN = """id state verdict rules reasons differences observedNs tolerance runner hardware card
observedSpeedups checkOnly passedCheck findings { code message }
run { id digest name title headline evidenceLevel contradicted findings { code }
  workload { summary } }
result { id digest headline }"""

_CLAIM = """id name title card environment { manifest } implementation { interface }
rerunRefusal { code message }"""
_PAST = """resultOf { id }
reruns(first: 20, newestFirst: true) {
  nodes { id verdict withdrawn hindered checkOnly finishedAt } }"""
_REQUEST = mutation("requestRerun", f"alreadyOpen rerun {{ {RERUN} }}")
_OPEN = ("QUEUED", "RUNNING")
_PAGE = 200
_POLL_SECONDS = 5


class Sweep:
    """A set of claims to rerun: those not yet asked for, and the reruns of the others."""

    def __init__(self, client: Client, *, any_hardware: bool, check_only: bool = False) -> None:
        self._client = client
        self._any_hardware, self._check_only = any_hardware, check_only
        self._last_explanation = ""
        self.pending: deque[Json] = deque()
        self.reruns: dict[str, Json] = {}
        self.refused = self.already_open = 0
        self.limit = ""
        """What the ledger said if it did not take all of the last requests."""

    def add_named(self, refs: list[str]) -> None:
        """Add the claims that the refs name. One that cannot be rerun is reported and counted."""
        runs = [require_run(self._client, ref, _CLAIM) for ref in refs]
        for claim in {run["id"]: run for run in runs}.values():
            if claim["rerunRefusal"]:
                self._refuse(claim, claim["rerunRefusal"]["code"], claim["rerunRefusal"]["message"])
            else:
                self.pending.append(claim)

    def add_matching(self, chosen: Json, keep: timedelta) -> None:
        """Add the claims that match a filter, but keep any verdict that is newer than `keep`.

        So a sweep can be interrupted and repeated.
        """
        since = datetime.fromisoformat(self._client.query("{ now }")["now"]) - keep
        refusals: Counter[str] = Counter()
        examples, kept, references = {}, [], 0
        for claim in runs_matching(self._client, chosen, f"{_CLAIM} {_PAST}"):
            if claim["resultOf"]:
                continue
            if past := self._latest_verdict(claim, since):
                kept.append(past)
            elif refusal := claim["rerunRefusal"]:
                refusals[refusal["code"]] += 1
                examples[refusal["code"]] = f"{title_of(claim)}: {refusal['message']}"
            elif self._check_only and claim["implementation"]["interface"] not in CANDIDATES:
                references += 1
            else:
                self.pending.append(claim)
        self.reruns = {rerun["id"]: rerun for rerun in self._read(kept)}
        for code, count in refusals.items():
            tell(f"Left out {counted(count, 'run')} ({code}), such as {examples[code]}")
        if references:
            tell(f"Left out {counted(references, 'reference')}: only a candidate can be checked.")
        if kept:
            tell(f"Kept {counted(len(kept), 'recent verdict')}. --keep-days 0 repeats those.")
        if not (self.pending or kept):
            message = "No claim that can be rerun matches. Try the filters with `kledger runs`."
            raise Refusal(ErrorCode.NOT_FOUND, message)

    def _latest_verdict(self, claim: Json, since: datetime) -> str | None:
        verdicts = [
            (finished, rerun["id"])
            for rerun in claim["reruns"]["nodes"]
            if rerun["verdict"] and not rerun["withdrawn"]
            if self._check_only or not (rerun["hindered"] or rerun["checkOnly"])
            if self._any_hardware or rerun["verdict"] != "OTHER_HARDWARE"
            if (finished := datetime.fromisoformat(rerun["finishedAt"])) > since
        ]
        return max(verdicts)[1] if verdicts else None

    def confine_to(self, hardware: Hardware, *, named: bool) -> None:
        """Leave out claims about other hardware. One that was named is an error."""
        others = [claim for claim in self.pending if not satisfies(hardware, hardware_of(claim))]
        if self._any_hardware or not others:
            return
        why = (
            f"{title_of(others[0])} is a claim about {others[0]['card']}, and this "
            f"machine has {card_name(hardware.label)}. Add --any-hardware to measure it here "
            "all the same; the verdict will be OTHER_HARDWARE."
        )
        if named or (len(others) == len(self.pending) and not self.reruns):
            raise invalid(why)
        tell(f"Left out {counted(len(others), 'claim')} about other hardware. {why}")
        left_out = {claim["id"] for claim in others}
        self.pending = deque(claim for claim in self.pending if claim["id"] not in left_out)

    def request(self, most: int | None = None) -> None:
        """Request reruns until all, or `most`, are queued, or the requester is at its limit."""
        self.limit = ""
        for _ in range(min(len(self.pending), most or len(self.pending))):
            claim = self.pending[0]
            given = {"run": claim["id"], "anyHardware": self._any_hardware}
            given |= {"checkOnly": True} if self._check_only else {}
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
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
        with bar, closing(Listener(self._client)) as listener:
            task = bar.add_task("reruns")
            while self.pending or self._open():
                bar.update(task, total=self._total(), completed=self._ended())
                # A sweep can take days, and outlasts a restart of the server.
                retry(lambda: self._advance(agent, listener), tell, threading.Event())

    def _advance(self, agent: Agent | None, listener: Listener) -> None:
        if not (agent and self._open()):
            self.request(1 if agent else None)
        waiting = self._open()
        if not (waiting or self.limit):
            return
        if not (agent and waiting and agent.work(waiting[0])):
            self._explain_wait([self.reruns[id] for id in waiting])
            listener.wait(_POLL_SECONDS)
        # Thousands may be queued, and the first one's reasons speak for the rest.
        states = self._read(waiting[1:], "id state")
        changed = [new["id"] for new in states if new["state"] != self.reruns[new["id"]]["state"]]
        for rerun in self._read([*waiting[:1], *changed]):
            self.reruns[rerun["id"]] = rerun
            if rerun["state"] not in _OPEN and self._total() > 1:
                outcome = outcome_of(rerun)
                tell(f"{self._ended()}/{self._total()} {title_of(rerun['run'])}: {outcome}")

    def _explain_wait(self, waiting: list[Json]) -> None:
        running = [rerun for rerun in waiting if rerun["state"] == "RUNNING"]
        if waiting:
            why = " ".join((running or waiting)[0]["reasons"])
        else:
            why = f"Waiting for your other reruns to end. {self.limit}"
        if why != self._last_explanation:
            self._last_explanation = why
            tell(why)

    def _open(self) -> list[str]:
        return [id for id, rerun in self.reruns.items() if rerun["state"] in _OPEN]

    def _ended(self) -> int:
        return len(self.reruns) - len(self._open())

    def _total(self) -> int:
        return len(self.reruns) + len(self.pending)

    def _read(self, ids: list[str], selection: str = RERUN) -> Iterator[Json]:
        document = f"""query($ids: [ID!], $first: Int!, $after: String) {{
          reruns(ids: $ids, first: $first, after: $after) {{
            nodes {{ {selection} }} pageInfo {{ hasNextPage endCursor }}
          }}
        }}"""
        for start in range(0, len(ids), _PAGE):
            yield from nodes(self._client, document, {"ids": ids[start : start + _PAGE]}, _PAGE)

    def _refuse(self, claim: Json, code: str, message: str) -> None:
        self.refused += 1
        tell(f"{title_of(claim)} cannot be rerun ({code}). {message}", "red")


def outcome_of(rerun: Json) -> str:
    """A rerun's verdict or state or, if it only checked, what the check found."""
    if not rerun["checkOnly"] or rerun["state"] in (*_OPEN, "CANCELLED"):
        return str(rerun["verdict"] or rerun["state"])
    if not rerun["verdict"]:
        return "not checked"
    found = [finding["code"] for finding in rerun["findings"]]
    return " ".join(found) or ("passed" if rerun["passedCheck"] else "missed, with no finding")


def hardware_of(claim: Json) -> Hardware:
    """The hardware that a claim's environment states."""
    return Hardware.model_validate(claim["environment"]["manifest"]["spec"]["hardware"])
