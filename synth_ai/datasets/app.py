"""The built-in task app: each row of a dataset is one question to the model."""

import dataclasses
import logging
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synth_ai import jsontext
from synth_ai.datasets.answers import opens_thinking
from synth_ai.datasets.fields import leaves
from synth_ai.datasets.formats.records import folded
from synth_ai.datasets.graders import Grader
from synth_ai.datasets.options import REQUEST
from synth_ai.datasets.rows import Dataset, Row, chat_text, excerpt
from synth_ai.datasets.wording import Wording
from synth_ai.defaults import DATASET_APP, FIRST_SCORER_VERSION, WRONG_WITH_GOLD
from synth_ai.errors import ConfigError, DataError
from synth_ai.inference.completion import CUT_SHORT
from synth_ai.jsontext import finite, mapping
from synth_ai.task._config import TaskAppConfig
from synth_ai.task.decorator import task_app
from synth_ai.task.episode import Episode
from synth_ai.task.policy import Completion, ModelError, Policy
from synth_ai.task.proxy import inject_system_hint

# Not a row, or a server with a prompt cache would then answer that row unusually fast.
_WARMUP_PROMPT = "Count from one to twenty."
_WARMUP_TOKENS = 16
_CAPS = ("max_tokens", "max_completion_tokens")
_TEMPLATE_MARKER = re.compile(r"<[|｜][^\s<>|｜]{1,64}[|｜]?>|<bos>|<s>|<start_of_turn>|\[INST\]")

log = logging.getLogger(__name__)

_DESCRIPTION = "Questions and gold answers from a JSONL, JSON or CSV file"
_OWN_FIELDS = ("qid", "cluster", "prompt", "messages", "answer")


@dataclass(frozen=True)
class Asker:
    sampling: Mapping[str, Any]  # Gives way to the policy config.
    omitted: Sequence[str]
    seed: int | None
    is_pre_rendered: bool

    def parameters(self, policy_config: Mapping[str, Any], repeat: int) -> dict[str, Any]:
        """What to lay over the policy config. None leaves a parameter out."""
        chosen = {**policy_config, **mapping(policy_config.get("extra_body"))}
        own = {"skip_special_tokens": False} if self.is_pre_rendered else {}
        parameters = {
            name: chosen.get(name, value) for name, value in (own | {**self.sampling}).items()
        }
        if self.seed is not None:
            parameters["seed"] = self.seed + repeat
        caps = {name: chosen[name] for name in _CAPS if name in chosen}
        return parameters | caps | dict.fromkeys(self.omitted)

    def request(self, row: Row, wording: Wording) -> Any:
        """The messages, or the text of a pre-rendered prompt."""
        return wording.prompt(row) if self.is_pre_rendered else wording.chat(row)

    async def warm_up(self, policy: Policy, parameters: dict[str, Any]) -> None:
        caps = [name for name in _CAPS if parameters.get(name)] or _CAPS[:1]
        short = dict.fromkeys(caps, _WARMUP_TOKENS) | dict.fromkeys(self.omitted)
        await self.ask(policy, _WARMUP_PROMPT, parameters | short)

    async def ask(self, policy: Policy, request: Any, parameters: dict[str, Any]) -> Completion:
        try:
            if self.is_pre_rendered:
                return await policy.complete(request, extra_body=parameters)
            return await policy.chat(request, extra_body=parameters)
        except ModelError as error:
            named = [name for name in ("top_k", "min_p", "stream_options") if name in str(error)]
            if error.status not in (400, 422) or not named:
                raise
            advice = f"Pass --omit {','.join(named)} to leave out what the server refuses."
            raise ModelError(f"{advice} {error}", status=error.status) from None


def was_truncated(reply: Completion, parameters: Mapping[str, Any]) -> bool:
    """Some servers say `stop` when they reach the cap. xAI's cap leaves out the reasoning."""
    tokens = reply.usage.output_tokens or 0
    caps = filter(None, (finite(parameters.get(name)) for name in _CAPS))
    shown = tokens - reply.timing.hidden_tokens
    is_at_cap = any(tokens == cap or shown >= cap for cap in caps)
    return is_at_cap or (reply.finish_reason or "").lower() in CUT_SHORT


def check_pre_rendered(dataset: Dataset, wording: Wording) -> None:
    """A prompt with no template, sent as raw text, generates until it reaches the cap."""
    if wording.system:
        raise ConfigError(
            "A pre-rendered prompt takes no `system`. Write that message into a --template."
        )
    raw = []
    for row in dataset.rows:
        prompt = wording.prompt(row)
        if (row.messages and not wording.template) or not _TEMPLATE_MARKER.search(prompt):
            raw.append(row)
        elif row.options and prompt.endswith(REQUEST):
            raise DataError(
                f"{dataset.path}, {row.place}: the prompt lacks its options, and they cannot be "
                "added to a pre-rendered one. Place {{ lettered_options }} in a --template, or "
                "pass --choices-field none."
            )
    if raw:
        others = f" Nor do {len(raw) - 1:,} more." if len(raw) > 1 else ""
        raise DataError(
            f"{dataset.path}, {raw[0].place}: the prompt holds no chat template marker, such as "
            f"<|im_start|>, <bos> or [INST].{others} This task sends prompts as they are, and the "
            "model would not stop. Render them first, or choose a task that is not pre-rendered."
        )


def dataset_app(dataset: Dataset, grader: Grader, asker: Asker, wording: Wording) -> TaskAppConfig:
    """A row's seed is its place in the file, and its key is its `qid`."""
    tasks = [_task(row) for row in dataset.rows]

    @task_app(DATASET_APP, tasks=tasks, description=_DESCRIPTION)
    async def rollout(_: Any, policy: Policy, episode: Episode) -> Any:
        row, parameters = (
            dataset.rows[episode.seed],
            asker.parameters(policy.config, episode.repeat),
        )
        if policy._context.is_warm_up:
            await asker.warm_up(policy, parameters)
            return False
        own_wording = wording.for_arm(episode.config)
        request = asker.request(row, own_wording)
        reply = await asker.ask(policy, request, parameters)
        answered_at = time.time()
        is_timed = policy._context.on_answered is not None
        if tell_the_engine := policy._context.on_answered:
            tell_the_engine()
        opened = asker.is_pre_rendered and opens_thinking(request) and not reply.reasoning
        verdict = await grader.agrade(
            reply.text, row.golds, options=row.options, thinking_opened=opened, apart=is_timed
        )
        if verdict.timed_out:
            log.warning("Grading %s ran out of time, so it counts as wrong.", excerpt(row.qid))
        shows_gold = not verdict.correct and grader.shows_gold(reply.text, row.golds)
        return {
            "score": verdict.correct,
            "metrics": {
                "truncated": was_truncated(reply, parameters),
                "unanswered": verdict.answer is None,
                WRONG_WITH_GOLD: None if grader.version == FIRST_SCORER_VERSION else shows_gold,
                "grading_timed_out": verdict.timed_out if grader.name == "math" else None,
                **(_milliseconds(reply) if is_timed else {}),
            },
            "info": {
                "answer": verdict.answer,
                "scorer_version": grader.version,
                "answered_at": answered_at,
                **({"prompt": _as_text(request)} if any(vars(own_wording).values()) else {}),
            },
        }

    plain: TaskAppConfig = vars(rollout)["task_app_config"]
    content = jsontext.fingerprint(list(map(jsontext.fingerprint, tasks)))

    def describe_taskset(split: str | None = None) -> dict[str, Any]:
        return {**plain.describe_taskset(split), "content_hash": content}

    def provide_task_instances(seeds: Sequence[int], split: str | None = None) -> list[Any]:
        infos: list[dict[str, Any]] = plain.provide_task_instances(seeds, split)
        for seed, info in zip(seeds, infos, strict=True):
            # Not the cluster or other fields, so that runs pair however each grouped its rows.
            row = dataset.rows[seed]
            info.update(
                task_key=row.qid, task_hash=jsontext.fingerprint([row.identity, row.answer])
            )
            if any(isinstance(value, dict) for value in row.fields.values()):
                nested = {k: v for k, v in leaves(tasks[seed]) if not isinstance(v, dict | list)}
                info["task_metadata"] = nested | info["task_metadata"]
        return infos

    def preview(seed: int, env_config: Mapping[str, Any], policy_config: Mapping[str, Any]) -> Any:
        request = asker.request(dataset.rows[seed], wording.for_arm(env_config))
        hint = policy_config.get("system_hint")
        return inject_system_hint({"messages": request}, hint)["messages"]

    # A run cannot go on under other rules of grading.
    plain.base_task_info.task.version = str(grader.version)
    return dataclasses.replace(
        plain,
        describe_taskset=describe_taskset,
        provide_task_instances=provide_task_instances,
        app_state={"dataset": dataset, "grader": grader, "preview_prompt": preview},
    )


def _task(row: Row) -> dict[str, Any]:
    """The row's fields. Those that we read have our names, however the file spells them."""
    task: dict[str, Any] = {"qid": row.qid, "cluster": row.cluster, "answer": row.answer}
    if row.prompt:
        task |= {"messages": row.messages} if row.messages else {"prompt": row.prompt}
    for name, value in row.fields.items():
        if folded(name) not in _OWN_FIELDS:
            task[folded(name) if folded(name) in ("id", "question") else name] = value
    return task


def _as_text(request: Any) -> str:
    if isinstance(request, str):
        return request
    return str(request[0]["content"]) if len(request) == 1 else chat_text(request)


def _milliseconds(reply: Completion) -> dict[str, float | None]:
    timing = reply.timing
    seconds = {"ttft_ms": timing.ttft_s, "tpot_ms": timing.tpot_s, "e2el_ms": timing.e2el_s}
    return {name: None if value is None else value * 1000 for name, value in seconds.items()}
