"""Packing the files that a cluster needs: code and data, and never a key or a trace database."""

import fnmatch
import logging
import os
import stat
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from synth_ai import jsontext
from synth_ai.apps.discovery import root_of
from synth_ai.config.secrets import redactor_for
from synth_ai.errors import ConfigError
from synth_ai.job import Job
from synth_ai.jsontext import mapping
from synth_ai.runtime.tracebacks import describe
from synth_ai.store.backends.sqlite import is_trace_file
from synth_ai.textfiles import MIB
from synth_ai.workers.assignment import PROGRAMS, ROOT, app_file

log = logging.getLogger(__name__)

MAX_BYTES = 256 * MIB
MAX_FILES = 50_000

_NEVER = (
    *(".*", "*.env", "*.env.*", "*.pem", "*.key", "eval_control_token"),
    *(
        "*-wal",
        "*-shm",
        "*-journal",
        f"*-{'?' * 12}.lock",
        "__pycache__",
        "node_modules",
        "site-packages",
    ),
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_OWN_PACKAGE = Path(__file__).parents[2]
# A shorter key, such as a password that is a word, would be found in files that do not hold it.
_LEAST_KEY_LENGTH = 12


def write_bundle(job: Job, archive: Path) -> None:
    try:
        _write(job, archive)
    except (OSError, UnicodeError) as error:
        name = getattr(error, "filename", None) or getattr(error, "object", archive)
        raise ConfigError(
            f"Cannot pack {name!r} for the cluster: {describe(error)}. If the app does not need "
            "it, name it in `exclude` under [eval.ray]."
        ) from None


def _write(job: Job, archive: Path) -> None:
    folders, needed = _wanted(job)
    keys = [
        key.encode(errors="surrogateescape")
        for key in redactor_for(job.settings).secrets
        if len(key) >= _LEAST_KEY_LENGTH
    ]
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        bundle.writestr(zipfile.ZipInfo(f"{ROOT}{Path.cwd()}/"), "")
        for path in _chosen(job, folders, needed):
            content = path.read_bytes()
            if not any(key in content for key in keys):
                entry = zipfile.ZipInfo.from_file(path, f"{ROOT}{path}", strict_timestamps=False)
                bundle.writestr(entry, content, bundle.compression, bundle.compresslevel)
            elif path in needed:
                raise ConfigError(
                    f"{path} holds a key, and so cannot be sent to the cluster. Have it read the "
                    "key from the environment, which the workers are given."
                )
            else:
                log.warning("%s holds a key, and is not sent to the cluster.", path)
        programs = [e.filename for e in bundle.filelist if e.external_attr >> 16 & stat.S_IXUSR]
        bundle.writestr(zipfile.ZipInfo(PROGRAMS), jsontext.dumps(programs))


def _wanted(job: Job) -> tuple[list[Path], set[Path]]:
    """The folders to send, and the files that must go whatever they are called."""
    folders, files = [Path.cwd()], set(job.app.sources if job.app else ())
    if found := app_file(job):
        folders.append(found.root)
    data = mapping(job.settings.dataset).get("path") if job.app else None
    named = list(data) if isinstance(data, list) else [data]
    for judge in job.settings.judges:
        source = judge.path or getattr(sys.modules.get(judge.module or ""), "__file__", None)
        if source and {"site-packages", "dist-packages"}.isdisjoint(Path(source).parts):
            files.add(path := Path(os.path.abspath(source)))
            folders.append(root_of(path))
        if judge.builtin:
            named.append(judge.options.get("schema"))
    files |= {Path(os.path.abspath(n)) for n in named if isinstance(n, str) and os.path.isfile(n)}
    return list(dict.fromkeys(folders)), files


def _chosen(job: Job, folders: list[Path], needed: set[Path]) -> list[Path]:
    assert job.settings.ray is not None
    patterns = [*_NEVER, *(p.removeprefix("./").strip("/") for p in job.settings.ray.exclude)]
    private = {os.path.realpath(file) for file in (*job.origin.env_files, job.config_file or "")}
    sizes = {path: path.stat().st_size for path in needed}
    total = sum(sizes.values())
    _check_size(sizes, total)
    for folder in folders:
        for path in _walk(folder, folder, patterns, frozenset()):
            real = os.path.realpath(path)
            if not (path in sizes or real in private or is_trace_file(path)):
                sizes[path] = path.stat().st_size
                total += sizes[path]
                _check_size(sizes, total)
    return sorted(sizes)


def _walk(folder: Path, top: Path, patterns: list[str], above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, except in a circle."""
    real = folder.resolve()
    is_environment = any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
    if real in above or real == _OWN_PACKAGE or (is_environment and folder != top):
        return
    for path in filter(lambda path: os.access(path, os.R_OK), folder.iterdir()):
        names = (path.name, path.resolve().name, str(path.relative_to(top)))
        if any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in patterns):
            continue
        if path.is_dir():
            yield from _walk(path, top, patterns, above | {real})
        elif path.is_file():
            yield path


def _check_size(sizes: dict[Path, int], total: int) -> None:
    if total <= MAX_BYTES and len(sizes) <= MAX_FILES:
        return
    shares: Counter[Path] = Counter()
    for path, size in sizes.items():
        is_inside = path.is_relative_to(Path.cwd())
        part = Path(path.relative_to(Path.cwd()).parts[0]) if is_inside else path.parent
        shares[part] += size if total > MAX_BYTES else 1
    raise ConfigError(
        f"A cluster is sent at most {MAX_BYTES // MIB} MiB in {MAX_FILES:,} files, and this run "
        f"has more, most of it in {shares.most_common(1)[0][0]}. Name what the app does not need "
        "in `exclude` under [eval.ray], and keep large data on storage that the nodes share."
    )
