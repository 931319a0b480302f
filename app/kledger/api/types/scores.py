"""Evaluations and their scores."""

import strawberry

from kledger.api.types.common import ShownFrom, about
from kledger.api.types.figures import Finding
from kledger.views.scores.view import ScoreView


@strawberry.type(description="The share of the problems solved correctly and fast.")
class FastP:
    p: float = about("The speed-up that a kernel must exceed: clearly, if we measured it.")
    share: float | None = about("The share: a lower bound if below `atMost`; null if unknown.")
    at_most: float = about("The share if every kernel that lacks a baseline or a profile counted.")


@strawberry.type(description="The share of the problems that at least one of k samples solves.")
class PassAtK:
    k: int = about("The number of samples per problem.")
    share: float = about("The share, by the unbiased estimator over all of each problem's samples.")


@strawberry.type(description="An evaluation's scores. A problem without a result is a failure.")
class ScoreFigures:
    compiled: float = about("The share of problems whose kernel compiled.")
    correct: float = about("The share of problems whose kernel was correct.")
    fast_p: list[FastP] = about("fast_p at 0, 1 and 2. A weak problem's kernel is never faster.")
    fast_with_own_kernel: FastP = about("fast_1, counting only kernels that ran their own code.")
    pass_at_k: list[PassAtK] = about("pass@k for k = 1 to 10, 20, 50, 100, up to the sample count.")
    speedup_count: int = about("The number of speed-ups in the three averages.")
    mean_speedup: float | None = about("The mean speed-up of the correct kernels that have one.")
    geometric_mean_speedup: float | None = about("The geometric mean of the same speed-ups.")
    median_speedup: float | None = about("The median speed-up of the correct kernels.")


@strawberry.type(description="A kernel that an evaluation claims to be correct.")
class ScoredKernel:
    level: int = about("The level of the kernel's problem.")
    problem: int = about("The number of the kernel's problem.")
    run_id: strawberry.ID = about("The id of the kernel's run.")
    title: str = about("The title or name of the kernel's run.")
    speedup: float | None = about("The claimed, paired or baseline speed-up; null if unknown.")
    speedup_interval: list[float] | None = about("The 95% interval of a paired speed-up.")
    findings: list[Finding] = about("Its run's findings, and any EXCESSIVE_SPEEDUP here.")
    flags: list[Finding] = about("Its WEAK_PROBLEM, FAILED_CHECK and NO_SOURCE findings.")
    own_kernel: bool | None = about("Whether its own code did any work; null if never profiled.")
    checked: bool = about("Whether a rerun, on any hardware, passed it or found it wrong.")
    confirmed: bool = about("Whether reruns confirmed it, and it has no flag.")


@strawberry.type(description="A contributor's runs that do not count, as another owns the name.")
class LeftOut:
    ingested_by: str = about("The contributor who submitted the runs.")
    runs: int = about("The number of runs left out.")
    host: str | None = about("The host name that these baseline runs use; null for results.")


@strawberry.interface(description="The fields shared by one level's score and an overall score.")
class Scored:
    name: str = about("The evaluation's name.")
    sample: int = about("Which of each problem's samples was scored.")
    samples: list[int] = about("The samples that have results.")
    problems: int = about("How many problems there are.")
    hardware: list[str] = about("The GPUs that the evaluation was measured on.")
    baseline: str | None = about("The host whose eager times were used.")
    baselines: list[str] = about("The hosts with eager times for the same problems and GPU.")
    without_baseline: int = about("How many correct kernels need a baseline and have none.")
    claimed: ScoreFigures = about("The scores if every result is taken as claimed.")
    unflagged: ScoreFigures = about("The scores without the flagged kernels.")
    confirmed: ScoreFigures = about("The scores counting only kernels that a rerun confirmed.")
    kernels: list[ScoredKernel] = about("The sample's correct kernels, by level and problem.")
    flagged: list[ScoredKernel] = about("The correct kernels that are flagged.")
    not_checked: int = about("How many correct kernels no rerun has passed or found wrong.")
    not_general: int = about("How many kernels have NOT_GENERAL, with those that --strict failed.")
    no_own_kernel: int = about("How many correct kernels have NO_OWN_KERNEL.")
    not_profiled: int = about("How many correct kernels neither a rerun nor their run profiled.")
    left_out: list[LeftOut] = about("The contributors whose runs do not count.")
    notes: list[str] = about("Caveats on the score, and the commands that fix them.")

    @classmethod
    def is_type_of(cls, view: object, _: object) -> bool:
        """Accept a `ScoreView` as either `Score` or `Evaluation`. No field returns `Scored`."""
        return isinstance(view, ScoreView)


@strawberry.type(description="An evaluation's score at one level.")
class Score(Scored, ShownFrom[ScoreView]):
    level: int = about("The KernelBench level.")
    missing: list[int] = about("The numbers of the problems without a result, where known.")


@strawberry.type(description="One model's or paper's kernels, scored over all their levels.")
class Evaluation(Scored, ShownFrom[ScoreView]):
    levels: list[Score] = about("Each level's score, for the same sample and baseline.")
