"""Principals, their tokens and keys, and browser sessions."""

from pathlib import Path

from kledger.ledger.access import OPERATOR, Actor, authenticate, require
from kledger.ledger.corrections import checked_reason, require_repeat
from kledger.ledger.unit_of_work import Ledger, UnitOfWork
from kledger.store import tokens
from kledger.store.keys import file_beside, runner_key
from kledger.views.principals import PrincipalView, list_principals
from kledger.views.reruns.view import reruns_in_state
from kledger.views.snapshot import Snapshot
from kledger_domain.aggregates import Principal, Rerun
from kledger_domain.aggregates.principal import LOCAL, Role
from kledger_domain.aggregates.rerun import RerunState
from kledger_domain.errors import Refusal, conflict, not_found
from kledger_domain.proofs.statements import check_public_key, public_key_of

_LOCAL_RUNNER = "local-runner"


def create_principal(
    ledger: Ledger,
    actor: Actor | None,
    name: str,
    role: Role,
    owner: str | None = None,
    public_key: str | None = None,
) -> str:
    """Create a principal, and return its token, of which only a hash is kept.

    A runner's owner defaults to its creator's, so two runners count as independent only if someone
    says so. With `public_key`, the results that this key signed elsewhere can be imported.
    """
    actor = require(actor, Role.MAINTAINER, "create a token")
    default_owner = actor.owner if role is Role.RUNNER else name
    principal = Principal.create(actor.name, name, role, default_owner if owner is None else owner)
    with ledger.write(actor) as uow:
        if uow.find(Principal, principal.id):
            message = f"The name {name} is taken. Choose another, or `kledger token rotate {name}`."
            raise conflict(message, "name")
        if public_key is not None:
            check_public_key(public_key)
            principal.register_key(actor.name, public_key)
            for holder in holders_of_key(uow.snapshot, public_key):
                raise _key_taken(holder.name, "Each runner needs a key of its own.")
        return tokens.issue(uow.transaction, uow.add(principal).name, "bearer")


def rotate_token(ledger: Ledger, actor: Actor | None, name: str) -> str:
    """End a principal's tokens and sessions, and return a new token."""
    actor = require(actor, Role.MAINTAINER, "rotate a token")
    with ledger.write(actor) as uow:
        principal = _require_principal(uow, name)
        if principal.revoked:
            message = f"{name} is permanently revoked. Create a token under a new name."
            raise conflict(message, "name")
        tokens.discard_all(uow.transaction, principal.name)
        return tokens.issue(uow.transaction, principal.name, "bearer")


def revoke_principal(
    ledger: Ledger, actor: Actor | None, name: str, reason: str, *, distrusted: bool = False
) -> str:
    """End a principal's access permanently, and requeue the reruns it holds. Returns its name.

    `distrusted` also withdraws its past results.
    """
    actor = require(actor, Role.MAINTAINER, "revoke a token")
    reason = checked_reason(ledger.settings, reason)
    with ledger.write(actor) as uow:
        principal = _require_principal(uow, name)
        if earlier := principal.revocations.get(distrusted) or principal.revocations.get(True):
            done = f"{principal.name} was {'distrusted' if distrusted else 'revoked'}"
            require_repeat(actor, reason, done, *earlier)
        principal.revoke(actor.name, reason, distrusted=distrusted)
        tokens.discard_all(uow.transaction, principal.name)
        for rerun in reruns_in_state(uow.snapshot, RerunState.RUNNING):
            if rerun.runner == principal.name:
                uow.get(Rerun, rerun.id).release(actor.name, f"{rerun.runner} was revoked.")
    return principal.name


def register_runner_key(ledger: Ledger, actor: Actor | None, public_key: str) -> str:
    """Record the public key that a runner signs its results with. Returns the runner's name."""
    actor = require(actor, Role.RUNNER, "register a signing key")
    check_public_key(public_key)
    with ledger.write(actor) as uow:
        runner = _require_principal(uow, actor.name)
        for holder in holders_of_key(uow.snapshot, public_key) if not runner.public_key else ():
            # One owner's agents on a host share the default --state-dir, and so a key.
            if holder.owner.casefold() != runner.owner.casefold():
                raise _key_taken(holder.name, "Start this agent with a --state-dir of its own.")
        runner.register_key(actor.name, public_key)
    return actor.name


def holders_of_key(snapshot: Snapshot, public_key: str) -> list[PrincipalView]:
    """The runners that have this key, revoked or not, oldest first."""
    return [p for p in list_principals(snapshot, Role.RUNNER) if p.public_key == public_key]


def _key_taken(holder: str, advice: str) -> Refusal:
    message = f"A key belongs to one runner, and this is the key of {holder}. {advice}"
    return conflict(message, "publicKey")


def local_runner(ledger: Ledger) -> tuple[Actor, Path]:
    """Return the runner for agents that open the database directly, and the folder with its key.

    If its key changes or it is revoked, a new runner is created, such as `local-runner-2`.
    """
    folder = file_beside(ledger.database, "agent")
    public_key = public_key_of(runner_key(folder))
    with ledger.write(OPERATOR) as uow:
        number, name = 1, _LOCAL_RUNNER
        while (runner := uow.find(Principal, Principal.id_of(name))) and (
            runner.revoked or (runner.public_key, runner.owner) != (public_key, LOCAL)
        ):
            number += 1
            name = f"{_LOCAL_RUNNER}-{number}"
        if runner is None:
            uow.add(Principal.create(LOCAL, name, Role.RUNNER, LOCAL)).register_key(
                name, public_key
            )
    return Actor(name, Role.RUNNER, LOCAL), folder


def _require_principal(uow: UnitOfWork, name: str) -> Principal:
    principal = uow.find(Principal, Principal.id_of(name))
    if principal is None:
        message = f"Nobody is called {name[:80]!r}. `kledger token list` has the names."
        raise not_found(message, "name")
    return principal


SESSION_LIFETIME = tokens.LIFETIMES["session"]


def sign_in(ledger: Ledger, token: str, *, link: bool = False) -> str:
    """Trade a token, or the secret of a one-time link, for a session's secret."""
    kind: tokens.Kind = "link" if link else "bearer"
    with ledger.write(authenticate(ledger.snapshot(), token, kind)) as uow:
        # Authenticate again under the write lock, so that two visitors cannot use one link.
        actor = authenticate(uow.snapshot, token, kind)
        if link:
            tokens.discard(uow.transaction, token)
        return tokens.issue(uow.transaction, actor.name, "session")


def sign_out(ledger: Ledger, session: str) -> None:
    """End a browser session. Raises `Refusal` if it has already ended."""
    with ledger.write(authenticate(ledger.snapshot(), session, "session")) as uow:
        tokens.discard(uow.transaction, session)


def operator_link(ledger: Ledger) -> str:
    """Create the secret of a link that signs its first visitor in as the ledger's operator."""
    with ledger.write(OPERATOR) as uow:
        return tokens.issue(uow.transaction, OPERATOR.name, "link")
