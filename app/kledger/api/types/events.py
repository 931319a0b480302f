"""The GraphQL types of the log's events. The runs and reruns that they link to are current."""

from datetime import datetime

import strawberry

from kledger.api.types.common import about, optional
from kledger.api.types.runs import Attestation, Event, Issue, Rerun, Run
from kledger_domain.aggregates.principal import Role
from kledger_domain.verification.verdicts import Verdict

_WHY = "The reason that was given."


@strawberry.interface(description="An event about one run.")
class RunEvent(Event):
    run: Run = about("The run that the event is about.")


@strawberry.interface(description="An event about one rerun.")
class RerunEvent(Event):
    rerun: Rerun = about("The rerun that the event is about.")


@strawberry.interface(description="An event about a definition or a source file.")
class DefinitionEvent(Event):
    role: str = about("The definition's role: a bundle key such as `workload`, `source` or `file`.")
    key: str = about("The definition's digest or, for a publisher, its slug and name.")


@strawberry.interface(description="An event about a principal.")
class PrincipalEvent(Event):
    name: str = about("The principal's name.")


@strawberry.type(description="A run entered the ledger.")
class RunIngested(RunEvent):
    pass


@strawberry.type(description="A later import added to what is known about a run.")
class RunAnnotated(RunEvent):
    pass


@strawberry.type(description="A maintainer removed files or metadata from a run.")
class RunMended(RunEvent):
    detached: list[str] = about("The digests of the files that were removed.")
    reason: str = about(_WHY)


@strawberry.type(description="An importer added an automatic warning to a run.")
class FindingRecorded(RunEvent):
    code: str = about("The finding's code.")
    message: str = about("The finding's explanation.")


@strawberry.type(description="Someone attested to a run.")
class AttestationAdded(RunEvent):
    attestation: Attestation = about("The attestation that the event is about.")


@strawberry.type(description="A maintainer hid an attestation's text.")
class AttestationHidden(RunEvent):
    attestation: Attestation = about("The attestation that the event is about.")
    reason: str = about(_WHY)


@strawberry.type(description="A maintainer erased the text of an attestation or a report.")
class TextErased(RunEvent):
    post_id: strawberry.ID = about("The id of the attestation or issue.")
    reason: str = about(_WHY)


@strawberry.type(description="Someone reported an issue with a run.")
class IssueReported(RunEvent):
    issue: Issue = about("The issue report that the event is about.")


@strawberry.type(description="A maintainer resolved an issue.")
class IssueResolved(RunEvent):
    issue: Issue = about("The issue report that the event is about.")
    reason: str = about(_WHY)


@strawberry.type(description="A run was retracted.")
class RunRetracted(RunEvent):
    reason: str = about(_WHY)


@strawberry.type(description="A run was superseded.")
class RunSuperseded(RunEvent):
    by: str = about("The digest of the run that supersedes it.")
    reason: str | None = about(_WHY)


@strawberry.type(description="A rerun joined the queue.")
class RerunRequested(RerunEvent):
    any_hardware: bool = about("Whether an agent without the claimed GPU may take the rerun.")


@strawberry.type(description="The actor asked for a rerun that was already open.")
class RerunJoined(RerunEvent):
    pass


@strawberry.type(description="The actor withdrew their request for a rerun that others still want.")
class RerunLeft(RerunEvent):
    reason: str = about(_WHY)


@strawberry.type(description="A runner took a rerun from the queue.")
class RerunClaimed(RerunEvent):
    pass


@strawberry.type(description="A rerun returned to the queue.")
class RerunReleased(RerunEvent):
    reason: str = about(_WHY)


@strawberry.type(description="A rerun ended with a verdict.")
class RerunCompleted(RerunEvent):
    verdict: Verdict = about("The verdict that the server computed at the time.")


@strawberry.type(description="A rerun ended without a verdict.")
class RerunFailed(RerunEvent):
    reason: str = about(_WHY)


@strawberry.type(description="A rerun was cancelled.")
class RerunCancelled(RerunEvent):
    reason: str = about(_WHY)


@strawberry.type(description="A definition entered the ledger.")
class DefinitionRegistered(DefinitionEvent):
    pass


@strawberry.type(description="A definition's name, title or other metadata changed.")
class DefinitionAnnotated(DefinitionEvent):
    pass


@strawberry.type(description="A maintainer let agents execute a source file.")
class SourceApproved(DefinitionEvent):
    pass


@strawberry.type(description="A principal was created.")
class PrincipalCreated(PrincipalEvent):
    role: Role = strawberry.field(name="principalRole", description="The principal's role.")
    owner: str = about("The person or lab that owns the principal.")


@strawberry.type(description="A runner registered the key that signs its results.")
class RunnerKeyRegistered(PrincipalEvent):
    public_key: str = about("The Ed25519 key, in hex.")


@strawberry.type(description="A principal was revoked.")
class PrincipalRevoked(PrincipalEvent):
    reason: str = about(_WHY)
    distrusted: bool = about("Whether the runner's past results stopped counting too.")


EVENT_TYPES = [kind for interface in Event.__subclasses__() for kind in interface.__subclasses__()]


@strawberry.input(description="A filter on events. An event must meet every condition given.")
class EventFilter:
    actor: str | None = optional("Only events by this actor. Case is ignored.")
    types: list[str] | None = optional("Only events of these types, such as `RunIngested`.")
    since: datetime | None = optional("Only events recorded at or after this time.")
    until: datetime | None = optional("Only events recorded at or before this time.")
