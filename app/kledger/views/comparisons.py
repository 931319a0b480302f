"""Runs of the ledger compared with a base."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kledger.views.run_bundles import claim_of
from kledger.views.run_lookup import require_run
from kledger.views.runs import RunView
from kledger.views.snapshot import Snapshot
from kledger_domain.comparison import Contrast, Side, contrast
from kledger_domain.errors import invalid

MOST_COMPARED = 20


@dataclass(frozen=True)
class ComparisonView:
    base: RunView
    run: RunView
    found: Contrast

    def __getattr__(self, field: str) -> Any:
        return getattr(self.found, field)


def _side(run: RunView) -> Side:
    samples = run.artifact(run.model.spec.samples_digest)
    bundle = replace(claim_of(run), artifacts=(samples.whole(),) if samples else ())
    return Side(bundle, run.unranked_reasons)


def compare_runs(
    snapshot: Snapshot, base_ref: str, refs: Sequence[str], margin: float
) -> list[ComparisonView]:
    if len(refs) > MOST_COMPARED:
        raise invalid(f"Compare at most {MOST_COMPARED} runs with the base at once.", "runs")
    base = require_run(snapshot, base_ref, "base")
    runs = [require_run(snapshot, ref, "runs") for ref in refs]
    against = _side(base)
    return [ComparisonView(base, run, contrast(against, _side(run), margin)) for run in runs]
