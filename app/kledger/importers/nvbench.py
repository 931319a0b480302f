"""The file that an nvbench program writes with `--json`."""

from collections.abc import Iterator

from kledger.importers.entries import Entry, Note, Options, Rejected, Run, Skipped, Source
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.harnesses.nvbench import (
    PRIMARY,
    BenchmarkStates,
    ResultsFile,
    State,
    nvbench_bundle,
)
from kledger_domain.manifests.fields import parse


def is_nvbench_file(document: Json) -> bool:
    """Whether a document holds nvbench's results."""
    return document.keys() >= {"devices", "benchmarks"}


def read_nvbench(document: Json, source: Source, options: Options) -> Iterator[Entry]:
    """Yield a run for each state of each benchmark, or the reason that it gives none."""
    file = parse(ResultsFile, document)
    if file.meta.version.file.major != 1:
        raise invalid("Only version 1 of nvbench's JSON is read.", "meta", "version", "json")
    if "meta" not in document and _is_of_spring_2021(file):
        raise invalid(
            "This is nvbench's first layout, from before May 2021, whose noise may be a share or "
            "a percentage. Measure again with a later nvbench."
        )
    if not file.benchmarks:
        raise invalid("The file is empty: it holds no benchmark.")
    name = options.name_or(source.stem or "nvbench", "build that was measured")
    observed_at = options.observed_at or source.written_at
    if not options.observed_at:
        yield Note(f"{source.name} states no date, so {source.how_dated}.")
    for index, stated in enumerate(file.benchmarks, 1):
        try:
            benchmark = parse(BenchmarkStates, stated)
        except Refusal as refusal:
            yield Rejected(f"{source.name}: benchmark {index}", str(refusal))
            continue
        for number, entry in enumerate(benchmark.states, 1):
            where = f"{source.name}, {benchmark.name}: state {number}"
            try:
                state = parse(State, entry)
                if state.is_skipped:
                    yield Skipped(where, f"nvbench skipped it: {state.skip_reason[:500]}")
                elif PRIMARY not in state.figures():
                    yield Skipped(where, f"It has no cold GPU time ({PRIMARY}).")
                else:
                    bundle = nvbench_bundle(file, benchmark.name, state, name, observed_at)
                    yield Run(where, bundle, match_figures=True)
            except Refusal as refusal:
                yield Rejected(where, str(refusal))


def _is_of_spring_2021(file: ResultsFile) -> bool:
    """Whether states are listed with their indices, as in no later layout."""
    listed = (one.get("states") for one in file.benchmarks if isinstance(one, dict))
    states = (state for states in listed if isinstance(states, list) for state in states)
    return any(isinstance(state, dict) and "index" in state for state in states)
