"""The files that pytest-benchmark writes with `--benchmark-json` or `--benchmark-autosave`."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

from kledger.importers.entries import Entry, Note, Options, Record, Rejected, Run, Source
from kledger.importers.json_records import json_documents
from kledger.importers.text import Text, too_long
from kledger_agent.git import git
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.functions.revisions import Revision
from kledger_domain.harnesses.pytest_benchmark import Result, ResultsFile, pytest_bundle
from kledger_domain.manifests.fields import parse

AS_WRITTEN = '{\n    "machine_info": {\n'
"""How a file begins that still has pytest-benchmark's own indentation."""

_FIELD, _STATISTIC, _ROUND = " " * 12, " " * 16, " " * 20


def records_without_rounds(text: Text, name: str) -> Iterator[Record | Rejected]:
    """Read such a file without the time of each round, which can take 9 MB for one test."""
    lines = _lines_without_rounds(text)
    return json_documents(text, name, iter(lambda: "".join(islice(lines, 4096)), ""))


def _lines_without_rounds(text: Text) -> Iterator[str]:
    in_stats = in_rounds = False
    for line in text.lines():
        if line is None:
            raise too_long(text.limits)
        if in_rounds and line.startswith(_ROUND):
            yield "\n"
            continue
        if line.startswith(f'{_FIELD}"'):
            in_stats = line == f'{_FIELD}"stats": {{'
        in_rounds = in_stats and line == f'{_STATISTIC}"data": ['
        yield f"{line}\n"


def is_pytest_benchmark_file(document: Json) -> bool:
    """Whether a document holds pytest-benchmark's results."""
    return "benchmarks" in document and not document.keys().isdisjoint(
        ("machine_info", "commit_info")
    )


def read_pytest_benchmark(document: Json, source: Source, options: Options) -> Iterator[Entry]:
    """Yield a run for each benchmark, or the reason that it gives none."""
    file = parse(ResultsFile, document)
    if not file.benchmarks:
        raise invalid("The file is empty: it holds no benchmark.")
    if not (observed_at := file.observed_at or options.observed_at):
        yield Note(f"{source.name} states no date, so {source.how_dated}.")
    if file.commit_info.dirty:
        yield Note(f"{source.name} is of uncommitted changes, so its runs are in no trend.")
    revision, at = _revision(file, source), observed_at or source.written_at
    results: dict[str, Result] = {}
    for number, stated in enumerate(file.benchmarks, 1):
        where = f"{source.name}: benchmark {number}"
        try:
            results[where] = parse(Result, stated)
        except Refusal as refusal:
            yield Rejected(where, str(refusal))
    cases = Counter(result.case for result in results.values())
    for where, result in results.items():
        try:
            alike = cases[result.case] > 1
            bundle = pytest_bundle(file, result, revision, options.card, at, with_id=alike)
            yield Run(where, bundle, match_figures=True)
        except Refusal as refusal:
            yield Rejected(where, str(refusal))


def _revision(file: ResultsFile, source: Source) -> Revision | None:
    """The file's commit, with its depth and subject if the file lies in a clone that has it."""
    stated = file.revision()
    if not (stated and source.path):
        return stated
    ask = partial(git, source.path.absolute().parent, trusted=False)
    try:
        subject = ask("rev-list", "-1", "--format=%s", stated.commit, "--").partition("\n")[2]
        is_shallow = ask("rev-parse", "--is-shallow-repository") == "true"
        depth = 0 if is_shallow else int(ask("rev-list", "--count", stated.commit, "--"))
    except Refusal:
        return stated
    return file.revision(depth, os.fsencode(subject).decode(errors="replace"))
