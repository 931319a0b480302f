"""Scores of evaluation runs."""

import strawberry

from kledger.api.types.common import about


@strawberry.type(description="The share of a level's problems solved correctly and fast.")
class FastP:
    p: float = about("The speed-up that a kernel must exceed.")
    share: float | None = about("Null without any baseline; a lower bound while some are missing.")
    at_most: float = about("The share if every correct kernel without a baseline were fast enough.")


@strawberry.type(description="Shares of all the level's problems; a missing one is a failure.")
class ScoreFigures:
    compiled: float = about("The share that compiled.")
    correct: float = about("The share that was correct.")
    fast_p: list[FastP] = about("At 0, 1 and 2.")
    geometric_mean_speedup: float | None = about("Of the correct kernels that have a baseline.")


@strawberry.type(description="The score of an imported KernelBench evaluation run.")
class Score:
    name: str = about("The evaluation run.")
    level: int = about("The KernelBench level.")
    sample: int = about("Which of each problem's samples was scored.")
    problems: int = about("How many problems the level has.")
    missing: list[int] = about("The numbers of the problems without a result.")
    hardware: list[str] = about("The cards that it was measured on.")
    baseline: str | None = about("The host whose eager times were used.")
    baselines: list[str] = about("The hosts with eager times for the same problems and card.")
    without_baseline: int = about("How many correct kernels have no baseline.")
    claimed: ScoreFigures = about("Taking the results at their word.")
    confirmed: ScoreFigures = about("Counting only kernels that a rerun confirmed.")
    notes: list[str] = about("Caveats, and the commands that mend them.")
