"""Keeping the host out of what the agent sees.

Evaluators often catch an exception and return its text, with a path that names the task.
"""

import re
from pathlib import Path
from typing import Any

from synth_ai.scoring.outputs import SCRATCH_PREFIX
from synth_ai.store.scoring.records import ScoringRun

# In quotes, as an OSError gives it, a path may hold spaces.
_PATH = re.compile(
    r"""(?<=['"])/[^\n'"/]+/[^\n'"]*(?=['"])|(?:file://|(?<![\w.>/]))/[^\s'"/]+/[^\s'"]*"""
)
_STAGED = re.compile(rf"/{SCRATCH_PREFIX}\w+/output")
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|File "[^"\n]{0,4096}", line \d')


def masked(raw_scores: dict[str, Any], run: ScoringRun) -> dict[str, Any]:
    """The result without tracebacks, host paths or the task's name."""
    known = {instance[part] for instance in run.instances for part in ("name", "metric")}
    patterns = (
        re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
        for name in filter(None, (run.task_name, Path(run.package_dir).name))
    )
    # A word of an instance's or a metric's name is no secret from the agent.
    secret_names = [pattern for pattern in patterns if not any(map(pattern.search, known))]

    def mask_text(text: str) -> str:
        if text in known:
            return text
        if found := _TRACEBACK.search(text):
            text = text[: found.start()] + "<traceback>"
        # These may hold spaces, at which the pattern stops. It takes the stand-in with the rest.
        for folder in filter(None, (run.package_dir, run.out_dir)):
            text = text.replace(folder, "/host/path")
        text = _PATH.sub(_stand_in, text)
        for pattern in secret_names:
            text = pattern.sub("<task>", text)
        return text

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {mask_text(key): mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item) for item in value]
        return mask_text(value) if isinstance(value, str) else value

    return dict(mask(raw_scores))


def _stand_in(path: re.Match[str]) -> str:
    staged = _STAGED.search(path[0])
    return "<output>" + path[0][staged.end() :] if staged else "<path>"
