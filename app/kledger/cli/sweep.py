"""Asking for many reruns, and following them to their ends."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from kledger import Client
from kledger.cli.lookup import Json, change, nodes, require_run, runs_matching, title_of
from kledger.cli.output import err, tell
from kledger_agent.agent import Agent
from kledger_agent.listener import Listener
from kledger_domain.errors import ErrorCode, Refusal
from kledger_domain.units import counted

RERUN = """id state verdict reasons differences observedNs tolerance runner hardware
run { id digest name title headline evidenceLevel contradicted } result { id digest headline }"""

_CLAIM = "id name title environment { manifest } rerunRefusal { code message }"
_PAST = "resultOf { id } reruns(first: 100) { nodes { id verdict withdrawn finishedAt } }"
_BY_ID = f"""query($ids: [ID!], $first: Int!, $after: String) {{
  reruns(ids: $ids, first: $first, after: $after) {{
    nodes {{ {RERUN} }} pageInfo {{ hasNextPage endCursor }}
  }}
}}"""
_OPEN = ("QUEUED", "RUNNING")
_RECENT = timedelta(days=1)
_PAGE = 200
_POLL_SECONDS = 5


class Sweep:
    def __init__(self, client: Client, *, any_hardware: bool) -> None:
        self._client = client
        self._any_hardware = any_hardware
        self.unasked: deque[Json] = deque()
        self.reruns: dict[str, Json] = {}
        self.refused = 0

    def name(self, refs: list[str]) -> None:
        claims = {
            run["id"]: run for ref in refs for run in [require_run(self._client, ref, _CLAIM)]
        }
        for claim in claims.values():
            if claim["rerunRefusal"]:
                self._refuse(claim, claim["rerunRefusal"]["code"], claim["rerunRefusal"]["message"])
            else:
                self.unasked.append(claim)

    def choose(self, chosen: Json, *, again: bool) -> None:
        """A rerun from the last day stands, so that a sweep can be interrupted and repeated."""
        since = datetime.fromisoformat(self._client.query("{ now }")["now"]) - _RECENT
        refusals: Counter[str] = Counter()
        examples, standing = {}, []
        for claim in runs_matching(self._client, chosen, f"{_CLAIM} {_PAST}"):
            if claim["resultOf"]:
                continue
            if not again and (past := self._recent(claim, since)):
                standing.append(past[-1])
            elif refusal := claim["rerunRefusal"]:
                refusals[refusal["code"]] += 1
                examples[refusal["code"]] = f"{title_of(claim)}: {refusal['message']}"
            else:
                self.unasked.append(claim)
        self.reruns = {rerun["id"]: rerun for rerun in self._read(standing)}
        for code, count in refusals.items():
            tell(f"Left out {counted(count, 'run')} ({code}), such as {examples[code]}")
        if standing:
            tell(
                f"Kept {counted(len(standing), 'verdict')} from the last day. --again repeats those."
            )
        if not (self.unasked or standing):
            message = "No claim that can be rerun matches. Try the filters with `kledger runs`."
            raise Refusal(ErrorCode.NOT_FOUND, message)

    def _recent(self, claim: Json, since: datetime) -> list[str]:
        return [
            rerun["id"]
            for rerun in claim["reruns"]["nodes"]
            if rerun["verdict"] and not rerun["withdrawn"]
            if self._any_hardware or rerun["verdict"] != "OTHER_HARDWARE"
            if datetime.fromisoformat(rerun["finishedAt"]) > since
        ]

    def ask(self, most: int | None = None) -> None:
        """Until all are queued, or the requester has as many open reruns as are allowed."""
        for _ in range(min(len(self.unasked), most or len(self.unasked))):
            claim = self.unasked[0]
            given = {"run": claim["id"], "anyHardware": self._any_hardware}
            try:
                rerun = change(self._client, "requestRerun", given, f"rerun {{ {RERUN} }}")["rerun"]
                self.reruns[rerun["id"]] = rerun
            except Refusal as refusal:
                if refusal.code is ErrorCode.LIMIT_EXCEEDED:
                    return
                if refusal.code in (ErrorCode.UNAUTHENTICATED, ErrorCode.FORBIDDEN):
                    raise
                self._refuse(claim, refusal.code, refusal.message)
            self.unasked.popleft()

    def follow(self, agent: Agent | None) -> None:
        """Until all have ended. With an agent, each is asked for when that is free to take it."""
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
        told = None
        with bar, closing(Listener(self._client)) as listener:
            task = bar.add_task("reruns")
            while self.unasked or self._open():
                if not (agent and self._open()):
                    self.ask(1 if agent else None)
                waiting, total = self._open(), len(self.reruns) + len(self.unasked)
                bar.update(task, total=total, completed=len(self.reruns) - len(waiting))
                if not (agent and waiting and agent.work(waiting[0])):
                    if waiting and (said := self.reruns[waiting[0]]["reasons"]) != told:
                        tell(" ".join(told := said))
                    listener.wait(_POLL_SECONDS)
                for rerun in self._read(waiting):
                    self.reruns[rerun["id"]] = rerun
                    if rerun["state"] not in _OPEN and total > 1:
                        done = f"{len(self.reruns) - len(self._open())}/{total}"
                        tell(
                            f"{done} {title_of(rerun['run'])}: {rerun['verdict'] or rerun['state']}"
                        )

    def _open(self) -> list[str]:
        return [id for id, rerun in self.reruns.items() if rerun["state"] in _OPEN]

    def _read(self, ids: list[str]) -> Iterator[Json]:
        for start in range(0, len(ids), _PAGE):
            yield from nodes(self._client, _BY_ID, {"ids": ids[start : start + _PAGE]}, _PAGE)

    def _refuse(self, claim: Json, code: str, message: str) -> None:
        self.refused += 1
        tell(f"{title_of(claim)} cannot be rerun ({code}). {message}", "red")
