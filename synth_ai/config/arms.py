"""Each arm's settings laid over the run's, and the rollout request that they make."""

import itertools
import os
import random
from dataclasses import dataclass
from typing import Any

from synth_ai.apps.built_in import built_in_app
from synth_ai.config.layers import POLICY_KEYS, merge
from synth_ai.config.settings import ArmSettings, Settings
from synth_ai.defaults import DEFAULT_ARM
from synth_ai.errors import ConfigError
from synth_ai.inference.calls import JUDGE, POLICY, WARM_UP
from synth_ai.jsontext import mapping
from synth_ai.validation import Table

_DEFAULT_LLM_CALLS = 10
_MAX_LLM_CALLS = 100_000

_random = random.Random(os.urandom(16))
_request_numbers = itertools.count(_random.getrandbits(31))


@dataclass(frozen=True)
class Role:
    config: Table  # As a policy's.
    api_key_env: str | None


@dataclass(frozen=True)
class Arm:
    name: str
    url: str | None
    command: tuple[str, ...] | None
    api_key_env: str | None
    env_name: str | None
    policy_name: str | None
    env_config: Table
    policy_config: Table
    ops: list[str]
    record: Table
    retries: int
    roles: dict[str, Role]
    has_judges: bool = False

    @property
    def model(self) -> str | None:
        model = self.policy_config.get("model")
        return None if model is None else str(model)

    @property
    def inference_url(self) -> str | None:
        return str(self.policy_config.get("inference_url") or "") or None

    @property
    def split(self) -> str:
        return str(self.env_config["split"])

    @property
    def sampling_seed(self) -> Any:
        extra = mapping(self.policy_config.get("extra_body"))
        return extra.get("seed", self.policy_config.get("seed"))

    @property
    def is_in_process(self) -> bool:
        return not (self.url or self.command)

    def request(self, seed: int, repeat: int) -> dict[str, Any]:
        """A body that every version of the protocol accepts."""
        request_id, config = _request_id(), _for_repeat(self.policy_config, repeat)
        env: dict[str, Any] = {"seed": seed, "config": {"index": seed, **self.env_config}}
        roles = {name: _for_repeat(role.config, repeat) for name, role in self.roles.items()}
        if self.env_name:
            env["env_name"] = self.env_name
        return {
            "run_id": request_id,
            "trace_correlation_id": request_id,
            "mode": "eval",
            "repeat": repeat,
            "retries": self.retries,
            "env": env,
            "policy": {"policy_name": self.policy_name or self.model, "config": config},
            "ops": self.ops,
            "record": self.record,
            **({"roles": roles} if roles else {}),
            **({"has_judges": True} if self.has_judges else {}),
        }


def resolve_arms(settings: Settings) -> list[Arm]:
    """The run's arms. The first is the baseline."""
    overrides = settings.arms or {DEFAULT_ARM: ArmSettings()}
    arms = [_resolve(name, own, settings) for name, own in overrides.items()]
    if len({arm.split for arm in arms}) > 1:
        raise ConfigError("Arms are paired by seed, so they must all use the same split.")
    return arms


def _resolve(name: str, own: ArmSettings, run: Settings) -> Arm:
    shared_policy, own_policy = _policy_config(run), _policy_config(own)
    policy_config = merge(shared_policy, own_policy)
    # The run's key belongs to the run's URL, and must not follow an arm to another.
    same_url = policy_config.get("inference_url") == shared_policy.get("inference_url")
    target = own if own.url or own.command else run
    seed = mapping(mapping(run.dataset).get("extra_body")).get("seed")
    if seed is not None and bool(built_in_app(run.app_id, vars(run))):
        policy_config.setdefault("seed", seed)  # So that it counts up with the repeats.
    return Arm(
        name=name,
        url=target.url,
        command=tuple(target.command) if target.command else None,
        api_key_env=own.api_key_env or (run.api_key_env if same_url else None),
        env_name=own.env_name or run.env_name,
        policy_name=_policy_name(own) or _policy_name(run),
        env_config=merge({"split": run.split, **run.env_config}, own.env_config),
        policy_config=policy_config,
        ops=run.ops or ["agent", "env"] * _llm_calls(policy_config),
        record={"return_trace": run.return_trace, "trace_format": run.trace_format},
        retries=run.retries,
        roles={name: _role(name, own, run) for name in run.roles | own.roles},
        has_judges=bool(run.judges),
    )


def _role(name: str, arm: ArmSettings, run: Settings) -> Role:
    """Of an arm's settings, only its own table for the role counts."""
    if name in (POLICY, JUDGE, WARM_UP):
        raise ConfigError(f"The name `{name}` is taken. Give that role another.")
    config: Table = {"inference_url": run_inference_url(run)}
    key_env = run.api_key_env
    for layer in (run, arm):
        table = layer.roles[name].model_dump(exclude_none=True) if name in layer.roles else {}
        # A key belongs to the URL beside it, and must not follow the role to another.
        if table.get("inference_url", config["inference_url"]) != config["inference_url"]:
            key_env = None
        key_env = table.pop("api_key_env", key_env)
        config = merge(config, table)
    if "model" not in config:
        raise ConfigError(f"The role `{name}` needs a `model`, in [eval.roles.{name}].")
    return Role({key: value for key, value in config.items() if value is not None}, key_env)


def _for_repeat(config: Table, repeat: int) -> Table:
    """Repeat r samples with the seed + r, or all would be copies. A negative seed means random."""
    if not repeat:
        return config
    config = dict(config)
    if type(seed := config.get("seed")) is int and seed >= 0:
        config["seed"] = seed + repeat
    if isinstance(config.get("extra_body"), dict):
        config["extra_body"] = _for_repeat(config["extra_body"], repeat)
    return config


def run_inference_url(settings: Settings) -> str | None:
    return str(_policy_config(settings).get("inference_url") or "") or None


def _policy_config(layer: ArmSettings) -> Table:
    copied = {key: getattr(layer, key) for key in ("model", *POLICY_KEYS)}
    copied["max_llm_calls"] = layer.max_llm_calls or layer.max_turns
    given = {key: value for key, value in copied.items() if value is not None}
    return {**given, **layer.policy, **layer.policy_config}


def _policy_name(layer: ArmSettings) -> str | None:
    return layer.policy_name or layer.policy.get("policy_name")


def _llm_calls(policy_config: Table) -> int:
    calls = str(policy_config.get("max_llm_calls", _DEFAULT_LLM_CALLS))
    if not calls.isdecimal() or int(calls) > _MAX_LLM_CALLS:
        raise ConfigError(f"`max_llm_calls` must be a whole number up to {_MAX_LLM_CALLS:,}.")
    return int(calls)


def _request_id() -> str:
    """A version 4 UUID whose first group counts up.

    Apps use it as their trace's id, and rising ids keep inserts into those indexes cheap:
    making and indexing 50,000 took about a quarter of the CPU time that `uuid4` did.
    """
    digits = f"{_random.getrandbits(88):022x}"
    first = next(_request_numbers) & 0xFFFFFFFF
    return f"{first:08x}-{digits[:4]}-4{digits[4:7]}-a{digits[7:10]}-{digits[10:]}"
