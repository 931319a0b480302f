"""Evaluations and their scores."""

import strawberry

from kledger.api.types.common import ShownFrom, about
from kledger.api.types.figures import Finding
from kledger.views.scores import comparison
from kledger.views.scores.view import ScoreView
from kledger_domain.evidence.levels import EvidenceLevel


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
    fast_curve: list[FastP] = about("fast_p at 27 values of p from 0.25 to 16, for a curve.")
    fast_with_own_kernel: FastP = about("fast_1, counting only kernels that ran their own code.")
    pass_at_k: list[PassAtK] = about("pass@k for k = 1 to 10, 20, 50, 100, up to the sample count.")
    speedup_count: int = about("The number of speed-ups in the three averages.")
    mean_speedup: float | None = about("The mean speed-up of the correct kernels that have one.")
    geometric_mean_speedup: float | None = about("The geometric mean of the same speed-ups.")
    median_speedup: float | None = about("The median speed-up of the correct kernels.")


@strawberry.type(description="An evaluation's result for one sample of one problem.")
class ScoredKernel:
    level: int = about("The level of the kernel's problem.")
    problem: int = about("The number of the kernel's problem.")
    run_id: strawberry.ID = about("The id of the kernel's run.")
    title: str = about("The title or name of the kernel's run.")
    problem_title: str | None = about("Its problem's name, or else the start of its description.")
    correct: bool = about("Whether the evaluation claims that it is correct.")
    outcome: str = about("Its run's status, or `failed_a_check` or `passed_without_timing`.")
    evidence_level: EvidenceLevel = about("How well its run is supported.")
    contradicted: bool = about("Whether reruns contradict its run.")
    speedup: float | None = about("The claimed, paired or baseline speed-up; null if unknown.")
    speedup_interval: list[float] | None = about("The 95% interval of a paired speed-up.")
    findings: list[Finding] = about("Its run's findings, and any EXCESSIVE_SPEEDUP here.")
    flags: list[Finding] = about("Its WEAK_PROBLEM, FAILED_CHECK and NO_SOURCE findings.")
    own_kernel: bool | None = about("Whether its own code did any work; null if never profiled.")
    checked: bool = about("Whether a rerun, on any hardware, passed it or found it wrong.")
    confirmed: bool = about("Whether reruns confirmed it, and it has no flag.")


@strawberry.type(description="One problem, with the results of one or more evaluations.")
class ProblemRow:
    level: int = about("The problem's level.")
    problem: int = about("The problem's number.")
    title: str | None = about("The title of each reference module; null if no result names one.")
    references_differ: bool = about("Whether results are known to be for different references.")
    results: list[ScoredKernel | None] = about("Each evaluation's result; null where it has none.")


@strawberry.type(description="A remark on a score.")
class Caveat:
    text: str = about("A sentence or, if there are `kernels`, what is true of them.")
    kernels: list[ScoredKernel] = about("The kernels that it is about.")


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
    missing_count: int = about("How many problems have no result, and so count as failures.")
    hardware: list[str] = about("The GPUs that the evaluation was measured on.")
    speedups_over: str = about("What the speed-ups are over: `PyTorch eager` or `torch.compile`.")
    terms: str = about("`speedupsOver`, and who timed that.")
    baseline: str | None = about("The host whose times of the references were used.")
    baselines: list[str] = about("The hosts with such times for the same problems and GPU.")
    without_baseline: int = about("How many correct kernels need a baseline and have none.")
    claimed: ScoreFigures = about("The scores if every result is taken as claimed.")
    unrefuted: ScoreFigures = about("As claimed, but for what was refuted. Comparisons use these.")
    unflagged: ScoreFigures = about("The scores without the flagged kernels.")
    confirmed: ScoreFigures = about("The scores counting only kernels that a rerun confirmed.")
    kernels: list[ScoredKernel] = about("The sample's correct kernels, by level and problem.")
    rows: list[ProblemRow] = about("Each problem with its result, correct or not.")
    flagged: list[ScoredKernel] = about("The correct kernels that are flagged.")
    not_checked: int = about("How many correct kernels no rerun has passed or found wrong.")
    not_general: int = about("How many kernels have NOT_GENERAL, with those that --strict failed.")
    no_own_kernel: int = about("How many correct kernels have NO_OWN_KERNEL.")
    not_profiled: int = about("How many correct kernels neither a rerun nor their run profiled.")
    left_out: list[LeftOut] = about("The contributors whose runs do not count.")
    notes: list[str] = about("Caveats on the score, and the commands that fix them.")
    caveats: list[Caveat] = about("The `notes`, each with the kernels that it is about.")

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


@strawberry.type(description="An evaluation's place in a comparison.")
class Contender:
    rank: int = about("Its rank, from 1. Evaluations with equal figures share one.")
    terms_group: int = about("A number that contenders share if their speed-ups compare.")
    score: Evaluation = about("Its score over the comparison's problems.")


@strawberry.type(description="The problems that the first of two evaluations won, lost and tied.")
class Contest:
    wins: int = about("How many problems the first won.")
    losses: int = about("How many problems the second won.")
    ties: int = about("How many problems neither won.")
    p_value: float = about(
        "By the exact two-sided sign test, with Holm's correction for all pairs."
    )
    significant: bool = about("Whether the difference is more than chance: `pValue` is below 0.05.")


@strawberry.type(description="Two evaluations, problem by problem.")
class EvaluationPair:
    first: str = about("The name of the one that ranks no lower.")
    second: str = about("The name of the other.")
    correctness: Contest = about(
        "Who alone is correct, on the problems in common. No result is a failure."
    )
    correctness_where_both_ran: Contest | None = about(
        "The same on the problems where both have a result; null if that changes nothing."
    )
    speed: Contest | None = about("Who is clearly faster; null unless timed on equal terms.")
    differences: list[str] = about(
        "The terms that their speed-ups differ in; empty if those are equal."
    )
    other_references: int = about("How many problems are left out, as their references differ.")
    unmatched: int = about(
        "How many more are left out: a result is missing, and most others differ."
    )
    summary: list[str] = about("What the contests show, in sentences.")


@strawberry.type(description="Evaluations on the same problems, by their `unrefuted` figures.")
class EvaluationComparison(ShownFrom[comparison.ComparisonView]):
    levels: list[int] = about("The levels that are compared.")
    problems: int = about("How many problems those have.")
    contenders: list[Contender] = about("The evaluations, best first.")
    equal_terms: bool = about("Whether all their speed-ups compare.")
    ranked_by_speed: bool = about("Whether fast_1 decides the ranks, and not correctness alone.")
    ranking: str = about("What decides the ranks, and why, in words.")
    baselines: list[str] = about("The hosts that have a baseline for any of them.")
    pairs: list[EvaluationPair] = about("Every two of the first 20 contenders.")
    rows: list[ProblemRow] = about("Each problem, with results in the order of `contenders`.")
    notes: list[str] = about("Caveats on the comparison. Each score has its own too.")


@strawberry.type(description="An evaluation that cannot be scored as a whole.")
class Unscored:
    name: str = about("The evaluation's name.")
    reason: str = about("Why, and what to do.")


@strawberry.type(description="Evaluations, ranked among those of the same problems.")
class Leaderboards(ShownFrom[comparison.Leaderboards]):
    boards: list[EvaluationComparison] = about(
        "One for each level or set of levels, largest first."
    )
    unscored: list[Unscored] = about("The evaluations that are on no board.")
    total_count: int = about("How many evaluations the ledger has.")
