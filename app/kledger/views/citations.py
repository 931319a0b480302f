"""Citations: a permalink to the run as of a log position, its digest, and the access date."""

import re

from kledger.views.runs import RunView
from kledger_domain.digests import short
from kledger_domain.proofs.entries import from_micros

_DAY = 24 * 3600 * 10**6
_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# BibTeX counts braces even after a backslash.
_TEX |= {"{": r"\textbraceleft{}", "}": r"\textbraceright{}", "·": r"\textperiodcentered{}"}


def permalink(run: RunView) -> str:
    return f"{run.snapshot.site}/runs/{run.id}"


def _cited(run: RunView) -> tuple[str, str, str]:
    """The title, the link and the note."""
    snapshot = run.snapshot
    snapshot.changes_at((snapshot.now // _DAY + 1) * _DAY)
    title = " ".join((run.title or run.name).split())
    standing = [run.level.lower() + " evidence"]
    standing += ["contradicted"] if run.contradicted else []
    standing += ["retracted"] if run.facts.retraction else []
    standing += ["superseded"] if run.facts.supersession else []
    note = (
        f"{run.headline or run.status} on {run.hardware}; {', '.join(standing)}. "
        f"KernelLedger run {run.digest}, log position {snapshot.position}, "
        f"accessed {from_micros(snapshot.now):%Y-%m-%d}"
    )
    return title, f"{permalink(run)}?asOf={snapshot.position}", note


def citation(run: RunView) -> str:
    title, link, note = _cited(run)
    return f"{title}. {note}. {link}"


def bibtex(run: RunView) -> str:
    title, link, note = _cited(run)
    source = run.source
    fields = {
        "title": _tex(title),
        "author": source and "{" + _tex(source.attribution or source.name) + "}",
        "year": str(run.published_at.year),
        "url": link,
        "note": _tex(note),
    }
    lines = [f"  {name} = {{{value}}}" for name, value in fields.items() if value]
    return f"@misc{{kernelledger-{short(run.digest)},\n" + ",\n".join(lines) + "\n}"


def _tex(text: str) -> str:
    return re.sub(r"[\\~^{}·#$%&_]", lambda found: _TEX.get(found[0], "\\" + found[0]), text)
