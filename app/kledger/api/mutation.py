"""The root of all writes. Each field runs one command of the ledger and returns what it changed."""

import strawberry
from strawberry.scalars import JSON

from kledger.api.callers import RootValue
from kledger.api.types import payloads as p
from kledger.api.types.common import Long, PageInfo, UserError, resolver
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


def _copy_result(payload: p.RegisterDefinitionsPayload, result: definitions.IngestResult) -> None:
    payload.added, payload.unchanged = result.added, result.unchanged
    payload.warnings, payload.user_errors = result.warnings, [*map(UserError.of, result.refusals)]


@strawberry.type(description="Writes need a token. Expected refusals come back as `userErrors`.")
class Mutation:
    @resolver(
        "Contributor: add runs. `approve` (maintainer) lets agents execute the source files sent. "
        "`matchFigures` takes a run with a known external id, figures and module as unchanged."
    )
    @staticmethod
    def ingest_runs(
        root: RootValue,
        bundles: list[JSON],
        approve: bool = False,
        dry_run: bool = False,
        match_figures: bool = False,
    ) -> p.IngestRunsPayload:
        with p.IngestRunsPayload() as payload:
            flags = {"approve": approve, "dry_run": dry_run, "match_figures": match_figures}
            result = ingest.ingest_runs(root.ledger, root.actor, bundles, **flags)
            _copy_result(payload, result)
            digests = [] if dry_run else result.digests
            runs = fetch_runs(root.after_write(), set(digests))
            payload.runs = [Run.of(runs[digest]) for digest in digests]
        return payload

    @resolver("Contributor: add manifests other than runs.")
    @staticmethod
    def register_definitions(
        root: RootValue, manifests: list[JSON], dry_run: bool = False
    ) -> p.RegisterDefinitionsPayload:
        with p.RegisterDefinitionsPayload() as payload:
            result = definitions.register_definitions(
                root.ledger, root.actor, manifests, dry_run=dry_run
            )
            _copy_result(payload, result)
        return payload

    @resolver("Contributor: say what you saw.")
    @staticmethod
    def add_attestation(root: RootValue, input: p.AddAttestationInput) -> p.AddAttestationPayload:
        with p.AddAttestationPayload() as payload:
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
            payload.attestation = Attestation.of(find_post(root.after_write(), id))
        return payload

    @resolver("Contributor: tell the maintainers what is wrong with a run.")
    @staticmethod
    def report_issue(root: RootValue, input: p.ReportIssueInput) -> p.IssuePayload:
        with p.IssuePayload() as payload:
            text = posts.PostText(input.body, input.evidence_url)
            id = posts.report_issue(
                root.ledger, root.actor, input.run, input.category, text, input.idempotency_key
            )
            payload.issue = Issue.of(find_post(root.after_write(), id))
        return payload

    @resolver("Contributor: queue a rerun, or join the equal one that is open.")
    @staticmethod
    def request_rerun(root: RootValue, input: p.RequestRerunInput) -> p.RequestRerunPayload:
        with p.RequestRerunPayload() as payload:
            id, payload.already_open = reruns.request_rerun(
                root.ledger,
                root.actor,
                input.run,
                any_hardware=input.any_hardware,
                check_only=input.check_only,
            )
            payload.rerun = Rerun.of(find_rerun(root.after_write(), id))
        return payload

    @resolver(
        "Contributor: `requestRerun` for each of the `first` runs that match, in order of "
        "ingestion. A repeat is harmless."
    )
    @staticmethod
    def request_reruns(
        root: RootValue,
        filter: RunFilter,
        any_hardware: bool = False,
        check_only: bool = False,
        first: int = 500,
        after: str | None = None,
    ) -> p.RequestRerunsPayload:
        with p.RequestRerunsPayload() as payload:
            flags = {"any_hardware": any_hardware, "check_only": check_only}
            chosen = view_filter(filter)
            done = sweeps.request_reruns(root.ledger, root.actor, chosen, first, after, **flags)
            snapshot = root.after_write()
            queued, runs = (
                fetch_reruns(snapshot, done.rerun_ids),
                fetch_runs(snapshot, done.skipped),
            )
            payload.reruns = [Rerun.of(queued[id]) for id in done.rerun_ids]
            payload.skipped = [
                p.SkippedRun(run=Run.of(runs[digest]), reason=UserError.of(refusal))
                for digest, refusal in done.skipped.items()
            ]
            payload.page_info, payload.hints = PageInfo(**vars(done.page_info)), done.hints
            reasons = (skipped.reason for skipped in payload.skipped)
            payload.user_errors = [r for r in reasons if r.code is ErrorCode.LIMIT_EXCEEDED][:1]
        return payload

    @resolver(
        "Maintainer: call a rerun off. Requester: take back your request; the last cancels it."
    )
    @staticmethod
    def cancel_rerun(root: RootValue, input: p.ReasonedInput) -> p.RerunPayload:
        with p.RerunPayload() as payload:
            id = reruns.cancel_rerun(root.ledger, root.actor, input.id, input.reason)
            payload.rerun = Rerun.of(find_rerun(root.after_write(), id))
        return payload

    @resolver("Maintainer: let agents execute a run's source files.")
    @staticmethod
    def approve_source(root: RootValue, run: str) -> p.ApproveSourcePayload:
        with p.ApproveSourcePayload() as payload:
            digests = definitions.approve_source(root.ledger, root.actor, run)
            found = (find_artifact(root.after_write(), digest) for digest in digests)
            payload.artifacts = [Artifact.of(file) for file in found if file]
        return payload

    @resolver(
        "Maintainer: judge a result that another ledger leased. A repeat is harmless. "
        "`kledger import` verifies a log export, and sends every result in it."
    )
    @staticmethod
    def import_result(root: RootValue, input: p.ImportResultInput) -> p.ImportResultPayload:
        with p.ImportResultPayload() as payload:
            id, payload.verdict, payload.added = imported_results.import_result(
                root.ledger,
                root.actor,
                input.bundle,
                input.envelope,
                key=input.key,
                checkpoint=input.checkpoint,
                dry_run=input.dry_run,
            )
            found = find_rerun(root.after_write(), id)
            payload.rerun = Rerun.of(found if found and found.verdict else None)
        return payload

    @resolver("Maintainer: take a run out of the ranking. Its links keep working.")
    @staticmethod
    def retract_run(root: RootValue, input: p.RetractRunInput) -> p.RunPayload:
        with p.RunPayload() as payload:
            digest = corrections.retract_run(root.ledger, root.actor, input.run, input.reason)
            payload.run = Run.of(run_by_digest(root.after_write(), digest))
        return payload

    @resolver("Maintainer: put another run in a run's place.")
    @staticmethod
    def supersede_run(root: RootValue, input: p.SupersedeRunInput) -> p.RunPayload:
        with p.RunPayload() as payload:
            digest = corrections.supersede_run(
                root.ledger, root.actor, input.run, input.by, input.reason
            )
            payload.run = Run.of(run_by_digest(root.after_write(), digest))
        return payload

    @resolver("Maintainer: take back files and metadata that spoil a run or a shared definition.")
    @staticmethod
    def mend_run(root: RootValue, input: p.MendRunInput) -> p.RunPayload:
        with p.RunPayload() as payload:
            digest = mending.mend_run(
                root.ledger, root.actor, input.run, input.detach, input.drop, input.reason
            )
            payload.run = Run.of(run_by_digest(root.after_write(), digest))
        return payload

    @resolver("Maintainer: answer an issue and close it.")
    @staticmethod
    def resolve_issue(root: RootValue, input: p.ReasonedInput) -> p.IssuePayload:
        with p.IssuePayload() as payload:
            id = corrections.resolve_issue(root.ledger, root.actor, input.id, input.reason)
            payload.issue = Issue.of(find_post(root.after_write(), id))
        return payload

    @resolver("Maintainer: stop serving an attestation's text.")
    @staticmethod
    def hide_attestation(root: RootValue, input: p.ReasonedInput) -> p.AttestationPayload:
        with p.AttestationPayload() as payload:
            id = corrections.hide_attestation(root.ledger, root.actor, input.id, input.reason)
            payload.attestation = Attestation.of(find_post(root.after_write(), id))
        return payload

    @resolver("Maintainer: delete an attestation's or an issue's text from the database.")
    @staticmethod
    def erase_text(root: RootValue, input: p.ReasonedInput) -> p.Outcome:
        with p.Outcome() as payload:
            corrections.erase_text(root.ledger, root.actor, input.id, input.reason)
        return payload

    @resolver("Maintainer: create a principal and its token.")
    @staticmethod
    def create_token(root: RootValue, input: p.CreateTokenInput) -> p.TokenPayload:
        with p.TokenPayload() as payload:
            payload.token = principals.create_principal(
                root.ledger, root.actor, input.name, input.role, input.owner, input.public_key
            )
        return payload

    @resolver("Maintainer: replace a principal's token, and end its sessions.")
    @staticmethod
    def rotate_token(root: RootValue, name: str) -> p.TokenPayload:
        with p.TokenPayload() as payload:
            payload.token = principals.rotate_token(root.ledger, root.actor, name)
        return payload

    @resolver("Maintainer: end a principal for good.")
    @staticmethod
    def revoke_principal(root: RootValue, input: p.RevokePrincipalInput) -> p.PrincipalPayload:
        with p.PrincipalPayload() as payload:
            name = principals.revoke_principal(
                root.ledger, root.actor, input.name, input.reason, distrusted=input.distrusted
            )
            payload.principal = Principal.of(find_principal(root.after_write(), name))
        return payload

    @resolver("Maintainer: remake the views from the log. Writes wait.")
    @staticmethod
    def rebuild_views(root: RootValue) -> p.RebuildViewsPayload:
        with p.RebuildViewsPayload() as payload:
            require(root.actor, Role.MAINTAINER, "rebuild the views")
            payload.events = Long(root.ledger.rebuild())
        return payload

    @resolver("Runner: register an Ed25519 public key, in hex, once.")
    @staticmethod
    def register_runner_key(root: RootValue, public_key: str) -> p.PrincipalPayload:
        with p.PrincipalPayload() as payload:
            name = principals.register_runner_key(root.ledger, root.actor, public_key)
            payload.principal = Principal.of(find_principal(root.after_write(), name))
        return payload

    @resolver("Runner: take a queued rerun under a lease.")
    @staticmethod
    def claim_rerun(root: RootValue, input: p.ClaimRerunInput) -> p.ClaimRerunPayload:
        with p.ClaimRerunPayload() as payload:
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
            if id and (rerun := find_rerun(root.after_write(), id)):
                bundle = job_document(rerun.run, rerun.plan)
                payload.job = p.RerunJob(rerun=Rerun.of(rerun), bundle=JSON(bundle))
            payload.lease_seconds = root.ledger.settings.lease_seconds
        return payload

    @resolver("Runner: be listed as connected, and keep a lease.")
    @staticmethod
    def heartbeat(root: RootValue, input: p.HeartbeatInput) -> p.Outcome:
        with p.Outcome() as payload:
            actor, device = root.actor, reruns.AgentDevice.of(input.hardware, input.device)
            held = (input.rerun, input.lease or "") if input.rerun else None
            reruns.heartbeat(root.ledger, actor, device, held, leaving=input.leaving)
        return payload

    @resolver("Runner: hand in a result. A repeat is harmless.")
    @staticmethod
    def complete_rerun(root: RootValue, input: p.CompleteRerunInput) -> p.RerunPayload:
        with p.RerunPayload() as payload:
            id = reruns.complete_rerun(
                root.ledger, root.actor, input.rerun, input.lease, input.bundle, input.envelope
            )
            payload.rerun = Rerun.of(find_rerun(root.after_write(), id))
        return payload

    @resolver("Runner: end a rerun with a cause and no verdict.")
    @staticmethod
    def fail_rerun(root: RootValue, input: p.GiveUpRerunInput) -> p.RerunPayload:
        with p.RerunPayload() as payload:
            id = reruns.fail_rerun(root.ledger, root.actor, input.rerun, input.lease, input.reason)
            payload.rerun = Rerun.of(find_rerun(root.after_write(), id))
        return payload

    @resolver("Runner: return a rerun to the queue.")
    @staticmethod
    def release_rerun(root: RootValue, input: p.GiveUpRerunInput) -> p.RerunPayload:
        with p.RerunPayload() as payload:
            id = reruns.release_rerun(
                root.ledger, root.actor, input.rerun, input.lease, input.reason
            )
            payload.rerun = Rerun.of(find_rerun(root.after_write(), id))
        return payload
