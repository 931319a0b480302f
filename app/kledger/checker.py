"""`Checker`: check and time kernels from Python, with no ledger."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from kledger.workflows import DEFAULT_BUDGET
from kledger.workflows.check import plan_files, with_options
from kledger.workflows.checking.local_pool import LocalPool
from kledger.workflows.checking.pool import Check
from kledger.workflows.checking.pools import open_pool
from kledger.workflows.checking.results import CheckResult, not_checked
from kledger.workflows.checking.rewards import Completion, code_in, reward_for
from kledger.workflows.datasets import is_dataset
from kledger.workflows.gate import GateOptions
from kledger.workflows.naming import candidate_named, narrowing_by
from kledger.workflows.point_results import PointResults
from kledger.workflows.points import gate_points, measure_points
from kledger.workflows.progress import Notes
from kledger.workflows.session import Session
from kledger_agent.measuring import Job, SourceFile
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_agent.measuring.submissions import read_source
from kledger_domain.conditions import Conditions, Pass
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.definitions import PRECISIONS
from kledger_domain.limits import Limits
from kledger_domain.units import percentage_in
from kledger_domain.verification.kinds.module import COMPILED, EAGER
from kledger_domain.verification.rules.common import PROCESSES

Source = str | os.PathLike[str]

# Enough to build a CUDA extension on a busy host.
_REWARD_SECONDS = 300


class Checker:
    """Checks candidates against problems in KernelBench's form, each in confined processes.

    It keeps torch warm and holds its GPUs until it is closed. Threads and tasks may share it.
    With `strict`, NOT_GENERAL is a failure. With `compile`, speed-ups are over `torch.compile`.
    `timeout` is the default for each check. `ray` is the address of a cluster to measure on.
    `reward` replaces the formula by which the method of that name turns a result into a number.
    Confined code cannot see the `hidden` paths. Raises `Refusal` if no device can be used.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        timed: bool = True,
        precision: str | None = None,
        eval_mode: bool = False,
        strict: bool = False,
        compile: bool = False,
        timeout: float | None = None,
        ray: str | None = None,
        reward: Callable[[CheckResult], float | None] = reward_for,
        hidden: Iterable[os.PathLike[str]] = (),
    ) -> None:
        if precision not in (None, *PRECISIONS):
            raise invalid(f"Expected one of {', '.join(PRECISIONS)}.", "precision")
        self._timed, self._strict, self._compile, self._reward = timed, strict, compile, reward
        self._timeout = None if timeout is None else _seconds(timeout)
        self._conditions = Conditions(precision=precision, eval_mode=eval_mode)
        with ExitStack() as held:
            self._session = session = held.enter_context(
                Session(device if ray is None else None, hidden=hidden)
            )
            self._pool = held.enter_context(closing(open_pool(session, device, ray)))
            self._held, self._closed = held.pop_all(), False

    def check(
        self,
        problem: Source,
        candidate: Source,
        *,
        timed: bool | None = None,
        timeout: float | None = None,
    ) -> CheckResult:
        """Check a candidate and, unless `timed` is false, time it against the reference.

        Each is a `Path`, or else source text. `timeout` bounds the seconds of the candidate's own
        work, its build included. Whatever the candidate does gives a result. Only a problem that
        cannot be read, or a host that cannot measure, raises `Refusal`.
        """
        check = self._start(_source(problem, "problem"), candidate, timed, timeout)
        if isinstance(check, CheckResult):
            return check
        try:
            return check.future.result().result
        finally:
            check.cancelled.set()

    async def acheck(
        self,
        problem: Source,
        candidate: Source,
        *,
        timed: bool | None = None,
        timeout: float | None = None,
    ) -> CheckResult:
        """Like `check`, for asyncio. Cancelling it ends the work."""
        check = self._start(_source(problem, "problem"), candidate, timed, timeout)
        return check if isinstance(check, CheckResult) else (await check.wait()).result

    def check_many(
        self,
        problem: Source,
        candidates: Iterable[Source],
        *,
        timed: bool | None = None,
        timeout: float | None = None,
    ) -> list[CheckResult]:
        """Like `check` for each candidate, side by side. The results are in the order given.

        Equal candidates are checked once. Where the host cannot measure, a result is `not_checked`.
        """
        if isinstance(candidates, str | bytes | os.PathLike):
            raise invalid("Give a list of them, or call check for one.", "candidates")
        reference = _source(problem, "problem")
        return self._check_all([(reference, one) for one in candidates], timed, timeout)

    def reward(
        self,
        completions: Sequence[Completion],
        problem: Source | Sequence[Source],
        **ignored: object,
    ) -> list[float | None]:
        """A reward function for TRL: each completion's reward, on the problem beside it.

        It is 0 without code. By default it is also 0 for a sample that is wrong or runs no kernel
        of its own, None if the host or problem was at fault, and else 0.3 to 1 by its speed-up.
        """
        if isinstance(completions, str):
            raise invalid("Give a list of them.", "completions")
        problems = (
            [problem] * len(completions) if isinstance(problem, str | os.PathLike) else problem
        )
        if len(problems) != len(completions):
            counts = f"There are {len(problems)}, for {len(completions)} completions"
            raise invalid(f"{counts}. Give one for each.", "problem")
        codes = list(map(code_in, completions))
        pairs = zip(problems, codes, strict=True)
        samples = [(_source(one, "problem"), code) for one, code in pairs if code]
        results = iter(self._check_all(samples, None, self._timeout or _REWARD_SECONDS))
        return [self._reward(next(results)) if code else 0.0 for code in codes]

    def measure(
        self,
        sweep: Source,
        candidate: Source | Callable[..., object] | None = None,
        *,
        axes: Mapping[str, object] | None = None,
        against: str | None = None,
        passes: Pass | None = None,
        timed: bool | None = None,
        margin: str = "5%",
        memory_margin: str = "5%",
        budget: float = DEFAULT_BUDGET,
    ) -> PointResults:
        """Do what `kledger measure` does, and return a result for each point.

        `sweep` is the path of a sweep, a module or a dataset. `candidate` is a function that can be
        imported, or is written as for the command. `axes` keeps some values, as in `{"rows": [1]}`.
        With `against`, a commit, the candidate is timed against its version there, with the gate's
        margins and `budget`. Raises `Refusal` for what the command would refuse.
        """
        if not isinstance(self._pool, LocalPool):
            raise invalid("It measures this machine's files. Use a Checker without ray.")
        if passes not in (None, *get_args(Pass)):
            raise invalid(f"Expected one of {', '.join(get_args(Pass))}.", "passes")
        if not isinstance(sweep, str | os.PathLike) or "\n" in str(sweep):
            raise invalid("Give the path of its file.", "sweep")
        slower, larger = _share(margin, "margin"), _share(memory_margin, "memory_margin")
        timed = self._timed if timed is None else timed
        if candidate is None and (against is not None or not timed):
            raise invalid("There is nothing to check or to compare. Name one.", "candidate")
        notes, path = Notes(), Path(sweep)
        named = [] if candidate is None else [candidate_named(candidate)]
        conditions = replace(self._conditions, passes=passes)
        interface = COMPILED if self._compile else EAGER
        plan = plan_files([path], named, narrowing_by(axes or {}), conditions, interface, notes)
        with (
            self._pool.alone(),
            self._session.part(notes, own_code=not is_dataset(path)) as session,
        ):
            strict = self._strict and bool(named)
            batches = with_options(plan, session, PROCESSES, None, strict=strict, sanitize=False)
            if against is None:
                results = list(measure_points(session, batches, timed=timed))
            else:
                options = GateOptions(against, slower, False, _seconds(budget, "budget"), larger)
                results = gate_points(session, batches, options)
        return PointResults(results, notes.kept)

    def close(self) -> None:
        """End any checks in progress, and give the devices back."""
        self._closed = True
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self, reference: SourceFile, candidate: Source, timed: bool | None, timeout: float | None
    ) -> Check | CheckResult:
        """Start a check. A candidate that cannot be read has its result at once."""
        time_limit = TimeLimit(
            (self._timeout or math.inf) if timeout is None else _seconds(timeout)
        )
        try:
            kernel = _source(candidate, "candidate")
        except Refusal as refusal:
            return CheckResult("compile_error", str(refusal))
        timed = self._timed if timed is None else timed
        interface = COMPILED if self._compile and timed else EAGER
        job = Job(
            reference,
            kernel,
            interface,
            self._conditions,
            timed=timed,
            strict=self._strict,
            stops_early=True,
        )
        return self._pool.submit(job, time_limit)

    def _check_all(
        self,
        samples: Sequence[tuple[SourceFile, Source]],
        timed: bool | None,
        timeout: float | None,
    ) -> list[CheckResult]:
        keys = [(reference.digest, str(reference.path), repr(one)) for reference, one in samples]
        distinct = dict(zip(keys, samples, strict=True))
        results = {}
        with ExitStack() as started:
            checks = {}
            # One problem after another, so that each one's references are started once.
            for key in sorted(distinct, key=lambda key: key[:2]):
                check = checks[key] = self._start(*distinct[key], timed, timeout)
                if isinstance(check, Check):
                    started.callback(check.cancelled.set)
            for key, check in checks.items():
                try:
                    results[key] = (
                        check.future.result().result if isinstance(check, Check) else check
                    )
                except Refusal as refusal:
                    if self._closed:
                        raise
                    results[key] = not_checked(str(refusal))
        return [deepcopy(results[key]) for key in keys]


def _share(given: str, name: str) -> float:
    if (share := percentage_in(str(given))) is None:
        raise invalid(f'Write it as a percentage, such as "5%", not {given!r}.', name)
    return share


def _seconds(given: float, name: str = "timeout") -> float:
    if not (isinstance(given, int | float) and given > 0):
        raise invalid(f"Expected a number of seconds above 0, not {given!r}.", name)
    return given


def _source(given: object, role: str) -> SourceFile:
    if isinstance(given, os.PathLike):
        file = read_source(Path(given).absolute())
    elif not isinstance(given, str):
        raise invalid(f"The {role} is {type(given).__name__}. Give source text or a Path.")
    elif given.endswith(".py") and "\n" not in given:
        raise invalid(f"The {role} is text that looks like a file's name. Give a Path.")
    else:
        file = SourceFile(given.encode(errors="surrogatepass"), name=f"{role}.py")
    Limits().check("max_blob_bytes", len(file.content), f"The {role} has {{}} bytes")
    return file
