"""What the pytest fixture `kledger` gives a test."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from kledger.checker import Checker, Source
from kledger.workflows.checking.results import NOT_CHECKED
from kledger.workflows.gate import SUSPECT
from kledger.workflows.point_results import PointResult, PointResults, lines_of, table_of
from kledger_domain.errors import Refusal
from kledger_domain.units import counted, words

Candidate = Source | Callable[..., object]


class KernelAssertions:
    """Measures for one test. Each method takes the options of `Checker.measure`.

    A relative path is looked for in the test's `folder`, and then in the working folder.
    """

    def __init__(self, checker: Checker, folder: Path) -> None:
        self._checker, self._folder = checker, folder
        self._results: list[PointResult] = []

    def measure(
        self, sweep: Source, candidate: Candidate | None = None, **options: Any
    ) -> PointResults:
        """Measure as `Checker.measure` does, and list the results at the end of the run."""
        __tracebackhide__ = True
        if isinstance(candidate, str | os.PathLike):
            candidate = self._beside_the_test(candidate)
        try:
            results = self._checker.measure(self._beside_the_test(sweep), candidate, **options)
        except Refusal as refusal:
            raise Refusal(refusal.code, refusal.message, refusal.field) from None
        self._results += results
        return results

    def assert_matches(self, sweep: Source, candidate: Candidate, **options: Any) -> PointResults:
        """Fail unless the candidate matches the reference at every point. It takes no times."""
        __tracebackhide__ = True
        return _required(self.measure(sweep, candidate, **{"timed": False} | options))

    def assert_not_slower(
        self, sweep: Source, candidate: Candidate, against: str, **options: Any
    ) -> PointResults:
        """Fail if the candidate is wrong at a point, or slower than at the commit `against`.

        With `memory_margin`, also fail if its peak memory has grown by more.
        """
        __tracebackhide__ = True
        results = self.measure(sweep, candidate, against=against, **options)
        slow = [words(answer) for answer in SUSPECT]

        def fault(one: PointResult) -> str | None:
            larger = "larger" if one.larger and "memory_margin" in options else None
            return f"{one.answer} against {against}" if one.answer in slow else larger

        return _required(results, fault)

    def table(self) -> list[list[str]]:
        """The header, and a row for each result so far."""
        return table_of(self._results)

    def _beside_the_test(self, given: Source) -> Source:
        if not isinstance(given, str | os.PathLike):
            return given
        text = os.fspath(given)
        file = text.rpartition(":")[0] if ".py:" in text else text
        return os.path.join(self._folder, text) if os.path.exists(self._folder / file) else given


def _required(
    results: PointResults, fault: Callable[[PointResult], str | None] = lambda _: None
) -> PointResults:
    """Raise `AssertionError` for a wrong point or a `fault`. Skip if one could not be checked."""
    __tracebackhide__ = True
    wrong = [one for one in results if not one.passed and one.status != NOT_CHECKED]
    if failed := wrong or list(filter(fault, results)):
        first, points = failed[0], f"{len(failed)} of {counted(len(results), 'point')}"
        how = f"is {fault(first)} at {points}. {first.cause or ''}"
        how = f"does not pass at {points}. At {first.workload}: {first.cause}" if wrong else how
        lines = f"{first.implementation} {how}".rstrip(), *lines_of(table_of(results))
        repeats = [note for note in results.notes if ": Repeat: " in note]
        raise AssertionError("\n".join((*lines, *repeats[:1])))
    if skipped := next((one for one in results if one.status == NOT_CHECKED), None):
        pytest.skip(f"Not checked at {skipped.workload}: {skipped.cause}")
    return results
