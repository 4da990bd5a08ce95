"""A command of `episode.exec`, as a transcript shows it."""

import shlex
from typing import Any

from synth_ai.jsontext import finite, mapping, sequence
from synth_ai.report.plain import duration
from synth_ai.runtime.sandbox.settings import SandboxSettings
from synth_ai.store.record import Run
from synth_ai.targets.replies import Message, text_of

SANDBOX = "sandbox"  # The role of such a message.


def command_message(command: dict[str, Any]) -> Message:
    parts = [
        *((f"file {name}", text) for name, text in mapping(command.get("files")).items()),
        *((name, command.get(name)) for name in ("stdin", "stdout", "stderr")),
    ]
    lines = [f"$ {shlex.join(map(text_of, sequence(command.get('argv'))))}"]
    lines += [f"[{name}]\n{text_of(text).rstrip()}" for name, text in parts if text]
    return {"role": SANDBOX, "content": "\n".join([*lines, f"[{_ending(command)}]"])}


def unlike_sandboxes(baseline: Run, run: Run) -> list[str]:
    before, now = (
        SandboxSettings.model_validate(each.settings.get("sandbox") or {}).model_dump()
        for each in (baseline, run)
    )
    keys = ", ".join(f"`{key}`" for key in now if now[key] != before[key])
    note = f"Runs {baseline.id} and {run.id} differ in the sandbox's {keys}"
    return [f"{note}, which can change a score."] if keys else []


def _ending(command: dict[str, Any]) -> str:
    if (code := command.get("returncode")) is None:
        return "cut off"
    limit, seconds = command.get("exceeded"), duration(finite(command.get("seconds")))
    return f"ended at its limit of {limit}, {seconds}" if limit else f"exit code {code}, {seconds}"
