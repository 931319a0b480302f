"""Importing another ledger's log export: verify all of it, then submit each signed result."""

from collections import Counter
from collections.abc import Iterator

from kledger.client import Client
from kledger.importers.entries import (
    Entry,
    FileRefusal,
    Note,
    Record,
    Rejected,
    SignedResults,
    Skipped,
)
from kledger.importers.report import Report
from kledger_domain.api_calls import mutation
from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, VerificationError
from kledger_domain.limits import Limits
from kledger_domain.units import counted

_IMPORT = mutation("importResult", "added verdict")
_UNKNOWN_KEY = ("key",)
_NOT_WANTED = (("claim",), ("runner",), ("rules",))


def is_log_or_receipt(value: Json) -> bool:
    """Whether a record is a log export's first line, or a receipt."""
    return str(value.get("format")).startswith(("kernelledger.log/", "kernelledger.receipt/"))


def read_log(
    header: Record, rest: Iterator[Record | Entry], name: str, limits: Limits
) -> Iterator[Entry]:
    """Verify the export that begins with `header` and takes all of `rest`; yield its results."""
    from kledger.audit.results import distrusted_keys, signed_results
    from kledger.audit.verify import replayed_export
    from kledger.settings import Settings

    def lines() -> Iterator[object]:
        yield header.value
        for record in rest:
            if isinstance(record, Rejected):
                raise VerificationError(f"{record.where}: {record.reason}")
            if isinstance(record, Record):
                yield record.value

    if header.value["format"].startswith("kernelledger.receipt/"):
        raise FileRefusal(
            "This is a receipt, which can leave results out. Ask for the whole log: "
            "kledger log export results.jsonl.zst"
        )
    try:
        with replayed_export(enumerate(lines(), 1), Settings(**dict(limits))) as replay:
            if not replay.results:
                yield Note(
                    f"{name} is a log without results, and import takes nothing else from a log. "
                    "To copy its ledger: kledger log restore FILE --db NEW"
                )
            for key in distrusted_keys(replay.transaction):
                yield Note(f"The ledger of {name} distrusts the key {key}. Ask its operator why.")
            source = {field: header.value[field] for field in ("key", "checkpoint")}
            yield SignedResults(name, source, signed_results(replay.transaction))
    except (VerificationError, Refusal) as error:
        raise FileRefusal(f"The log does not verify, so none of it was taken. {error}") from None


def send_results(client: Client, log: SignedResults, report: Report) -> None:
    """Have the ledger judge each result of a log, and report what became of it."""
    unknown_keys: Counter[str] = Counter()
    for position, result in log.results:
        where = f"{log.where}: position {position}"
        given = result | log.source | {"dryRun": report.dry_run}
        try:
            taken = client.mutate(_IMPORT, {"input": given})
        except Refusal as refusal:
            if refusal.code in (ErrorCode.UNAUTHENTICATED, ErrorCode.FORBIDDEN):
                report.record(Rejected(log.where, refusal.message))
                return
            if refusal.field == _UNKNOWN_KEY:
                unknown_keys[refusal.message] += 1
            elif refusal.field in _NOT_WANTED:
                report.record(Skipped(where, refusal.message))
            else:
                report.record(Rejected(where, str(refusal)))
        else:
            report.record_result(taken["verdict"] if taken["added"] else None)
    for message, count in unknown_keys.items():
        report.record(Rejected(f"{counted(count, 'result')} in {log.where}", message, count))
