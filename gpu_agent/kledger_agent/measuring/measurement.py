"""What came of measuring a job."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from kledger_agent.measuring.errors import CandidateRejected
from kledger_agent.measuring.job import Job
from kledger_agent.measuring.probing import Probe
from kledger_agent.measuring.telemetry import complaints
from kledger_agent.protocol.messages import Loaded, Role, Sample, WorkCounts
from kledger_domain.digests import Json
from kledger_domain.manifests.run import Status
from kledger_domain.verification.checks import CheckDetails
from kledger_domain.verification.samples import Telemetry


@dataclass
class Round:
    """The samples of one process or one pair, with the device's readings and the host's load."""

    samples: dict[Role, list[Sample]] = field(default_factory=dict)
    readings: list[Json] = field(default_factory=list)
    host_load: Telemetry = field(default_factory=Telemetry)
    gpu_busy_ns: dict[Role, int] = field(default_factory=dict)
    doubt: str | None = None
    """Why the samples give no speed-up though nobody is suspected, as a clause."""

    @property
    def unhealthy(self) -> list[str]:
        """Sentences on why the GPU could not be trusted in this round."""
        return complaints(self.readings, own_processes=len(self.samples))


@dataclass
class Measurement:
    """The times that a job gave, and the outcome of checking any candidate."""

    job: Job
    device: Probe
    confined: bool
    at_start: Json
    """The device's reading before any child had opened it."""
    loaded: Loaded = field(init=False)
    """Set once the first reference has loaded the problem."""
    observed_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    rejection: CandidateRejected | None = None
    details: CheckDetails = field(default_factory=CheckDetails)
    rounds: list[Round] = field(default_factory=list)
    neighbours: dict[Role, list[str]] = field(default_factory=dict)
    work: WorkCounts | None = None
    peak_bytes: dict[Role, int] = field(default_factory=dict)
    """Each side's peak memory in one call, beyond its inputs. A job that is not timed has none."""
    reads_private: bool = False
    """Whether the code could read a private file, so that its own words must not be recorded."""

    @property
    def status(self) -> Status:
        """`passed`, or how the candidate failed."""
        return self.rejection.status if self.rejection else "passed"

    @property
    def cause(self) -> str | None:
        """Why the candidate was rejected, if it was."""
        return self.rejection.cause if self.rejection else None

    @property
    def samples(self) -> dict[Role, list[list[int]]]:
        """Nanoseconds by role and process. A rejected candidate's times do not count."""
        roles = self.rounds[0].samples if self.rounds and not self.rejection else ()
        return {r: [[s.ns for s in one.samples[r]] for one in self.rounds] for r in roles}

    @property
    def unhealthy(self) -> list[str]:
        """Sentences on why the GPU could not be trusted, in any round."""
        return list(dict.fromkeys(found for one in self.rounds for found in one.unhealthy))
