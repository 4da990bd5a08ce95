"""A fresh working folder and home for one run of a program. It separates inputs, and no more."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from synth_ai.errors import AppError
from synth_ai.runtime import janitor
from synth_ai.runtime.threads import run_in_thread

# Variables that name where a program keeps things, and their folders under the root.
_FOLDERS = {
    "PWD": "workspace",
    "HOME": "home",
    "XDG_CACHE_HOME": "home/.cache",
    "XDG_CONFIG_HOME": "home/.config",
    "XDG_DATA_HOME": "home/.local/share",
    "XDG_STATE_HOME": "home/.local/state",
    "TMPDIR": "tmp",
}


@dataclass(frozen=True)
class Workspace:
    root: Path  # Holds this run's folders, and nothing of any other's.
    variables: dict[str, str]

    @property
    def path(self) -> Path:
        return Path(self.variables["PWD"])


@contextlib.asynccontextmanager
async def fresh_workspace(more: Mapping[str, str] | None = None) -> AsyncIterator[Workspace]:
    """`more` names further variables and their folders. All is removed on leaving."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="synth-ai-", ignore_cleanup_errors=True)
    except OSError as error:
        raise _no_room(error) from None
    # Without links, so that it equals what the program reads as its working directory.
    root = os.path.realpath(scratch.name)
    janitor.watch(root)

    def remove() -> None:
        scratch.cleanup()
        janitor.forget(root)

    try:
        folders = {**_FOLDERS, **(more or {})}
        variables = {name: os.path.join(root, folder) for name, folder in folders.items()}
        try:
            for folder in variables.values():
                os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise _no_room(error) from None
        yield Workspace(Path(root), variables)
    finally:
        # A Ctrl-C at this point must not cost a result that is already in hand.
        with contextlib.suppress(asyncio.CancelledError):
            await run_in_thread(remove)


def _no_room(error: OSError) -> AppError:
    return AppError(f"Cannot make a workspace: {error.strerror}. Set TMPDIR to another folder.")
