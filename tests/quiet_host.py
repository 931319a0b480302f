"""The `kledger` command on a host that reports no load, so that a verdict is firm on any machine.

Use it with modules that sleep, whose times load hardly changes. test_busy_host.py tests the rest.
"""

import sys

from kledger_agent.controls.record import ControlRecord
from kledger_agent.measuring.telemetry import HostLoad
from kledger_domain.verification.samples import Telemetry

QUIET_COMMAND = [sys.executable, "-P", __file__]


def report_no_load(patch=setattr):
    patch(HostLoad, "telemetry", lambda _: Telemetry())
    # With no load reported, a control that load had disturbed would count as failed.
    patch(ControlRecord, "current", lambda *_: [])


if __name__ == "__main__":
    from kledger.cli import main

    report_no_load()
    main()
