"""Reading a folder of generated kernels, and pairing each with its KernelBench problem."""

import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path

from kledger.importers.evaluation_folders import folder_digest
from kledger.importers.kernelbench.checkout import ProblemFolder, checkout_around, modules_folder
from kledger.importers.kernelbench.evaluation_run import EvaluationFolder, kernel_numbers
from kledger.settings import read_settings
from kledger_agent.measuring import Job, SourceFile
from kledger_agent.measuring.submissions import read_source
from kledger_domain.conditions import Conditions
from kledger_domain.digests import digest_bytes
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.own_evaluations import Origin, Place
from kledger_domain.limits import Limits
from kledger_domain.verification.kinds.module import COMPILED, EAGER

_EXAMPLE = "level_1_problem_19_sample_0_kernel.py"
_MEANT_AS_A_SAMPLE = re.compile(r"level.?[0-9]+.?problem.?[0-9].*\.py", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    """One generated kernel, with the job that checks it."""

    place: Place
    level_problems: int
    job: Job
    origin: Origin


@dataclass
class SampleFolder:
    """A folder's samples, and why any of its kernel files is not among them."""

    samples: list[Sample] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_folder(
    folder: Path,
    problems: Path | None,
    precision: str | None,
    *,
    eval_mode: bool,
    strict: bool = False,
    compiled: bool = False,
) -> SampleFolder:
    """Pair each kernel file with its problem. Raises `Refusal` if none can be."""
    limits, found = read_settings(), SampleFolder()
    if not folder.is_dir():
        raise invalid(f"{folder} is not a folder. Name the one that holds the kernels.")
    listed = EvaluationFolder.read(folder, limits)
    if not listed.kernels:
        raise invalid(f"{folder} has no file with a name like {_EXAMPLE}.")
    if not (problems := problems or checkout_around(folder.resolve())):
        raise invalid(f"{folder} is not inside a KernelBench checkout. Add --problems DIR.")
    modules, precision = ProblemFolder(modules_folder(problems)), precision or listed.precision
    levels = {level: modules.numbered(level) for level, _, _ in listed.kernels}
    origin = Origin(folder_digest(folder), digest_bytes(os.fsencode(socket.gethostname())))
    for numbers, path in sorted(listed.kernels.items()):
        place = Place(*numbers)
        level, names = modules.path / f"level{place.level}", levels[place.level].get(place.problem)
        try:
            if not names or len(names) > 1:
                has = " and ".join(names or ["no module"])
                raise invalid(f"{level} has {has} with its number. Check --problems.")
            files = _read(level / names[0], limits), _read(path, limits)
        except Refusal as refusal:
            found.faults.append(f"{path.name} is left out. {refusal}")
        else:
            job = Job(
                *files,
                COMPILED if compiled else EAGER,
                Conditions(precision=precision, eval_mode=eval_mode),
                strict=strict,
                stops_early=True,
            )
            found.samples.append(Sample(place, len(levels[place.level]), job, origin))
    if not found.samples:
        raise invalid(f"No sample can be measured. {found.faults[0]}")
    for path in sorted(set(folder.iterdir()) - set(listed.kernels.values())):
        if _MEANT_AS_A_SAMPLE.fullmatch(path.name):
            found.faults.append(f"{path.name} is left out. {_why_unlisted(path, listed)}")
    return found


def _why_unlisted(path: Path, listed: EvaluationFolder) -> str:
    if not path.is_file():
        return "It is a folder or a broken link."
    if twin := listed.kernels.get(kernel_numbers(path.name) or ()):
        return f"{twin.name} has the same level, problem and sample. Renumber one."
    return f"Give it a name like {_EXAMPLE}."


def _read(path: Path, limits: Limits) -> SourceFile:
    """A file without its path, so that it sees no other sample, and can be rerun by itself."""
    # Its bytes are published in the ledger.
    if path.resolve().suffix.lower() != ".py":
        raise invalid(f"{path} is a link to something other than a Python file.")
    limits.check("max_blob_bytes", path.stat().st_size, "It has {} bytes")
    return SourceFile(read_source(path).content.replace(b"\r\n", b"\n"), name=path.name)
