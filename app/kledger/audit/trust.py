"""What a verification starts from, and what it ends with."""

from dataclasses import dataclass, field

from kledger.audit.breaches import Breach, blaming
from kledger.store import log
from kledger.store.database import Frozen
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey


@dataclass(frozen=True)
class Trust:
    """What the auditor got from somewhere other than the thing being checked."""

    key: VerifierKey | None = None
    since: str | None = None
    """An earlier signed checkpoint."""

    def open(self, stated_key: object, note: object) -> tuple[VerifierKey, Checkpoint]:
        if not (isinstance(stated_key, str) and isinstance(note, str)):
            raise Breach("The key or the checkpoint is missing.")
        with blaming(None):
            key = self.key or VerifierKey.parse(stated_key)
            return key, Checkpoint.open(note, key)

    def earlier(self, key: VerifierKey) -> Checkpoint | None:
        try:
            with blaming(None):
                return None if self.since is None else Checkpoint.open(self.since, key)
        except Breach as breach:
            raise Breach(f"The earlier checkpoint does not verify. {breach}") from None


@dataclass(frozen=True)
class Verified:
    kind: str
    checkpoint: Checkpoint
    key: VerifierKey | None
    """None for a ledger whose key is kept elsewhere."""
    since: Checkpoint | None
    events: int
    blobs: int
    reruns: int
    shows: list[str] = field(default_factory=list)
    """What a receipt proves, in words."""


def check_growth(replayed: Frozen, earlier: Checkpoint | None, name: str) -> None:
    if earlier is None:
        return
    size = replayed.head.position
    if earlier.size > size:
        raise Breach(f"The log ends, but {name} covers {earlier.size:,} events.", size + 1)
    if log.roots(replayed, [(0, earlier.size)]) != [earlier.root]:
        raise Breach(f"The first {earlier.size:,} events are not those that {name} covers.")
