"""A proxy on loopback in front of the tests' PostgreSQL, which drops connections to order."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit

BEFORE, AFTER, SILENTLY = "before it arrives", "before its answer", "unknown to the server"


class Proxy:
    """`fault(message)` sees all that clients send, and gives None or how to drop."""

    def __init__(self, url, fault=lambda message: None):
        parts = urlsplit(url)
        self.fault = fault
        self.is_down = False
        self.drops = 0
        self._server = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._clients, self._upstreams = [], []
        login = parts.netloc.rpartition("@")[0]
        address = f"{login}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=address, query="sslmode=disable").geturl()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _end(self._listener, *self._clients, *self._upstreams)

    def go_down(self):
        self.is_down = True
        _end(*self._clients, *self._upstreams)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    _end(client)
                    continue
                upstream = socket.create_connection(self._server)
                self._clients.append(client)
                self._upstreams.append(upstream)
                for link in (client, upstream):
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                cut = threading.Event()
                for work in (self._forward, self._answer):
                    threading.Thread(target=work, args=(client, upstream, cut), daemon=True).start()

    def _forward(self, client, upstream, cut):
        with contextlib.suppress(OSError):
            while message := client.recv(65536):
                if how := self.fault(message):
                    self.drops += 1
                    cut.set()
                    if how == AFTER:
                        upstream.sendall(message)
                    else:
                        _end(client, *([upstream] if how == BEFORE else []))
                    return
                upstream.sendall(message)
        _end(upstream)

    def _answer(self, client, upstream, cut):
        with contextlib.suppress(OSError):
            while (answer := upstream.recv(65536)) and not cut.is_set():
                client.sendall(answer)
        _end(client, upstream)


def _end(*links):
    for link in links:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
        link.close()


class Countdown:
    """Drops the message at which `left` runs out."""

    def __init__(self, how):
        self.how, self.left = how, 0

    def __call__(self, _):
        self.left -= 1
        return self.how if self.left == 0 else None


def on_commits(how):
    """Drops the first COMMIT after each one that got through: so every transaction, once."""
    should_drop = False

    def fault(message):
        nonlocal should_drop
        if b"COMMIT;" in message:
            should_drop = not should_drop
            return how if should_drop else None
        return None

    return fault
