"""The GraphQL `Mutation` type. Each field runs one ledger command and returns what it changed."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import strawberry
from strawberry.scalars import JSON

from kledger.api.callers import RootValue
from kledger.api.types import payloads as p
from kledger.api.types.common import F, Long, PageInfo, UserError, resolver
from kledger.api.types.definitions import Artifact
from kledger.api.types.filters import RunFilter, view_filter
from kledger.api.types.principals import Principal
from kledger.api.types.runs import Attestation, Issue, Rerun, Run
from kledger.ledger import (
    corrections,
    definitions,
    imported_results,
    ingest,
    mending,
    posts,
    principals,
    reruns,
    sweeps,
)
from kledger.ledger.access import require
from kledger.views.definitions import find_artifact
from kledger.views.principals import find_principal
from kledger.views.reruns.view import fetch_reruns, find_rerun
from kledger.views.runs.bundles import job_document
from kledger.views.runs.posts import find_post
from kledger.views.runs.view import fetch_runs, run_by_digest
from kledger_domain.aggregates.principal import Role
from kledger_domain.errors import ErrorCode


def _mutation(description: str) -> Callable[[F], F]:
    """Declare a mutation field. A `Refusal` that it raises becomes its payload's user error."""

    def decorate(method: Any) -> Any:
        @wraps(method.__func__)
        def guarded(*arguments: Any, **named: Any) -> Any:
            with method.__func__.__annotations__["return"]() as refused:
                return method(*arguments, **named)
            return refused

        return resolver(description)(staticmethod(guarded))

    return decorate


def _counts(result: definitions.IngestResult) -> dict[str, Any]:
    counts = {"added": result.added, "unchanged": result.unchanged, "warnings": result.warnings}
    return counts | {"user_errors": [*map(UserError.of, result.refusals)]}


def _rerun(root: RootValue, id: str) -> Rerun | None:
    return Rerun.of(find_rerun(root.after_write(), id))


@strawberry.type(description="Writes need a token. Expected refusals come back as `userErrors`.")
class Mutation:
    @_mutation(
        "Contributor: add runs. `approve` (maintainer) lets agents execute the source files sent. "
        "With `matchFigures`, a run with a known external id, results and module is unchanged."
    )
    @staticmethod
    def ingest_runs(
        root: RootValue,
        bundles: list[JSON],
        approve: bool = False,
        dry_run: bool = False,
        match_figures: bool = False,
    ) -> p.IngestRunsPayload:
        flags = {"approve": approve, "dry_run": dry_run, "match_figures": match_figures}
        result = ingest.ingest_runs(root.ledger, root.actor, bundles, **flags)
        digests = [] if dry_run else result.digests
        runs = fetch_runs(root.after_write(), set(digests))
        return p.IngestRunsPayload(runs=[Run.of(runs[d]) for d in digests], **_counts(result))

    @_mutation("Contributor: add manifests other than runs.")
    @staticmethod
    def register_definitions(
        root: RootValue, manifests: list[JSON], dry_run: bool = False
    ) -> p.RegisterDefinitionsPayload:
        result = definitions.register_definitions(
            root.ledger, root.actor, manifests, dry_run=dry_run
        )
        return p.RegisterDefinitionsPayload(**_counts(result))

    @_mutation("Contributor: post your own account of reproducing a run.")
    @staticmethod
    def add_attestation(root: RootValue, input: p.AddAttestationInput) -> p.AddAttestationPayload:
        text = posts.PostText(input.body, input.evidence_url, input.environment_summary)
        id = posts.add_attestation(
            root.ledger,
            root.actor,
            input.run,
            input.type,
            text,
            input.observed_ns,
            input.idempotency_key,
        )
        post = find_post(root.after_write(), id)
        return p.AddAttestationPayload(attestation=Attestation.of(post))

    @_mutation("Contributor: tell the maintainers what is wrong with a run.")
    @staticmethod
    def report_issue(root: RootValue, input: p.ReportIssueInput) -> p.IssuePayload:
        text = posts.PostText(input.body, input.evidence_url)
        id = posts.report_issue(
            root.ledger, root.actor, input.run, input.category, text, input.idempotency_key
        )
        return p.IssuePayload(issue=Issue.of(find_post(root.after_write(), id)))

    @_mutation("Contributor: queue a rerun, or join the equal one that is open.")
    @staticmethod
    def request_rerun(root: RootValue, input: p.RequestRerunInput) -> p.RequestRerunPayload:
        flags = {"any_hardware": input.any_hardware, "check_only": input.check_only}
        id, already_open = reruns.request_rerun(root.ledger, root.actor, input.run, **flags)
        return p.RequestRerunPayload(rerun=_rerun(root, id), already_open=already_open)

    @_mutation(
        "Contributor: `requestRerun` for each of the `first` runs that match, in order of "
        "ingestion. A repeat is harmless. A claim with a verdict from the last `keepDays` is not "
        "rerun. With `dryRun`, nothing is queued."
    )
    @staticmethod
    def request_reruns(
        root: RootValue,
        filter: RunFilter,
        any_hardware: bool = False,
        check_only: bool = False,
        first: int = 500,
        after: str | None = None,
        keep_days: int = 0,
        dry_run: bool = False,
    ) -> p.RequestRerunsPayload:
        wanted = sweeps.BulkRequest(any_hardware, check_only, keep_days, dry_run)
        done = sweeps.request_reruns(
            root.ledger, root.actor, view_filter(filter), first, after, wanted
        )
        found = fetch_reruns(root.after_write(), [*done.rerun_ids, *done.kept_ids])
        runs = fetch_runs(root.after_write(), [*done.due, *done.skipped])
        skipped = [
            p.SkippedRun(run=Run.of(runs[digest]), reason=UserError.of(refusal))
            for digest, refusal in done.skipped.items()
        ]
        return p.RequestRerunsPayload(
            reruns=[Rerun.of(found[id]) for id in done.rerun_ids],
            already_open=done.already_open,
            kept=[Rerun.of(found[id]) for id in done.kept_ids],
            due=[Run.of(runs[digest]) for digest in done.due],
            skipped=skipped,
            page_info=PageInfo(**vars(done.page_info)),
            hints=done.hints,
            user_errors=[s.reason for s in skipped if s.reason.code is ErrorCode.LIMIT_EXCEEDED][
                :1
            ],
        )

    @_mutation(
        "Maintainer: cancel a rerun. Requester: withdraw, which cancels it if you are last. "
        "With `withdraw` true it only withdraws, and with false it only cancels, or is refused."
    )
    @staticmethod
    def cancel_rerun(
        root: RootValue, input: p.ReasonedInput, withdraw: bool | None = None
    ) -> p.RerunPayload:
        id = reruns.cancel_rerun(root.ledger, root.actor, input.id, input.reason, withdraw)
        return p.RerunPayload(rerun=_rerun(root, id))

    @_mutation("Maintainer: let agents execute a run's source files.")
    @staticmethod
    def approve_source(root: RootValue, run: str) -> p.ApproveSourcePayload:
        digests = definitions.approve_source(root.ledger, root.actor, run)
        found = (find_artifact(root.after_write(), digest) for digest in digests)
        return p.ApproveSourcePayload(artifacts=[Artifact.of(file) for file in found if file])

    @_mutation(
        "Maintainer: judge a result that was measured for another ledger. It is safe to retry. "
        "`kledger import` verifies a log export, and sends every result in it."
    )
    @staticmethod
    def import_result(root: RootValue, input: p.ImportResultInput) -> p.ImportResultPayload:
        id, verdict, added = imported_results.import_result(
            root.ledger,
            root.actor,
            input.bundle,
            input.envelope,
            key=input.key,
            checkpoint=input.checkpoint,
            dry_run=input.dry_run,
        )
        found = find_rerun(root.after_write(), id)
        rerun = Rerun.of(found if found and found.verdict else None)
        return p.ImportResultPayload(rerun=rerun, verdict=verdict, added=added)

    @_mutation("Maintainer: take a run out of the ranking. Its links keep working.")
    @staticmethod
    def retract_run(root: RootValue, input: p.RetractRunInput) -> p.RunPayload:
        digest = corrections.retract_run(root.ledger, root.actor, input.run, input.reason)
        return p.RunPayload(run=Run.of(run_by_digest(root.after_write(), digest)))

    @_mutation(
        "Maintainer: mark a run as replaced by another of the same problem that is not retracted. "
        "Repeat it to correct the successor or the reason."
    )
    @staticmethod
    def supersede_run(root: RootValue, input: p.SupersedeRunInput) -> p.RunPayload:
        digest = corrections.supersede_run(
            root.ledger, root.actor, input.run, input.by, input.reason, dry_run=input.dry_run
        )
        return p.RunPayload(run=Run.of(run_by_digest(root.after_write(), digest)))

    @_mutation("Maintainer: remove bad files or metadata from a run or a shared definition.")
    @staticmethod
    def mend_run(root: RootValue, input: p.MendRunInput) -> p.RunPayload:
        digest = mending.mend_run(
            root.ledger, root.actor, input.run, input.detach, input.drop, input.reason
        )
        return p.RunPayload(run=Run.of(run_by_digest(root.after_write(), digest)))

    @_mutation("Maintainer: answer an issue and close it.")
    @staticmethod
    def resolve_issue(root: RootValue, input: p.ReasonedInput) -> p.IssuePayload:
        id = corrections.resolve_issue(root.ledger, root.actor, input.id, input.reason)
        return p.IssuePayload(issue=Issue.of(find_post(root.after_write(), id)))

    @_mutation("Maintainer: stop serving an attestation's text.")
    @staticmethod
    def hide_attestation(root: RootValue, input: p.ReasonedInput) -> p.AttestationPayload:
        id = corrections.hide_attestation(root.ledger, root.actor, input.id, input.reason)
        return p.AttestationPayload(attestation=Attestation.of(find_post(root.after_write(), id)))

    @_mutation("Maintainer: delete an attestation's or an issue's text from the database.")
    @staticmethod
    def erase_text(root: RootValue, input: p.ReasonedInput) -> p.Outcome:
        corrections.erase_text(root.ledger, root.actor, input.id, input.reason)
        return p.Outcome()

    @_mutation("Maintainer: create a principal and its token.")
    @staticmethod
    def create_token(root: RootValue, input: p.CreateTokenInput) -> p.TokenPayload:
        token = principals.create_principal(
            root.ledger, root.actor, input.name, input.role, input.owner, input.public_key
        )
        return p.TokenPayload(token=token)

    @_mutation("Maintainer: replace a principal's token, and end its sessions.")
    @staticmethod
    def rotate_token(root: RootValue, name: str) -> p.TokenPayload:
        return p.TokenPayload(token=principals.rotate_token(root.ledger, root.actor, name))

    @_mutation("Maintainer: revoke a principal's access permanently.")
    @staticmethod
    def revoke_principal(root: RootValue, input: p.RevokePrincipalInput) -> p.PrincipalPayload:
        name = principals.revoke_principal(
            root.ledger, root.actor, input.name, input.reason, distrusted=input.distrusted
        )
        return p.PrincipalPayload(principal=Principal.of(find_principal(root.after_write(), name)))

    @_mutation("Maintainer: rebuild the views from the log. Other writes wait until it is done.")
    @staticmethod
    def rebuild_views(root: RootValue) -> p.RebuildViewsPayload:
        require(root.actor, Role.MAINTAINER, "rebuild the views")
        return p.RebuildViewsPayload(events=Long(root.ledger.rebuild()))

    @_mutation("Runner: register an Ed25519 public key, in hex, once.")
    @staticmethod
    def register_runner_key(root: RootValue, public_key: str) -> p.PrincipalPayload:
        name = principals.register_runner_key(root.ledger, root.actor, public_key)
        return p.PrincipalPayload(principal=Principal.of(find_principal(root.after_write(), name)))

    @_mutation("Runner: take a queued rerun under a lease.")
    @staticmethod
    def claim_rerun(root: RootValue, input: p.ClaimRerunInput) -> p.ClaimRerunPayload:
        actor, device = root.actor, reruns.AgentDevice.of(input.hardware, input.device)
        id = reruns.claim_rerun(
            root.ledger,
            actor,
            device,
            input.lease,
            wanted=input.rerun,
            kinds=input.kinds,
            rules=input.rules,
        )
        job = None
        if id and (rerun := find_rerun(root.after_write(), id)):
            bundle = job_document(rerun.run, rerun.plan)
            job = p.RerunJob(rerun=Rerun.of(rerun), bundle=JSON(bundle))
        return p.ClaimRerunPayload(job=job, lease_seconds=root.ledger.settings.lease_seconds)

    @_mutation("Runner: report that an agent is alive, and renew its lease.")
    @staticmethod
    def heartbeat(root: RootValue, input: p.HeartbeatInput) -> p.Outcome:
        actor, device = root.actor, reruns.AgentDevice.of(input.hardware, input.device)
        held = (input.rerun, input.lease or "") if input.rerun else None
        reruns.heartbeat(root.ledger, actor, device, held, leaving=input.leaving)
        return p.Outcome()

    @_mutation("Runner: submit a rerun's signed result. It is safe to retry.")
    @staticmethod
    def complete_rerun(root: RootValue, input: p.CompleteRerunInput) -> p.RerunPayload:
        id = reruns.complete_rerun(
            root.ledger, root.actor, input.rerun, input.lease, input.bundle, input.envelope
        )
        return p.RerunPayload(rerun=_rerun(root, id))

    @_mutation("Runner: end a rerun with a cause and no verdict.")
    @staticmethod
    def fail_rerun(root: RootValue, input: p.GiveUpRerunInput) -> p.RerunPayload:
        id = reruns.fail_rerun(root.ledger, root.actor, input.rerun, input.lease, input.reason)
        return p.RerunPayload(rerun=_rerun(root, id))

    @_mutation("Runner: return a rerun to the queue.")
    @staticmethod
    def release_rerun(root: RootValue, input: p.GiveUpRerunInput) -> p.RerunPayload:
        id = reruns.release_rerun(root.ledger, root.actor, input.rerun, input.lease, input.reason)
        return p.RerunPayload(rerun=_rerun(root, id))
