"""Registering runs, from a request or from `--data-dir`."""

import asyncio
import logging
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

from synth_ai.errors import ConfigError
from synth_ai.runtime.threads import run_in_thread
from synth_ai.scoring.fields import Refusal
from synth_ai.scoring.ledger import Ledger, LiveRun
from synth_ai.scoring.package import Package, read_package
from synth_ai.scoring.settings import PathLike, ServiceSettings, real_path
from synth_ai.store.scoring.records import ScoringRun

DEFAULT_BATCH = "default"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registration:
    task_name: str
    batch_name: str
    data_dir: Path
    timeout: float | None = None
    out_dir: Path | None = None
    token_hash: str | None = None
    force: bool = False


class Registrar:
    def __init__(self, ledger: Ledger, settings: ServiceSettings) -> None:
        self._ledger = ledger
        self._settings = settings
        # Two first registrations of one name must not both begin a run.
        self._registering = asyncio.Lock()

    async def register(self, request: Registration) -> tuple[LiveRun, list[str]]:
        """The run, and the warnings about its metadata. A refusal changes nothing."""
        if not os.path.isdir(request.data_dir):
            raise Refusal(400, f"data_dir is not a folder: {request.data_dir}")
        async with self._registering:
            run = self._ledger.by_name(request.task_name, request.batch_name)
            self._ledger.check_token(request.token_hash, run)
            if run and not request.force:
                await self._ledger.renew(
                    run,
                    timeout=request.timeout,
                    out_dir=_created(request.out_dir),
                    token_hash=request.token_hash,
                )
                if run.stored.package_dir != str(request.data_dir):
                    log.warning(
                        "%s keeps the package at %s. Register it with force to use %s.",
                        *(run.label, run.stored.package_dir, request.data_dir),
                    )
                return run, []
            package = await run_in_thread(read_package, request.data_dir)
            if not package.instances:
                raise Refusal(
                    422,
                    "the package cannot be scored",
                    status="incomplete_metadata",
                    task_name=request.task_name,
                    issues=package.warnings,
                )
            return await self._begin(request, package), package.warnings

    async def register_folder(self, data_dir: PathLike) -> None:
        """Register each package in the folder. A run that is under way stays as it is."""
        try:
            found = {path.name: path for path in real_path(data_dir).iterdir() if path.is_dir()}
        except OSError as error:
            raise ConfigError(f"--data-dir: cannot read {data_dir}: {error.strerror}.") from None
        names = self._settings.tasks or sorted(name for name in found if not name.startswith("."))
        for name in names:
            if name not in found:
                log.warning("%s is skipped: %s has no such folder.", name, data_dir)
                continue
            folder, timeout = real_path(found[name]), self._settings.timeout
            await self._preload(Registration(name, DEFAULT_BATCH, folder, timeout))
        if not any(self._ledger.by_name(name, DEFAULT_BATCH) for name in names):
            log.warning("No task was registered: each must be a subfolder of %s.", data_dir)

    async def _preload(self, request: Registration) -> None:
        package = read_package(request.data_dir)
        if not package.instances:
            log.warning("%s is skipped. %s", request.task_name, " ".join(package.warnings))
            return
        run = self._ledger.by_name(request.task_name, request.batch_name)
        if run:
            stored = run.stored
            wanted = (str(request.data_dir), list(map(asdict, package.instances)), request.timeout)
            if (stored.package_dir, stored.instances, stored.timeout) == wanted:
                return
            if stored.total_attempts or stored.token_hash or stored.out_dir or run.clock.is_started:
                log.warning(
                    "%s is under way, so it keeps the package, references and timeout that it "
                    "began with. Register it with force to begin again.",
                    run.label,
                )
                return
        await self._begin(request, package)

    async def _begin(self, request: Registration, package: Package) -> LiveRun:
        run = await self._ledger.add(
            ScoringRun(
                id=uuid.uuid4().hex,
                task_name=request.task_name,
                batch_name=request.batch_name,
                registered_at=self._ledger.now().wall,
                package_dir=str(request.data_dir),
                instances=list(map(asdict, package.instances)),
                timeout=request.timeout,
                out_dir=_created(request.out_dir),
                token_hash=request.token_hash,
            )
        )
        for warning in package.warnings:
            log.warning("%s: %s", run.label, warning)
        return run


def _created(out_dir: Path | None) -> str | None:
    if out_dir is None:
        return None
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refusal(400, f"out_dir {out_dir} cannot be created: {error.strerror}") from None
    if not os.access(out_dir, os.W_OK):
        raise Refusal(400, f"out_dir {out_dir} cannot be written to")
    return str(out_dir)
