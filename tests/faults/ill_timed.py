"""The `kledger` command, sent SIGTERM just before or after one step.

python -m tests.faults.ill_timed after claimRerun agent --db ledger.db
"""

import os
import signal
import sys
import time

import uvicorn

from kledger import Client
from kledger.cli import main

WHEN, STEP = sys.argv.pop(1), sys.argv.pop(1)


def stop_if(when, step):
    if when == WHEN and STEP in step:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.5)


def watch(owner, name, step_of):
    call = getattr(owner, name)

    def watched(self, first, *rest):
        stop_if("before", step_of(first))
        answer = call(self, first, *rest)
        stop_if("after", step_of(first))
        return answer

    setattr(owner, name, watched)


watch(Client, "mutate", lambda document: document)
watch(uvicorn.Server, "run", lambda _: "uvicorn")
main()
