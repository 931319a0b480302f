"""The GraphQL types for a run's measurements, findings and verdict counts."""

import strawberry

from kledger.api.types.common import Long, about, resolver
from kledger_domain.evidence.findings import kind_of
from kledger_domain.evidence.levels import EvidenceLevel
from kledger_domain.verification import verdicts


@strawberry.type(description="One measured value of a run.")
class Measurement:
    metric: str = about("What was measured, such as `latency`.")
    statistic: str = about("The statistic, such as `mean`.")
    unit: str = about("The value's unit, such as `ns`.")
    value: float = about("The measured value, in `unit`.")
    sample_count: Long | None = about("The number of samples behind the value.")


@strawberry.type(description="A run's latency as it was stated, in nanoseconds.")
class Timing:
    samples: int | None = about("How many samples were taken.")
    mean_ns: Long | None = about("The mean of the samples.")
    median_ns: Long | None = about("The median of the samples.")
    min_ns: Long | None = about("The fastest sample.")
    max_ns: Long | None = about("The slowest sample.")
    std_ns: Long | None = about("The standard deviation of the samples.")
    confidence95_ns: list[Long] | None = about("The two ends of the 95% interval.")


@strawberry.type(description="What a run states about the check of its outputs.")
class Correctness:
    comparator: str = about("How outputs were compared.")
    maximum_absolute_error: float | None = about("The largest absolute error seen.")
    maximum_relative_error: float | None = about("The largest relative error seen.")
    matched_ratio: float | None = about("The share of elements that matched.")


@strawberry.type(description="One trial of the check of a run's outputs.")
class Trial:
    name: str = about("The trial's name, such as `zero_row` or `strides`.")
    outcome: str = about("`passed`, `wrong`, `refused` (it raised or crashed) or `skipped`.")
    detail: str = about("What was wrong, or why it was refused or skipped. It may be empty.")


@strawberry.type(description="A kernel that ran in the profiled call of a candidate.")
class ProfiledKernel:
    name: str = about("The kernel's name, as the profiler gives it.")
    origin: str = about("`own` (the candidate's), `library` or `compiled` (by torch.compile).")
    share: float = about("Its share of all the kernels' time, from 0 to 1.")


@strawberry.type(description="An automatic warning on a run.")
class Finding:
    code: str = about("The finding's code, such as `NOISY`.")
    message: str = about("What was found in this run.")

    @resolver("The finding's name for readers, such as `Noisy timing`.")
    @staticmethod
    def name(finding: strawberry.Parent[verdicts.Finding]) -> str:
        return kind_of(finding.code).name

    @resolver("What a finding with this code means.")
    @staticmethod
    def explanation(finding: strawberry.Parent[verdicts.Finding]) -> str:
        return kind_of(finding.code).explanation


@strawberry.type(description="The verdicts of a run's reruns, counted.")
class Tally:
    confirmed: int = about("The number of CONFIRMED verdicts.")
    slower: int = about("The number of SLOWER verdicts.")
    faster: int = about("The number of FASTER verdicts.")
    incorrect: int = about("The number of INCORRECT verdicts.")
    inconclusive: int = about("The number of INCONCLUSIVE verdicts.")
    other_hardware: int = about("The number of OTHER_HARDWARE verdicts.")
    withdrawn: int = about("Verdicts by distrusted runners, which the other counts leave out.")
    outdated: int = about("Verdicts replaced by ones under newer rules, also left out of the rest.")
    summary: str = about("The counts as text, such as `2 confirmed, 1 slower`.")


@strawberry.type(description="How many runs have an evidence level.")
class LevelCount:
    level: EvidenceLevel = about("The evidence level.")
    count: Long = about("The number of runs.")
