"""`[eval.sandbox]`, and what a run adds to it."""

import functools
import json
import os
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from synth_ai.errors import AppError
from synth_ai.validation import Strict, Texts

# A served app has no run to take its settings from, and must not take them from a request.
_SERVED = "SYNTH_AI_SERVED_SANDBOX"


class SandboxError(AppError):
    """A command could not be run, through no fault of its own."""


class NoSandbox(SandboxError):
    """No command can be run on this machine, with these settings."""


class SandboxSettings(Strict):
    kind: Literal["bubblewrap", "none"] = "bubblewrap"
    memory_mb: Annotated[int, Field(ge=32, le=2**24)] = 2048
    network: bool = False
    read: Texts = []


@dataclass(frozen=True, eq=False)
class Confinement:
    """A run makes one, and the sandbox is tried once for each."""

    settings: SandboxSettings
    # Files and folders to hide, should they lie within one that can be read.
    private: tuple[str, ...] = ()

    @classmethod
    def of_this_process(cls) -> "Confinement":
        """For an app that no run has started."""
        return _confinement_from(os.environ.get(_SERVED, "[{}, []]"))

    def set_for_this_process(self) -> None:
        """And for those that a reloader starts."""
        os.environ[_SERVED] = json.dumps([self.settings.model_dump(), self.private])


@functools.cache
def _confinement_from(text: str) -> Confinement:
    settings, private = json.loads(text)
    return Confinement(SandboxSettings.model_validate(settings), tuple(private))
