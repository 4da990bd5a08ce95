"""Reading the bytes of a successful reply: server-sent events, or one JSON document."""

from collections.abc import Mapping
from typing import Any, Protocol

from synth_ai import jsontext
from synth_ai.inference.assembly import Assembly, cut_short, not_a_completion, reported_error
from synth_ai.inference.completion import Completion
from synth_ai.inference.errors import ModelError

# A chunk is about 300 bytes, so this holds a reply of 400,000 tokens.
MAX_REPLY_BYTES = 128 * 2**20
_EXCERPT_BYTES = 4096


class Relay(Protocol):
    """Of a call through the gateway: its dialect, and the agent to whom the reply is passed on."""

    @property
    def dialect(self) -> str: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """The agent's own that the server needs."""

    @property
    def has_begun(self) -> bool:
        """Whether the agent has had a part of the reply, so that no other try can replace it."""

    def begin_try(self) -> Assembly: ...

    def take_event(self, data: bytes, event: Any) -> None:
        """One that the assembly has taken."""

    def take_whole(self, body: bytes) -> None: ...

    async def begin(self) -> None:
        """Start the agent's reply, if there is an event for it."""

    def flush(self) -> None:
        """Pass on the events taken so far, if the reply has begun."""


class ReplyReader:
    """Give it the body as it arrives, then ask for the completion."""

    def __init__(self, relay: Relay | None = None) -> None:
        self.done = False
        self._relay = relay
        self._assembly = relay.begin_try() if relay else Assembly()
        self._size = 0
        self._start = b""
        self._is_document = False
        self._saw_data = False
        self._unfinished_line: list[bytes] = []
        self._unfinished_data: list[bytes] = []
        self._in_error_event = False
        self._last_at = 0.0

    @property
    def has_failed(self) -> bool:
        """Whether the server has given up on the reply, so that only its usage is still to come."""
        return self._assembly.failure is not None

    def feed(self, data: bytes, at: float) -> None:
        """Take bytes that arrived `at` seconds after the request was sent."""
        try:
            self._feed(data, at)
        except ModelError as error:
            raise self._assembly.billed(error) from None

    def completion(self, *, broken: bool = False) -> Completion:
        """The reply, once the body has ended, or its connection has `broken`."""
        try:
            return self._completion(broken)
        except ModelError as error:
            raise self._assembly.billed(error) from None

    def _feed(self, data: bytes, at: float) -> None:
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise ModelError(f"sent more than the limit of {MAX_REPLY_BYTES // 2**20} MiB")
        self._last_at = at
        if not self._start:
            # The body decides, since servers and proxies label streams in all sorts of ways.
            data = data.lstrip(b"\xef\xbb\xbf \t\r\n")
            self._start = data[:_EXCERPT_BYTES]
            self._is_document = data.startswith((b"{", b"["))
        if self._is_document or b"\n" not in data:
            self._unfinished_line.append(data)
            return
        if self._unfinished_line:
            data = b"".join((*self._unfinished_line, data))
        *lines, rest = data.split(b"\n")
        self._unfinished_line = [rest] if rest else []
        for line in lines:
            if line[:6] == b"data: ":
                self._take_data(line[6:].strip(), at)
            elif line or self._unfinished_data or self._in_error_event:
                self._take_line(line, at)
            if self.done:
                return

    def _completion(self, broken: bool) -> Completion:
        rest = b"".join(self._unfinished_line)
        if self._is_document:
            return self._read_document(rest)
        if not self.done:
            self._take_line(rest, self._last_at)
        if self.done or self._assembly.finish_reason is not None:
            return self._assembly.completion(streamed=True)
        if self._saw_data or broken or self._start.startswith(b":"):
            raise cut_short()
        if not self._start:
            raise cut_short("sent an empty reply")
        raise not_a_completion(self._start.decode(errors="replace"))

    def _take_line(self, line: bytes, at: float) -> None:
        if line.startswith(b"data:"):
            self._take_data(line[5:].strip(), at)
        elif not line.strip():
            if self._unfinished_data:
                self._end_event(at)
            self._in_error_event = False
        elif line.startswith(b"event:"):
            self._in_error_event = line[6:].strip() == b"error"
        elif line.startswith(b"error:"):
            raise reported_error(parsed_or_text(line[6:]))

    def _take_data(self, data: bytes, at: float) -> None:
        self._saw_data = True
        if self._in_error_event:
            raise reported_error(parsed_or_text(data))
        if self._unfinished_data:
            self._unfinished_data.append(data)
        elif data == b"[DONE]":
            self.done = True
        elif data:
            # Nearly every event is one line, so it is read without waiting for the blank one.
            try:
                chunk = jsontext.loads(data)
            except ValueError:
                self._unfinished_data.append(data)
            else:
                self._take_event(data, chunk, at)

    def _end_event(self, at: float) -> None:
        data, self._unfinished_data = b"\n".join(self._unfinished_data), []
        try:
            chunk = jsontext.loads(data)
        except ValueError:
            excerpt = data[:_EXCERPT_BYTES].decode(errors="replace")
            raise ModelError(f"sent a chunk that is not JSON: {excerpt}", transient=True) from None
        self._take_event(data.replace(b"\n", b" "), chunk, at)

    def _take_event(self, data: bytes, event: Any, at: float) -> None:
        self._assembly.add(event, at)
        if self._relay:
            self._relay.take_event(data, event)
            self.done = self._assembly.is_over

    def _read_document(self, body: bytes) -> Completion:
        try:
            document = jsontext.loads(body)
        except ValueError:
            raise cut_short("sent JSON that is cut short or invalid") from None
        self._assembly.add_whole(document, self._last_at)
        if self._relay:
            self._relay.take_whole(body)
        return self._assembly.completion(streamed=False)


def parsed_or_text(body: bytes) -> Any:
    """An error body as JSON if it is that, else as text."""
    try:
        return jsontext.loads(body)
    except ValueError:
        return body.decode(errors="replace").strip()
