"""An eval harness for task apps. Names load on first use, so that `--help` stays instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synth_ai.api import aevaluate, evaluate
    from synth_ai.errors import SynthError
    from synth_ai.evaluation import load
    from synth_ai.scoring.background import scoring_server
    from synth_ai.task.decorator import task_app

__all__ = ["SynthError", "aevaluate", "evaluate", "load", "scoring_server", "task_app"]

_HOMES = {
    "SynthError": "synth_ai.errors",
    "aevaluate": "synth_ai.api",
    "evaluate": "synth_ai.api",
    "load": "synth_ai.evaluation",
    "scoring_server": "synth_ai.scoring.background",
    "task_app": "synth_ai.task.decorator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'synth_ai' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
