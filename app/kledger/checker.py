"""`Checker`: check and time kernels from Python, with no ledger."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from pathlib import Path
from typing import Self

from kledger.workflows.checking.pool import Check
from kledger.workflows.checking.pools import open_pool
from kledger.workflows.checking.results import CheckResult, not_checked
from kledger.workflows.checking.rewards import Completion, code_in, reward_for
from kledger.workflows.session import Session
from kledger_agent.measuring import Job, SourceFile
from kledger_agent.measuring.processes.children import TimeLimit
from kledger_agent.measuring.submissions import read_source
from kledger_domain.conditions import Conditions
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.definitions import PRECISIONS
from kledger_domain.limits import Limits
from kledger_domain.verification.kinds.module import COMPILED, EAGER

Source = str | os.PathLike[str]

# Enough to build a CUDA extension on a busy host.
_REWARD_SECONDS = 300


class Checker:
    """Checks candidates against problems in KernelBench's form, each in confined processes.

    It keeps torch warm and holds its GPUs until it is closed. Threads and tasks may share it.
    With `strict`, NOT_GENERAL is a failure. With `compile`, speed-ups are over `torch.compile`.
    `timeout` is the default for each check. `ray` is the address of a cluster to measure on.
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
        hidden: Iterable[os.PathLike[str]] = (),
    ) -> None:
        if precision not in (None, *PRECISIONS):
            raise invalid(f"Expected one of {', '.join(PRECISIONS)}.", "precision")
        self._timed, self._strict, self._compile = timed, strict, compile
        self._timeout = _seconds(timeout)
        self._conditions = Conditions(precision=precision, eval_mode=eval_mode)
        with ExitStack() as held:
            session = held.enter_context(Session(device if ray is None else None, hidden=hidden))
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

        It is 0 for a sample that is wrong, has no code or runs no kernel of its own, and otherwise
        0.3 to 1 by its speed-up. It is None where the host or the problem was at fault.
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
        return [reward_for(next(results)) if code else 0.0 for code in codes]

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
        time_limit = TimeLimit(_seconds(timeout) or self._timeout or math.inf)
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


def _seconds(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise invalid(f"Expected a number of seconds above 0, not {timeout!r}.", "timeout")
    return timeout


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
