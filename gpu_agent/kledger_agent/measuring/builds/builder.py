"""Building what a job's sides ask for, so that nothing of one side reaches another.

1. A recipe is built in a sandbox of its own, which holds its files and the host's toolchain. The
   key is a digest of both. So whatever its flags run or read, it decides only its own key's output.
2. No side can read or write the cache. It is sent the output of the recipe that it sent.
3. Once a side has been given a seed or an input, it leaves no trace in the cache. Which builds
   exist could otherwise tell a later check what it saw.
"""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from kledger_agent.measuring.builds import headers
from kledger_agent.measuring.builds.cache import BuildCache, key_of, signature
from kledger_agent.measuring.errors import CandidateRejected, MeasurementError, blaming_the_host
from kledger_agent.measuring.processes.allow_list import AllowList, allow_list
from kledger_agent.measuring.processes.children import (
    ChildOptions,
    Phase,
    TimeLimit,
)
from kledger_agent.measuring.processes.confinement import readable_paths
from kledger_agent.measuring.processes.scratch import contents
from kledger_agent.measuring.processes.starting import ChildProcesses
from kledger_agent.measuring.processes.toolchain import describe_toolchain, files_named_in
from kledger_agent.protocol.builds import MOST_LIBRARY_BYTES, OUTPUT, Built, Recipe
from kledger_agent.protocol.messages import Role
from kledger_agent.protocol.requests import CandidateSide, EitherSide
from kledger_domain.digests import digest_bytes

_REVISION = 1
# These tell a side nothing that is particular to one check.
_SETTING_UP = (
    *(EitherSide.start, EitherSide.probe, EitherSide.prepare, EitherSide.load_problem),
    *(EitherSide.build_reference, CandidateSide.build_candidate),
    *(CandidateSide.prepare_to_precompile, CandidateSide.precompile),
)
# The header takes longer than a build without it, so a single check should not pay for it.
_JOBS_FOR_A_HEADER = 2
_ERROR_IN_A_LINE = re.compile(r"\d\)?: error\b")
_MAY_PASS = re.compile(r"fatal|catastrophic|internal|signal|killed|memory exhausted|No space", re.I)
_NATIVE = re.compile(r"(?<!\S)(-arch|--gpu-architecture)[= ]native(?!\S)")


class Builder:
    """Builds for one job, whose children have these `options` and must not see `hidden`."""

    def __init__(self, options: ChildOptions, hidden: Sequence[Path]) -> None:
        self._options, self._hidden = options, hidden
        # A scratch folder that an earlier job has used may hold what that one was given.
        self._informed = {role for role, kept in options.builds.items() if any(contents(kept))}
        self._wanted_a_header = False

    def note(self, role: Role, request: Callable[..., object]) -> None:
        """Call it before each request to a side."""
        if request not in _SETTING_UP:
            self._informed.add(role)

    def build(self, role: Role, phase: Phase, recipe: Recipe) -> Built | None:
        """Find or build a library. None leaves it to the side. Raises `MeasurementError`."""
        if architecture := self._options.architecture:
            # nvcc would ask the GPU, which it is not shown.
            recipe = replace(recipe, ninja=_NATIVE.sub(f"-arch={architecture}", recipe.ninja))
        key, shares = self._key(recipe), role not in self._informed
        if found := self._found(key, shares):
            return found
        header, limit = self._header(role, phase, recipe, shares), self._options.time_limit
        with ExitStack() as stack:
            # An equal build in progress is worth waiting for, but may be cut short by its own job.
            with _not_counted(phase):
                waiting = partial(self._has_time, min(phase.end, time.monotonic() + limit.left))
                stack.enter_context(self._cache.lock(key, waiting) if shares else nullcontext())
            if found := self._found(key, shares):
                return found
            running = self._run(role, (phase, limit), recipe, header, key if shares else None)
            output, printed = stack.enter_context(running)
            return _built(output) if output else Built(None, printed)

    @cached_property
    def _cache(self) -> BuildCache:
        return BuildCache.of(self._options.settings)

    @cached_property
    def _allowed(self) -> AllowList:
        return allow_list(readable_paths(self._options.settings.readable), hidden=self._hidden)

    def _key(self, recipe: Recipe) -> str:
        options = self._options
        files = {name: digest_bytes(content) for name, content in recipe.files.items()}
        named = [(path, signature(path)) for path in self._seen(files_named_in(recipe.ninja))]
        sandbox = bool(options.sandbox), options.settings.readable
        return key_of(_REVISION, recipe.ninja, files, named, sandbox, describe_toolchain())

    def _seen(self, paths: Sequence[str]) -> list[str]:
        """Those that a build can read. Nor may it learn when any other file changes."""
        confined = self._options.sandbox
        existing = filter(os.path.isfile, paths)
        return [path for path in existing if not confined or self._allowed.allows(Path(path))]

    def _found(self, key: str, shares: bool) -> Built | None:
        with suppress(FileNotFoundError):
            if path := self._cache.find(key, mark_used=shares):
                with open(path, "rb") as file:
                    return _built(file)
            if path := self._cache.find(f"{key}-failed", mark_used=shares):
                return Built(None, path.read_bytes().decode())
        return None

    def _has_time(self, end: float) -> bool:
        cancel = self._options.cancel
        return time.monotonic() < end and not (cancel and cancel.is_set())

    def _header(self, role: Role, phase: Phase, recipe: Recipe, shares: bool) -> Path | None:
        """The precompiled header for a recipe. It is made if due, unless another job is at it."""
        if not (header := headers.header_for(recipe)):
            return None
        key = self._key(header)
        found = self._cache.find(key, mark_used=shares)
        if found or not shares or self._wanted_a_header:
            return found
        self._wanted_a_header = True
        if self._cache.most_bytes < headers.LEAST_CACHE_BYTES or not _is_due(
            self._cache.count(key)
        ):
            return None
        with self._cache.lock(key, lambda: False) as held, _not_counted(phase):
            if held and not self._cache.find(key, mark_used=False):
                # A cancellation shows again in the build that follows.
                own = Phase("compile", self._options.settings), TimeLimit()
                running = self._run(role, own, header, None, key)
                with suppress(MeasurementError, CandidateRejected), running:
                    pass
        if found := self._cache.find(key, mark_used=True):
            self._cache.forget_count(key)
        return found

    @contextmanager
    def _run(
        self,
        role: Role,
        deadlines: tuple[Phase, TimeLimit],
        recipe: Recipe,
        header: Path | None,
        key: str | None,
    ) -> Iterator[tuple[BinaryIO | None, str]]:
        """Build under a side's limits, and store under any `key`. Yields output and messages."""
        ready, links = headers.using(recipe, header) if header else (recipe, {})
        sandbox = self._options.sandbox
        if sandbox:
            paths = {*self._allowed.paths, *links.values()}
            sandbox = sandbox[0], replace(self._allowed, paths=paths)
        began, (phase, limit) = time.time_ns(), deadlines
        options = replace(self._options, sandbox=sandbox, builds={}, time_limit=limit)
        with ChildProcesses(options) as processes:
            with blaming_the_host():
                (child,) = processes.start([role], with_gpu=False)
            compiled = child.ask(phase, EitherSide.run_recipe, ready, links)
            # Nothing of the build may be running while its folder is read.
            child.close()
            child.raise_unnoticed_excess()
            output = _plain_file(child.scratch / OUTPUT) if compiled.succeeded else None
            if output:
                processes.enter_context(output)
                if key:
                    self._cache.store(key, self._seen(compiled.inputs), output, began)
                output.seek(0)
            elif key and compiled.inputs and _is_the_sources_fault(compiled.printed):
                printed = BytesIO(compiled.printed.encode())
                self._cache.store(f"{key}-failed", self._seen(compiled.inputs), printed, began)
            yield output, compiled.printed


def _is_the_sources_fault(printed: str) -> bool:
    """Whether a build would fail again. One that lacked a file, memory or disk may not."""
    return bool(_ERROR_IN_A_LINE.search(printed)) and not _MAY_PASS.search(printed)


def _is_due(jobs: int) -> bool:
    """The 2nd, 4th, 8th job and so on, so that a header which fails costs ever less."""
    return jobs >= _JOBS_FOR_A_HEADER and jobs.bit_count() == 1


def _built(output: BinaryIO) -> Built | None:
    library = output.read(MOST_LIBRARY_BYTES + 1)
    return Built(library) if len(library) <= MOST_LIBRARY_BYTES else None


def _plain_file(path: Path) -> BinaryIO | None:
    """A link would lead the parent to a file that the build cannot read."""
    with suppress(OSError):
        if stat.S_ISREG(path.lstat().st_mode):
            return open(path, "rb")
    return None


@contextmanager
def _not_counted(phase: Phase) -> Iterator[None]:
    """Move a deadline by as long as the block takes, which is not the side's own work."""
    began = time.monotonic()
    yield
    phase.end += time.monotonic() - began
