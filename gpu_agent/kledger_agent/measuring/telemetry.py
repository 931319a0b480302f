"""A device's readings, taken by the parent.

Newer drivers list only the processes of the asker's PID namespace, so a child in bubblewrap would
always find itself alone on the card.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from kledger_agent.harness.nvml import Monitor
from kledger_agent.measuring.probing import Probe
from kledger_domain.digests import Json

Gauge = Callable[[], Json]


@contextmanager
def gauge_of(device: Probe) -> Iterator[Gauge]:
    """A function that gives one reading, without the figures that the device does not offer."""
    if not device.is_cuda:
        yield lambda: {"load": round(os.getloadavg()[0], 2)}
        return
    with closing(Monitor(device.uuid)) as monitor:
        yield lambda: {
            name: value for name, value in monitor.reading().items() if value is not None
        }
