"""One `kledger measure` at work: it measures jobs, prints what it finds, and records that."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kledger import Client
from kledger.cli.check.measure_report import notes, report, speedup_of
from kledger.cli.output import err, plain, print_json, print_table, say, tell
from kledger_agent.measuring import Measurement, Probe
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.submissions import MeasuredRun, measure_job
from kledger_domain.digests import short
from kledger_domain.units import duration, words

_LEVEL = "query($ref: String!) { run(ref: $ref) { evidenceLevel } }"
_HEADER = ("Workload", "Implementation", "Median", "Speed-up", "95% interval", "Result")


@dataclass
class Session:
    """The device, and where results go. `form` is `text`, `markdown` or `json`."""

    device: Probe
    hidden: Sequence[Path]
    scratch: Path
    form: str
    client: Client | None
    """The ledger to record results in, if any."""
    approve: bool
    claim: str | None
    refused: int = 0
    """How many results were not recorded, or could not be had."""
    _told: set[str] = field(default_factory=set)

    def new_folder(self) -> Path:
        """An empty folder that lasts until the command ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def refuse(self, why: str) -> None:
        """Say what is left unmeasured. The rest goes on, and the command then exits 1."""
        tell(why)
        self.refused += 1

    def measure_all(self, batches: Sequence[Batch]) -> bool:
        """Measure and print each batch. Returns whether all passed."""
        is_sweep = len(batches) > 1 and batches[0].job.point is not None
        in_table = self.form == "markdown" or (self.form == "text" and is_sweep)
        in_full = self.form == "text" and not is_sweep
        rows: list[Sequence[str]] = []
        failed = 0
        for number, batch in enumerate(batches, 1):
            job = replace(batch.job, count_work=in_full, find_weakness=True)
            with err.status(plain(f"{number}/{len(batches)} {batch.title}")):
                results = measure_job(job, self.device, self.hidden, batch.others)
            if in_full:
                for line in report(results, self.claim):
                    say(line)
            else:
                self.tell_notes(results, batch.title if is_sweep else None)
            for result in results if self.form == "json" else ():
                print_json(result.bundle)
            rows += (_row(batch.title, result) for result in results)
            self.record(results, batch.title if is_sweep else None)
            failed += any(result.cause for result in results)
        if in_table:
            self.print_rows(rows, _HEADER)
        if len(batches) > 1:
            what = "workloads" if is_sweep else "problems"
            tell(f"{len(batches) - failed} of {len(batches)} {what} were measured.")
        return not failed

    def tell_notes(self, results: Iterable[MeasuredRun], point: str | None) -> None:
        """Print the results' warnings. One that holds for every point is printed once."""
        for result in results:
            for note in notes(result, self.claim):
                # Such as a busy host's, whose figures differ from point to point.
                gist = re.sub(r"\d+", "", note.removeprefix(result.file_name))
                if result.cause or not point or gist not in self._told:
                    tell(f"{point}: {note}" if point else note)
                self._told.add(gist)

    def record(self, results: Iterable[MeasuredRun], point: str | None) -> None:
        """Record results if there is a ledger, and say so. After a refusal the others go on."""
        if not self.client:
            return
        for result in results:
            name = f"{result.file_name} at {point}" if point else result.file_name
            ingested = self.client.ingest([result.bundle], approve=self.approve)
            lines = [f"{name} was not recorded: {error.message}" for error in ingested.user_errors]
            for run in ingested.runs:
                level = self.client.query(_LEVEL, {"ref": run.id})["run"]["evidenceLevel"]
                lines.append(f"Recorded {name} as {short(run.digest)}: {result.status}, {level}.")
            for line in (*ingested.warnings, *lines):
                tell(line)
            self.refused += bool(ingested.user_errors)

    def print_rows(self, rows: Sequence[Sequence[str]], header: Sequence[str]) -> None:
        """Print a table in the session's form."""
        if self.form != "markdown":
            return print_table(rows, header)
        for line in _markdown(rows, header):
            say(line)
        return None


def as_markdown(text: str) -> str:
    """Text that Markdown shows as it is, and that mentions or links nobody in a pull request."""
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", re.sub(r"([@#])(?=\w)", "\\1\u200b", text))


def _markdown(rows: Sequence[Sequence[str]], header: Sequence[str]) -> Iterator[str]:
    for row in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(map(as_markdown, row))} |"


def _row(title: str, result: MeasuredRun) -> list[str]:
    bundle, outcome = result.bundle, result.outcome
    row = [title, bundle["implementation"]["metadata"]["title"]]
    if result.cause or not isinstance(outcome, Measurement):
        return [*row, "", "", "", result.status]
    row.append(duration(bundle["run"]["spec"]["timing"]["latencyNs"]["median"]))
    if result.role == "reference":
        return [*row, "", "", ""]
    if outcome.check["details"].get("weak"):
        return [*row, "", "", "passed a weak problem"]
    if result.speedup is None:
        return [*row, "", "", "passed, with unverified times"]
    found = speedup_of(outcome)
    bounds = " to ".join(f"{bound:.3g}×" for bound in found.interval or ())
    answer = "cannot tell" if outcome.unhealthy else words(found.answer)
    return [*row, f"{found.speedup:.2f}×", bounds, f"passed, {answer}"]
