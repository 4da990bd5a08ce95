"""The settings of a bench run: those of an eval of the app `dataset`, with other defaults."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synth_ai.config.arms import resolve_arms
from synth_ai.config.files import trace_db_location
from synth_ai.config.resolve import check, resolve_table
from synth_ai.config.seeds import ALL
from synth_ai.config.settings import Settings
from synth_ai.defaults import DATASET_APP
from synth_ai.errors import ConfigError
from synth_ai.targets.envfiles import load_env_files, load_nearest_dotenv

_DEFAULTS = {
    "dataset": {},
    "seeds": ALL,
    "repeats": 5,
    "concurrency": 32,
    "timeout": 7200,  # The presets allow 40,960 tokens.
    "return_trace": False,  # It would only repeat the conversation.
}


def server_url(host: str | None = None, port: int | None = None) -> str:
    host = host or "127.0.0.1"
    if "/" in host or host.count(":") == 1:
        raise ConfigError("--host takes a bare name or address. Pass a URL as --inference-url.")
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    return f"http://{host}:{port or 8000}/v1"


def bench_settings(config_file: Path | None, given: Mapping[str, Any]) -> Settings:
    table = _DEFAULTS | resolve_table(config_file, given) | {"app_id": DATASET_APP}
    if "trace_db" not in table:
        table["trace_db"] = trace_db_location(None)
    settings = check(table, config_file, given)
    check_measurable(settings)
    load_nearest_dotenv()
    load_env_files([Path(file).expanduser() for file in settings.env_file])
    if all(arm.inference_url for arm in resolve_arms(settings)):
        return settings
    url = os.environ.get("INFERENCE_URL", "").strip() or server_url()
    return settings.model_copy(update={"inference_url": url})


def check_measurable(settings: Settings) -> None:
    """Raises ConfigError for a setting under which the timings would not mean what they say."""
    arms = resolve_arms(settings)
    if not all(arm.model for arm in arms):
        raise ConfigError("No model is named. Pass --model, with its name on the server.")
    for is_set, what in (
        (settings.concurrency == "auto", "`concurrency = auto`"),
        (settings.ray and settings.ray.address != "off", "`ray`"),
        (not all(arm.is_in_process for arm in arms), "`url` or `command`"),
        (settings.stop_when_decided, "`stop_when_decided`"),
    ):
        if is_set:
            raise ConfigError(
                f"bench times whole clusters from this process at one concurrency, so it takes no "
                f"{what}. `synth-ai eval dataset` does."
            )
