"""CUDA-L1's release: a line for each KernelBench problem, with its code and speed-ups."""

import re
import shlex
from collections.abc import Iterator

from kledger.importers.entries import Entry, FileRefusal, Note, Options, Record, Run, Source
from kledger_domain.digests import Json
from kledger_domain.kernelbench.cuda_l1 import Release, ReleaseRow, release_bundle
from kledger_domain.kernelbench.timings import card_name
from kledger_domain.manifests.fields import parse

_CARDS_IN_FILE_NAMES = ("a100", "3090", "h100", "h20", "l40")


def is_release_row(value: Json) -> bool:
    """Whether a record is a row of the release."""
    return "task_id" in value and bool(value.keys() & {"ref_code", "custom_code", "score_default"})


def read_release_row(record: Record, source: Source, options: Options) -> Iterator[Entry]:
    """Yield the run in one row of CUDA-L1's release, and notes about its file."""
    card = card_name(options.card)
    if card is None:
        raise FileRefusal(
            "CUDA-L1's release does not say which GPU it was measured on. Add the GPU's name as "
            'nvidia-smi gives it, such as --card "NVIDIA H100 80GB HBM3".'
        )
    stem = source.stem
    if stem.lower() in _CARDS_IN_FILE_NAMES and stem.lower() not in re.split(r"\W+", card.lower()):
        if source.in_folder:
            raise FileRefusal(f"It is named for a GPU other than {card}. Import it by itself.")
        yield Note(f"{source.name} is named for another GPU, but is recorded on {card}.")
    name = options.name_or(stem and f"cuda-l1-{stem}", "evaluation")
    release = Release(name, card, options.observed_at or source.written_at)
    if not options.observed_at:
        yield Note(f"{source.name} states no date, so {source.how_dated}.")
    bundle = release_bundle(release, parse(ReleaseRow, record.value))
    yield Run(record.where, bundle, match_figures=True)
    yield Note(f"For its score: kledger score {shlex.quote(name)}")
