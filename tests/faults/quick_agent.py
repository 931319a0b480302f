"""The real agent with made-up measurements, so that it finishes many reruns between kills."""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

from kledger import Client
from kledger.store.keys import runner_key
from kledger_agent.agent import Agent
from kledger_domain.limits import Limits
from tests.claims import H100
from tests.runners import Script


class QuickAgent(Agent):
    def _measure(self, job, held):
        time.sleep(0.2)
        return Script(self._key, H100, self._device.uuid).result(job | {"held": held})


if __name__ == "__main__":
    url, token, state = sys.argv[1:]
    device = SimpleNamespace(hardware=H100, uuid=Path(state).name)
    client, folder = Client(url=url, token=token), Path(state)
    agent = QuickAgent(
        client, device, runner_key(folder), folder, Limits(), controls=folder, say=print
    )
    agent.serve()
