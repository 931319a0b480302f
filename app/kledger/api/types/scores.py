"""Evaluations and their scores."""

import strawberry

from kledger.api.types.common import ShownFrom, about
from kledger.api.types.figures import Finding
from kledger.views.scores.view import ScoreView


@strawberry.type(description="The share of the problems solved correctly and fast.")
class FastP:
    p: float = about("The speed-up that a kernel must exceed.")
    share: float | None = about("Null without any baseline; a lower bound while some are missing.")
    at_most: float = about("The share if every correct kernel without a baseline were fast enough.")


@strawberry.type(description="The share of the problems that at least one of k samples solves.")
class PassAtK:
    k: int = about("How many samples are drawn.")
    share: float = about("By the unbiased estimator, from all of each problem's samples.")


@strawberry.type(description="Shares are of all the problems; a missing one is a failure.")
class ScoreFigures:
    compiled: float = about("The share that compiled.")
    correct: float = about("The share that was correct.")
    fast_p: list[FastP] = about("At 0, 1 and 2. A weak problem's kernel is never faster.")
    pass_at_k: list[PassAtK] = about("At 1 to 10, 20, 50, 100 and the most samples, up to those.")
    speedup_count: int = about("How many speed-ups the three averages are of.")
    mean_speedup: float | None = about("Of the correct kernels that have a speed-up.")
    geometric_mean_speedup: float | None = about("Of the same speed-ups.")
    median_speedup: float | None = about("Of the same speed-ups.")


@strawberry.type(description="A kernel that an evaluation claims to be correct.")
class ScoredKernel:
    level: int = about("Its problem's level.")
    problem: int = about("Its problem's number.")
    run_id: strawberry.ID = about("Its run.")
    title: str = about("That run's title or name.")
    speedup: float | None = about("As claimed, paired or against the baseline; null if unknown.")
    findings: list[Finding] = about("Its run's, and EXCESSIVE_SPEEDUP against this baseline.")
    flags: list[Finding] = about("Its WEAK_PROBLEM, FAILED_CHECK and NO_SOURCE.")
    checked: bool = about("Whether a rerun, on any hardware, passed it or found it wrong.")
    confirmed: bool = about("Whether reruns confirmed it, and it has no flag.")


@strawberry.type(description="A contributor's runs under a name that another brought first.")
class LeftOut:
    ingested_by: str = about("The contributor.")
    runs: int = about("How many runs.")
    host: str | None = about("The host whose baseline they claim to be of; null for results.")


@strawberry.interface(description="What the scores of one level and of all levels both have.")
class Scored:
    name: str = about("The evaluation.")
    sample: int = about("Which of each problem's samples was scored.")
    samples: list[int] = about("The samples that have results.")
    problems: int = about("How many problems there are.")
    hardware: list[str] = about("The cards that it was measured on.")
    baseline: str | None = about("The host whose eager times were used.")
    baselines: list[str] = about("The hosts with eager times for the same problems and card.")
    without_baseline: int = about("How many correct kernels need a baseline and have none.")
    claimed: ScoreFigures = about("Taking the results at their word.")
    unflagged: ScoreFigures = about("Without the flagged kernels.")
    confirmed: ScoreFigures = about("Counting only kernels that a rerun confirmed.")
    kernels: list[ScoredKernel] = about("The sample's correct kernels, by level and problem.")
    flagged: list[ScoredKernel] = about("Those of them that have flags.")
    not_checked: int = about("How many of them no rerun has passed or found wrong.")
    left_out: list[LeftOut] = about("Whose runs do not count.")
    notes: list[str] = about("Caveats, and the commands that mend them.")

    @classmethod
    def is_type_of(cls, view: object, _: object) -> bool:
        """Let a view stand in for either type. No field returns the interface itself."""
        return isinstance(view, ScoreView)


@strawberry.type(description="An evaluation's score at one level.")
class Score(Scored, ShownFrom[ScoreView]):
    level: int = about("The KernelBench level.")
    missing: list[int] = about("The numbers of the problems without a result, where known.")


@strawberry.type(description="One model's or paper's kernels, scored over all their levels.")
class Evaluation(Scored, ShownFrom[ScoreView]):
    levels: list[Score] = about("Each level's score, for the same sample and baseline.")
