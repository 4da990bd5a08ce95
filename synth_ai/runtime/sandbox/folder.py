"""An attempt's files. Untrusted code has had them, so nothing here follows a link."""

import contextlib
import itertools
import os
import stat
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from synth_ai.runtime import janitor
from synth_ai.textfiles import MIB

MAX_READ_BYTES = 64 * MIB
# As seen from inside. They are the same in every attempt, so that what is printed can be replayed.
WORKSPACE, HOME = "/sandbox/workspace", "/sandbox/home"

_LONGEST_PATH = 900  # With one more name, it is still about what a system takes.
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Folder:
    def __init__(self) -> None:
        self._root = root = Path(os.path.realpath(tempfile.mkdtemp(prefix="synth-ai-")))
        janitor.watch(str(root))
        self.remove = weakref.finalize(self, _remove, str(root), os.getpid())
        self.workspace, self.home, self.tmp = root / "workspace", root / "home", root / "tmp"
        self._aside = root / "aside"
        for folder in (self.workspace, self.home, self.tmp, self._aside):
            folder.mkdir()
        self.has_been_used = False
        self._numbers = itertools.count()
        self._set_aside: dict[str, Path] = {}

    def write(self, name: str, content: bytes) -> None:
        """In the place of whatever has that name. One that starts with `#!` can be run."""
        *folders, last = parts_of(name)
        with self._opened(folders, create=True) as parent:
            self._discard(last, parent)
            mode = 0o755 if content.startswith(b"#!") else 0o644
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(last, flags, mode, dir_fd=parent), "wb") as file:
                file.write(content)

    def read(self, name: str) -> bytes | None:
        """None unless it is a plain file of the workspace, or a link to one, of a fair size."""
        with contextlib.suppress(OSError, ValueError, RecursionError):
            real = Path(os.path.realpath(self.workspace.joinpath(*parts_of(name))))
            *folders, last = real.relative_to(self.workspace).parts
            with self._opened(folders, create=False) as parent:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(last, flags, dir_fd=parent)
            try:
                facts = os.fstat(descriptor)
                if stat.S_ISREG(facts.st_mode) and facts.st_size <= MAX_READ_BYTES:
                    with open(descriptor, "rb", closefd=False) as file:
                        return file.read(MAX_READ_BYTES)
            finally:
                os.close(descriptor)
        return None

    def make_safe(self) -> None:
        """For the app's plain file functions, once no command runs.

        What would lead them out of the workspace, or hang them, is taken away until `put_back`.
        """
        for top in (self.workspace, self.home, self.tmp):
            _open_up(str(top))
        pending = [(str(self.workspace), 0)]
        while pending:
            folder, depth = pending.pop()
            for entry in _entries(folder):
                with contextlib.suppress(FileNotFoundError):  # The app has just removed it.
                    if entry.is_dir(follow_symlinks=False):
                        _open_up(entry.path)
                        if len(os.fsencode(entry.path)) <= _LONGEST_PATH:
                            pending.append((entry.path, depth + 1))
                            continue
                    elif entry.is_file(follow_symlinks=False) or _stays_inside(entry, depth):
                        continue
                    os.rename(entry.path, place := self._aside / str(next(self._numbers)))
                    self._set_aside[entry.path] = place

    def put_back(self) -> None:
        """Unless the app has since put something else there."""
        for path, place in self._set_aside.items():
            parent = os.path.dirname(path)
            if not os.path.lexists(path) and os.path.realpath(parent) == parent:
                with contextlib.suppress(OSError):
                    os.rename(place, path)
        self._set_aside.clear()

    def is_over(self, most_bytes: int, most_files: int) -> bool:
        pending, size, count = [str(self._root)], 0, 0
        while pending and size <= most_bytes and count <= most_files:
            for entry in _entries(pending.pop()):
                with contextlib.suppress(OSError):
                    size, count = (
                        size + entry.stat(follow_symlinks=False).st_blocks * 512,
                        count + 1,
                    )
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        return size > most_bytes or count > most_files

    @contextlib.contextmanager
    def _opened(self, folders: list[str], *, create: bool) -> Iterator[int]:
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, at := os.open(self.workspace, _FOLDER))
            for name in folders:
                if create and not _is_folder(name, at):
                    self._discard(name, at)
                    os.mkdir(name, dir_fd=at)
                opened.callback(os.close, at := os.open(name, _FOLDER, dir_fd=at))
            yield at

    def _discard(self, name: str, parent: int) -> None:
        if _is_folder(name, parent):
            os.rename(name, self._aside / str(next(self._numbers)), src_dir_fd=parent)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)


def parts_of(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    parts = (path.relative_to(WORKSPACE) if path.is_relative_to(WORKSPACE) else path).parts
    is_odd = "\0" in str(path) or any(len(part.encode(errors="replace")) > 255 for part in parts)
    if not parts or parts[0].startswith("/") or ".." in parts or is_odd:
        raise ValueError(f"{str(name)[:200]!r} is not the name of a file in the workspace")
    return parts


def _stays_inside(entry: os.DirEntry[str], depth: int) -> bool:
    """By its text alone. `..` is sound only at the start, where no other link has been followed."""
    if not entry.is_symlink():
        return False
    target = PurePosixPath(os.readlink(entry.path))
    ups = target.parts.count("..")
    return not target.is_absolute() and ups <= depth and ".." not in target.parts[ups:]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _is_folder(name: str, parent: int) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    except FileNotFoundError:
        return False


def _open_up(folder: str) -> None:
    """One that cannot be listed could hide a link."""
    with contextlib.suppress(FileNotFoundError):
        if (mode := os.lstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)


def _remove(root: str, owner: int) -> None:
    if os.getpid() == owner:
        janitor.remove_folder(root)
        janitor.forget(root)
