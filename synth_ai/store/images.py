"""Large inline images, kept once each and as bytes. Stored text holds a reference in their place.

A reference is made of base64's own characters, so whatever skips an image's data skips it too.
"""

import base64
import binascii
import hashlib
import re
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, exists, insert, select

from synth_ai import jsontext
from synth_ai.store.backends.postgres_locks import SESSIONS_LOCK, wait_for_turn
from synth_ai.store.bulk import chunks
from synth_ai.store.tables import image_uses, images

LEAST_CHARACTERS = 16 * 1024

_MARK = "synthai/image/"
_REFERENCE = re.compile(f"{_MARK}([0-9a-f]{{64}})")
# After the head of a data URL, or else a whole JSON string that begins as PNG, JPEG, GIF or WebP.
_IMAGE = re.compile(
    r'(?:image/[\w.+-]{1,32};base64,|"(?=iVBORw0KGgo|/9j/|R0lGOD|UklGR))'
    f"([A-Za-z0-9+/]{{{LEAST_CHARACTERS},}}+={{0,2}})"
)


class Album:
    """The images that were taken out of some texts."""

    def __init__(self) -> None:
        self.images: dict[str, bytes] = {}
        self._last = ("", "")  # A text tends to hold the same image several times.

    def take_from(self, text: str) -> str:
        """The JSON text with references. It is the same object if it has no large image."""
        return text if len(text) < LEAST_CHARACTERS else _IMAGE.sub(self._take, text)

    def take_from_fields(self, fields: dict[str, Any] | None) -> Any:
        """Of a task's metadata, whose images are fields of their own."""
        return fields and {
            name: jsontext.loads(self.take_from(jsontext.dumps(value)))
            if isinstance(value, str) and len(value) >= LEAST_CHARACTERS
            else value
            for name, value in fields.items()
        }

    def save(self, connection: Connection, run_id: str) -> None:
        if not self.images:
            return
        wait_for_turn(connection, SESSIONS_LOCK)  # Or a run being deleted could take one along.
        for digest, data in self.images.items():
            if not connection.scalar(select(images.c.digest).filter_by(digest=digest)):
                connection.execute(insert(images).values(digest=digest, data=data))
            use = {"digest": digest, "run_id": run_id}
            if not connection.scalar(select(image_uses.c.digest).filter_by(**use)):
                connection.execute(insert(image_uses).values(use))

    def _take(self, found: re.Match[str]) -> str:
        if (encoded := found[1]) != self._last[0]:
            self._last = encoded, self._reference(encoded)
        return found.string[found.start() : found.start(1)] + self._last[1]

    def _reference(self, encoded: str) -> str:
        try:
            data = base64.b64decode(encoded)
        except binascii.Error:
            return encoded
        # Odd padding, or bits left over, would not come back as they were.
        if len(encoded) % 4 or _encoded(data[-(len(data) % 3 or 3) :]) != encoded[-4:]:
            return encoded
        self.images[digest := hashlib.sha256(data).hexdigest()] = data
        return _MARK + digest


def has_large_image(json: bytearray) -> bool:
    return re.search(_IMAGE.pattern.encode(), json) is not None


def has_reference(value: Any) -> bool:
    return isinstance(value, str) and _MARK in value


def whole(connection: Connection, text: Any) -> Any:
    """A stored text, or None, with its images back in their places."""
    if not has_reference(text):
        return text
    stored: dict[str, str] = {}
    for digests in chunks(list(set(_REFERENCE.findall(text)))):
        rows = connection.execute(select(images).where(images.c.digest.in_(digests)))
        stored |= {digest: _encoded(data) for digest, data in rows}
    return _REFERENCE.sub(lambda found: stored.get(found[1], found[0]), text)


def whole_fields(connection: Connection, fields: Mapping[str, Any] | None) -> Any:
    return fields and {name: whole(connection, value) for name, value in fields.items()}


def forget_images(connection: Connection, run_id: str) -> None:
    """Those that no other run has are deleted."""
    wait_for_turn(connection, SESSIONS_LOCK)
    if connection.execute(delete(image_uses).filter_by(run_id=run_id)).rowcount:
        is_used = exists().where(image_uses.c.digest == images.c.digest)
        connection.execute(delete(images).where(~is_used))


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
