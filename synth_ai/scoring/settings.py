"""The service's settings, checked once for the command line and for Python."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synth_ai.errors import ConfigError
from synth_ai.jsontext import finite

THRESHOLD_VARIABLE = "EVAL_SERVICE_CONSEC_FAIL_THRESHOLD"

PathLike = str | os.PathLike[str]


def _failures_to_skip() -> int:
    text = os.environ.get(THRESHOLD_VARIABLE, "").strip() or "99999"
    if not text.isdecimal() or int(text) < 1:
        raise ConfigError(f"{THRESHOLD_VARIABLE} must be a whole number above 0, not {text!r}.")
    return int(text)


@dataclass
class ServiceSettings:
    """Named as the flags of `scoring serve` are."""

    host: str = "127.0.0.1"
    port: int = 0
    data_dir: PathLike | None = None
    tasks: Sequence[str] = ()
    timeout: float = 3600
    trace_db: str | None = None
    python: str = sys.executable
    max_evaluations: int | None = None
    max_attempts: int | None = None
    evaluator_timeout: float = 3600
    refuse_late: bool = False
    allow_root: Sequence[PathLike] = ()
    control_token_file: PathLike | None = None
    trust_loopback: bool = False
    failures_to_skip: int = field(default_factory=_failures_to_skip)

    def __post_init__(self) -> None:
        _check("port", self.port, "a whole number from 0 to 65535", whole=True, most=65535)
        _check("timeout", self.timeout, "0 or more seconds")
        _check("evaluator-timeout", self.evaluator_timeout, "more than 0 seconds", least=1e-9)
        counts = {"max-evaluations": self.max_evaluations, "max-attempts": self.max_attempts}
        for flag, count in counts.items():
            if count is not None:
                _check(flag, count, "a whole number above 0", whole=True, least=1)
        if self.tasks and self.data_dir is None:
            raise ConfigError("--tasks chooses among the folders of --data-dir. Give that too.")
        folders = [("data-dir", self.data_dir), *(("allow-root", r) for r in self.allow_root)]
        for flag, folder in folders:
            if folder is not None and not os.path.isdir(real_path(folder)):
                raise ConfigError(f"--{flag}: {folder} is not a folder.")
        found = shutil.which(os.path.expanduser(self.python))
        if found is None:
            raise ConfigError(f"--python: {self.python} is not a program that can be run.")
        # Links stay unresolved, or a virtual environment's Python would run as its base.
        self.python = os.path.abspath(found)
        self.allow_root = [real_path(root) for root in self.allow_root]

    @property
    def evaluations_at_once(self) -> int:
        return self.max_evaluations or max(4, os.cpu_count() or 1)


def real_path(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _check(
    flag: str, value: Any, rule: str, *, whole: bool = False, least: float = 0, most: float = 1e15
) -> None:
    number = finite(value) if isinstance(value, int) or not whole else None
    if number is None or not least <= number <= most:
        raise ConfigError(f"--{flag} must be {rule}, not {value!r}.")
