"""The agent's side of the API: its mutations, its subscription, and retries during an outage."""

import math
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Protocol, TypeVar

from kledger_domain.api_calls import mutation
from kledger_domain.digests import Json
from kledger_domain.errors import Refusal, Unavailable

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5


class Connection(Protocol):
    """The part of `kledger.Client` that the agent uses."""

    def query(self, document: str, variables: Json | None = None) -> Json:
        """Run a GraphQL query and return its data."""

    def mutate(self, document: str, variables: Json | None = None) -> Json:
        """Run a mutation and return its payload. A user error raises `Refusal`."""

    def subscribe(self, document: str, variables: Json | None = None) -> Generator[Json]:
        """Yield the data of each message of a subscription."""


_ENDED = "rerun { state verdict reasons }"

REGISTER_KEY = mutation("registerRunnerKey", "principal { name }", publicKey="String!")
CLAIM = mutation("claimRerun", "leaseSeconds job { bundle rerun { id ledger plan { document } } }")
HEARTBEAT = mutation("heartbeat")
COMPLETE = mutation("completeRerun", _ENDED)
FAIL = mutation("failRerun", _ENDED, "GiveUpRerunInput")
RELEASE = mutation("releaseRerun", input_type="GiveUpRerunInput")


def _backoff() -> Iterator[float]:
    """Seconds between retries: doubling, with jitter so that agents do not all retry at once."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def retry(
    call: Callable[[], T],
    say: Callable[[str], None],
    stopping: threading.Event,
    patience: float = math.inf,
) -> T:
    """Retry a call until the ledger answers it, for at most `patience` seconds.

    The call must be safe to repeat, as all of the agent's calls are.
    """
    waits, reported, end = _backoff(), False, time.monotonic() + patience
    while True:
        try:
            return call()
        except Unavailable as error:
            if time.monotonic() > end:
                problem = f"{error.problem} Gave up after {patience:g} s."
                raise Unavailable(error.where, problem) from None
            if not reported:
                how_long = "until it answers" if patience == math.inf else f"for {patience:g} s"
                say(f"{error} Trying again {how_long}.")
                reported = True
            if stopping.wait(next(waits)):
                raise


def rerun_events(connection: Connection, selection: str, run: str | None = None) -> Generator[Json]:
    """Subscribe to the rerun events, of one run or of all, that happen after this call."""
    document = f"""subscription($after: Long, $run: String) {{
      rerunEvents(after: $after, run: $run) {{ {selection} }}
    }}"""
    after = connection.query("{ position }")["position"]
    return connection.subscribe(document, {"after": after, "run": run})


class Listener:
    """A thread that subscribes to rerun events, and ends `wait` if the queue may have changed."""

    def __init__(self, connection: Connection) -> None:
        self._changed = threading.Event()
        self._connection = connection
        self._stopping = threading.Event()
        threading.Thread(target=self._listen, name="listener", daemon=True).start()

    def wait(self, seconds: float) -> None:
        """Block until the queue may have changed, for `seconds` at most."""
        self._changed.wait(seconds)
        self._changed.clear()

    def close(self) -> None:
        """End any `wait` at once. The listening thread itself ends at the next event."""
        self._stopping.set()
        self._changed.set()

    def _listen(self) -> None:
        waits = _backoff()
        while not self._stopping.is_set():
            # The caller's next request gets the same error, and reports it.
            with suppress(Unavailable, Refusal):
                events = rerun_events(self._connection, "position")
                # The queue may have changed before the subscription began.
                self._changed.set()
                for _ in events:
                    if self._stopping.is_set():
                        return
                    self._changed.set()
                    waits = _backoff()
            self._stopping.wait(next(waits))
