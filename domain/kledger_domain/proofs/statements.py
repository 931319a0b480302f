"""A runner's signature on its result: an in-toto statement in a DSSE envelope."""

import copy
import re
from functools import cache
from typing import TYPE_CHECKING, Annotated, cast

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, Field, TypeAdapter
from securesystemslib.exceptions import Error as SignatureError

from kledger_domain.bundles import SAMPLES_FILE_NAME, Bundle
from kledger_domain.digests import Json, canonical_json
from kledger_domain.errors import invalid
from kledger_domain.manifests.fields import Digest
from kledger_domain.verification.rules.common import sources_of
from kledger_domain.verification.verdicts import Lease, Plan

# The signers take 20 ms to import, and most commands sign and verify nothing.
if TYPE_CHECKING:
    from securesystemslib.signer import SSlibKey

_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MALFORMED = (SignatureError, AttributeError, KeyError, TypeError, ValueError)
_Name = Annotated[str, Field(pattern=r"^[^\s\p{C}]{1,200}$")]


def statement(
    rerun: str, lease: str, claim: Bundle, result: Bundle, ledger: str, plan: Plan
) -> Json:
    """Build the statement that a runner signs, which ties a result to its claim and plan.

    `ledger` is the origin (the log's name) of the ledger that leased the rerun.
    """
    signed = _statement(rerun, lease, claim, result, (plan.reference, plan.candidate))
    signed["predicate"] |= {"ledger": ledger, "plan": plan_document(plan)}
    return signed


def plan_document(plan: Plan) -> Json:
    """A plan as JSON for signing, without defaults so that new fields break no old signature."""
    document: Json = _plans().dump_python(plan, mode="json", exclude_defaults=True)
    return document


def _statement(
    rerun: str, lease: str, claim: Bundle, result: Bundle, sources: tuple[str, str | None]
) -> Json:
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": _subject(result),
        "predicateType": "urn:kernelledger:rerun:v1",
        "predicate": {
            "rerun": rerun,
            "lease": lease,
            "claim": claim.run.digest,
            "sources": [digest for digest in sources if digest],
        },
    }


def _subject(result: Bundle) -> list[Json]:
    files = {"run": result.run.digest, SAMPLES_FILE_NAME: result.run.spec.samples_digest or ""}
    return [
        {"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}}
        for name, digest in files.items()
    ]


@cache
def _plans() -> TypeAdapter[Plan]:
    return TypeAdapter(Plan)


def public_key_of(private_key: Ed25519PrivateKey) -> str:
    """A private key's public half, as 64 hex digits."""
    return private_key.public_key().public_bytes_raw().hex()


def check_public_key(public_key: str) -> None:
    """Raise `Refusal` unless the text has the form of an Ed25519 public key in hex."""
    if not re.fullmatch(r"[0-9a-f]{64}", public_key):
        raise invalid("Give an Ed25519 public key as 64 lowercase hex digits.", "publicKey")


def _key(public_key: str) -> "SSlibKey":
    from securesystemslib.signer import SSlibKey

    return SSlibKey(public_key, "ed25519", "ed25519", {"public": public_key})


def sign(content: Json, private_key: Ed25519PrivateKey) -> Json:
    """Sign a statement, and return the DSSE envelope as JSON."""
    from securesystemslib.dsse import Envelope
    from securesystemslib.signer import CryptoSigner

    envelope = Envelope(canonical_json(content), _PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(private_key, _key(public_key_of(private_key))))
    return envelope.to_dict()


def verify(
    document: object, public_key: str, rerun: str, lease: Lease, claim: Bundle, result: Bundle
) -> Json:
    """Check that the key signed this result for this rerun, lease and claim, or raise `Refusal`.

    Returns the envelope, stripped of everything that the signature does not cover.
    """
    signed, envelope = _opened(document, public_key)
    due = []
    if lease.ledger and lease.plan:
        due.append(statement(rerun, lease.id, claim, result, lease.ledger, lease.plan))
    if lease.rules == 1:
        # Stored results of version 1 may name no ledger and no plan.
        due.append(_statement(rerun, lease.id, claim, result, sources_of(claim)))
    if signed not in due:
        raise invalid(
            "The signed statement is about another rerun, lease, ledger, plan, source or result.",
            "envelope",
        )
    return envelope


class Signed(BaseModel, frozen=True, defer_build=True):
    """The key and claims of a signed statement. Release 1.0 signed no `ledger` or `plan`."""

    key: str
    rerun: _Name
    lease: _Name
    claim: Digest
    ledger: _Name | None = None
    plan: Plan | None = None


def read(document: object, result: Bundle) -> Signed:
    """Read a result's envelope, checking it only with the key that it names. Raises `Refusal`.

    The caller must still check whose key that is, and that the statement matches the claim.
    """
    try:
        (key,) = (signature["keyid"] for signature in cast("Json", document)["signatures"])
        signed, _ = _opened(document, key)
        if signed["subject"] != _subject(result):
            raise invalid("The signed statement is about another result.", "envelope")
        return Signed.model_validate(signed["predicate"] | {"key": key})
    except _MALFORMED:
        raise invalid("This is not a runner's statement with one signature.", "envelope") from None


def _opened(document: object, public_key: str) -> tuple[Json, Json]:
    """Verify an envelope. Returns its statement, and the envelope without unsigned extras."""
    from securesystemslib.dsse import Envelope

    try:
        if not isinstance(document, dict):
            raise TypeError
        envelope = Envelope.from_dict(copy.deepcopy(document))
        envelope.verify([_key(public_key)], 1)
        signed = orjson.loads(envelope.payload)
    except _MALFORMED:
        raise invalid(
            "The result is not signed with the runner's registered key.", "envelope"
        ) from None
    if envelope.payload_type != _PAYLOAD_TYPE:
        raise invalid("What was signed is not an in-toto statement.", "envelope")
    signature = envelope.signatures[public_key]
    signature.unrecognized_fields = {}
    return signed, Envelope(envelope.payload, _PAYLOAD_TYPE, {public_key: signature}).to_dict()
