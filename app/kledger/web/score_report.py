"""A comparison of evaluations as one HTML file, which needs no server and loads nothing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from markupsafe import Markup

from kledger.web.curves import curves_by_terms
from kledger.web.page_request import address
from kledger.web.rendering import templates
from kledger.web.speedups import speedup_chart
from kledger_domain.digests import Json

_STYLES = ("site.css", "charts.css", "scores.css")
_MOST_BARS = 400


@dataclass(frozen=True)
class _Reader:
    """Stands in for a page's request. Without a `site`, nothing is a link."""

    site: str | None
    position: int

    def link(self, *parts: str, **given: object) -> str | None:
        return self.site and self.site.rstrip("/") + address(*parts, asOf=self.position, **given)

    def command(self, line: str) -> str:
        return line


def by_finding(kernels: Iterable[Json], field: str) -> list[Json]:
    """Each distinct finding in the kernels' `field`, with the `kernels` that have it."""
    found = defaultdict(list)
    for kernel in kernels:
        for finding in kernel[field]:
            found[finding["code"], finding["message"]].append(kernel)
    ordered = sorted(found, key=lambda finding: finding[0])
    return [{"code": code, "message": said, "kernels": found[code, said]} for code, said in ordered]


def score_report(answer: Json, checkpoint: Json, site: str | None, command: str) -> str:
    """The file's text, from the `comparison`, `position` and `now` that `command` gives."""
    comparison = answer["comparison"]
    columns = [
        [kernel for row in comparison["rows"] if (kernel := row["results"][index])]
        for index in range(len(comparison["contenders"]))
    ]
    references = {contender["score"]["speedupsOver"] for contender in comparison["contenders"]}
    static = files("kledger.web") / "static"
    return templates.get_template("score_report.html").render(
        answer,
        request=_Reader(site, answer["position"]),
        checkpoint=checkpoint,
        command=command,
        over="torch.compile" if "torch.compile" in references else None,
        charts=curves_by_terms(comparison),
        correct=[sum(kernel["correct"] for kernel in kernels) for kernels in columns],
        bars=[speedup_chart(kernels, _MOST_BARS) for kernels in columns],
        findings=[by_finding(kernels, "findings") for kernels in columns],
        style=Markup("\n".join((static / name).read_text(encoding="utf-8") for name in _STYLES)),
    )
