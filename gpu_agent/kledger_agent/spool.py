"""Finished results, kept on disk until the ledger has them."""

import json
from contextlib import suppress
from pathlib import Path

from kledger_agent.private_files import write_private
from kledger_domain.digests import Json


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, result: Json) -> Path:
        # The lease is the agent's own random text; the rerun's id came from the server.
        return self._folder / f"{result['lease']}.json"

    def keep(self, result: Json) -> None:
        write_private(self._path(result), json.dumps(result).encode())

    def waiting(self) -> list[Json]:
        found = []
        for path in sorted(self._folder.glob("*.json")):
            # Another agent of the same runner may have just delivered it.
            with suppress(OSError, ValueError):
                found.append(json.loads(path.read_bytes()))
        return found

    def drop(self, result: Json) -> None:
        self._path(result).unlink(missing_ok=True)

    def set_aside(self, result: Json) -> Path:
        """Keep a refused result for its owner, without sending it again."""
        aside = self._path(result).with_suffix(".refused")
        with suppress(OSError):
            self._path(result).replace(aside)
        return aside
