"""`kledger evaluate`: check and time a folder of generated kernels, as one evaluation."""

import json
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from kledger.cli.check.measure import Precision
from kledger.cli.options import Common, Strict, with_common
from kledger.cli.output import tell
from kledger.cli.output_files import write_file
from kledger_domain.digests import Json


@with_common
def evaluate(
    common: Common,
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="Of level_L_problem_P_sample_S_kernel.py files."),
    ],
    problems: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A KernelBench checkout, or its folder of levels. Default: the one around FOLDER.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The evaluation to start or add to. Default: the folder's own.",
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(help="cpu or cuda:N. auto and cuda use every free GPU.")
    ] = "auto",
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Measure on this Ray cluster: HOST:PORT, or auto."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0.001, metavar="SECONDS", help="For one sample's own work, with its build."
        ),
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Give speed-ups over torch.compile, not over eager.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="Samples in progress: one on each device, the rest compiling. Default: by cores.",
        ),
    ] = None,
    precision: Annotated[
        Precision | None,
        typer.Option(help="Default: generation_config.yaml's, or else the inputs' own."),
    ] = None,
    eval_mode: Annotated[
        bool, typer.Option("--eval", help="Check and time in eval mode, not in training mode.")
    ] = False,
    strict: Strict = False,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write KernelBench's eval_results.json here."),
    ] = None,
    retry: Annotated[
        bool,
        typer.Option("--retry", help="Also redo samples that failed, or have an unverified time."),
    ] = False,
    approve: Annotated[bool, typer.Option("--approve", help="Let agents run these files.")] = False,
) -> None:
    """Check and time a model's kernels, record them and print their score. Repeat it to go on."""
    from kledger.cli.read.score import print_score
    from kledger.importers.entries import Options
    from kledger.workflows.checking.pools import open_pool
    from kledger.workflows.evaluation import Evaluator
    from kledger.workflows.evaluation_names import default_name
    from kledger.workflows.recording import Recorder
    from kledger.workflows.sample_folders import read_folder

    found = read_folder(
        folder,
        problems,
        precision and precision.value,
        eval_mode=eval_mode,
        strict=strict,
        compiled=compiled,
    )
    checked = Options(name=name).name_or(folder.resolve().name, "evaluation")
    if results and (results.is_dir() or not results.parent.is_dir()):
        raise typer.BadParameter("Name a file in a folder that exists.", param_hint="--results")
    for fault in found.faults:
        tell(fault, "red")
    with (
        common.session(device if ray is None else None) as session,
        closing(open_pool(session, device, ray, jobs)) as pool,
        common.connect(create=True) as client,
    ):
        recorder, ledger = Recorder(session, client, approve=approve), common.place()[0]
        own_name = default_name(client, ledger, folder, found.samples, session.progress)
        with nullcontext(checked) if name else own_name as name:
            evaluator = Evaluator(session, pool, recorder, name, timeout)
            try:
                evaluator.measure(evaluator.still_to_measure(found.samples, retry=retry))
            except KeyboardInterrupt:
                tell("Interrupted. What has ended is recorded; repeat the command to go on.")
                raise typer.Exit(130) from None
        if results:
            _write_results(results, evaluator.kernelbench_results())
        if evaluator.has_results():
            print_score(client, name, {"compile": compiled}, as_json=common.as_json)
    if found.faults or session.left_out:
        raise typer.Exit(1)


def _write_results(path: Path, levels: dict[int, Json]) -> None:
    """KernelBench's results file holds one level, so several get a folder each."""
    for level, entries in levels.items():
        target = path.parent / f"level{level}" / path.name if len(levels) > 1 else path
        target.parent.mkdir(exist_ok=True)
        write_file(str(target), [json.dumps(entries, indent=4).encode(), b"\n"])
        tell(f"Wrote level {level} to {target}.")
