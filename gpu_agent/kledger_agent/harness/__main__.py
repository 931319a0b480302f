"""`python -P -m kledger_agent.harness FD`: import torch once, and fork a worker on each request."""

import faulthandler
import gc
import os
import pickle
import socket
import struct
import sys
from functools import cache
from typing import Any

from kledger_agent.harness.builds.delegating import delegate_builds
from kledger_agent.harness.failures import describe
from kledger_agent.harness.processes.forking import fork_on_request
from kledger_agent.protocol.shared_memory import SharedMemory
from kledger_agent.protocol.wire import Closed, json_frame, read_frame


def main() -> None:
    """Become a worker, and answer the parent's requests until it leaves."""
    channel, shared = fork_on_request(socket.socket(fileno=int(sys.argv[1])), _workers)
    faulthandler.enable()
    delegate_builds(channel)
    worker = None

    def receive(buffer: memoryview) -> int:
        """A request that comes with new shared memory is for a new worker, of the next pair."""
        nonlocal worker, shared
        count, attached, _, _ = channel.recvmsg_into([buffer], socket.CMSG_SPACE(4))
        for _, _, descriptor in attached:
            os.close(shared)
            worker, (shared,) = None, struct.unpack("i", descriptor)
        return count

    while True:
        try:
            role, nonce, request = pickle.loads(read_frame(receive))
        except Closed:
            return
        try:
            worker = worker or _workers()[role](SharedMemory(shared))
            reply = [nonce, None, request(worker)]
        except BaseException as error:
            reply = [nonce, describe(error), None]
        channel.sendall(json_frame(reply))


@cache
def _workers() -> dict[str, Any]:
    """The worker's class for each role. Imported late, so that a missing torch can be reported."""
    # A quarter of torch's import goes on collections that find nothing.
    gc.disable()
    from kledger_agent.harness.candidate import CandidateWorker
    from kledger_agent.harness.reference import ReferenceWorker

    gc.freeze()
    gc.enable()
    return {"reference": ReferenceWorker, "candidate": CandidateWorker}


if __name__ == "__main__":
    main()
