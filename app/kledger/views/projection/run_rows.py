"""One run's view row and search words, derived from its facts and the definitions at hand."""

from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

import orjson

from kledger.views import words
from kledger.views.facts import RunFacts
from kledger.views.projection.definitions import DefinitionProjection
from kledger.views.projection.versions import RowValues
from kledger.views.scores.entries import stored_entry
from kledger.views.traits import (
    AUTHOR,
    HARDWARE,
    RunDimension,
    Traits,
    author_key,
    key_of,
    traits_of,
)
from kledger_domain.bundles import comparison_key, metric_key
from kledger_domain.evidence.findings import derive_findings, findings_in, is_score
from kledger_domain.evidence.names import full_title
from kledger_domain.evidence.ranking import group_of, sort_key, tie_interval, unranked_reasons
from kledger_domain.evidence.scores import BASELINE_INTERFACES, evaluation_of, host_of
from kledger_domain.evidence.speedups import speedup_in, why_no_speedup
from kledger_domain.kernelbench.timings import PUBLISHED_SOURCE
from kledger_domain.manifests import (
    BenchmarkRun,
    ExecutionEnvironment,
    ImplementationRevision,
    OperationSpec,
    SoftwareProject,
    Workload,
    WorkloadCase,
)
from kledger_domain.manifests.fields import instant
from kledger_domain.proofs.entries import to_micros
from kledger_domain.trends.series import lineage_of
from kledger_domain.verification.hardware import card_name
from kledger_domain.verification.kinds.module import EAGER
from kledger_domain.verification.protocols import stated_pass
from kledger_domain.verification.rules.common import is_ours
from kledger_domain.verification.samples import give_timing, own_samples, samples_in
from kledger_domain.verification.verdicts import FAILED_CHECK, Finding


@dataclass
class RunState:
    """A run while a batch is projected: its manifest, its facts and its latest row."""

    seq: int
    digest: str
    stored_manifest: bytes
    run: BenchmarkRun
    facts: RunFacts
    row: RowValues | None = None


class Derived(NamedTuple):
    """What `derive` works out for a run: its row, search words, traits and what it waits for."""

    row: RowValues
    words: set[str]
    trait_sets: list[Traits]
    missing: list[str]
    """The definitions and files whose arrival would change the row."""


class _Definitions:
    """The manifests that a run names. Each is None until the ledger holds it."""

    def __init__(self, run: BenchmarkRun, catalog: DefinitionProjection) -> None:
        spec, held = run.spec, catalog.manifest
        self.environment: ExecutionEnvironment = held("environment", spec.environment_digest)
        self.workload: Workload | None = held("workload", spec.workload_digest)
        code = spec.implementation_digest
        self.implementation: ImplementationRevision | None = held("implementation", code)
        # Only the workload settles the operation: an implementation may name another.
        self.operation_digest = self.workload.spec.operation_spec_digest if self.workload else None
        self.operation: OperationSpec | None = held("operation", self.operation_digest)
        stored = catalog.row("implementation", code)
        self.project_digest: str | None = stored["project"] if stored else None
        self.project: SoftwareProject | None = held("project", self.project_digest)


def derive(state: RunState, catalog: DefinitionProjection) -> Derived:
    """Compute a run's row and search words, and update the derived part of `state.facts`."""
    run, facts, spec = state.run, state.facts, state.run.spec
    parts = _Definitions(run, catalog)
    workload, implementation, operation = parts.workload, parts.implementation, parts.operation
    hardware = parts.environment.spec.hardware
    label, evaluation, title = hardware.label, evaluation_of(run), full_title(run)
    card = card_name(label)
    module = implementation.source_digest if implementation else None
    missing = [
        key
        for key, manifest in (
            (spec.workload_digest, workload),
            (spec.implementation_digest, implementation),
            (parts.operation_digest, operation),
        )
        if key and manifest is None
    ]
    missing += _check_files(state, module, catalog)

    def reference_source(digest: str) -> bytes | None:
        if not catalog.holds(digest):
            missing.append(digest)
        return catalog.content(digest) if catalog.holds(digest) else None

    protocol = catalog.manifest("protocol", spec.protocol_digest)
    assessment = facts.assess()
    by_code: dict[str, Finding] = {}
    for finding in (
        *derive_findings(
            run,
            protocol,
            hardware,
            operation,
            workload,
            implementation=None if facts.reads_part_of_input else implementation,
            reference_source=reference_source,
            has_source=facts.holds_source,
        ),
        *assessment.findings,
        # If a rerun's outputs mismatch, the rules decide the finding, and put it on the claim.
        *(
            f
            for f in facts.sample_findings or ()
            if not (facts.measured and f.code == FAILED_CHECK)
        ),
        *facts.recorded_findings,
    ):
        by_code.setdefault(finding.code, finding)
    facts.findings, codes = list(by_code.values()), list(by_code)
    facts.unranked = unranked_reasons(
        run,
        retracted=facts.retraction is not None,
        superseded_by=facts.supersession.by if facts.supersession else None,
        findings=codes,
        disqualification=assessment.disqualification,
        passed_check=facts.passed_check,
    )

    primary, native, details = spec.primary, spec.source_native, facts.details
    observed = to_micros(instant(spec.observed_at))
    published = to_micros(instant(details.published_at)) if details.published_at else None
    slug = details.source.partition("/")[0] if details.source else native.source if native else None
    tensors = workload.spec.tensors.values() if isinstance(workload, WorkloadCase) else ()
    dtypes = sorted({tensor.dtype for tensor in tensors})
    if not dtypes and operation:
        dtypes = sorted({a.tensor.dtype for a in operation.spec.inputs if a.tensor})
    problem_title = (operation or run).metadata
    tie_low, tie_high = tie_interval(run)
    interface = implementation.spec.callable.interface if implementation else None
    is_baseline = interface in BASELINE_INTERFACES and stated_pass(protocol) == "forward"
    is_scored = is_baseline or evaluation is not None
    entry = stored_entry(state.seq, run, facts, assessment, observed) if is_scored else None
    traits = traits_of(
        {
            HARDWARE: [label],
            RunDimension.CARD: [card],
            RunDimension.DTYPE: dtypes,
            RunDimension.SOURCE: [slug],
            RunDimension.STATUS: [spec.status],
            RunDimension.FAMILY: [operation.spec.family] if operation else [],
            RunDimension.EVIDENCE_LEVEL: [assessment.level.value],
            RunDimension.FINDING: codes,
            RunDimension.EVALUATION: [evaluation],
            RunDimension.MONTH: [spec.observed_at[: len("2026-03")]],
        }
    )
    authors = _authors(run, implementation)
    row = {
        "seq": state.seq,
        "observed": observed,
        "published": facts.ingested_at if published is None else published,
        # A date in the future must not keep a run fresh for ever.
        "fresh": max(min(observed, facts.ingested_at), assessment.last_confirmed or -(2**62)),
        "ranked": not facts.unranked,
        "contradicted": assessment.contradicted,
        "eager": interface == EAGER,
        "rerunnable": spec.status == "passed" and facts.retraction is None,
        "series": _series(run, implementation) if implementation else None,
        "sort_ns": sort_key(run),
        "value": primary.value if primary else None,
        "tie_low": tie_low,
        "tie_high": tie_high,
        "title_words": words.length(problem_title.title or problem_title.name),
        "status": spec.status,
        "level": assessment.level.value,
        "hardware": label,
        "dtypes": " ".join(dtypes),
        "finding_codes": " ".join(codes),
        "metric": metric_key(run),
        "evaluation": evaluation,
        "host": host_of(run, parts.environment) if _is_from_a_timing_file(run) else None,
        "baseline_host": host_of(run, parts.environment) if is_baseline else None,
        "score_entry": entry,
        "traits": key_of(traits),
        "author_traits": key_of(authors) if authors else None,
        "pair_key": f"{facts.ingested_by} {observed}" if is_ours(protocol) else None,
        "digest": state.digest,
        "group_id": group_of(run),
        "implementation_digest": spec.implementation_digest,
        "comparison_key": comparison_key(run, workload) if workload else None,
        "problem": operation and operation.problem,
        "module": module,
        "operation_digest": parts.operation_digest,
        "project_digest": parts.project_digest,
        "workload_digest": spec.workload_digest,
        "protocol_digest": spec.protocol_digest,
        "environment_digest": spec.environment_digest,
        "name": run.metadata.name,
        "title": title,
        "external_id": native.external_id if native else None,
        "source_key": details.source,
        "stored_facts": orjson.dumps(facts),
        "stored_manifest": state.stored_manifest,
    }
    texts = [title or run.metadata.name, hardware.architecture, label, card, *dtypes, slug or ""]
    found = _words(run, parts, texts)
    found.update(*map(words.finding_words, codes))
    return Derived(row, found, [traits, authors], missing)


def _is_from_a_timing_file(run: BenchmarkRun) -> bool:
    native = run.spec.source_native
    return bool(native and native.benchmark and native.source == PUBLISHED_SOURCE["slug"])


def _series(run: BenchmarkRun, implementation: ImplementationRevision) -> int | None:
    """A key for the run's code, in any version, under its conditions; None if it has no trend."""
    spec, lineage = run.spec, lineage_of(implementation)
    conditions = (spec.workload_digest, spec.protocol_digest, spec.environment_digest)
    digest = sha256(orjson.dumps([lineage, evaluation_of(run), conditions])).digest()
    return int.from_bytes(digest[:8], signed=True) if lineage else None


def _authors(run: BenchmarkRun, implementation: ImplementationRevision | None) -> Traits:
    """The names and GitHub handles of those whom a run or its implementation credits."""
    credited = [a for m in (run, implementation) if m for a in m.metadata.authors or ()]
    return frozenset((AUTHOR, author_key(n)) for a in credited for n in (a.name, a.github) if n)


def _check_files(state: RunState, module: str | None, catalog: DefinitionProjection) -> list[str]:
    """Record whether a run's samples and source are stored. Returns the missing digests."""
    facts, spec = state.facts, state.run.spec
    samples = spec.samples_digest
    facts.holds_source = module is not None and catalog.holds(module)
    waiting = [samples] if samples and not catalog.holds(samples) else []
    if samples and not waiting and facts.sample_findings is None:
        content = catalog.content(samples)
        own = own_samples(content)
        facts.samples_agree = give_timing(
            own.by_process if own else samples_in(content), spec.timing
        )
        facts.sample_findings = findings_in(own) if own else []
        if own:
            facts.passed_check = own.check.outcome == "passed"
            facts.paired_with = own.details.baseline
            facts.own_share = own.details.own_share
        if own and facts.samples_agree:
            facts.paired, facts.unhealthy = speedup_in(own), bool(own.unhealthy)
            facts.no_speedup = why_no_speedup(own) if own.reference_by_process else None
            facts.reads_part_of_input = own.details.needed_bytes is not None
    if module and not facts.holds_source and (facts.samples_agree or is_score(state.run)):
        waiting.append(module)
    return waiting


def _words(run: BenchmarkRun, parts: _Definitions, texts: list[str]) -> set[str]:
    """The search words of some texts about a run, and of its sizes, names, authors and links."""
    found = words.size_words(parts.operation, parts.workload)
    found |= words.credit_words(run.metadata)
    if operation := parts.operation:
        metadata = operation.metadata
        found |= words.problem_words(f"{metadata.title or metadata.name} {operation.spec.family}")
        found |= words.description_words(metadata.description or "")
        # The problem's authors are searchable, but not as authors of the run.
        found |= words.credit_words(metadata, words.LINK)
    if implementation := parts.implementation:
        metadata, entry = implementation.metadata, implementation.spec.callable
        texts = [*texts, metadata.title or metadata.name, entry.language, entry.interface or ""]
        found |= words.credit_words(metadata)
    if (native := run.spec.source_native) and native.external_id:
        found |= words.link_words(native.external_id)
    if parts.project:
        found |= words.indexed(parts.project.spec.name)
    found.update(*map(words.indexed, texts))
    return found
