"""The bodies of a task app's requests and replies."""

from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class RolloutMode(str, Enum):  # noqa: UP042 (a StrEnum prints differently)
    RL = "rl"
    EVAL = "eval"


class RolloutEnvSpec(BaseModel):
    env_id: str | None = None
    env_name: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)
    seed: int | None = None


class RolloutPolicySpec(BaseModel):
    policy_id: str | None = None
    policy_name: str | None = None
    config: dict[str, Any] = Field(default_factory=dict)


class RolloutRecordConfig(BaseModel):
    trajectories: bool = True
    logprobs: bool = False
    value: bool = False
    return_trace: bool = False
    trace_format: Literal["compact", "full", "structured"] = "compact"


class RolloutSafetyConfig(BaseModel):
    """Limits for the app to apply. The server enforces neither."""

    max_ops: int = 100_000
    max_time_s: float = 3600.0


class RolloutRequest(BaseModel):
    run_id: str
    env: RolloutEnvSpec
    policy: RolloutPolicySpec
    ops: list[dict[str, Any]] | list[str]
    mode: RolloutMode
    record: RolloutRecordConfig = Field(default_factory=RolloutRecordConfig)
    on_done: str = "reset"
    safety: RolloutSafetyConfig = Field(default_factory=RolloutSafetyConfig)
    training_session_id: str | None = None
    synth_base_url: str | None = None
    retries: int | None = None  # For each model call.
    repeat: int = 0
    roles: dict[str, dict[str, Any]] = Field(default_factory=dict)  # A policy config for each.
    task_hash: str | None = None  # Of the task that the run planned for this seed.
    has_judges: bool = False  # So the app need not give a score.
    main_thread: bool = False  # An earlier try failed for the lack of it.


class RolloutStep(BaseModel):
    obs: dict[str, Any]
    tool_calls: list[dict[str, Any]]
    reward: float | None = None
    done: bool = False
    truncated: bool | None = None
    info: dict[str, Any] | None = None


class RolloutTrajectory(BaseModel):
    env_id: str
    policy_id: str
    steps: list[RolloutStep]
    final: dict[str, Any] | None = None
    length: int
    inference_url: str | None = None
    decision_samples: list[dict[str, Any]] | None = None


class RolloutMetrics(BaseModel):
    episode_returns: list[float]
    mean_return: float
    num_steps: int
    num_episodes: int = 0
    outcome_score: float | None = None
    events_score: float | None = None
    details: dict[str, Any] = Field(default_factory=dict)


class RolloutResponse(BaseModel):
    run_id: str
    trajectories: list[RolloutTrajectory]
    branches: dict[str, list[str]] = Field(default_factory=dict)
    metrics: RolloutMetrics
    aborted: bool = False
    ops_executed: int = 0
    trace_correlation_id: str | None = None
    trace: dict[str, Any] | None = None
    pipeline_metadata: dict[str, Any] = Field(default_factory=dict)


class _KeepsUnknownFields(BaseModel):
    model_config = ConfigDict(extra="allow")


class TaskDescriptor(_KeepsUnknownFields):
    id: str
    name: str
    description: str | None = None
    version: str | None = None


class DatasetInfo(_KeepsUnknownFields):
    id: str | None = None
    name: str | None = None
    version: str | None = None
    splits: list[str] | None = None
    default_split: str | None = None
    description: str | None = None


class RubricCriterion(_KeepsUnknownFields):
    id: str
    description: str
    weight: float | None = None


class RubricSection(_KeepsUnknownFields):
    name: str
    criteria: list[RubricCriterion] = Field(default_factory=list)


class RubricInfo(_KeepsUnknownFields):
    outcome: RubricSection | None = None
    events: RubricSection | None = None


class InferenceInfo(_KeepsUnknownFields):
    model: str | None = None
    inference_url: str | None = None


class LimitsInfo(_KeepsUnknownFields):
    max_turns: int | None = None
    max_response_tokens: int | None = None
    timeout_seconds: int | None = None


class TaskInfo(_KeepsUnknownFields):
    task: TaskDescriptor
    environment: str
    dataset: DatasetInfo
    rubric: RubricInfo
    inference: InferenceInfo
    limits: LimitsInfo
    task_metadata: dict[str, Any] = Field(default_factory=dict)
