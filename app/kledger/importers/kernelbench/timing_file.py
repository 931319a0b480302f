"""A KernelBench baseline timing file: `{"level1": {"19_ReLU.py": {mean, std, ...}}}`."""

import re
from collections.abc import Iterator

from kledger.importers.entries import (
    EAGER_MODE,
    MODE,
    Entry,
    Note,
    Progress,
    Rejected,
    Run,
    Skipped,
    Source,
)
from kledger.importers.kernelbench.checkout import Origin, Origins, module_artifact
from kledger.importers.kernelbench.tables import LEVEL, as_object
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.timings import (
    PUBLISHED_HOSTS,
    PUBLISHED_SOURCE,
    Baseline,
    RuntimeStats,
    card_name,
    timing_bundle,
)
from kledger_domain.manifests.fields import parse
from kledger_domain.provenance import slugify
from kledger_domain.units import counted

# A browser or file manager may add " (1)" or " copy" before the extension.
TIMING_FILE_NAME = re.compile(rf"baseline_time_torch(?:_compile_({MODE}))?(?:[. ]|$)")


def read_timings(
    document: Json, source: Source, origins: Origins, progress: Progress
) -> Iterator[Entry]:
    """Yield a run for each entry of a timing file, or the reason that it gives none."""
    origin = origins.of(source, "timing host")
    baseline = _baseline(origin.name, origins.options.mode, source)
    publisher = _publisher(origin)
    yield from origin.notes
    rows: list[tuple[int, str, object]] = []
    for key, entries in document.items():
        where, level = f"{source.name}: {key}", LEVEL.fullmatch(key)
        if level is None or entries is None:
            yield Skipped(where, "Not a level with results.")
            continue
        try:
            rows += [(int(level[1]), *row) for row in as_object(entries, leaf=False).items()]
        except Refusal as refusal:
            yield Rejected(where, str(refusal))
    if not rows:
        raise invalid("The timing file is empty: its levels hold no entry.")
    unknown = 0
    for done, (number, name, entry) in enumerate(rows, 1):
        progress(source.name, done / len(rows))
        where = f"{source.name}: level{number}/{name}"
        if entry is None:
            yield Skipped(where, "The entry is null: KernelBench could not time this problem.")
        elif name not in origin.problems.names(number):
            unknown += 1
            yield Skipped(where, f"No module of this name in {origin.problems.path}/level{number}.")
        else:
            try:
                bundle = _bundle(as_object(entry), number, name, baseline, origin, publisher)
                yield Run(
                    where, origin.with_timer(bundle), match_figures=True, timing_file=source.name
                )
            except Refusal as refusal:
                yield Rejected(where, str(refusal))
    if unknown:
        yield Note(
            f"{source.name} names {counted(unknown, 'problem')} that {origin.problems.path} lacks. "
            "If it was measured on another version of KernelBench, the others may differ too."
        )


def _baseline(host: str, stated_mode: str | None, source: Source) -> Baseline:
    named = TIMING_FILE_NAME.search(source.path.name.lower()) if source.path else None
    mode = stated_mode or (named and (named[1] or EAGER_MODE))
    if not mode:
        raise invalid(
            "Only a name such as baseline_time_torch.json tells whether these timings are eager or "
            "compiled. Add --mode eager, --mode inductor or, say, --mode inductor_max-autotune."
        )
    if mode == EAGER_MODE:
        return Baseline(host)
    backend, _, option = mode.partition("_")
    return Baseline(host, backend, option or "default")


def _publisher(origin: Origin) -> Json:
    """The source to credit. KernelBench's name and licence go only on timings that it published."""
    if origin.name in PUBLISHED_HOSTS and not origin.local:
        return PUBLISHED_SOURCE
    slug = slugify(f"kernelbench-timings-{origin.name}")
    return {"slug": slug, "name": f"KernelBench timings from {origin.name}"}


def _bundle(
    entry: Json, level: int, name: str, baseline: Baseline, origin: Origin, publisher: Json
) -> Json:
    figures = parse(RuntimeStats, entry)
    device = card_name(figures.hardware)
    if device is None:
        raise invalid('Expected the name of the GPU, such as "NVIDIA H100 PCIe".', "hardware")
    module = origin.problems.module(level, name)
    bundle = timing_bundle(baseline, origin.problem(module), figures, device, origin.observed_at)
    findings = origin.findings(module)
    provenance = {"source": publisher} | ({"findings": findings} if findings else {})
    return bundle | {"artifacts": [module_artifact(module)], "provenance": provenance}
