"""The process that joins the cluster for the driver. It ends when the driver hangs up."""

import asyncio
import os
import shutil
import site
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from synth_ai.config.settings import RaySettings
from synth_ai.errors import AppError
from synth_ai.workers.channel import Channel, Ended
from synth_ai.workers.supervisor import Supervisor

_ANY_CLUSTER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # Ray would report that reports are off.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # It would upload a whole folder, env files and all.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # Under `ray job submit`, which has its own folder.
}
_OWN_CLUSTER = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Keeps it on loopback, on Linux too.
_OBJECT_STORE_BYTES = 512 * 2**20
_CALLS_AT_ONCE = 100_000
_SHUTDOWN_SECONDS = 20
_PACKAGE = Path(__file__).parents[2]


class Gateway:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._ray: Any = None
        self._actors: list[Any] = []
        # The processes that Ray starts end with the thread that started them.
        self._thread = ThreadPoolExecutor(1)

    async def handle(self, verb: str, *arguments: Any) -> Any:
        if verb == "ask":
            return await self._ask(*arguments)
        step: Callable[..., Any] = self._join if verb == "join" else self._add_actors
        return await asyncio.wrap_future(self._thread.submit(step, *arguments))

    def leave(self) -> None:
        if self._ray:
            self._ray.shutdown()

    def _join(self, settings: RaySettings, own_cpus: int | None, bundle: str | None) -> list[Any]:
        """Gives the resources of each node."""
        os.environ.update(_ANY_CLUSTER)
        options: dict[str, Any]
        if settings.is_local:
            self._keep_to_this_machine()
            options = {
                "num_cpus": own_cpus,
                "include_dashboard": False,
                "object_store_memory": _OBJECT_STORE_BYTES,
                "_temp_dir": str(self._scratch),
            }
        else:
            # With this package too, so that both ends always speak the same version.
            options = {"runtime_env": {"working_dir": bundle, "py_modules": [str(_PACKAGE)]}}
        ray = import_module("ray")
        try:
            ray.init(settings.address, log_to_driver=False, **options)
        except Exception as error:
            raise AppError(str(error).strip() or type(error).__name__) from None
        self._ray = ray
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def _keep_to_this_machine(self) -> None:
        # Without this file at home, Ray asks the metadata services of several clouds where it is.
        (self._scratch / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        os.environ.update(_OWN_CLUSTER, PYTHONUSERBASE=site.getuserbase(), HOME=str(self._scratch))

    def _add_actors(self, settings: RaySettings, count: int) -> None:
        actor = self._ray.remote(Supervisor).options(
            num_cpus=settings.cpus,
            num_gpus=settings.gpus,
            max_restarts=-1,
            max_concurrency=_CALLS_AT_ONCE,
            scheduling_strategy="SPREAD",
        )
        self._actors += [actor.remote() for _ in range(count)]

    async def _ask(self, actor: int, method: str, *arguments: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return await getattr(self._actors[actor], method).remote(*arguments)
        except (errors.RayTaskError, errors.RuntimeEnvSetupError) as error:
            raise AppError(f"A Ray worker failed: {error}") from None
        except errors.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise AppError(f"A Ray worker failed to start: {error}") from None
            return Ended("lost", "Ray lost the worker or its node", str(error))


async def _serve(link: socket.socket, gateway: Gateway) -> None:
    await (await Channel.over(link)).serve(gateway.handle)


def main() -> None:
    link, scratch = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    link.set_inheritable(False)
    gateway = Gateway(scratch)
    try:
        asyncio.run(_serve(link, gateway))
    finally:
        leaving = threading.Thread(target=gateway.leave, daemon=True)
        leaving.start()
        leaving.join(_SHUTDOWN_SECONDS)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)  # Ray may still be waiting for a cluster that does not answer.


if __name__ == "__main__":
    main()
