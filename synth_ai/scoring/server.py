"""Starting and stopping the service: its database, token, socket and HTTP server."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from synth_ai.defaults import TRACE_DB
from synth_ai.errors import Busy, ConfigError, StoreError
from synth_ai.runtime.children import allow_open_files
from synth_ai.runtime.http_server import serving
from synth_ai.scoring.access import (
    CONTROL_HEADER,
    TOKEN_FILE_NAME,
    load_control_token,
)
from synth_ai.scoring.ledger import Ledger
from synth_ai.scoring.routes import Routes
from synth_ai.scoring.settings import ServiceSettings, real_path
from synth_ai.store.database import Database, open_database
from synth_ai.tomlfiles import trace_db_location

# For replies to be sent. Evaluators are not waited for.
_SHUTDOWN_SECONDS = 10
_BACKLOG = 2048
# Each waiting submission holds a connection.
_OPEN_FILES = 8192

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoringServer:
    """A running service. Agents get `url`; the token and the headers are for the driver alone."""

    url: str
    control_token: str = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {CONTROL_HEADER: self.control_token}


async def serve_until_signal(settings: ServiceSettings) -> signal.Signals:
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    async with running_service(settings):
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
        return await received.get()


@contextlib.asynccontextmanager
async def running_service(settings: ServiceSettings) -> AsyncIterator[ScoringServer]:
    allow_open_files(_OPEN_FILES)
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_bound(settings.host, settings.port))
        location = trace_db_location(settings.trace_db)
        database = await stack.enter_async_context(open_database(location))
        try:
            await stack.enter_async_context(database.exclusive("scoring"))
        except Busy:
            raise StoreError(
                f"Another scoring service is using {database.name}. "
                "Stop it, or give this one a --trace-db of its own."
            ) from None
        token_file = _token_file(settings, database)
        control_token = load_control_token(token_file)

        ledger = Ledger(database)
        await ledger.load()
        routes = Routes(ledger, settings, control_token)
        if settings.data_dir is not None:
            with ledger.uncharged():
                await routes.registrar.register_folder(settings.data_dir)
        # Another service that started at the same moment may have bound the port too.
        with _blaming_the_address(settings.host, settings.port):
            listener.listen(_BACKLOG)
        await stack.enter_async_context(_answering(routes, listener))
        # Entered last, so that the clocks end when the port closes, however long the stop takes.
        await stack.enter_async_context(_saving_clocks(ledger))

        host, port = listener.getsockname()[:2]
        log.info("Scoring service listening at %s", _url(host, port))
        log.info("Database: %s\nControl token: in %s", database.name, token_file)
        if settings.trust_loopback:
            log.warning("--trust-loopback: whatever can connect from this machine is the operator.")
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield ScoringServer(_url(reachable, port), control_token)


@contextlib.asynccontextmanager
async def _answering(routes: Routes, listener: socket.socket) -> AsyncIterator[None]:
    async with serving(
        routes.app(),
        listener,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # An agent's token is in the query.
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    ):
        try:
            yield
        finally:
            routes.evaluations.close()


@contextlib.asynccontextmanager
async def _saving_clocks(ledger: Ledger) -> AsyncIterator[None]:
    stop = asyncio.Event()
    saving = asyncio.create_task(ledger.keep_saving_clocks(stop))
    try:
        yield
    finally:
        stop.set()
        await saving


@contextlib.contextmanager
def _bound(host: str, port: int) -> Iterator[socket.socket]:
    with contextlib.ExitStack() as stack:
        with _blaming_the_address(host, port):
            # IPv4 first, as for `localhost`. With the protocol named, asyncio sets TCP_NODELAY.
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, kind, protocol, _, address = min(found, key=lambda each: each[0])
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


@contextlib.contextmanager
def _blaming_the_address(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"Cannot listen on {host}, port {port}: {cause}.") from None


def _token_file(settings: ServiceSettings, database: Database) -> Path:
    if settings.control_token_file is not None:
        return real_path(settings.control_token_file)
    return (database.path or Path(TRACE_DB).absolute()).with_name(TOKEN_FILE_NAME)


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
