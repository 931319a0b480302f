"""What mutations take and return."""

from typing import Any, Self

import strawberry
from strawberry.scalars import JSON

from kledger.api.types.common import Long, PageInfo, UserError, about, optional
from kledger.api.types.definitions import Artifact
from kledger.api.types.principals import Principal
from kledger.api.types.runs import Attestation, Issue, Rerun, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.run import AttestationType, IssueCategory
from kledger_domain.errors import Refusal
from kledger_domain.verification.verdicts import Verdict

_RUN = "Whatever `run(ref:)` takes."
_REASON = "Why. It stays in the log for good, and cannot be hidden."
_KEY = "A repeat with the same key adds nothing, and returns what the first one added."
_LEASE = "16 to 64 letters and digits, chosen at random by the agent for each job."
_REFUSED = "Null if it was refused."


def _empty(description: str) -> Any:
    return strawberry.field(description=description, default_factory=list)


@strawberry.type(description="The answer to a mutation that returns nothing else.")
class Outcome:
    """The base of every payload. As a context manager, it turns a refusal into a user error."""

    user_errors: list[UserError] = _empty("Empty if all of it was done.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, Refusal):
            self.user_errors = [UserError.of(error)]
        return isinstance(error, Refusal)


@strawberry.type(description="Good manifests are kept; an error's field starts with its index.")
class RegisterDefinitionsPayload(Outcome):
    added: int = optional("How many were new.", 0)
    unchanged: int = optional("How many the ledger already held.", 0)
    warnings: list[str] = _empty("What was left out of those that were kept.")


@strawberry.type(description="Good bundles are kept; an error's field starts with its index.")
class IngestRunsPayload(RegisterDefinitionsPayload):
    runs: list[Run] = _empty("The run of each bundle that was kept, in order. Empty in a dry run.")


@strawberry.input(description="An attestation.")
class AddAttestationInput:
    run: str = about(_RUN)
    type: AttestationType = about("What it says.")
    body: str = about("Plain text.")
    evidence_url: str | None = optional("An https link.")
    observed_ns: Long | None = optional("The time that you measured.")
    environment_summary: str | None = optional("Where you ran it.")
    idempotency_key: str | None = optional(_KEY)


@strawberry.type(description="The attestation that was changed.")
class AttestationPayload(Outcome):
    attestation: Attestation | None = optional(_REFUSED)


@strawberry.type(description="The attestation that was added.")
class AddAttestationPayload(AttestationPayload):
    pass


@strawberry.input(description="A report of an issue with a run.")
class ReportIssueInput:
    run: str = about(_RUN)
    category: IssueCategory = about("What it is about.")
    body: str = about("Plain text.")
    evidence_url: str | None = optional("An https link.")
    idempotency_key: str | None = optional(_KEY)


@strawberry.type(description="The issue that was reported or resolved.")
class IssuePayload(Outcome):
    issue: Issue | None = optional(_REFUSED)


@strawberry.input(description="A request for a rerun.")
class RequestRerunInput:
    run: str = about(_RUN)
    any_hardware: bool = optional("Let an agent without the claimed hardware take it.", False)
    check_only: bool = optional("Check a kernel's outputs, and take no times.", False)


@strawberry.type(description="The rerun that was changed.")
class RerunPayload(Outcome):
    rerun: Rerun | None = optional(_REFUSED)


@strawberry.type(description="The rerun that was asked for.")
class RequestRerunPayload(RerunPayload):
    already_open: bool = optional("Whether it was open before, so that no other was queued.", False)


@strawberry.type(description="A run that matched, and for which no rerun was queued.")
class SkippedRun:
    run: Run = about("The run.")
    reason: UserError = about("Why not.")


@strawberry.type(description="What became of one page of the runs that match.")
class RequestRerunsPayload(Outcome):
    reruns: list[Rerun] = _empty("Those that were queued or joined.")
    already_open: int = strawberry.field(default=0, description="How many of those were joined.")
    kept: list[Rerun] = _empty("The recent reruns that `keepDays` accepted in place of new ones.")
    due: list[Run] = _empty("With `dryRun`, the claims that would have been queued.")
    skipped: list[SkippedRun] = _empty("The other runs on the page.")
    page_info: PageInfo | None = optional(f"Whether more runs match. {_REFUSED}")
    hints: list[str] = _empty("How the filter was read.")


@strawberry.input(description="A change to one attestation, issue or rerun.")
class ReasonedInput:
    id: strawberry.ID = about("Its id.")
    reason: str = about(_REASON)


@strawberry.input(description="A retraction.")
class RetractRunInput:
    run: str = about(_RUN)
    reason: str = about(_REASON)


@strawberry.input(description="A supersession.")
class SupersedeRunInput(RetractRunInput):
    by: str = about("The run that takes its place.")


@strawberry.input(description="What to take off a run, and off the definitions that it names.")
class MendRunInput(RetractRunInput):
    detach: list[str] = optional("Attached files, by name or digest.", ())
    drop: list[str] = optional("Fields, such as `protocol.labels` or `source.terms`.", ())


@strawberry.type(description="The run that was corrected.")
class RunPayload(Outcome):
    run: Run | None = optional(_REFUSED)


@strawberry.type(description="The files that agents may now execute.")
class ApproveSourcePayload(Outcome):
    artifacts: list[Artifact] = _empty("Empty where a built-in module is all that would run.")


@strawberry.input(description="A new principal.")
class CreateTokenInput:
    name: str = about("Up to 64 letters, digits and `._@-`.")
    role: Role = about("What it may do.")
    owner: str | None = optional("By default itself; for a runner, its creator's owner.")
    public_key: str | None = optional("A runner's Ed25519 key in hex, to import its results.")


@strawberry.type(description="A token. It is shown this once.")
class TokenPayload(Outcome):
    token: str | None = optional(_REFUSED)


@strawberry.input(description="The end of a principal.")
class RevokePrincipalInput:
    name: str = about("The principal's name.")
    reason: str = about(_REASON)
    distrusted: bool = optional("Also withdraw what this runner's results established.", False)


@strawberry.type(description="The principal that was changed.")
class PrincipalPayload(Outcome):
    principal: Principal | None = optional(_REFUSED)


@strawberry.type(description="What a rebuild read.")
class RebuildViewsPayload(Outcome):
    events: Long | None = optional("How many events. " + _REFUSED)


@strawberry.input(description="An agent's device, and the rerun that it holds, if any.")
class HeartbeatInput:
    hardware: JSON = about("As in an environment manifest's `spec.hardware`.")
    device: str = about("The device's UUID.")
    rerun: strawberry.ID | None = optional("The rerun whose lease to renew.")
    lease: str | None = optional("That lease.")
    leaving: bool = optional("The agent is stopping, and no longer counts as connected.", False)


@strawberry.input(description="An agent's offer to take a rerun.")
class ClaimRerunInput:
    hardware: JSON = about("As in an environment manifest's `spec.hardware`.")
    device: str = about("The device's UUID.")
    lease: str = about(_LEASE + " A repeat returns the same job.")
    rerun: strawberry.ID | None = optional("Take only this one, not the oldest that fits.")
    kinds: list[str] = optional("The kinds of claim that it can run.", ("module",))
    rules: list[int] = optional("The versions of the rules that it knows. It needs the newest.", ())


@strawberry.type(description="A rerun that an agent now holds.")
class RerunJob:
    rerun: Rerun = about("The rerun.")
    bundle: JSON = about("The claim, with the approved files and no others.")


@strawberry.type(description="The work for an agent.")
class ClaimRerunPayload(Outcome):
    job: RerunJob | None = optional("Null if nothing in the queue fits.")
    lease_seconds: float | None = optional("How long a lease lasts without a heartbeat.")


@strawberry.input
class HeldRerunInput:
    """The input fields that name a rerun and the lease under which an agent holds it."""

    rerun: strawberry.ID = about("The rerun's id.")
    lease: str = about("The lease under which it was claimed.")


@strawberry.input(description="A runner's signed result.")
class CompleteRerunInput(HeldRerunInput):
    bundle: JSON = about("The new run, its protocol, its environment and its raw samples.")
    envelope: JSON = about("A DSSE envelope, signed with the runner's registered key.")


@strawberry.input(description="A signed result from another ledger's log export.")
class ImportResultInput:
    bundle: JSON = about("The result's run, its protocol, its environment and its raw samples.")
    envelope: JSON = about("A DSSE envelope, signed with the key of one of this ledger's runners.")
    key: str = about("The export's verifier key.")
    checkpoint: str = about("The export's signed checkpoint.")
    dry_run: bool = optional("Judge it, but write nothing.", False)


@strawberry.type(description="What an imported result came to.")
class ImportResultPayload(Outcome):
    rerun: Rerun | None = optional("The rerun that it completed. Null if nothing was recorded.")
    verdict: Verdict | None = optional("This ledger's own. " + _REFUSED)
    added: bool = optional("Whether it did not count here yet.", False)


@strawberry.input(description="Why a runner has no result.")
class GiveUpRerunInput(HeldRerunInput):
    reason: str = about(_REASON)
