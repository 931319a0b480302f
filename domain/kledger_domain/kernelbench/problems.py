"""One of KernelBench's numbered problems, with the definitions that its runs share."""

from dataclasses import dataclass
from functools import cached_property

from kledger_domain.digests import Json
from kledger_domain.kernelbench.definitions import (
    ModuleFile,
    ProblemShape,
    operation_of,
    problem_uri,
    workload_of,
)


@dataclass(frozen=True)
class Problem:
    level: int
    module: ModuleFile
    shape: ProblemShape
    commit: str | None
    """The commit in the reference's URI; None where no commit is known to hold the module."""
    precision: str | None = None

    @cached_property
    def operation(self) -> Json:
        uri = self.commit and problem_uri(self.commit, self.level, self.module.file_name)
        return operation_of(
            self.shape, self.module, uri=uri, level=self.level, precision=self.precision
        )

    @cached_property
    def workload(self) -> Json:
        return workload_of(self.shape, self.operation)
