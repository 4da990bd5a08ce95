"""The service's settings, checked once for the command line and for Python."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SkipValidation,
    ValidationError,
    model_validator,
)

from synth_ai.errors import ConfigError
from synth_ai.validation import violations

THRESHOLD_VARIABLE = "EVAL_SERVICE_CONSEC_FAIL_THRESHOLD"

PathLike = str | os.PathLike[str]


def _failures_to_skip() -> int:
    text = os.environ.get(THRESHOLD_VARIABLE, "").strip() or "99999"
    if not text.isdecimal() or int(text) < 1:
        raise ConfigError(f"{THRESHOLD_VARIABLE} must be a whole number above 0, not {text!r}.")
    return int(text)


def _number(must_be: str, default: float | None, least: float, most: float = 10**15) -> Any:
    return Field(default, ge=least, le=most, strict=True, description=must_be)


# From Python, `timeout=False` is no limit, as 0 is.
_BOOL_AS_NUMBER = BeforeValidator(lambda value: int(value) if isinstance(value, bool) else value)
_Whole = Annotated[int, _BOOL_AS_NUMBER]
_Seconds = Annotated[float, _BOOL_AS_NUMBER]


class ServiceSettings(BaseModel, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True):
    """Named as the flags of `scoring serve` are. Making one raises ConfigError."""

    host: SkipValidation[str] = "127.0.0.1"
    port: _Whole = _number("a whole number from 0 to 65535", 0, 0, 65535)
    data_dir: SkipValidation[PathLike | None] = None
    tasks: SkipValidation[Sequence[str]] = ()
    timeout: _Seconds = _number("0 or more seconds", 3600, 0)
    trace_db: str | None = None
    python: str = sys.executable
    max_evaluations: _Whole | None = _number("a whole number above 0", None, 1)
    max_attempts: _Whole | None = _number("a whole number above 0", None, 1)
    evaluator_timeout: _Seconds = _number("more than 0 seconds", 3600, 1e-9)
    refuse_late: SkipValidation[bool] = False
    allow_root: SkipValidation[Sequence[PathLike]] = ()
    control_token_file: SkipValidation[PathLike | None] = None
    trust_loopback: SkipValidation[bool] = False
    failures_to_skip: int = Field(default_factory=_failures_to_skip)

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_flag(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            violation = violations(error)[0]
        field = cls.model_fields.get(violation.path[0]) if violation.path else None
        if field is None or not field.description:
            raise ConfigError(f"{violation}.")
        flag = violation.path[0].replace("_", "-")
        raise ConfigError(f"--{flag} {violation.must_be(cls)}, not {violation.value!r}.")

    @model_validator(mode="after")
    def _find_paths(self) -> Self:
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
        return self

    @property
    def evaluations_at_once(self) -> int:
        return self.max_evaluations or max(4, os.cpu_count() or 1)


def real_path(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
