"""The three kinds of submission, each made into a folder that an evaluator can safely read.

Messages here reach the agent, so they name files only from the output folder down.
"""

import contextlib
import errno
import json
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from synth_ai.scoring.fields import Refusal, stopping

SCRATCH_PREFIX = "synth-ai-scoring-"
MAX_FILES = 200_000
MAX_BYTES = 20 * 2**30
MAX_FOLDER_DEPTH = 64
MAX_INLINE_INSTANCES = 1000

_UNREADABLE = {errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ELOOP}
_BAD_NAME = {errno.ENAMETOOLONG, errno.EEXIST, errno.EILSEQ, errno.EISDIR}


class Submission(Protocol):
    def check(self) -> None:
        """Refuse at once what would be refused after waiting for a turn."""

    def stage(self, scratch: Path, stop: Event) -> Path:
        """The folder to score. Long work is given up once `stop` is set."""


@dataclass(frozen=True)
class InlinePredictions:
    values: dict[str, Any]
    instance_names: Collection[str]

    def check(self) -> None:
        if not 0 < len(self.values) <= MAX_INLINE_INSTANCES:
            raise Refusal(400, f"predictions must hold 1 to {MAX_INLINE_INSTANCES} instances")
        for name in self.values:
            # A package may give an instance a name such as "split/a"; a request may not make one.
            parts = name.split("/") if name in self.instance_names else [name]
            if not all(map(_is_folder_name, parts)):
                raise Refusal(400, f"predictions: {name[:100]!r} cannot be an instance's name")

    def stage(self, scratch: Path, stop: Event) -> Path:
        for name, value in self.values.items():
            with _blaming(name):
                folder = scratch / "output" / name
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / "predictions.json").open("x", encoding="ascii") as file:
                    file.write(json.dumps(value))
        return scratch / "output"


@dataclass(frozen=True)
class AgentFolder:
    """`<out_dir>/workspace/output`. A copy is scored: the agent can still change the original."""

    out_dir: Path

    def check(self) -> None:
        self._walk(None, Event())

    def stage(self, scratch: Path, stop: Event) -> Path:
        self._walk(scratch / "output", stop)
        return scratch / "output"

    def _walk(self, copy: Path | None, stop: Event) -> None:
        with contextlib.ExitStack() as stack:
            try:
                workspace = stack.enter_context(_opened_folder(self.out_dir / "workspace"))
                output = stack.enter_context(_opened_folder("output", workspace))
            except OSError as error:
                if error.errno not in _UNREADABLE:
                    raise
                message = "workspace/output must be a readable folder, and not a link to one"
                raise Refusal(400, message) from None
            root = self.out_dir / "workspace" / "output"
            _Walk(root, copy, stop, limited=True).folder(output, Path())


@dataclass(frozen=True)
class OperatorFolder:
    """An `output_dir` that the operator named. It is scored where it lies, whatever its size."""

    path: Path

    def check(self) -> None:
        self._walk(Event())

    def stage(self, scratch: Path, stop: Event) -> Path:
        self._walk(stop)
        return self.path

    def _walk(self, stop: Event) -> None:
        if not os.path.isdir(self.path):
            raise Refusal(400, f"output_dir is not a folder: {self.path}")
        with _blaming("."), _opened_folder(self.path) as folder:
            _Walk(self.path, None, stop, limited=False).folder(folder, Path())


class _Walk:
    """Checks a tree, and copies it if asked. It follows no link, not even one made meanwhile."""

    def __init__(self, root: Path, copy: Path | None, stop: Event, *, limited: bool) -> None:
        self._root = Path(os.path.realpath(root))
        self._copy = copy
        self._stop = stop
        self._limited = limited
        self._files = 0
        self._bytes = 0

    def folder(self, descriptor: int, relative: Path) -> None:
        if len(relative.parts) > MAX_FOLDER_DEPTH:
            raise Refusal(400, f"the output has folders more than {MAX_FOLDER_DEPTH} levels deep")
        if self._copy:
            (self._copy / relative).mkdir()
        for name in os.listdir(descriptor):
            if self._stop.is_set():
                raise stopping()
            # A job that is still running may remove its temporary file after the listing.
            with _blaming(str(relative / name)), contextlib.suppress(FileNotFoundError):
                self._entry(descriptor, relative / name)

    def _entry(self, parent: int, relative: Path) -> None:
        status = os.stat(relative.name, dir_fd=parent, follow_symlinks=False)
        self._files += 1
        self._count(status.st_size)
        if stat.S_ISDIR(status.st_mode):
            with _opened_folder(relative.name, parent) as folder:
                self.folder(folder, relative)
        elif stat.S_ISLNK(status.st_mode):
            self._link(relative)
        elif not stat.S_ISREG(status.st_mode):
            raise Refusal(400, f"{str(relative)!r} is neither a file nor a folder")
        elif self._copy:
            self._copy_file(parent, status.st_size, self._copy / relative)

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._limited and (self._files > MAX_FILES or self._bytes > MAX_BYTES):
            limit = f"{MAX_FILES:,} files and {MAX_BYTES / 2**30:g} GiB"
            raise Refusal(413, f"the output is over the limit of {limit}")

    def _link(self, relative: Path) -> None:
        try:
            target = Path(os.path.realpath(self._root / relative)).relative_to(self._root)
        except (ValueError, RecursionError):
            message = f"{str(relative)!r} is a link that leaves the output folder"
            raise Refusal(400, message) from None
        if self._copy:
            (self._copy / relative).symlink_to(self._copy / target)

    def _copy_file(self, parent: int, counted: int, copy: Path) -> None:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(copy.name, flags, dir_fd=parent), "rb") as source:
            # A newer file may have taken the name since it was counted.
            status = os.fstat(source.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Refusal(400, f"{copy.name!r} was replaced while it was being read")
            self._count(status.st_size - counted)
            with copy.open("xb") as target:
                # Only as much as was counted against the limit, though the file may be growing.
                left = status.st_size
                while chunk := source.read(min(left, 2**20)):
                    if self._stop.is_set():
                        raise stopping()
                    left -= target.write(chunk)
        copy.chmod(status.st_mode & 0o777 | 0o600)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextlib.contextmanager
def _opened_folder(path: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Refuse for faults of the submission. Those of the host, such as a full disk, pass."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNREADABLE | _BAD_NAME:
            raise
        raise Refusal(400, f"{name!r} cannot be used: {error.strerror}") from None


def _is_folder_name(name: str) -> bool:
    is_plain = name.isprintable() and "/" not in name and name not in ("", ".", "..")
    return is_plain and len(name.encode()) <= 255
