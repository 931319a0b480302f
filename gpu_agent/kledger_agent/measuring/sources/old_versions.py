"""A candidate as it was at a git revision, in a copy of that revision's tree.

The copy must lack nothing that the old version uses. Code often falls back to a slower path without
a word, and a regression would then look like a gain.
"""

import shutil
import symtable
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kledger_agent.measuring.job import Host, Job, SourceFile
from kledger_agent.measuring.sources.dry_run import DryRun, dry_run
from kledger_agent.measuring.sources.locating import CPP, Located
from kledger_agent.measuring.sources.private_files import PrivateFiles
from kledger_agent.measuring.sources.repositories import ExportedCommit, Repository
from kledger_domain.errors import Refusal, at_field, invalid
from kledger_domain.functions.packs import parse_pack
from kledger_domain.units import listed

_BUILT_FROM = (*CPP, ".pyx", ".pxd", ".rs", "setup.py", "CMakeLists.txt")


class OldVersion:
    """A revision of a candidate's repository. Raises `Refusal` if it cannot be copied whole."""

    def __init__(self, candidate: SourceFile, name: str, builds: Callable[[], Path]) -> None:
        self._new, self._builds = candidate, builds
        self._pack = None if candidate.path else parse_pack(candidate.content)
        with at_field("--against"):
            file, repository = home_of(candidate)
            revision = repository.require(name)
        self.revision, self._repository, self._file = revision, repository, file.resolve()
        self._tree, self._root = repository.root, builds() / "tree"
        self._private = PrivateFiles(self._tree)
        lacking = repository.export(revision.commit, self._root)
        # One that is empty in the working tree too is missing for both versions alike.
        if lacking := [path for path in lacking if not _is_empty(self._tree / path)]:
            raise _refusal(
                f"This clone lacks the commit that {revision.version} has for the submodule "
                f"{listed(lacking, 5)}. Fetch the submodule's history, with --unshallow if need be."
            )
        if not self._copy_of(self._file).is_file() and self._private.is_ignored(
            self._name_of(self._file)
        ):
            raise _refusal(f"git ignores {file}, so it has no revisions.")

    def source(
        self, jobs: Sequence[Job], host: Host, neighbours: Collection[str]
    ) -> SourceFile | None:
        """The old version for these jobs; None if the revision lacks the file or the function.

        `neighbours` are the names that a module's file imports from beside it. Raises `Refusal`.
        """
        file, pack, root = self._copy_of(self._file), self._pack, self._new.root
        if not file.is_file():
            return None
        if not (pack and root):
            modules = [
                module
                for name in neighbours
                for pattern in (f"{name}.*", f"{name}/**/*")
                for module in _modules(self._file.parent, pattern)
            ]
            self._require_same_build(self._add_unversioned(modules))
            return SourceFile(file.read_bytes(), file, builds=self._builds())
        new_run, old_root = _tried(self._new, jobs, host), self._copy_of(root)
        read = _files_of(new_run, root)
        # The old version may import a module that the new one has stopped using.
        folders = {(root / name).parent for name in new_run.imported}
        added = self._add_unversioned([*read, *(m for f in folders for m in _modules(f, "*"))])
        # From these, the child sees whether the modules that the sweep has imported will do.
        names = [name for name in new_run.opened if root / name not in added]
        names += [*pack.files, *pack.binary_files]
        files = {name: _content(old_root / name) or b"" for name in names}
        old = SourceFile(pack.with_files(files).content, root=old_root, builds=self._builds())
        may_be_new = not _binds(file, pack.function)
        if may_be_new or any(map(_is_built, added)):
            old_run, absent = _tried(old, jobs, host), f" has no function {pack.function}. "
            if may_be_new and old_run.error and absent in old_run.error.cause:
                return None
            self._require_same_build(added & (read | _files_of(old_run, root)))
        return old

    def as_committed(
        self, jobs: Sequence[Job], host: Host, included: Collection[Path]
    ) -> SourceFile | None:
        """A function as `source` gives it, but packed as a checkout of the revision would pack it.

        So it names its commit, holds the files that it reads itself, and can be recorded.
        """
        pack, root, definitions = self._pack, self._new.root, jobs[0].definitions
        assert pack and root and definitions
        if not self._copy_of(self._file).is_file():
            return None
        exported = ExportedCommit(old_root := self._copy_of(root), self.revision)
        inside = [file for file in map(Path.resolve, included) if root in file.parents]
        named = list(map(self._copy_of, inside))
        for file, copy in zip(inside, named, strict=True):
            if self._name_of(file) not in self._repository.tracked and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
        host = replace(host, shown=[*included, *named])
        if not (old := self.source(jobs, host, ())):
            return None
        run = _tried(old, jobs, host)
        # What the sweep has loaded from the working tree is not loaded again if it is the same.
        for name in _shared_with(jobs[0].reference, root):
            (run.imported if name.endswith(".py") else run.opened).add(name)
        # A file that no commit has may be private by rules that the copy lacks.
        public = exported.tracked | {copy.relative_to(old_root).as_posix() for copy in named}
        located = Located(pack, old_root, exported)
        found, _ = located.with_files(
            sorted(run.imported & public), sorted(run.opened & public), named
        )
        source = SourceFile.of_function(found, definitions[0], old_root, old.builds)
        return replace(source, words=self._new.words)

    def _add_unversioned(self, files: Iterable[Path]) -> set[Path]:
        """Copy, and return, those that no commit has, such as the _version.py of a build."""
        added = {f for f in files if not self._copy_of(f).exists() and self._is_unversioned(f)}
        for file in added:
            self._copy_of(file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, self._copy_of(file))
        return added

    def _is_unversioned(self, file: Path) -> bool:
        """Whether a file is ignored, built, or in a clone that is no submodule."""
        name = self._name_of(file)
        if name in self._repository.tracked:
            return False
        clones = (f for f in file.parents if (f / ".git").exists() and self._tree in f.parents)
        in_clone = any(not self._copy_of(clone).exists() for clone in clones)
        return in_clone or _is_built(file) or self._private.is_ignored(name)

    def _require_same_build(self, used: Iterable[Path]) -> None:
        if not (library := min(filter(_is_built, used), default=None)):
            return
        for name in sorted(self._repository.tracked):
            new, old = self._tree / name, self._root / name
            if name.endswith(_BUILT_FROM) and _content(new) != _content(old):
                raise _refusal(
                    f"{self._name_of(library)} was built beforehand and {name} has changed "
                    f"since {self.revision.version}, so the old version's build is missing. Build "
                    "the extension on import, with torch.utils.cpp_extension.load, or else build "
                    "and measure each commit and use `kledger compare`."
                )

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._tree).as_posix()

    def _copy_of(self, path: Path) -> Path:
        return self._root / self._name_of(path)


def home_of(candidate: SourceFile) -> tuple[Path, Repository]:
    """A candidate's file and its repository. Raises `Refusal` if it is in none."""
    file = candidate.path
    if not file and candidate.root:
        file = candidate.root / (parse_pack(candidate.content).entry or "")
    repository = _repository_of(file.resolve()) if file else None
    if not (file and repository):
        raise invalid("The candidate is in no git repository, so it has no revisions.")
    return file, repository


def _shared_with(reference: SourceFile, root: Path) -> list[str]:
    """The files under `root` that a sweep reads, apart from its own."""
    if reference.root != root:
        return []
    pack = parse_pack(reference.content)
    return [name for name in (*pack.files, *pack.binary_files) if name != pack.entry]


def _repository_of(file: Path) -> Repository | None:
    """The working folder's repository if it tracks the file, even in a submodule; else its own."""
    here = Repository.around(Path.cwd())
    inside = here and file.is_relative_to(here.root)
    if here and inside and file.relative_to(here.root).as_posix() in here.tracked:
        return here
    return Repository.around(file.parent)


def _tried(version: SourceFile, jobs: Sequence[Job], host: Host) -> DryRun:
    files = [file for job in jobs for file in job.input_files]
    first = replace(jobs[0], candidate=_in_place(version), point=None, input_files=files)
    first = replace(first, reference=_in_place(first.reference))
    with dry_run(first, host, "candidate") as run:
        for job in jobs:
            run.call_at(job.point, job.conditions.passes)
    return run


def _in_place(source: SourceFile) -> SourceFile:
    """A function that is read from its folder alone, so that a dry run notes what it opens."""
    emptied = parse_pack(source.content).with_files({}).content
    return replace(source, content=emptied) if source.root else source


def _files_of(run: DryRun, root: Path) -> set[Path]:
    return {root / name for name in run.imported | run.opened}


def _modules(folder: Path, pattern: str) -> list[Path]:
    return [f for f in folder.glob(pattern) if (f.suffix == ".py" or _is_built(f)) and f.is_file()]


def _is_built(file: Path) -> bool:
    return ".so" in file.suffixes


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _binds(file: Path, name: str) -> bool:
    """Whether a file's top level defines or imports a name, even if only under a condition."""
    with suppress(KeyError, SyntaxError, ValueError):
        found = symtable.symtable(file.read_text(), file.name, "exec").lookup(name)
        return found.is_assigned() or found.is_imported()
    return False


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _refusal(message: str) -> Refusal:
    return invalid(message, "--against")
