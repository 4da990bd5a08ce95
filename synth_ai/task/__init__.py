"""The SDK for task apps. Names load on first use, so that an app pays only for what it imports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synth_ai.task.auth import (
        is_api_key_header_authorized,
        normalize_environment_api_key,
        require_api_key_dependency,
    )
    from synth_ai.task.client import TaskAppClient
    from synth_ai.task.contracts import (
        DatasetInfo,
        InferenceInfo,
        LimitsInfo,
        RolloutEnvSpec,
        RolloutMetrics,
        RolloutPolicySpec,
        RolloutRecordConfig,
        RolloutRequest,
        RolloutResponse,
        RolloutSafetyConfig,
        RolloutStep,
        RolloutTrajectory,
        RubricInfo,
        RubricSection,
        TaskDescriptor,
        TaskInfo,
    )
    from synth_ai.task.datasets import TaskDatasetRegistry, TaskDatasetSpec
    from synth_ai.task.errors import http_exception
    from synth_ai.task.json import to_jsonable
    from synth_ai.task.proxy import inject_system_hint, prepare_for_groq, prepare_for_openai
    from synth_ai.task.rubrics import Criterion, Rubric, load_rubric
    from synth_ai.task.server import (
        ProxyConfig,
        RubricBundle,
        TaskAppConfig,
        create_task_app,
        run_task_app,
    )
    from synth_ai.task.validators import normalize_inference_url
    from synth_ai.task.vendors import normalize_vendor_keys

__all__ = [
    "Criterion",
    "DatasetInfo",
    "InferenceInfo",
    "LimitsInfo",
    "ProxyConfig",
    "RolloutEnvSpec",
    "RolloutMetrics",
    "RolloutPolicySpec",
    "RolloutRecordConfig",
    "RolloutRequest",
    "RolloutResponse",
    "RolloutSafetyConfig",
    "RolloutStep",
    "RolloutTrajectory",
    "Rubric",
    "RubricBundle",
    "RubricInfo",
    "RubricSection",
    "TaskAppClient",
    "TaskAppConfig",
    "TaskDatasetRegistry",
    "TaskDatasetSpec",
    "TaskDescriptor",
    "TaskInfo",
    "create_task_app",
    "http_exception",
    "inject_system_hint",
    "is_api_key_header_authorized",
    "load_rubric",
    "normalize_environment_api_key",
    "normalize_inference_url",
    "normalize_vendor_keys",
    "prepare_for_groq",
    "prepare_for_openai",
    "require_api_key_dependency",
    "run_task_app",
    "to_jsonable",
]

# Lightest first.
_MODULES = (
    "json",
    "proxy",
    "validators",
    "vendors",
    "contracts",
    "datasets",
    "rubrics",
    "errors",
    "auth",
    "server",
    "client",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
