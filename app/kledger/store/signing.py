"""The ledger's checkpoint key, which lives outside the database."""

from pathlib import Path

from filelock import FileLock

from kledger.store import log
from kledger.store.database import Database
from kledger_agent.private_files import load_or_create_key, state_home, write_private
from kledger_domain.errors import Refusal, Unavailable
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey, verifier_key
from kledger_domain.provenance import slugify


def file_beside(database: Database, suffix: str) -> Path:
    """Where a private file of this ledger is kept."""
    if database.path:
        return Path(f"{database.path}.{suffix}")
    return state_home() / f"{slugify(database.head().origin)}.{suffix}"


class Signer:
    def __init__(self, database: Database, key_path: Path | None) -> None:
        self._database = database
        self._chosen_path = key_path

    @property
    def key_path(self) -> Path:
        return self._chosen_path or file_beside(self._database, "key")

    @property
    def _memo_path(self) -> Path:
        return file_beside(self._database, "checkpoint")

    def verifier_key(self) -> VerifierKey:
        return verifier_key(self._database.head().origin, load_or_create_key(self.key_path))

    def last_signed(self) -> Checkpoint | None:
        """The newest checkpoint that this key signed for this ledger."""
        if not (self._memo_path.exists() and self.key_path.exists()):
            return None
        try:
            return Checkpoint.open(self._memo_path.read_text("utf-8"), self.verifier_key())
        except Refusal:
            # It was left by another ledger at the same path.
            return None

    def checkpoint(self) -> tuple[Checkpoint, str]:
        """The current checkpoint and its signed note, unless that would fork the log."""
        try:
            key = load_or_create_key(self.key_path)
            with FileLock(f"{self._memo_path}.lock"):
                head, last = self._database.head(), self.last_signed()
                current = Checkpoint(head.origin, head.position, log.frontier_of(head).root)
                note = current.sign(key)
                if current != last:
                    self._refuse_a_fork(last, current)
                    write_private(self._memo_path, note.encode())
        except OSError as error:
            problem = f"Cannot sign a checkpoint: {error.strerror}. Check the key's folder."
            raise Unavailable(str(self.key_path), problem) from None
        return current, note

    def _refuse_a_fork(self, last: Checkpoint | None, current: Checkpoint) -> None:
        if last and (
            last.size > current.size or log.roots(self._database, [(0, last.size)]) != [last.root]
        ):
            raise Unavailable(
                str(self._memo_path),
                f"The log no longer holds the {last.size:,} events that this key last signed. Run "
                "`kledger log verify`. After restoring an older backup, remove this file and the "
                "key, and publish the new key.",
            )
