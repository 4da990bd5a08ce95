"""An adapter as the engine's target. A seed is a task's place in the protocol."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from synth_ai import jsontext
from synth_ai.paired.documents import Json, fingerprint, json_line
from synth_ai.paired.protocol import WITH_MEMORY, Protocol, Slot
from synth_ai.paired.records import COMPLETED
from synth_ai.paired.runner.adapter import ADAPTER_FILE, Adapter, stage
from synth_ai.paired.runner.attempts import ATTEMPT, AdapterEnding, as_reply, read_ending
from synth_ai.redaction import Redactor, secrets_in
from synth_ai.runtime.children import ProcessResult, run_process
from synth_ai.runtime.programs import stderr_end, with_last_line
from synth_ai.runtime.threads import run_in_thread
from synth_ai.runtime.workspace import Workspace, fresh_workspace
from synth_ai.store.runs import Task
from synth_ai.targets.outcomes import Failure, Outcome, Spend
from synth_ai.targets.target import Catalog, Target
from synth_ai.task._context import RolloutContext
from synth_ai.textfiles import MIB

MAX_STDOUT_BYTES = 2 * MIB

_FOLDERS = {
    "ALP_HOME": "alp",
    "CODEX_HOME": "codex",
    "USERPROFILE": "home",
    "LOCALAPPDATA": "home/AppData/Local",
    "APPDATA": "home/AppData/Roaming",
}
_INSTRUCTION = (
    "Put the task's dataset in the workspace unless it is there, and do the task, using the "
    "snapshot if there is one. Check acceptance, and print one JSON object with "
    "initial_state_sha256 and what you observed. Leave what you do not know null."
)


class AdapterTarget(Target):
    def __init__(self, protocol: Protocol, adapter: Adapter, arm: str, concurrency: Any) -> None:
        self.name = f"the adapter {adapter.path}"
        self._protocol = protocol
        self._adapter = adapter
        self._arm = arm
        self._concurrency = concurrency
        self._tasks = list(protocol.tasks.values())
        self._redactor = Redactor.from_environment(*secrets_in(adapter.argv, "command"))

    async def rollout(
        self, request: dict[str, Any], timeout: float, context: RolloutContext
    ) -> Outcome:
        """Raises DataError, which stops the run, if a snapshot or a dataset has changed."""
        task, run_id = self._tasks[request["env"]["seed"]], str(uuid.uuid4())
        slot = Slot(task["id"], request["repeat"] + 1, self._arm)
        async with fresh_workspace(_FOLDERS) as workspace:
            snapshot = await run_in_thread(self._stage, task, workspace)
            started_at = time.time()
            child = await run_process(
                self._adapter.argv,
                timeout=timeout,
                max_stdout_bytes=MAX_STDOUT_BYTES,
                stdin=json_line(self._input(slot, run_id, workspace, snapshot)),
                cwd=workspace.path,
                env={
                    **self._adapter.inherited_variables(),
                    **workspace.variables,
                    "PYTHONDONTWRITEBYTECODE": "1",
                    "ALP_EVALUATION_VARIANT": self._arm,
                },
            )
        return Outcome(started_at, child.wall_seconds, self._result(slot, run_id, child, timeout))

    async def describe(self, split: str, timeout: float) -> Catalog:
        files = {ADAPTER_FILE: self._adapter.sha256, **self._adapter.files}
        return _FrozenTasks(self.name, self._tasks, files)

    def _stage(self, task: Json, workspace: Workspace) -> Path | None:
        if dataset := self._adapter.datasets.get(task["id"]):
            stage(dataset, workspace.path, task["dataset_sha256"])
        if self._arm != WITH_MEMORY:
            return None
        frozen = self._protocol.spec["knowledge_sha256"]
        return stage(self._adapter.snapshot, workspace.root / "memory", frozen)

    def _input(self, slot: Slot, run_id: str, workspace: Workspace, snapshot: Path | None) -> Json:
        return {
            "protocol_sha256": self._protocol.sha256,
            "run_id": run_id,
            "task": self._protocol.tasks[slot.task_id],
            "repeat": slot.repeat,
            "variant": slot.variant,
            "conditions": self._protocol.conditions[slot.task_id, slot.variant],
            "workspace": str(workspace.path),
            "alp_home": workspace.variables["ALP_HOME"],
            "codex_home": workspace.variables["CODEX_HOME"],
            "knowledge_snapshot_path": snapshot and str(snapshot),
            "instruction": _INSTRUCTION,
        }

    def _result(
        self, slot: Slot, run_id: str, child: ProcessResult, timeout: float
    ) -> str | Failure:
        task = self._protocol.tasks[slot.task_id]
        is_staged = slot.task_id in self._adapter.datasets
        ending = read_ending(child, task["dataset_sha256"], is_staged=is_staged)
        stderr, reason = self._safe(stderr_end(child)), self._safe(ending.reason or "")
        runner = self._runner_fields(slot, child, ending, timeout)
        if ending.status != COMPLETED:
            runner |= {"reason": reason, "stderr_tail": stderr}
            runner |= {f"reported_{key}": value for key, value in ending.spent.items()}
        reply = as_reply(task, ending) | {"stderr": stderr}
        reply[ATTEMPT] = {
            "run_id": run_id,
            "wall_ms": round(child.wall_seconds * 1000, 3),
            "fields": self._redactor.tree(ending.observed),
            "runner": runner,
        }
        text = jsontext.dumps(reply)
        if ending.status == COMPLETED:
            return text
        message = with_last_line(reason, stderr) if child.problem else reason
        usage = Spend.read(reply["usage"])
        return Failure(ending.status, message, stderr or None, usage=usage, reply=text)

    def _runner_fields(
        self, slot: Slot, child: ProcessResult, ending: AdapterEnding, timeout: float
    ) -> Json:
        sizes = {"stdout_bytes": child.stdout_bytes, "stderr_bytes": child.stderr_bytes}
        return {
            "status": ending.status,
            "exit_code": child.exit_code,
            **({} if child.ending == "launch_failed" else sizes),
            "schedule_position": self._protocol.positions[slot],
            "code_sha256": self._adapter.code_sha256,
            "timeout_seconds": float(timeout),
            "concurrency": self._concurrency,
        }

    def _safe(self, message: str) -> str:
        """With no key, and no lone surrogate, which would leave the record without a hash."""
        return self._redactor.message(message).encode(errors="backslashreplace").decode()


class _FrozenTasks(Catalog):
    def __init__(self, name: str, tasks: list[Json], files: dict[str, str]) -> None:
        super().__init__(name, size=len(tasks), files=files)
        self.hashes_tasks, self._tasks = True, tasks

    async def tasks(self, seeds: Sequence[int]) -> list[Task]:
        return [
            Task(seed, task["id"], fingerprint(task), {"task_id": task["id"]}, None)
            for seed in seeds
            for task in [self._tasks[seed]]
        ]
