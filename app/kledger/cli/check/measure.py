"""`kledger measure`: its options, and which of them go together."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kledger.cli.check import history
from kledger.cli.options import Common, Device, Strict, with_common
from kledger.cli.output import TERMINAL, tell
from kledger.workflows import DEFAULT_BUDGET
from kledger_domain.conditions import Conditions, Pass
from kledger_domain.verification.kinds.module import EAGER, compile_interface


class Precision(StrEnum):
    """The dtypes to which `--precision` can cast weights and inputs."""

    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"


class Tf32Choice(StrEnum):
    """Where `--tf32` allows TF32: in cuDNN, in matrix products, in both or in neither."""

    CUDNN = "cudnn"
    MATMUL = "matmul"
    ON = "on"
    OFF = "off"


class CompileMode(StrEnum):
    """The modes of `torch.compile` that `--compile-mode` takes."""

    DEFAULT = "default"
    REDUCE_OVERHEAD = "reduce-overhead"
    MAX_AUTOTUNE = "max-autotune"
    MAX_AUTOTUNE_NO_CUDAGRAPHS = "max-autotune-no-cudagraphs"


def _of_gate(name: str, metavar: str | None, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Gate")


@with_common
def measure(
    common: Common,
    modules: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PROBLEM...",
            help="Modules in KernelBench's form, folders of them, sweeps of a function, or a "
            "dataset's folder.",
        ),
    ] = None,
    candidates: Annotated[
        list[str] | None,
        typer.Option(
            "--candidate",
            metavar="KERNEL.py",
            help="Check this file's ModelNew, or Model, and give its speed-up. For a sweep, write "
            "FILE.py:FUNCTION or package.module:FUNCTION; for a dataset, that or a solution's "
            "name or file. May be repeated.",
        ),
    ] = None,
    axes: Annotated[
        list[str] | None,
        typer.Option(
            "--axis", metavar="NAME=A,B", help="Measure only these values. May be repeated."
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Measure a claim's approved files as its rerun would."),
    ] = None,
    device: Device = "auto",
    compiled: Annotated[
        bool, typer.Option("--compile", help="Run the reference through torch.compile.")
    ] = False,
    compile_mode: Annotated[
        CompileMode | None, typer.Option(help="Inductor's mode. Implies --compile.")
    ] = None,
    precision: Annotated[
        Precision | None,
        typer.Option(help="Cast weights and floating-point inputs. Default: the inputs' own."),
    ] = None,
    tf32: Annotated[
        Tf32Choice, typer.Option(help="Where TF32 is allowed. cudnn is PyTorch's default.")
    ] = Tf32Choice.CUDNN,
    eval_mode: Annotated[
        bool, typer.Option("--eval", help="Check and time in eval mode, not in training mode.")
    ] = False,
    passes: Annotated[
        Pass | None,
        typer.Option(
            "--pass",
            help="What to time. backward and full, which is both passes, also check gradients. "
            "Default: full for a function whose inputs require gradients, and otherwise forward.",
        ),
    ] = None,
    strict: Strict = False,
    sanitize: Annotated[
        bool,
        typer.Option(
            "--sanitize",
            help="On a GPU, also run one call of the candidate under compute-sanitizer's memcheck "
            "and racecheck.",
        ),
    ] = False,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**32 - 1, help="Check with this seed, to repeat a failure."),
    ] = None,
    processes: Annotated[
        int, typer.Option(min=1, max=100, help="Fresh processes. The interval comes from them.")
    ] = 3,
    submit: Annotated[
        bool, typer.Option("--submit", help="Record the results, failures too.")
    ] = False,
    approve: Annotated[
        bool, typer.Option("--approve", help="With --submit: let agents run these files.")
    ] = False,
    included: Annotated[
        list[Path] | None,
        typer.Option(
            "--include",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="Put this hidden, ignored or untracked file into the published source of a "
            "function that reads it. May be repeated.",
        ),
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a sweep's or a gate's table as Markdown.")
    ] = False,
    against: Annotated[
        str | None,
        _of_gate("--against", "REV", "Time the candidate against itself at this commit."),
    ] = None,
    fail_if_slower: Annotated[
        str | None,
        _of_gate(
            "--fail-if-slower",
            "5%",
            "Exit 1 if a point is slower by more, or probably is, or is not compared.",
        ),
    ] = None,
    fail_if_larger: Annotated[
        str | None,
        _of_gate(
            "--fail-if-larger",
            "5%",
            "Exit 1 if a point's peak memory is larger by more, or is not compared.",
        ),
    ] = None,
    fail_if_undecided: Annotated[
        bool, _of_gate("--fail-if-undecided", None, "Exit 1 if a point is left undecided.")
    ] = False,
    budget: Annotated[
        float | None,
        _of_gate(
            "--budget",
            "SECONDS",
            f"The sampling for one point, unless it looks slower. Default: {DEFAULT_BUDGET}.",
        ),
    ] = None,
    commits: history.Commits = None,
    bisect: history.Bisect = False,
) -> None:
    """Time modules or functions here, or check kernels against them. Exits 1 if any fails."""
    from kledger.cli.check.gate_report import print_gate
    from kledger.cli.check.measure_tables import Form, print_measured
    from kledger.cli.read.compare import share_in
    from kledger.workflows.check import plan_files, plan_stored_run, with_options
    from kledger.workflows.datasets import is_dataset
    from kledger.workflows.gate import GateOptions, run_gate
    from kledger.workflows.recording import Recorder

    if approve and not submit:
        raise typer.BadParameter("--approve applies to what is submitted. Add --submit.")
    if bool(modules) == bool(run):
        raise typer.BadParameter("Name problem files, or else a claim with --run.")
    if markdown and common.as_json:
        raise typer.BadParameter("Give one of --markdown and --json.")
    if bisect and fail_if_larger is not None:
        raise typer.BadParameter(
            "It searches by time. Leave out --fail-if-larger.", param_hint="--bisect"
        )
    against = history.gate_revisions(commits, against, candidates, bisect=bisect, submit=submit)
    gate = None
    if against is not None:
        if len(candidates or ()) != 1:
            raise typer.BadParameter("It takes one --candidate.", param_hint="--against")
        if budget is not None and not 0 < budget < math.inf:
            raise typer.BadParameter("Give a number of seconds above 0.", param_hint="--budget")
        slower, larger = (m if m is None else share_in(m) for m in (fail_if_slower, fail_if_larger))
        gate = GateOptions(against, slower, fail_if_undecided, budget or DEFAULT_BUDGET, larger)
    elif fail_if_undecided or (fail_if_slower, fail_if_larger, budget) != (None, None, None):
        raise typer.BadParameter("A gate compares two versions. Add --against REV.")
    conditions = Conditions(
        precision=precision and precision.value,
        eval_mode=eval_mode,
        tf32_matmul=tf32 in ("matmul", "on"),
        tf32_cudnn=tf32 in ("cudnn", "on"),
        passes=passes,
    )
    interface = EAGER
    if compiled or compile_mode:
        interface = compile_interface("inductor", (compile_mode or CompileMode.DEFAULT).value)
    if run:
        if candidates or axes or included or conditions != Conditions() or interface != EAGER:
            message = "The claim says what runs, and how. Leave out the options that say so."
            raise typer.BadParameter(message, param_hint="--run")
        with common.connect(required=True) as client:
            plan = plan_stored_run(client, run)
    else:
        named = modules or (), candidates or (), _narrowing_in(axes or ())
        plan = plan_files(*named, conditions, interface, TERMINAL, included or ())
    form: Form = "json" if common.as_json else "markdown" if markdown else "text"
    own_code = not run and not any(map(is_dataset, modules or ()))
    with common.session(device, own_code=own_code) as session, ExitStack() as stack:
        recorder, found = None, session.host.device
        if submit:
            client = stack.enter_context(common.connect(create=True))
            recorder = Recorder(session, client, approve=approve)
        fell_back = ", as there is no CUDA device" if device == "auto" and not found.is_cuda else ""
        tell(f"Measuring on {found.name} ({found.device}){fell_back}.")
        batches = with_options(plan, session, processes, seed, strict=strict, sanitize=sanitize)
        if commits is not None:
            history.run(session, batches, commits, included or (), gate, recorder, form)
            return
        if recorder:
            recorder.announce(batches)
        if gate:
            result = run_gate(session, batches, gate, recorder)
            print_gate(result, form, found.name)
        passed = result.passed if gate else print_measured(session, batches, recorder, form, run)
    if not passed or session.left_out:
        raise typer.Exit(1)


def _narrowing_in(options: Sequence[str]) -> dict[str, list[str]]:
    """The values that `--axis` options keep, by axis."""
    found: dict[str, list[str]] = {}
    for option in options:
        name, _, values = option.partition("=")
        if not (name.strip() and values.strip()):
            message = f"Write an axis and its values, such as rows=1,128, not {option!r}."
            raise typer.BadParameter(message, param_hint="--axis")
        found.setdefault(name.strip().lower(), []).extend(values.split(","))
    return found
