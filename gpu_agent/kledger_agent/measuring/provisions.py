"""What a job's processes are given: options, the files that they may read, and kept references."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from kledger_agent.measuring.builds.builder import Builder
from kledger_agent.measuring.job import Host, Job, SourceFile, is_builtin
from kledger_agent.measuring.processes.allow_list import AllowList, allow_list
from kledger_agent.measuring.processes.children import (
    ChildOptions,
    TimeLimit,
)
from kledger_agent.measuring.processes.confinement import readable_paths, require_mechanism
from kledger_agent.measuring.processes.kept_references import Loan
from kledger_agent.measuring.processes.project_files import ProjectFolder
from kledger_agent.measuring.processes.variables import harness_variables
from kledger_agent.protocol.messages import (
    Role,
)
from kledger_domain.functions.packs import parse_pack
from kledger_domain.verification.kinds import module


def loan_for(job: Job, host: Host) -> AbstractContextManager[Loan | None]:
    """The kept references of a module that reads no file beside it, since that could change."""
    if not host.references or job.kind != module.NAME:
        return nullcontext()
    file = job.reference
    if path := file.path and file.path.resolve():
        needed = ProjectFolder(str(path.parent)).needed_by(
            str(path), file.content, is_reference=True, roots=None
        )
        if needed != [str(path)]:
            return nullcontext()
    variables = harness_variables(host.device.is_cuda)
    return host.references.loan(repr((file, file.digest, job.conditions, host.settings, variables)))


def options_for(job: Job, host: Host) -> tuple[ChildOptions, bool]:
    """What a job's children get, and whether they can read a private file of the user's project."""
    files: dict[Role, SourceFile | None] = {"reference": job.reference, "candidate": job.candidate}
    own_code = host.own_code or (not job.candidate and is_builtin(job.reference.content))
    mechanism = require_mechanism(host.settings, host.device.is_cuda, own_code)
    allowed, reads_private = _allow_list_of(job, host) if mechanism else (None, False)
    options = ChildOptions(
        host.settings,
        architecture=host.device.facts.architecture if host.device.is_cuda else None,
        sandbox=(mechanism, allowed) if mechanism and allowed else None,
        builds={role: file.builds for role, file in files.items() if file and file.builds},
        states_needs=job.kind != module.NAME,
        cancel=host.cancel,
        time_limit=host.time_limit or TimeLimit(),
    )
    return replace(options, builder=Builder(options, host.hidden)), reads_private


def _allow_list_of(job: Job, host: Host) -> tuple[AllowList, bool]:
    """What a job may read, and whether that includes a private file of the user's project."""
    paths, folders, private = readable_paths(host.settings.readable), [], False
    paths += map(os.path.abspath, host.shown)
    paths += [str(file.path.resolve()) for file in job.input_files if file.path]
    for source in filter(None, (job.reference, job.candidate)):
        if source.path:
            file, text, roots = source.path.resolve(), source.content, None
            top = file.parent
        elif source.root and (pack := parse_pack(source.content)).entry:
            top = source.root.resolve()
            file, roots = top / pack.entry, [str(top / folder) for folder in pack.folders]
            text = file.read_bytes() if file.is_file() else b""
            paths += [str(top / name) for name in (*pack.files, *pack.binary_files)]
        else:
            continue
        is_reference = source is job.reference
        folder = ProjectFolder(str(top))
        found = folder.needed_by(str(file), text, is_reference=is_reference, roots=roots)
        paths, private = paths + found, private or folder.gave_private
        if source.root or found != [str(file)]:
            folders.append(str(top))
    return allow_list(paths, folders, host.hidden), private
