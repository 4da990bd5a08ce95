"""The engine's job for a protocol and an adapter, whether the run is new or stored."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synth_ai.config.layers import check
from synth_ai.config.settings import Settings
from synth_ai.engine.stored_job import restore_settings
from synth_ai.errors import ConfigError, DataError
from synth_ai.job import Job, load_judges
from synth_ai.paired.adapter import Adapter, load_adapter
from synth_ai.paired.documents import canonical
from synth_ai.paired.protocol import ARMS, Protocol
from synth_ai.paired.stored import protocol_of
from synth_ai.paired.target import AdapterTarget
from synth_ai.redaction import secret_variables
from synth_ai.runtime.envfiles import load_env_files, load_nearest_dotenv
from synth_ai.store.record import Run
from synth_ai.targets.target import Target
from synth_ai.tomlfiles import trace_db_location

MAX_TIMEOUT_SECONDS = 86_400
# Shorter keys are stand-ins such as `lm-studio`, which a protocol may well hold as words.
_LEAST_KEY_LENGTH = 16
_FREE_SETTINGS = (
    *("timeout", "concurrency", "max_per_minute", "max_error_rate", "env_file", "name", "prices"),
    *("budget_tokens", "budget_usd", "budget_seconds", "trace_db"),
)


def new_job(protocol: Protocol, adapter: Adapter, given: Mapping[str, Any]) -> Job:
    table = {
        "app_id": protocol.id,
        "model": protocol.spec["model"]["name"],
        "arms": {arm: {} for arm in ARMS},
        "split": "frozen",
        "seeds": f"0-{len(protocol.tasks) - 1}",
        "repeats": protocol.repeats,
        "retries": 0,
        **given,
        "trace_db": trace_db_location(given.get("trace_db")),
    }
    _check_given(given)
    settings = check(table, None, given)
    load_nearest_dotenv()
    load_env_files([Path(file).expanduser() for file in settings.env_file])
    _refuse_keys(protocol)
    return _job(settings, protocol, adapter)


def restored_job(run: Run, given: Mapping[str, Any], adapter: Adapter | None = None) -> Job:
    """Without `adapter`, the run's own is read again."""
    _check_given(given)
    settings, protocol = restore_settings(run, given), protocol_of(run)
    adapter = adapter or load_adapter(Path(run.extra["adapter"]), protocol, Path(run.origin.folder))
    return _job(settings, protocol, adapter)


def _job(settings: Settings, protocol: Protocol, adapter: Adapter) -> Job:
    targets: dict[str, Target] = {
        arm: AdapterTarget(protocol, adapter, arm, settings.concurrency) for arm in ARMS
    }
    return Job(settings, judges=load_judges(settings), targets=targets)


def _check_given(given: Mapping[str, Any]) -> None:
    for key in given:
        if key not in _FREE_SETTINGS:
            raise ConfigError(f"A paired run has a frozen design, and `{key}` cannot be set on it.")
    timeout = given.get("timeout")
    if isinstance(timeout, int | float) and not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ConfigError(f"The timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS:,} s.")


def _refuse_keys(protocol: Protocol) -> None:
    """A protocol is stored and copied into records as it is: masking would break its hashes."""
    content = canonical(protocol.spec)
    for name, value in secret_variables().items():
        if len(value) >= _LEAST_KEY_LENGTH and os.fsencode(value) in content:
            raise DataError(
                f"The protocol holds the key in {name}, which would reach the database. "
                "Take it out of the spec, and freeze again."
            )
