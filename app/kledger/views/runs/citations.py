"""Citations: a permalink to the run as of a log position, its digest, and the access date."""

from kledger.views.runs.view import RunView
from kledger_domain.digests import short
from kledger_domain.proofs.entries import DAY_MICROS, from_micros
from kledger_domain.units import words

_TEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# BibTeX counts braces even after a backslash.
_TEX |= {"{": r"\textbraceleft{}", "}": r"\textbraceright{}", "·": r"\textperiodcentered{}"}
_TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_TEX |= {special: "\\" + special for special in "#$%&_"}


def permalink(run: RunView) -> str:
    """Return the URL of a run's page."""
    return f"{run.snapshot.site}/runs/{run.id}"


def _citation_parts(run: RunView) -> tuple[str, str, str]:
    """Return a citation's title, link and note."""
    snapshot = run.snapshot
    snapshot.changes_at((snapshot.now // DAY_MICROS + 1) * DAY_MICROS)
    labels = [run.level.lower() + " evidence"]
    labels += ["contradicted"] if run.contradicted else []
    labels += ["retracted"] if run.facts.retraction else []
    labels += ["superseded"] if run.facts.supersession else []
    findings = ", ".join(words(finding.code) for finding in run.findings)
    warning = f"; findings: {findings}" if findings else ""
    note = (
        f"{run.headline or run.outcome} on {run.card}; {', '.join(labels)}{warning}. "
        f"KernelLedger run {run.digest}, log position {snapshot.position}, "
        f"accessed {from_micros(snapshot.now):%Y-%m-%d}"
    )
    link = f"{permalink(run)}?asOf={snapshot.position}"
    return _one_line(run.title or run.name), link, _one_line(note)


def citation(run: RunView) -> str:
    """Return a one-line citation of a run as of its snapshot's position."""
    title, link, note = _citation_parts(run)
    return f"{title}. {note}. {link}"


def bibtex(run: RunView) -> str:
    """Return a BibTeX `@misc` entry for a run as of its snapshot's position."""
    title, link, note = _citation_parts(run)
    source = run.source
    fields = {
        # The inner braces keep a style from lowering GEMM, or splitting a source's name at "and".
        "title": "{" + _tex(title) + "}",
        "author": source and "{" + _tex(_one_line(source.attribution or source.name)) + "}",
        "year": str(run.published_at.year),
        "url": link,
        "note": _tex(note),
    }
    lines = [f"  {name} = {{{value}}}" for name, value in fields.items() if value]
    return f"@misc{{kernelledger-{short(run.digest)},\n" + ",\n".join(lines) + "\n}"


def _tex(text: str) -> str:
    return text.translate(str.maketrans(_TEX))


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())
