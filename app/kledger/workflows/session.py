"""The device, the sandbox and the scratch folder that every way of measuring sets up alike."""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

from kledger.settings import read_settings
from kledger.store.engines import url_of
from kledger.store.keys import state_home
from kledger.workflows import DEFAULT_DB
from kledger.workflows.progress import SILENT, Progress
from kledger_agent.device_locks import take_device, take_other_gpus
from kledger_agent.measuring import MeasuringSettings
from kledger_agent.measuring.job import Host
from kledger_agent.measuring.processes.forks import close_fork_servers
from kledger_agent.measuring.processes.scratch import scratch_folder


class Session:
    """Holds a device until it is closed. With None for the device, other machines measure.

    Measured code cannot read the signing keys, the default ledger, the one that KLEDGER_DB names,
    or the `hidden` paths. Only `own_code`, the user's own, runs where nothing can confine it.
    Raises `Refusal` if the device cannot be used.
    """

    _open = 0
    _counting = threading.Lock()

    def __init__(
        self,
        device: str | None = "auto",
        *,
        hidden: Iterable[os.PathLike[str]] = (),
        progress: Progress = SILENT,
        own_code: bool = False,
    ) -> None:
        self.progress = progress
        self.left_out = 0
        """How many results could not be measured or recorded."""
        ledgers = ledger_files(DEFAULT_DB, os.environ.get("KLEDGER_DB"))
        keys = filter(None, (state_home(), read_settings().signing_key))
        self.hidden, cancel = [*keys, *ledgers, *map(Path, hidden)], threading.Event()
        self._may_spread = device in ("auto", "cuda")
        self._other_hosts: list[Host] = []
        with ExitStack() as held:
            self._locks = held.enter_context(ExitStack())
            if device is not None:
                taken = take_device(device, self._locks)
                self.host = Host(taken, self.hidden, cancel, own_code=own_code)
            self._scratch = held.enter_context(scratch_folder())
            self._count(+1)
            held.callback(self._count, -1)
            held.callback(cancel.set)
            self._held = held.pop_all()

    def every_host(self) -> list[Host]:
        """Also hold every other free GPU from now on, unless one was named. Returns them all."""
        if self._may_spread and self.host.device.is_cuda:
            others = take_other_gpus(self.host.device, self._locks)
            self._other_hosts = [replace(self.host, device=one) for one in others]
        self._may_spread = False
        return [self.host, *self._other_hosts]

    @contextmanager
    def part(self, progress: Progress, *, own_code: bool) -> Iterator[Self]:
        """This session for one piece of work, with its own notes, scratch folder and settings."""
        part = copy(self)
        part.host = replace(self.host, own_code=own_code, settings=MeasuringSettings.read())
        with scratch_folder() as part._scratch:
            part.progress = progress
            yield part

    def new_folder(self) -> Path:
        """Make an empty folder that lasts as long as the session."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def leave_out(self, why: str) -> None:
        """Report a result that will be missing. The rest of the work goes on."""
        self.progress.note(why)
        self.left_out += 1

    def close(self) -> None:
        """End the jobs in progress, and release the devices."""
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def _count(change: int) -> None:
        """Sessions share the processes that keep torch imported, so the last one ends them."""
        with Session._counting:
            Session._open += change
            if not Session._open:
                close_fork_servers()


def ledger_files(*databases: str | None) -> list[Path]:
    """The files of those databases that are SQLite's. Each is given as a path or a URL."""
    addresses = map(url_of, filter(None, databases))
    return [Path(str(url.database)) for url in addresses if url.drivername == "sqlite"]
