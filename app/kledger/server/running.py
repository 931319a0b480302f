"""Running the app under uvicorn: in this process, in several, or on a thread."""

import errno
import gc
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from kledger import tasks
from kledger.api.origins import AllowedOrigins
from kledger.ledger import Ledger
from kledger.server.app import App
from kledger.server.connections import protocols
from kledger.server.hosts import AllowedHosts
from kledger.server.logs import logger, start_logging
from kledger.server.metrics import SHARED_FOLDER
from kledger.server.upgrading import TaskLog, answer_upgrading
from kledger.settings import Settings, read_settings
from kledger_domain.errors import Unavailable

_WORKER_OPTIONS = "KLEDGER_WORKER_OPTIONS"


def listen(host: str, port: int) -> socket.socket:
    """Open a listening socket; port 0 is any free one. Raises `Unavailable`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, UnicodeError, TypeError) as error:
        busy = getattr(error, "errno", None) == errno.EADDRINUSE
        problem = (
            "The port is in use. Stop what is on it, or choose another --port."
            if busy
            else f"Cannot listen there ({error}). Check --host and --port."
        )
        raise Unavailable(f"{host}:{port}", problem) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the http:// URL of a listening socket."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _config(app: Any, settings: Settings, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        **protocols(settings),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="on",
        timeout_graceful_shutdown=3,
        # On a busy host a worker needs over the default 5 s to start, and is killed at every try.
        timeout_worker_healthcheck=60,
        ws_max_size=settings.max_request_bytes,
        ws_per_message_deflate=False,
        **options,
    )


def serve(
    db: str,
    host: str,
    port: int,
    *,
    workers: int,
    private: bool,
    allow_origins: Sequence[str] = (),
    allow_hosts: Sequence[str] = (),
) -> None:
    """Serve a ledger with `workers` processes, until SIGINT or SIGTERM."""
    settings, origins = read_settings(), AllowedOrigins(allow_origins)
    hosts = AllowedHosts(allow_hosts, settings.public_url, host)
    start_logging()
    tasks.show_with(TaskLog())
    with (
        listen(host, port) as listener,
        closing(Ledger.open(db, settings, upgrading=_upgrading(listener, settings))) as ledger,
    ):
        fields = {"url": address_of(listener), "db": ledger.database.name, "private": private}
        if workers > 1:
            with tempfile.TemporaryDirectory(prefix="kledger-metrics-") as folder:
                os.environ[SHARED_FOLDER] = folder
                os.environ[_WORKER_OPTIONS] = json.dumps(
                    [db, private, [*origins.values], [*hosts.names]]
                )
                config = _config(f"{__name__}:worker_app", settings, factory=True, workers=workers)
                supervisor = Multiprocess(config, sockets=[listener])
                logger.info("serving", extra=fields)
                supervisor.run()
            return
        server = uvicorn.Server(
            _config(_tuned(App(ledger, private=private, origins=origins, hosts=hosts)), settings)
        )
        # Handle a signal that arrives before uvicorn's handlers are set, and the one that uvicorn
        # raises again after stopping, so that a requested stop exits with status 0.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        logger.info("serving", extra=fields)
        server.run([listener])


@contextmanager
def _upgrading(listener: socket.socket, settings: Settings) -> Iterator[None]:
    """Answer that the ledger is being upgraded, for as long as the block lasts."""
    _tune_collector()
    config = _config(answer_upgrading, settings)
    config.lifespan = "off"
    logger.info("upgrading", extra={"url": address_of(listener)})
    # Uvicorn closes the socket that it is given.
    with listener.dup() as lent, _on_a_thread(config, lent):
        yield


def _tune_collector() -> None:
    # Objects from start-up are never freed, so the collector need not scan them again.
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)


def _tuned(app: App) -> App:
    """Set up the interpreter for a process that only serves."""
    # A short read or a write releases the GIL at each SQL statement. Beside a long read, it would
    # wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    _tune_collector()
    return app


def worker_app() -> App:
    """Build the app in a worker process, which stops when its parent is gone."""

    def exit_with(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=exit_with, args=[os.getppid()], daemon=True).start()
    start_logging()
    tasks.show_with(TaskLog())
    db, private, origins, hosts = json.loads(os.environ[_WORKER_OPTIONS])
    ledger = Ledger.open(db, read_settings())
    return _tuned(
        App(ledger, private=private, origins=AllowedOrigins(origins), hosts=AllowedHosts(hosts))
    )


@contextmanager
def serving(ledger: Ledger, listener: socket.socket, *, private: bool = False) -> Iterator[None]:
    """Serve a ledger on a thread, for as long as the block lasts."""
    with _on_a_thread(_config(App(ledger, private=private), ledger.settings), listener):
        yield


@contextmanager
def _on_a_thread(config: uvicorn.Config, listener: socket.socket) -> Iterator[None]:
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], name="server", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        with suppress(KeyboardInterrupt):
            thread.join(5)
