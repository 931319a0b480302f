"""Planning the jobs of sweeps: one for each point of each sweep's axes."""

import os
from collections.abc import Sequence
from pathlib import Path

from kledger.workflows.session import Session
from kledger_agent.measuring import SourceFile
from kledger_agent.measuring.job import Batch
from kledger_agent.measuring.sources.locating import locate
from kledger_agent.measuring.sources.sweeps import Narrowing, SweepPlanner, is_sweep
from kledger_domain.conditions import Conditions
from kledger_domain.errors import invalid
from kledger_domain.units import listed


class Sweeps:
    """The sweeps that were named, and the functions to check. Raises `Refusal` for other files."""

    def __init__(
        self,
        files: Sequence[SourceFile],
        candidates: Sequence[str],
        narrowing: Narrowing,
        included: Sequence[Path] = (),
    ) -> None:
        self._paths = [Path(file.path or "") for file in files if is_sweep(file.content)]
        if other := next((file.path for file in files if file.path not in self._paths), None):
            why = "so it cannot be measured with one" if self._paths else "which a function needs"
            form = "A sweep defines AXES, get_inputs(...) and reference(...), and no class Model."
            raise invalid(f"It is not a sweep, {why}. {form}", str(other))
        self._functions, self._narrowing = {text: locate(text) for text in candidates}, narrowing
        self._included = included

    def batches(self, session: Session, conditions: Conditions) -> list[Batch]:
        """Run each sweep once without timing it, and return the jobs of its points."""
        planner = SweepPlanner(session.host, session.new_folder, self._included)
        with session.progress.activity("Finding the points, and the files that each side needs"):
            batches = [
                batch
                for path in self._paths
                for batch in planner.batches(path, self._functions, self._narrowing, conditions)
            ]
        note_left_out(session, planner)
        return batches


def note_left_out(session: Session, planner: SweepPlanner) -> None:
    """Say which files were read, and kept out of the source packs."""
    if names := sorted(map(os.path.relpath, planner.left_out)):
        session.progress.note(
            "Left out of the source, as hidden, secret-looking, ignored or not tracked: "
            f"{listed(names, 20)}. "
            "If a rerun needs one and it holds no secret, name it with --include."
        )
