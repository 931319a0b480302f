"""Private keys, which live in files outside the database, and the signing of checkpoints."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from kledger.store import log
from kledger.store.database import Database
from kledger.store.permissions import OWNER_ONLY
from kledger_domain.errors import Refusal, Unavailable, invalid
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey, verifier_key
from kledger_domain.provenance import slugify


def state_home() -> Path:
    """Return the folder for this user's state: `kledger` under `$XDG_STATE_HOME`."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "kledger"


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Atomically write a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if replace:
            os.replace(draft, path)
        else:
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def runner_key(state: Path) -> Ed25519PrivateKey:
    """Load or create the signing key of the agent whose state is in this folder."""
    return load_or_create_key(state / "runner.key")


def load_or_create_key(path: Path) -> Ed25519PrivateKey:
    """Load an Ed25519 key from a PEM file, creating the file if there is none.

    Processes that start together all end up with the first one's key.
    """
    # It takes 15 ms to import, and most commands load no key.
    from cryptography.hazmat.primitives import serialization

    if not path.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        write_private(path, pem, replace=False)
    with suppress(ValueError, TypeError):
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if isinstance(key, Ed25519PrivateKey):
            return key
    raise invalid(f"{path} is not an unencrypted Ed25519 key in PEM. Restore it from a backup.")


def file_beside(database: Database, suffix: str) -> Path:
    """Return the path of a ledger's private file: beside a SQLite file, or in `state_home`."""
    if database.path:
        return Path(f"{database.path}.{suffix}")
    return state_home() / f"{slugify(database.head().origin)}.{suffix}"


class Signer:
    """Signs a ledger's checkpoints. It keeps the last one, to refuse to sign a rewritten log."""

    def __init__(self, database: Database, key_path: Path | None) -> None:
        self._database = database
        self._chosen_path = key_path

    @property
    def key_path(self) -> Path:
        """The private key's file: the configured one, or the ledger's default."""
        return self._chosen_path or file_beside(self._database, "key")

    @property
    def _checkpoint_path(self) -> Path:
        return file_beside(self._database, "checkpoint")

    def verifier_key(self) -> VerifierKey:
        """Return the public key that checkpoints verify with, creating the key on first use."""
        return verifier_key(self._database.head().origin, self._key())

    def _key(self) -> Ed25519PrivateKey:
        """Load or create the key. A mistyped path or a lost file must not replace it unnoticed."""
        if self._checkpoint_path.exists() and not self.key_path.exists():
            origin = self._checkpoint_path.read_bytes().partition(b"\n")[0]
            if origin == self._database.head().origin.encode():
                raise Unavailable(
                    str(self.key_path),
                    "The key that signs this ledger's checkpoints is missing. Put it back, or "
                    f"remove {self._checkpoint_path} to start a new key, and publish that.",
                )
        return load_or_create_key(self.key_path)

    def last_signed(self) -> Checkpoint | None:
        """Return the newest checkpoint that this key signed for this ledger, if there is one."""
        if not (self._checkpoint_path.exists() and self.key_path.exists()):
            return None
        key = self.verifier_key()
        try:
            return Checkpoint.open(self._checkpoint_path.read_text("utf-8", "replace"), key)
        except Refusal:
            # It was left by an earlier key, or by another ledger at the same path.
            return None

    def checkpoint(self) -> tuple[Checkpoint, str]:
        """Sign the current checkpoint, and return it with its note. Refuses a rewritten log."""
        try:
            key = self._key()
            with FileLock(f"{self._checkpoint_path}.lock", mode=OWNER_ONLY):
                head, last = self._database.head(), self.last_signed()
                current = Checkpoint(head.origin, head.position, log.frontier_of(head).root)
                note = current.sign(key)
                if current != last:
                    self._refuse_fork(last, current)
                    write_private(self._checkpoint_path, note.encode())
        except OSError as error:
            problem = f"Cannot sign a checkpoint: {error.strerror}. Check the key's folder."
            raise Unavailable(str(self.key_path), problem) from None
        return current, note

    def _log_extends(self, last: Checkpoint) -> bool:
        try:
            return log.roots(self._database, [(0, last.size)]) == [last.root]
        except LookupError:
            return False

    def _refuse_fork(self, last: Checkpoint | None, current: Checkpoint) -> None:
        if last and (last.size > current.size or not self._log_extends(last)):
            raise Unavailable(
                str(self._checkpoint_path),
                f"The log no longer holds the {last.size:,} events that this key last signed. Run "
                "`kledger log verify`. After restoring an older backup, remove this file and the "
                "key, and publish the new key.",
            )
