"""Keeping the host out of what the agent sees.

Evaluators often catch an exception and return its text, with a path that names the task.
"""

import re
from pathlib import Path
from typing import Any

from synth_ai.scoring.outputs import SCRATCH_PREFIX
from synth_ai.store.scoring import Run

_PATH = re.compile(r"""(?<![\w.>/])/[^\s'"/]+/[^\s'"]*""")
_STAGED = re.compile(rf"/{SCRATCH_PREFIX}\w+/output")
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|File "[^"\n]{0,4096}", line \d')


def masked(raw_scores: dict[str, Any], run: Run) -> dict[str, Any]:
    """The result without tracebacks, host paths or the task's name."""
    instance_names = {instance["name"] for instance in run.instances}
    names = {run.task_name, Path(run.package_dir).name} - instance_names - {""}
    name_patterns = [re.compile(rf"(?<!\w){re.escape(name)}(?!\w)") for name in names]

    def without_paths(text: str) -> str:
        if text in instance_names:
            return text
        # These may hold spaces, at which the pattern stops. It takes the stand-in with the rest.
        for folder in filter(None, (run.package_dir, run.out_dir)):
            text = text.replace(folder, "/host/path")
        return _PATH.sub(_stand_in, text)

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {without_paths(key): mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item) for item in value]
        if not isinstance(value, str):
            return value
        if found := _TRACEBACK.search(value):
            value = value[: found.start()] + "<traceback>"
        value = without_paths(value)
        for pattern in name_patterns:
            value = pattern.sub("<task>", value)
        return value

    return dict(mask(raw_scores))


def _stand_in(path: re.Match[str]) -> str:
    staged = _STAGED.search(path[0])
    return "<output>" + path[0][staged.end() :] if staged else "<path>"
