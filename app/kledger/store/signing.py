"""The ledger's checkpoint key, which lives outside the database."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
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
        return verifier_key(self._database.head().origin, self._key())

    def _key(self) -> Ed25519PrivateKey:
        """Made on first use. A mistyped path or a lost file must not replace it unnoticed."""
        if self._memo_path.exists() and not self.key_path.exists():
            origin = self._memo_path.read_bytes().partition(b"\n")[0]
            if origin == self._database.head().origin.encode():
                raise Unavailable(
                    str(self.key_path),
                    "The key that signs this ledger's checkpoints is missing. Put it back, or "
                    f"remove {self._memo_path} to start a new key, and publish that.",
                )
        return load_or_create_key(self.key_path)

    def last_signed(self) -> Checkpoint | None:
        """The newest checkpoint that this key signed for this ledger."""
        if not (self._memo_path.exists() and self.key_path.exists()):
            return None
        key = self.verifier_key()
        try:
            return Checkpoint.open(self._memo_path.read_text("utf-8", "replace"), key)
        except Refusal:
            # It was left by an earlier key, or by another ledger at the same path.
            return None

    def checkpoint(self) -> tuple[Checkpoint, str]:
        """The current checkpoint and its signed note, unless that would fork the log."""
        try:
            key = self._key()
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

    def _still_holds(self, last: Checkpoint) -> bool:
        try:
            return log.roots(self._database, [(0, last.size)]) == [last.root]
        except LookupError:
            return False

    def _refuse_a_fork(self, last: Checkpoint | None, current: Checkpoint) -> None:
        if last and (last.size > current.size or not self._still_holds(last)):
            raise Unavailable(
                str(self._memo_path),
                f"The log no longer holds the {last.size:,} events that this key last signed. Run "
                "`kledger log verify`. After restoring an older backup, remove this file and the "
                "key, and publish the new key.",
            )
