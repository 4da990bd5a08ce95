"""Reading the bytes of a successful reply: server-sent events, or one JSON document."""

from typing import Any

from synth_ai import jsontext
from synth_ai.inference.assembly import Assembly, error_text, reported_error
from synth_ai.inference.completion import Completion
from synth_ai.inference.errors import ModelError

# A chunk is about 300 bytes, so this holds a reply of 400,000 tokens.
MAX_REPLY_BYTES = 128 * 2**20
_EXCERPT_BYTES = 4096


class ReplyReader:
    """Give it the body as it arrives, then ask for the completion."""

    def __init__(self) -> None:
        self.done = False
        self._assembly = Assembly()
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
        *lines, rest = b"".join((*self._unfinished_line, data)).split(b"\n")
        self._unfinished_line = [rest]
        for line in lines:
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
            raise _cut_short()
        if not self._start:
            raise ModelError("sent an empty reply", transient=True)
        raise _not_a_completion(self._start.decode(errors="replace"))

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
                chunk = _parsed(data)
            except ValueError:
                self._unfinished_data.append(data)
            else:
                self._assembly.add(chunk, at)

    def _end_event(self, at: float) -> None:
        data, self._unfinished_data = b"\n".join(self._unfinished_data), []
        try:
            chunk = _parsed(data)
        except ValueError:
            excerpt = data[:_EXCERPT_BYTES].decode(errors="replace")
            raise ModelError(f"sent a chunk that is not JSON: {excerpt}", transient=True) from None
        self._assembly.add(chunk, at)

    def _read_document(self, body: bytes) -> Completion:
        try:
            document = _parsed(body)
        except ValueError:
            raise ModelError("sent JSON that is cut short or invalid", transient=True) from None
        self._assembly.add(document, self._last_at)
        if "choices" not in jsontext.mapping(document):
            raise _not_a_completion(error_text(document))
        return self._assembly.completion(streamed=False)


def parsed_or_text(body: bytes) -> Any:
    """An error body as JSON if it is that, else as text."""
    try:
        return _parsed(body)
    except ValueError:
        return body.decode(errors="replace").strip()


def _parsed(data: bytes) -> Any:
    return jsontext.loads(data.decode(errors="replace"))


def _cut_short() -> ModelError:
    return ModelError("ended its stream before the reply was finished", transient=True)


def _not_a_completion(excerpt: str) -> ModelError:
    return ModelError(f"does not answer like an OpenAI-compatible server: {excerpt}")
