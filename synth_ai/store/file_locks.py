"""The locks of a SQLite database: a file beside it for each."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from synth_ai.errors import StoreError
from synth_ai.store.backend import Busy

# A POSIX lock belongs to the process and ends when any of its handles on the file closes,
# so locks held here are tracked here. Unlike flock, it does not live on in a forked child.
_held: set[Path] = set()


@asynccontextmanager
async def exclusive(database: Path, name: str) -> AsyncIterator[None]:
    path = _lock_file(database, name)
    # `is_held` takes the lock for an instant, which must not look like an owner.
    for _ in range(10):
        if (descriptor := _try_lock(path)) is not None:
            break
        await asyncio.sleep(0.02)
    else:
        raise Busy(name, str(database))
    _held.add(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
        _held.discard(path)


def is_held(database: Path, name: str) -> bool:
    path = _lock_file(database, name)
    if path in _held:
        return True
    try:
        with path.open() as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def _lock_file(database: Path, name: str) -> Path:
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return Path(f"{database.resolve()}-{digest}.lock")


def _try_lock(path: Path) -> int | None:
    if path in _held:
        return None
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise StoreError(
            f"Cannot write beside the database, to {path}: {error.strerror}."
        ) from None
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between the two calls above.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    except OSError:
        pass
    os.close(descriptor)
    return None
