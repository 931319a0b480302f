"""`kledger attest` and `kledger report`."""

import sys
from typing import Annotated, Literal, cast

import typer

from kledger.cli.options import Common, Ref, with_common
from kledger.workflows.queries import change

Body = Annotated[
    str,
    typer.Option(
        "--body", "-m", metavar="TEXT", help="What you have to say; - reads standard input."
    ),
]
Link = Annotated[str | None, typer.Option(metavar="URL", help="An https link to your evidence.")]
Key = Annotated[
    str | None, typer.Option(metavar="TEXT", help="A repeat with the same key adds nothing.")
]


@with_common
def attest(
    common: Common,
    ref: Ref,
    body: Body,
    kind: Annotated[
        Literal["reproduced", "could-not-reproduce", "environment-note", "regression-observed"],
        typer.Option("--type", case_sensitive=False, help="What you saw."),
    ],
    observed: Annotated[
        str | None, typer.Option(metavar="TIME", help="What you measured, such as '21.7 ms'.")
    ] = None,
    environment: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Where you ran it.")
    ] = None,
    evidence_url: Link = None,
    idempotency_key: Key = None,
) -> None:
    """Say what you saw of a run. It never changes the evidence level."""
    observed_ns = None if observed is None else _nanoseconds(observed)
    with common.connect() as client:
        added = client.attest(
            ref,
            _name(kind),
            _text(body),
            evidence_url=evidence_url,
            observed_ns=observed_ns,
            environment_summary=environment,
            idempotency_key=idempotency_key,
        )
    common.done(
        added.model_dump(mode="json", by_alias=True),
        f"Added attestation {added.id}. Only a rerun changes the evidence level.",
    )


@with_common
def report(
    common: Common,
    ref: Ref,
    body: Body,
    category: Annotated[
        Literal["wrong-result", "attribution", "license", "licence", "comparability", "other"],
        typer.Option(case_sensitive=False, help="What is wrong."),
    ] = "other",
    evidence_url: Link = None,
    idempotency_key: Key = None,
) -> None:
    """Tell the maintainers what is wrong with a run."""
    given = {
        "run": ref,
        "category": _name(category),
        "body": _text(body),
        "evidenceUrl": evidence_url,
        "idempotencyKey": idempotency_key,
    }
    with common.connect() as client:
        issue = change(client, "reportIssue", given, "issue { id category author body createdAt }")
    common.done(issue, f"Reported issue {issue['id']}.")


def _name(choice: str) -> str:
    return choice.upper().replace("-", "_").replace("LICENCE", "LICENSE")


def _text(body: str) -> str:
    return sys.stdin.read() if body == "-" else body


def _nanoseconds(text: str) -> int:
    from kledger_domain.manifests.fields import nanoseconds

    try:
        return cast("int", nanoseconds(text))
    except ValueError:
        message = "Write a time with its unit, such as '21.7 ms'."
        raise typer.BadParameter(message, param_hint="--observed") from None
