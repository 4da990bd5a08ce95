"""What `synth-ai view` does: check the store, listen, say where, and open the browser."""

import asyncio
import gc
import ipaddress
import logging
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from synth_ai.errors import ConfigError
from synth_ai.runtime.http_server import listen, serve, url_of
from synth_ai.store.database import open_database
from synth_ai.store.location import parse_location
from synth_ai.web.viewer.access import Access
from synth_ai.web.viewer.app import create_app
from synth_ai.web.viewer.visit import compile_templates

log = logging.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # A page of a large run makes many, and few in a cycle.


def serve_viewer(
    location: str,
    host: str,
    ports: Sequence[int],
    *,
    opens_browser: bool,
    labels_by: str | None = None,
) -> None:
    """On the first of the ports that is free, until the process is told to stop."""
    if parse_location(location) is None:
        raise ConfigError(
            f"With --trace-db {location} nothing is kept, so there is nothing to view."
        )
    name = asyncio.run(_checked_name(location))
    with _first_free(host, ports) as listener:
        address, port = listener.getsockname()[:2]
        access = Access.for_binding(host, address)
        is_anywhere = ipaddress.ip_address(address).is_unspecified
        url = f"http://{socket.gethostname()}:{port}" if is_anywhere else url_of(listener)
        url += f"/?token={access.token}" if access.token else "/"
        log.info("Showing %s at this address. Stop with Ctrl-C.", name)
        print(url, flush=True)
        if opens_browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        compile_templates()
        import_module("numpy")
        # What is loaded by now stays to the end, so the collector need not walk it again and again.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        serve(
            create_app(location, access, labels_by),
            listener,
            lifespan="off",
            log_level="warning",  # The access log would hold the token.
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )


async def _checked_name(location: str) -> str:
    """As every command does, this brings an earlier release's store up to date."""
    place = parse_location(location)
    if isinstance(place, Path) and not place.exists():
        log.warning("There is no database at %s yet. Check --trace-db.", place)
        return str(place)
    async with open_database(location, create=False) as database:
        return database.name


def _first_free(host: str, ports: Sequence[int]) -> socket.socket:
    try:
        return listen(host, ports[0])
    except ConfigError:
        if len(ports) == 1:
            raise
        return _first_free(host, ports[1:])


def _has_screen() -> bool:
    """Without one, Python would start a text browser in this very terminal."""
    chosen = any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return chosen or sys.platform != "linux"
