"""The adapter file: the program that does a run, and the frozen files that it gets copies of."""

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path

from synth_ai.errors import AppError, DataError
from synth_ai.paired import rules
from synth_ai.paired.documents import Json, fingerprint, read_document
from synth_ai.paired.protocol import SYNTHETIC, Protocol
from synth_ai.paired.rules import BrokenRule
from synth_ai.runtime.programs import file_sha256, find_program
from synth_ai.tomlfiles import warn_unknown

# The name under which a run stores the hash of this file, beside those of `Adapter.files`.
ADAPTER_FILE = "its adapter file"

_PATH = rules.text(4000)
_WORD = rules.pattern(r"[^\x00]+", "a string that is not empty and has no NUL")
_ADAPTER = rules.fields(
    {
        "argv": rules.items(_WORD, 1, 100),
        "data_class": rules.one_of("real_adapter", SYNTHETIC),
        "knowledge_snapshot_path": _PATH,
    },
    {
        "argv_path_indices": rules.items(rules.integer(1, 99), 0, 99),
        "datasets": rules.instance("a path, or an object", str, dict),
        "env_allow": rules.items(_WORD, 0, 1000),
    },
)


@dataclass(frozen=True)
class Adapter:
    path: Path
    sha256: str
    argv: list[str]
    files: dict[str, str]  # The hashes of the program and its file arguments, by name as written.
    snapshot: Path
    datasets: dict[str, Path]  # By task, for those that the runner stages.
    env_allow: list[str] | None

    @cached_property
    def code_sha256(self) -> str:
        return fingerprint([self.sha256, self.files])

    def inherited_variables(self) -> dict[str, str]:
        allowed = ["*"] if self.env_allow is None else ["PATH", *self.env_allow]
        return {
            name: value
            for name, value in os.environ.items()
            if any(fnmatchcase(name, pattern) for pattern in allowed)
            and not name.upper().startswith("ALP_")
        }


def load_adapter(path: Path, protocol: Protocol, caller: Path) -> Adapter:
    """A relative program starts from `caller`, and any other path from the adapter's folder."""
    document, file_hash = read_document(path)
    folder = path.absolute().parent
    with rules.in_file(path):
        _ADAPTER.check(document)
        rules.hashable(document)
        warn_unknown(document, _ADAPTER.fields, str(path))
        if protocol.is_real and document["data_class"] == SYNTHETIC:
            raise BrokenRule("must be `real_adapter`, since the protocol is real", "data_class")
        argv, files = _command(document, folder, caller)
        key = "knowledge_snapshot_path"
        snapshot = _existing(folder, document[key], key)
        _check_hash(snapshot, file_sha256(snapshot), protocol.spec, "knowledge_sha256", key)
        datasets = dict(_datasets(document.get("datasets", {}), protocol, folder))
    allowed = document.get("env_allow")
    return Adapter(path.absolute(), file_hash, argv, files, snapshot, datasets, allowed)


def _command(document: Json, folder: Path, caller: Path) -> tuple[list[str], dict[str, str]]:
    written, indices = document["argv"], document.get("argv_path_indices", [])
    argv = list(written)
    try:
        argv[0] = find_program(str(caller / argv[0]) if "/" in argv[0] else argv[0])
    except AppError as error:
        raise BrokenRule(f"must be a program. {str(error).rstrip('.')}", "argv", 0) from None
    for place, index in enumerate(indices):
        if index >= len(argv) or index in indices[:place]:
            problem = "must be the index of an item of `argv`, and be given once"
            raise BrokenRule(problem, "argv_path_indices", place)
        argv[index] = str(_existing(folder, written[index], "argv", index))
    readable = (index for index in (0, *indices) if os.access(argv[index], os.R_OK))
    return argv, {written[index]: file_sha256(argv[index]) for index in readable}


def _datasets(stated: Json | str, protocol: Protocol, folder: Path) -> Iterator[tuple[str, Path]]:
    """One path is that of every task."""
    by_task = dict.fromkeys(protocol.tasks, stated) if isinstance(stated, str) else stated
    hash_of = cache(content_sha256)
    for task_id, written in by_task.items():
        place = ("datasets", task_id)
        if task_id not in protocol.tasks:
            raise BrokenRule("is not the id of a task in the protocol", *place)
        _PATH.check(written, *place)
        if not os.path.isdir(path := folder / written):
            _existing(folder, written, *place)
        _check_hash(path, hash_of(path), protocol.tasks[task_id], "dataset_sha256", *place)
        yield task_id, path


def _existing(folder: Path, written: str, *place: str | int) -> Path:
    if not os.path.isfile(path := folder / written):
        raise BrokenRule(f"must name a file, and {path} is none", *place)
    return path


def _check_hash(path: Path, found: str, frozen: Json, key: str, *place: str) -> None:
    if found != frozen[key]:
        problem = f"must have the protocol's `{key}`, {frozen[key]}, but {path} has {found}"
        raise BrokenRule(problem, *place)


def content_sha256(path: Path) -> str:
    """A file's hash. For a folder, the fingerprint of its files' hashes by relative path."""
    if not path.is_dir():
        return file_sha256(path)
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    hashes = {file.relative_to(path).as_posix(): file for file in files if file.is_file()}
    try:
        return fingerprint({name: file_sha256(file) for name, file in hashes.items()})
    except ValueError:
        raise DataError(f"{path} holds a file whose name is not UTF-8.") from None


def stage(source: Path, folder: Path, frozen_sha256: str) -> Path:
    """Copy a file, or what a folder holds, into the empty `folder`. The copy is what is hashed."""
    try:
        folder.mkdir(exist_ok=True)
        if source.is_dir():
            copy = folder
            for parent, _, names in os.walk(source):
                place = folder / os.path.relpath(parent, source)
                place.mkdir(exist_ok=True)
                for name in (name for name in names if Path(parent, name).is_file()):
                    _copy(Path(parent, name), place)
        else:
            copy = _copy(source, folder)
    except OSError as error:
        raise DataError(f"Cannot copy {source} for a run: {error.strerror or error}.") from None
    if content_sha256(copy) != frozen_sha256:
        raise DataError(f"{source} has changed since the run began. Put it back, and resume.")
    return copy


def _copy(file: Path, folder: Path) -> Path:
    copy = shutil.copyfile(file, folder / file.name)
    # A read-only original must not keep the run from working on its own copy.
    copy.chmod(stat.S_IMODE(file.stat().st_mode) | stat.S_IWUSR)
    return copy
