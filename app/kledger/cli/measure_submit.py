"""Recording what `kledger measure` found."""

from kledger import Client
from kledger.cli.output import tell
from kledger.importers.measured import Result
from kledger_domain.digests import short
from kledger_domain.errors import ErrorCode, Refusal

_LEVEL = "query($ref: String!) { run(ref: $ref) { evidenceLevel } }"


def check_access(client: Client, approve: bool) -> None:
    """Raises the refusal that would otherwise come only after the measuring."""
    for error in client.ingest([], approve=approve, dry_run=True).user_errors:
        raise Refusal(ErrorCode(error.code), error.message)


def submit_result(client: Client, result: Result, approve: bool) -> bool:
    """False if the ledger refused it, which need not end the measuring of a folder."""
    ingested = client.ingest([result.bundle], approve=approve)
    lines = [f"{result.file_name} was not recorded: {e.message}" for e in ingested.user_errors]
    for run in ingested.runs:
        level = client.query(_LEVEL, {"ref": run.id})["run"]["evidenceLevel"]
        lines.append(
            f"Recorded {result.file_name} as {short(run.digest)}: {result.status}, {level}."
        )
    for line in (*ingested.warnings, *lines):
        tell(line)
    return not ingested.user_errors
