"""Attestations and issue reports. Their text is stored as a salted blob, so it can be erased."""

import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit
from uuid import UUID, uuid4

import orjson

from kledger.ledger.access import Actor, require
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import blobs
from kledger.views.runs.lookup import require_run
from kledger.views.runs.posts import count_posts_after, find_post
from kledger_domain.aggregates.principal import Role
from kledger_domain.aggregates.run import AttestationType, IssueCategory
from kledger_domain.digests import digest_bytes, id_from_names
from kledger_domain.errors import conflict, invalid
from kledger_domain.proofs.entries import DAY_MICROS

_MAX_URL_CHARS = 2000


@dataclass(frozen=True)
class PostText:
    """What a person wrote in an attestation or an issue report: the part that can be erased."""

    body: str
    evidence_url: str | None = None
    environment_summary: str | None = None


def add_attestation(
    ledger: Ledger,
    actor: Actor | None,
    ref: str,
    type_: AttestationType,
    text: PostText,
    observed_ns: int | None = None,
    idempotency_key: str | None = None,
) -> str:
    """Record a person's statement about a run, once for each idempotency key. Returns its id."""
    actor = require(actor, Role.CONTRIBUTOR, "attest")
    _check_text(ledger, text, "max_attestation_chars")
    if observed_ns is not None and observed_ns <= 0:
        raise invalid("A time must be above zero. Leave it out if there is none.", "observedNs")
    with ledger.write(actor) as uow:
        digest = require_run(uow.snapshot, ref).digest
        post = _post_id(actor, "attestation", idempotency_key)
        if not _already_posted(uow, post, digest):
            text_digest = _store_text(uow, actor, text)
            uow.discussion(digest).attest(actor.name, post, type_, text_digest, observed_ns)
    return str(post)


def report_issue(
    ledger: Ledger,
    actor: Actor | None,
    ref: str,
    category: IssueCategory,
    text: PostText,
    idempotency_key: str | None = None,
) -> str:
    """Record a report of a fault in a run, once for each idempotency key. Returns its id."""
    actor = require(actor, Role.CONTRIBUTOR, "report an issue")
    _check_text(ledger, text, "max_report_chars")
    with ledger.write(actor) as uow:
        digest = require_run(uow.snapshot, ref).digest
        post = _post_id(actor, "issue", idempotency_key)
        if not _already_posted(uow, post, digest):
            text_digest = _store_text(uow, actor, text)
            uow.discussion(digest).report_issue(actor.name, post, category, text_digest)
    return str(post)


def _check_text(ledger: Ledger, text: PostText, limit: str) -> None:
    if not text.body.strip():
        raise invalid("The text is empty. Say what you saw.", "body")
    for field, value in (("body", text.body), ("environmentSummary", text.environment_summary)):
        ledger.settings.check(limit, len(value or ""), "The text has {} characters", (field,))
    if text.evidence_url is not None and not _is_https(text.evidence_url):
        message = f"Give an https:// URL of at most {_MAX_URL_CHARS:,} characters, without spaces."
        raise invalid(message, "evidenceUrl")


def _is_https(url: str) -> bool:
    if len(url) > _MAX_URL_CHARS or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme == "https" and bool(parts.hostname)


def _post_id(actor: Actor, kind: str, idempotency_key: str | None) -> UUID:
    return id_from_names(kind, actor.name, idempotency_key) if idempotency_key else uuid4()


def _already_posted(uow: UnitOfWork, post: UUID, run_digest: str) -> bool:
    first = find_post(uow.snapshot, str(post))
    if first and first.run_digest != run_digest:
        message = "This key was already used for another run. Choose a new one."
        raise conflict(message, "idempotencyKey")
    return first is not None


def _store_text(uow: UnitOfWork, actor: Actor, text: PostText) -> str:
    today = count_posts_after(uow.snapshot, actor.name, uow.transaction.now - DAY_MICROS)
    uow.settings.check("max_posts_per_day", today + 1, "This would be post {} in 24 hours")
    fields = {
        # Without a salt, anyone could test guesses at erased text against its digest.
        "salt": secrets.token_hex(16),
        "body": text.body,
        "evidenceUrl": text.evidence_url,
        "environmentSummary": text.environment_summary,
    }
    content = orjson.dumps({name: value for name, value in fields.items() if value})
    blobs.texts.put(uow.transaction, {digest_bytes(content): content})
    return digest_bytes(content)
