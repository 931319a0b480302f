"""`kledger score A B`: evaluations side by side, for a terminal, as Markdown or as a report."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kledger.cli.output import plain, print_table, say
from kledger.cli.read.score_figures import FRAGMENTS, WAYS, cells_of, ratio_text, share_text
from kledger_domain.digests import Json
from kledger_domain.errors import invalid
from kledger_domain.units import counted, words

if TYPE_CHECKING:
    from kledger import Client

_COMPARISON = """query(
  $names: [String!]!, $baseline: String, $level: Int, $sample: Int, $compile: Boolean, $asOf: AsOf
) {
  position(asOf: $asOf)
  now(asOf: $asOf)
  comparison: compareEvaluations(
    names: $names, baseline: $baseline, level: $level, sample: $sample, compile: $compile,
    asOf: $asOf
  ) {
    levels problems equalTerms rankedBySpeed ranking baselines notes
    contenders {
      rank termsGroup
      score {
        ...scored missingCount
        unrefuted { ...figures fastCurve { p share atMost } }
        flagged { level problem }
        caveats { text kernels { level problem runId } }
      }
    }
    pairs {
      first second differences otherReferences unmatched summary
      correctness { ...contest } correctnessWhereBothRan { ...contest } speed { ...contest }
    }
    rows {
      level problem title referencesDiffer
      results {
        level problem problemTitle runId correct outcome speedup speedupInterval checked confirmed
        evidenceLevel contradicted findings { code message } flags { code }
      }
    }
  }
}
fragment contest on Contest { wins losses ties pValue significant }"""
_CURVE_AT = (0.5, 0.8, 1, 1.2, 1.5, 2, 3, 5, 10)
# What Markdown, its tables, its mathematics or its HTML would act on. A lone _ in a word is safe.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_COMMAND = re.compile(r"(`kledger [\w ./-]+`)")


class _Cell(NamedTuple):
    text: str
    run: str


class _Section(NamedTuple):
    heading: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str | _Cell]] = ()
    lines: Sequence[str] = ()


def find_comparison(client: "Client", names: list[str], choices: Json) -> Json:
    """The `comparison` of some evaluations, with the `position` and time `now` that it is of."""
    given = {key: value for key, value in choices.items() if value is not None}
    return client.query(_COMPARISON + FRAGMENTS, {"names": names, **given})


def write_report(
    client: "Client", answer: Json, file: Path, site: str | None, arguments: Sequence[str]
) -> None:
    """Write a comparison as one HTML file, with a checkpoint that covers its position.

    `arguments` are those of `kledger score` that chose it.
    """
    from kledger.web.score_report import score_report

    checkpoint = client.query("{ checkpoint { note key } }")["checkpoint"]
    command = shlex.join(["kledger", "score", "--as-of", str(answer["position"]), *arguments])
    try:
        file.write_text(score_report(answer, checkpoint, site, command), encoding="utf-8")
    except OSError as error:
        raise invalid(f"{file}: {error.strerror}. Name a file that can be written.") from None


def print_comparison(found: Json) -> None:
    """Print the problems first, so that the ranking is what stays on the screen."""
    for section in (_problems(found), *_summary(found)):
        say(section.heading, "bold")
        if section.rows:
            rows = ([_in_terminal(cell) for cell in row] for row in section.rows)
            print_table(rows, [plain(name).plain for name in section.header])
        for line in section.lines:
            say(line)
        say()


def print_markdown(found: Json, site: str | None) -> None:
    """Print a comparison as GitHub's Markdown, with links to its runs if a `site` serves them."""

    def cell(shown: str | _Cell) -> str:
        if isinstance(shown, _Cell) and site:
            return f"[{_escaped(shown.text)}](<{site}/runs/{shown.run}>)"
        return _escaped(_in_terminal(shown))

    for section in (*_summary(found), *_scores(found), _problems(found)):
        lines = [f"## {_escaped(section.heading)}", ""]
        if section.rows:
            table = [section.header, ["---"] * len(section.header), *section.rows]
            lines += [*(f"| {' | '.join(map(cell, row))} |" for row in table), ""]
        if section.lines:
            lines += [*(f"- {_prose(line)}" for line in section.lines), ""]
        for line in lines:
            say(line)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", plain(text).plain)


def _prose(line: str) -> str:
    """A sentence in which only our own commands stay code."""
    parts = _COMMAND.split(line)
    parts[::2] = map(_escaped, parts[::2])
    return "".join(parts)


def _in_terminal(cell: str | _Cell) -> str:
    return f"{cell.text} ({cell.run[:8]})" if isinstance(cell, _Cell) else cell


def _summary(found: Json) -> Iterator[_Section]:
    scores = [contender["score"] for contender in found["contenders"]]
    levels = f"Level{'s' * (len(found['levels']) > 1)} {', '.join(map(str, found['levels']))}"
    lines = [
        f"{score['name']}: sample {score['sample']} on {', '.join(score['hardware']) or 'no GPU'}, "
        f"over {score['terms']}."
        for score in scores
    ]
    if any(score["baselines"] and not score["baseline"] for score in scores):
        lines.append(f"Choose a baseline with --baseline: {', '.join(found['baselines'])}.")
    yield _Section(
        f"{levels}, {counted(found['problems'], 'problem')}",
        ("Rank", "Evaluation", "Correct", "fast_1", "fast_2", "Geomean", "Confirmed", "Flagged"),
        [_ranked(contender["rank"], contender["score"]) for contender in found["contenders"]],
        [*([found["ranking"]] if found["pairs"] else []), *lines, *found["notes"]],
    )
    curves = {
        score["name"]: [fast for fast in score["unrefuted"]["fastCurve"] if fast["p"] in _CURVE_AT]
        for score in scores
    }
    if any(fast["share"] for curve in curves.values() for fast in curve):
        yield _Section(
            "fast_p over p" + ", not on equal terms" * (not found["equalTerms"]),
            ("p", *curves),
            [
                (f"{p:g}", *map(share_text, shares))
                for p, *shares in zip(_CURVE_AT, *curves.values(), strict=True)
            ],
            ["Where KernelLedger timed a kernel, its whole 95% interval must be over 5% above p."],
        )
    for pair in found["pairs"]:
        yield _Section(f"{pair['first']} against {pair['second']}", lines=pair["summary"])


def _ranked(rank: int, score: Json) -> list[str]:
    figures = score["unrefuted"]
    return [
        str(rank),
        score["name"],
        f"{figures['correct']:.1%}",
        *map(share_text, figures["fastP"][1:]),
        ratio_text(figures["geometricMeanSpeedup"]),
        f"{score['confirmed']['correct']:.1%}",
        str(len(score["flagged"])),
    ]


def _scores(found: Json) -> Iterator[_Section]:
    for score in (contender["score"] for contender in found["contenders"]):
        yield _Section(score["name"], ("", *WAYS.values()), cells_of(score), score["notes"])


def _problems(found: Json) -> _Section:
    spans = len(found["levels"]) > 1
    rows = []
    for row in found["rows"]:
        place = f"{row['level']}/{row['problem']}" if spans else row["problem"]
        mark = " (references differ)" * row["referencesDiffer"]
        label = f"{place}{mark} {row['title'] or ''}".strip()
        rows.append([label, *map(_result, row["results"])])
    names = (contender["score"]["name"] for contender in found["contenders"])
    return _Section("Problems", ("Problem", *names), rows)


def _result(result: Json | None) -> str | _Cell:
    if result is None:
        return "no result"
    speedup = f" {ratio_text(result['speedup'])}" if result["speedup"] else ""
    marks = [finding["code"] for finding in result["findings"]]
    if result["contradicted"]:
        marks.insert(0, "contradicted")
    elif result["evidenceLevel"] in ("VERIFIED", "REPLICATED"):
        marks.insert(0, result["evidenceLevel"])
    return _Cell(
        ", ".join([words(result["outcome"]) + speedup, *map(words, marks)]), result["runId"]
    )
