"""Signed checkpoints, in the formats of c2sp.org/tlog-checkpoint and c2sp.org/signed-note."""

import base64
import re
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from kledger_domain.errors import invalid

_ED25519 = b"\x01"
_MAX_NOTE_CHARS = 200_000
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S+)")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:[^\n]+\n)*")


def encode(data: bytes) -> str:
    """Bytes as standard base64."""
    return base64.b64encode(data).decode()


def decode(text: str) -> bytes:
    """The bytes of standard base64. Raises `Refusal` for other text."""
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise invalid(f"{text[:60]!r} is not base64.") from None


@dataclass(frozen=True)
class VerifierKey:
    """A log's name and Ed25519 public key, with which its checkpoints are verified."""

    name: str
    public_key: bytes

    @property
    def id(self) -> bytes:
        """The four bytes of hash by which a signature names this key."""
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode(_ED25519 + self.public_key)}"

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        """Read a key written as `name+id+base64`. Raises `Refusal`."""
        found = re.fullmatch(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})", text.strip())
        material = decode(found[3]) if found and text.strip().isprintable() else b""
        if found and material[:1] == _ED25519:
            key = cls(found[1], material[1:])
            if key.id.hex() == found[2]:
                return key
        raise invalid(
            "Not an Ed25519 verifier key. It looks like name+8 hex digits+base64; "
            "`kledger log checkpoint --key` prints a ledger's."
        )


def open_note(note: str, key: VerifierKey) -> str:
    """Verify a signed note with the key, and return its text. Other signatures are ignored."""
    text, blank, signatures = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in signatures.split("\n")[:-1]]
    whole = blank and note.endswith("\n") and lines and all(lines)
    if not whole or len(note) > _MAX_NOTE_CHARS or _CONTROL.search(note):
        raise invalid("Not a signed note: text, a blank line, then signature lines.")
    text += "\n"
    signed = [decode(line[2]) for line in lines if line and line[1] == key.name]
    matching = [signature[4:] for signature in signed if signature[:4] == key.id]
    if not matching:
        raise invalid(f"The checkpoint is not signed by the key {key}.")
    try:
        for signature in matching:
            Ed25519PublicKey.from_public_bytes(key.public_key).verify(signature, text.encode())
    except InvalidSignature:
        raise invalid("The checkpoint's signature does not match its text.") from None
    return text


@dataclass(frozen=True)
class Checkpoint:
    """A log's name, its number of events, and the Merkle root over them."""

    origin: str
    size: int
    root: bytes

    def sign(self, private_key: Ed25519PrivateKey) -> str:
        """The checkpoint as a signed note."""
        text = f"{self.origin}\n{self.size}\n{encode(self.root)}\n"
        key = verifier_key(self.origin, private_key)
        return f"{text}\n— {key.name} {encode(key.id + private_key.sign(text.encode()))}\n"

    @classmethod
    def open(cls, note: str, key: VerifierKey) -> "Checkpoint":
        """Verify a signed note with the key, and read its checkpoint. Raises `Refusal`."""
        found = _CHECKPOINT.fullmatch(open_note(note, key))
        if not found or found[1] != key.name:
            raise invalid(f"The note is signed, but is not a checkpoint of {key.name}.")
        return cls(found[1], int(found[2]), decode(found[3]))


def verifier_key(origin: str, private_key: Ed25519PrivateKey) -> VerifierKey:
    """The public key that verifies what this private key signs for the log `origin`."""
    return VerifierKey(origin, private_key.public_key().public_bytes_raw())
