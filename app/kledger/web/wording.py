"""Figures, dates and names as the pages say them. These are the templates' filters."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from itertools import zip_longest
from typing import Any, get_args

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from kledger_domain.digests import Json, short
from kledger_domain.evidence.findings import KINDS, kind_of
from kledger_domain.evidence.names import mentions
from kledger_domain.manifests.run import Status
from kledger_domain.units import (
    counted,
    credited,
    device_kind,
    duration,
    field_words,
    moment,
    size,
    slowdown,
    times,
)
from kledger_domain.verification.kinds.module import EAGER

_HTTPS = re.compile(r"https://[^\s/\\]\S*")
_SAME_NAME = re.compile(r"Measured on (.{1,300}?), which says nothing about a claim for \1\.(?!\S)")
_CODE = re.compile(rf"\b(?:{'|'.join([*KINDS, *(s for s in get_args(Status) if '_' in s)])})\b")
_AGES = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def words(name: str) -> str:
    """Write a constant as words: `OTHER_HARDWARE` and `other_hardware` become `Other hardware`."""
    return name.replace("_", " ").capitalize()


def event_name(name: str) -> str:
    """Write an event's type as words: `RerunCompleted` becomes `Rerun completed`."""
    return re.sub(r"\B(?=[A-Z])", " ", name).capitalize()


def title_of(named: Json | None) -> str:
    """The title of a run or a definition, or else its name; `unknown` for None."""
    return str(named["title"] or named["name"]) if named else "unknown"


def code_of(run: Json) -> str:
    """Whose code a run timed: its implementation, with the evaluation or the baseline's host."""
    title, evaluation, host = title_of(run["implementation"] or run), run["evaluation"], run["host"]
    if evaluation and not mentions(title, evaluation):
        return f"{evaluation} · {title}"
    return f"{title} · {host}" if host and not mentions(title, host) else title


def finding_name(code: str) -> str:
    """A finding's name for readers."""
    return kind_of(code).name


def finding_meaning(code: str) -> str:
    """What a finding with this code means."""
    return kind_of(code).explanation


def plainly(sentence: str) -> str:
    """One of the ledger's stored messages, with plain words for its codes.

    Recorded verdicts never change, so the one that named two models alike is reworded here.
    """
    sentence = _SAME_NAME.sub(
        r"Measured on another model of \1 than the claim's, which says nothing about it.", sentence
    )
    return _CODE.sub(
        lambda code: finding_name(code[0]) if code[0] in KINDS else words(code[0]).lower(), sentence
    )


def heading(run: Json) -> str:
    """A run's heading: what was computed and by which code, whatever its submitter called it."""
    if run["operation"] and run["implementation"]:
        problem, code = title_of(run["operation"]), code_of(run)
        return " · ".join([problem, *(part for part in code.split(" · ") if part != problem)])
    return title_of(run)


def breakable(name: str) -> Markup:
    """A name as HTML in which a line may break after an underscore."""
    return Markup("_<wbr>").join(name.split("_"))


def has_passed(run: Json) -> bool:
    """Whether a run may be headed as passed, with or without a time."""
    return run["outcome"] in ("passed", "passed_without_timing")


def standing(run: Json) -> str:
    """One word for a run: its most serious problem, or else its evidence level."""
    gravest_first = {
        "retracted": run["retraction"],
        "superseded": run["supersession"],
        "contradicted": run["contradicted"],
        "failed": run["status"] != "passed" and not has_passed(run),
    }
    level: str = run["evidenceLevel"].lower()
    return next((word for word, holds in gravest_first.items() if holds), level)


def warnings_of(run: Json) -> list[str]:
    """The warnings to show beside a run's time: its most serious problem, and its findings."""
    gravest = [] if standing(run) == run["evidenceLevel"].lower() else [standing(run)]
    return gravest + [finding_name(finding["code"]).lower() for finding in run["findings"]]


def over_eager(run: Json) -> float | None:
    """A run's speed-up over eager. An eager run has none: its ratio to another is only noise."""
    is_eager = (run["implementation"] or {}).get("interface") == EAGER
    return None if is_eager else run["speedupOverEager"]


def number(value: float) -> str:
    """Write a whole number in full, and any other to six significant digits."""
    return f"{value:.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.6g}"


def figure(measurement: Json) -> str:
    """Write a measurement with its unit. Nanoseconds become a duration such as `21.7 ms`."""
    value, unit = measurement["value"], measurement["unit"]
    if unit == "bytes":
        return size(value)
    return duration(value) if unit == "ns" else f"{number(value)} {unit}"


def percent(share: float) -> str:
    """Write a share of 1 as a percentage, with one decimal unless that is zero."""
    return f"{share:.1%}".replace(".0%", "%")


def age(timestamp: str, now: str) -> str:
    """How long before `now` a timestamp was, in its largest whole unit, such as `3 h`."""
    seconds = (datetime.fromisoformat(now) - datetime.fromisoformat(timestamp)).total_seconds()
    length, unit = next((step for step in _AGES if seconds >= step[0]), _AGES[-1])
    return f"{max(seconds, 0) // length:.0f} {unit}"


def clip(text: str, longest: int) -> str:
    """Cut text after `longest` characters, and mark the cut with an ellipsis."""
    return text if len(text) <= longest else text[:longest] + "…"


def differing(values: tuple[str, str], longest: int) -> list[str]:
    """Cut two texts to about `longest` characters, around the place where they first differ."""
    alike = next((at for at, (a, b) in enumerate(zip_longest(*values)) if a != b), 0)
    start = max(alike - longest // 4, 0)
    if not start or max(map(len, values)) <= longest:
        return [clip(value, longest) for value in values]
    return ["…" + clip(value[start:], longest) for value in values]


def link(url: str) -> Markup:
    """A URL as an HTML link if it is https, and otherwise as escaped text."""
    if not (_HTTPS.fullmatch(url) and url.isprintable()):
        return Markup.escape(url)
    return Markup('<a href="{0}" rel="nofollow ugc noreferrer">{0}</a>').format(url)


@pass_context
def prose(context: Context, sentence: str) -> Markup:
    """Render one of the ledger's messages as HTML, with text in backticks set as code.

    A `kledger` command in it gets this ledger's `--url`.
    """
    parts = re.split(r"`([^`]+)`", sentence)
    parts[1::2] = (Markup("<code>%s</code>") % context["request"].command(p) for p in parts[1::2])
    return Markup().join(parts)


def indented(document: object) -> str:
    """A document as indented JSON."""
    return json.dumps(document, indent=2, ensure_ascii=False)


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(words, event_name, title_of, heading, standing, number, figure, times, moment, age),
        *(percent, clip, link, prose, indented, short, counted, credited, duration, size),
        *(warnings_of, differing, breakable, slowdown, over_eager, has_passed, field_words),
        *(code_of, finding_name, finding_meaning, plainly, device_kind),
    )
}
