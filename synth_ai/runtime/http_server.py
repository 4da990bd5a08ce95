"""Running an app under uvicorn."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from synth_ai.errors import AppError, ConfigError
from synth_ai.runtime.children import allow_open_files

_OPEN_FILES = 10_240  # The most that macOS grants.

_SETTINGS: dict[str, Any] = {
    "backlog": 4096,
    # Longer than clients keep an idle connection, so that none is closed as it is reused.
    "timeout_keep_alive": 75,
    # A rollout that hangs must not keep Ctrl-C waiting.
    "timeout_graceful_shutdown": 5,
}


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, in a process that may hold thousands of connections."""
    allow_open_files(_OPEN_FILES)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_SETTINGS["backlog"])
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} is in use. Stop the program that holds it, or choose another port."
            ) from None
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # asyncio sets this only on sockets of its own making. Without it a reply can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: ASGIApp, listener: socket.socket, **settings: Any) -> None:
    """Block until the process is told to stop. The settings are uvicorn's."""
    server = uvicorn.Server(_config(app, settings))
    with listener, suppress(SystemExit):
        server.run(sockets=[listener])
    if not server.started:
        raise AppError("A startup hook of the app failed. Its traceback is above.")


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket, **settings: Any) -> AsyncIterator[None]:
    """Serve on the running loop for the length of the block. Signals stay the caller's."""
    server = _ServerWithoutSignals(_config(app, settings))
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        while not server.started and not task.done():
            await asyncio.sleep(0.01)
        server.should_exit = True
        await task


def serve_with_reload(factory: str, listener: socket.socket, folder: Path) -> None:
    """Serve what `module:function` makes, in a child that restarts when a `.py` file changes."""
    host, port = listener.getsockname()[:2]
    listener.close()
    uvicorn.run(
        factory,
        factory=True,
        host=host,
        port=port,
        reload=True,
        reload_dirs=[str(folder)],
        **_SETTINGS,
    )


def _config(app: ASGIApp, settings: dict[str, Any]) -> uvicorn.Config:
    return uvicorn.Config(app, **{"lifespan": "on", **_SETTINGS, **settings})


class _ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
