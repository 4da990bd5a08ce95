"""Giving a run its own copy of a dataset or a snapshot, and proving that it is the frozen one."""

import os
import shutil
import stat
from pathlib import Path

from synth_ai.errors import DataError
from synth_ai.paired.documents import fingerprint
from synth_ai.runtime.programs import file_sha256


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
