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

_RUN = "The run's id, digest, alias or name, as in `run(ref:)`."
_REASON = "The reason. It stays in the log permanently, and cannot be hidden."
_KEY = "A key for safe retries: repeating it returns the first post and adds nothing."
_LEASE = "16 to 64 letters and digits, chosen at random by the agent for each job."
_REFUSED = "Null if the mutation was refused."


def _empty(description: str) -> Any:
    return strawberry.field(description=description, default_factory=list)


@strawberry.type(description="The result of a mutation that returns only its errors.")
class Outcome:
    """The base of every payload. As a context manager, it turns a refusal into a user error."""

    user_errors: list[UserError] = _empty("The errors; empty if the mutation succeeded.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, Refusal):
            self.user_errors = [UserError.of(error)]
        return isinstance(error, Refusal)


@strawberry.type(description="Valid manifests are kept. An error's `field` starts with its index.")
class RegisterDefinitionsPayload(Outcome):
    added: int = optional("The number of submitted items that were new.", 0)
    unchanged: int = optional("The number of submitted items that the ledger already had.", 0)
    warnings: list[str] = _empty("Warnings about parts of accepted items that were ignored.")


@strawberry.type(description="Valid bundles are kept. An error's `field` starts with its index.")
class IngestRunsPayload(RegisterDefinitionsPayload):
    runs: list[Run] = _empty("The run of each accepted bundle, in order; empty in a dry run.")


@strawberry.input(description="A person's account of trying to reproduce a run.")
class AddAttestationInput:
    run: str = about(_RUN)
    type: AttestationType = about("What the attestation says about the run.")
    body: str = about("The attestation, in plain text.")
    evidence_url: str | None = optional("An https link to supporting evidence.")
    observed_ns: Long | None = optional("The time that you measured.")
    environment_summary: str | None = optional("The hardware and software that you used.")
    idempotency_key: str | None = optional(_KEY)


@strawberry.type(description="The attestation that was changed.")
class AttestationPayload(Outcome):
    attestation: Attestation | None = optional(f"The attestation. {_REFUSED}")


@strawberry.type(description="The attestation that was added.")
class AddAttestationPayload(AttestationPayload):
    pass


@strawberry.input(description="A report of an issue with a run.")
class ReportIssueInput:
    run: str = about(_RUN)
    category: IssueCategory = about("What the issue is about.")
    body: str = about("The report, in plain text.")
    evidence_url: str | None = optional("An https link to supporting evidence.")
    idempotency_key: str | None = optional(_KEY)


@strawberry.type(description="The issue that was reported or resolved.")
class IssuePayload(Outcome):
    issue: Issue | None = optional(f"The issue report. {_REFUSED}")


@strawberry.input(description="A request for a rerun.")
class RequestRerunInput:
    run: str = about(_RUN)
    any_hardware: bool = optional("Let an agent without the claimed hardware take it.", False)
    check_only: bool = optional("Only check the kernel's outputs, without timing it.", False)


@strawberry.type(description="The rerun that was changed.")
class RerunPayload(Outcome):
    rerun: Rerun | None = optional(f"The rerun. {_REFUSED}")


@strawberry.type(description="The rerun that was asked for.")
class RequestRerunPayload(RerunPayload):
    already_open: bool = optional("Whether an equal rerun was open, and so was joined.", False)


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
    id: strawberry.ID = about("The id of the attestation, issue or rerun.")
    reason: str = about(_REASON)


@strawberry.input(description="A run to retract, and the reason.")
class RetractRunInput:
    run: str = about(_RUN)
    reason: str = about(_REASON)


@strawberry.input(description="A run to replace with another, and the reason.")
class SupersedeRunInput(RetractRunInput):
    by: str = about("The run that replaces it.")
    dry_run: bool = optional("Only check that it would be accepted.", False)


@strawberry.input(description="The files and metadata to remove from a run or its definitions.")
class MendRunInput(RetractRunInput):
    detach: list[str] = optional("The attached files to remove, by name or digest.", ())
    drop: list[str] = optional("The fields to remove, such as `protocol.labels`.", ())


@strawberry.type(description="The run that was corrected.")
class RunPayload(Outcome):
    run: Run | None = optional(f"The run. {_REFUSED}")


@strawberry.type(description="The files that agents may now execute.")
class ApproveSourcePayload(Outcome):
    artifacts: list[Artifact] = _empty("The approved files; empty if only a built-in module runs.")


@strawberry.input(description="A new principal.")
class CreateTokenInput:
    name: str = about("The principal's name: up to 64 letters, digits and `._@-`.")
    role: Role = about("The principal's role.")
    owner: str | None = optional("Its owner. Default: itself, or for a runner its creator's owner.")
    public_key: str | None = optional("A runner's Ed25519 key in hex, to import its results.")


@strawberry.type(description="A new token, which is never shown again.")
class TokenPayload(Outcome):
    token: str | None = optional(f"The token's secret. {_REFUSED}")


@strawberry.input(description="A principal to revoke, and the reason.")
class RevokePrincipalInput:
    name: str = about("The principal's name.")
    reason: str = about(_REASON)
    distrusted: bool = optional("Also stop counting this runner's past results.", False)


@strawberry.type(description="The principal that was changed.")
class PrincipalPayload(Outcome):
    principal: Principal | None = optional(f"The principal. {_REFUSED}")


@strawberry.type(description="The result of rebuilding the views.")
class RebuildViewsPayload(Outcome):
    events: Long | None = optional("The number of events replayed. " + _REFUSED)


@strawberry.input(description="An agent's device, and the rerun that it holds, if any.")
class HeartbeatInput:
    hardware: JSON = about("The agent's hardware, in the form of an environment's `spec.hardware`.")
    device: str = about("The device's UUID.")
    rerun: strawberry.ID | None = optional("The rerun whose lease to renew.")
    lease: str | None = optional("The id of the lease to renew.")
    leaving: bool = optional("The agent is stopping, and no longer counts as connected.", False)


@strawberry.input(description="An agent's request to take a rerun from the queue.")
class ClaimRerunInput:
    hardware: JSON = about("The agent's hardware, in the form of an environment's `spec.hardware`.")
    device: str = about("The device's UUID.")
    lease: str = about(_LEASE + " Retrying with it returns the same job.")
    rerun: strawberry.ID | None = optional("Take this rerun, instead of the oldest that fits.")
    kinds: list[str] = optional("The kinds of claim that the agent can run.", ("module",))
    rules: list[int] = optional("The rule versions that the agent knows. The newest is needed.", ())


@strawberry.type(description="A rerun that an agent now holds.")
class RerunJob:
    rerun: Rerun = about("The rerun to measure.")
    bundle: JSON = about("The claim's bundle, with the approved files and no others.")


@strawberry.type(description="The work for an agent.")
class ClaimRerunPayload(Outcome):
    job: RerunJob | None = optional("The leased rerun; null if nothing in the queue fits.")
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
    dry_run: bool = optional("Judge the result, but write nothing.", False)


@strawberry.type(description="The outcome of importing another ledger's result.")
class ImportResultPayload(Outcome):
    rerun: Rerun | None = optional("The rerun that it completed. Null if nothing was recorded.")
    verdict: Verdict | None = optional("The verdict that this ledger gave. " + _REFUSED)
    added: bool = optional("Whether the result was new to this ledger.", False)


@strawberry.input(description="A rerun that its runner gives up without a result, and the reason.")
class GiveUpRerunInput(HeldRerunInput):
    reason: str = about(_REASON)
