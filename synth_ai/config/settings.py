"""Every setting of a run. A field's name is its TOML key and, with dashes, its flag."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from synth_ai.config.corrections import judge_to_correct
from synth_ai.config.seeds import MAX_ROLLOUTS, normalise_seeds
from synth_ai.defaults import OFFICIAL, PAIRWISE, TRACE_DB
from synth_ai.runtime.sandbox.settings import SandboxSettings
from synth_ai.validation import Strict, Table, Texts

_ADDRESS = re.compile(r"local|auto|off|(?:ray://)?(?:[\w.-]+|\[[0-9a-f:]+\]):(\d{1,5})")

MAX_CONCURRENCY = 10_000
MOST_WITH_AUTO = 1024
MAX_PROCESSES = 1024


class RaySettings(Strict):
    address: str | None = None
    # What each worker reserves.
    cpus: Annotated[float, Field(ge=0.01, le=10_000)] = 1
    gpus: Annotated[float, Field(ge=0, le=10_000)] = 0
    # Patterns of files and folders that are not sent to a cluster.
    exclude: list[str] = []

    @property
    def is_on(self) -> bool:
        return self.address not in (None, "off")

    @property
    def is_local(self) -> bool:
        return self.address == "local"

    @field_validator("address")
    @classmethod
    def _known_form(cls, value: str | None) -> str | None:
        if value is None:
            return None
        match = _ADDRESS.fullmatch(value.strip().lower())
        if not match or int(match[1] or 0) >= 2**16:
            raise ValueError(
                "must be `local`, `auto`, `off`, a cluster's HOST:PORT (usually port 6379, and "
                "not the dashboard's), or ray://HOST:PORT"
            )
        return match[0]

    @field_validator("cpus", "gpus")
    @classmethod
    def _whole_above_one(cls, value: float) -> float:
        if value > 1 and value % 1:
            raise ValueError("must be a whole number, or a fraction below 1")
        return value


def _http_url(url: str) -> str:
    if not url.strip().lower().startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url.strip()


def _host_and_port(address: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", address.strip(), re.ASCII)
    if not match or int(match[1]) >= 2**16:
        raise ValueError("must be HOST:PORT, with an address of this machine, as in 10.0.0.5:8700")
    return match[0]


Count = Annotated[int, Field(ge=1, le=MAX_ROLLOUTS)]
Positive = Annotated[float, Field(gt=0)]
Url = Annotated[str, AfterValidator(_http_url)]


class JudgeSettings(Strict):
    name: str
    module: str | None = None
    path: str | None = None
    builtin: str | None = None
    callable: str = "judge"
    judge_timeout: Positive = 300
    api_key_env: str | None = None
    options: Table = {}


class Price(Strict):
    """US dollars per million tokens."""

    input: Annotated[float, Field(ge=0)]
    output: Annotated[float, Field(ge=0)]
    cached_input: Annotated[float, Field(ge=0)] | None = None  # By default, as other input.

    def cost(self, input_tokens: Any, cached_tokens: Any, output_tokens: Any) -> Any:
        """In dollars, of numbers or of SQL columns. The cached tokens are a part of the input."""
        saving = 0.0 if self.cached_input is None else self.input - self.cached_input
        full = input_tokens * self.input + output_tokens * self.output
        return (full - cached_tokens * saving) * 1e-6


class RoleSettings(Strict):
    """A model that takes part and is not under test. Its other keys are its policy config."""

    model_config = Strict.model_config | {"extra": "allow"}

    model: str | None = None
    inference_url: str | None = None
    api_key_env: str | None = None


class ArmSettings(Strict):
    """What one arm may override."""

    model: str | None = None
    url: Url | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    inference_url: str | None = None
    api_key_env: str | None = None
    env_name: str | None = None
    policy_name: str | None = None
    env_config: Table = {}
    policy: Table = {}
    policy_config: Table = {}
    temperature: Any = None
    top_p: Any = None
    top_k: Any = None
    min_p: Any = None
    max_tokens: Any = None
    reasoning_effort: Any = None
    system_hint: Any = None
    tool_choice: Any = None
    max_turns: Count | None = None
    max_llm_calls: Count | None = None
    roles: dict[str, RoleSettings] = {}

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.url and self.command:
            raise ValueError("give `url` or `command`, not both")
        return self


class Settings(ArmSettings):
    app_id: str | None = None
    dataset: Table | None = None
    name: str | None = None
    env_file: Texts = []
    trace_db: str = TRACE_DB

    seeds: Annotated[str, BeforeValidator(normalise_seeds)] | None = None
    split: str = "train"
    metadata: dict[str, str] = {}
    metadata_sql: str | None = None
    limit: Count | None = None
    sample: Count | None = None
    sample_seed: int = 0
    repeats: Count = 1

    ops: list[str] | None = None
    return_trace: bool = True
    trace_format: Literal["compact", "full", "structured"] = "structured"

    concurrency: int | Literal["auto"] = 1
    timeout: Positive = 300
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    outage_seconds: Annotated[float, Field(ge=0)] = 300
    replay: str | None = None
    replay_only: bool = False
    record_calls: bool = False
    gateway: Annotated[str, AfterValidator(_host_and_port)] | None = None
    max_per_minute: Positive | None = None
    max_error_rate: Annotated[float, Field(ge=0, le=1)] = 0
    ray: RaySettings | None = None
    workers: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] | None = None
    processes: Annotated[int, Field(ge=0, le=MAX_PROCESSES)] | None = None
    sandbox: SandboxSettings | None = None
    prices: dict[str, Price] = {}
    budget_tokens: Annotated[int, Field(ge=1)] | None = None
    budget_usd: Positive | None = None
    budget_seconds: Positive | None = None

    judges: list[JudgeSettings] = []
    arms: dict[str, ArmSettings] = {}
    baseline: str | None = None
    score: str = OFFICIAL
    score_range: tuple[float, float] | None = None
    lower_is_better: bool = False
    corrected: bool = False
    cluster_by: str | None = None
    group_by: str | None = None
    stop_when_decided: bool = False
    fail_under: float | None = None
    fail_on_regression: bool = False
    margin: Annotated[float, Field(ge=0)] = 0

    @property
    def most_in_flight(self) -> int:
        return self.concurrency if isinstance(self.concurrency, int) else MOST_WITH_AUTO

    @field_validator("concurrency", mode="before")
    @classmethod
    def _count_or_auto(cls, value: Any) -> int | str:
        text = str(value).strip().lower()
        if text == "auto":
            return text
        if text.isdecimal() and 1 <= int(text) <= MAX_CONCURRENCY:
            return int(text)
        raise ValueError(f"must be `auto` or a whole number from 1 to {MAX_CONCURRENCY:,}")

    @field_validator(
        "budget_tokens", "budget_usd", "budget_seconds", "max_per_minute", mode="before"
    )
    @classmethod
    def _lifted(cls, value: Any) -> Any:
        return None if value == "none" else value

    @field_validator("ops", mode="before")
    @classmethod
    def _split_ops(cls, value: Any) -> Any:
        return [op.strip() for op in value.split(",")] if isinstance(value, str) else value

    @field_validator("score_range")
    @classmethod
    def _ascending(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] >= value[1]:
            raise ValueError("must be [lowest, highest]")
        return value

    @model_validator(mode="after")
    def _one_kind_of_worker(self) -> Self:
        if self.processes and self.ray and self.ray.is_on:
            raise ValueError("give `processes` or `ray`, not both. On Ray, the number is `workers`")
        return self

    @model_validator(mode="after")
    def _comparisons_are_possible(self) -> Self:
        compares = len(self.arms) > 1 or self.baseline
        for key in ("stop_when_decided", "fail_on_regression"):
            if getattr(self, key) and not compares:
                raise ValueError(
                    f"`{key}` needs something to compare: give --model twice, two "
                    "[eval.arms.<name>] tables, or --baseline RUN"
                )
        if self.replay_only and not self.replay:
            raise ValueError("`replay_only` needs a run to answer from: give --replay RUN")
        if self.corrected and self.stop_when_decided:
            raise ValueError(
                "`corrected` needs labels, which come too late for `stop_when_decided`"
            )
        if self.corrected:
            judge_to_correct(self.score, {j.name: j.builtin == PAIRWISE for j in self.judges})
        if self.stop_when_decided and self.cluster_by:
            raise ValueError("`stop_when_decided` treats seeds as independent; drop `cluster_by`")
        return self
