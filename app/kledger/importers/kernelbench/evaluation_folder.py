"""What lies beside an `eval_results.json`: the run's configuration and its kernels."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from kledger.importers.kernelbench.problem_folder import read_inside
from kledger.importers.text_window import TextWindow, checked_size
from kledger.importers.unpacking import text_of
from kledger.importers.yaml_records import load_yaml
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, invalid
from kledger_domain.kernelbench.definitions import PRECISIONS
from kledger_domain.limits import Limits

CONFIG_FILE = "generation_config.yaml"

_KERNEL = re.compile(r"level_([0-9]{1,4})_problem_([0-9]{1,6})_sample_([0-9]{1,9})_kernel\.py")


@dataclass(frozen=True)
class EvaluationFolder:
    config: Json = field(default_factory=dict)
    kernels: dict[tuple[int, ...], Path] = field(default_factory=dict)
    """By level, problem and sample."""

    @classmethod
    def read(cls, folder: Path, limits: Limits) -> "EvaluationFolder":
        files = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
        kernels = {
            tuple(map(int, numbers.groups())): path
            for name, path in files.items()
            if (numbers := _KERNEL.fullmatch(name))
        }
        return cls(_config(files[CONFIG_FILE], limits) if CONFIG_FILE in files else {}, kernels)

    @property
    def level(self) -> int | None:
        stated = self.config.get("level")
        if stated is None:
            levels = {level for level, _, _ in self.kernels}
            return levels.pop() if len(levels) == 1 else None
        if not re.fullmatch(r"[0-9]{1,4}", str(stated)):
            raise invalid("Expected a level's number, such as 1.", CONFIG_FILE, "level")
        return int(stated)

    @property
    def precision(self) -> str | None:
        stated = self.config.get("precision")
        if stated is None:
            return None
        if str(stated).lower() not in PRECISIONS:
            raise invalid(f"Expected one of {', '.join(PRECISIONS)}.", CONFIG_FILE, "precision")
        return str(stated).lower()

    @property
    def model(self) -> str | None:
        stated = self.config.get("model_name")
        return stated[:200] if isinstance(stated, str) and stated.isprintable() else None

    def asked_for(self, problem: int) -> bool:
        """Whether the configuration includes the problem; most runs take a whole level."""
        match self.config:
            case {"problem_ids": [_, *_] as numbers}:
                return problem in numbers
            case {"subset": [int() as first, int() as last]}:
                return first <= problem <= last
        return True

    def kernel(
        self, level: int, problem: int, sample: int, limits: Limits
    ) -> tuple[str, bytes] | None:
        """The file's name and content, with Unix line ends."""
        path = self.kernels.get((level, problem, sample))
        if path is None:
            return None
        content = read_inside(path, path.parent, limits.max_blob_bytes)
        return path.name.lower(), content.replace(b"\r\n", b"\n")


def _config(path: Path, limits: Limits) -> Json:
    try:
        with path.open("rb") as file:
            window = TextWindow(text_of(file, limits), limits)
            text = window.peek(limits.max_manifest_bytes + 1)
        if window.fault:
            raise window.fault
        limits.check("max_manifest_bytes", checked_size(text), "It has {} bytes or more")
        config = load_yaml(text, limits)
    except Refusal as refusal:
        raise refusal.under(CONFIG_FILE) from None
    if config is not None and not isinstance(config, dict):
        raise invalid("Expected settings such as level: 1.", CONFIG_FILE)
    return config or {}
