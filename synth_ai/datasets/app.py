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
from synth_ai.datasets.graders import SCORER_VERSION, Grader
from synth_ai.datasets.records import folded
from synth_ai.datasets.rows import Dataset, Row, excerpt
from synth_ai.defaults import DATASET_APP
from synth_ai.errors import DataError
from synth_ai.inference.completion import CUT_SHORT
from synth_ai.jsontext import finite, mapping
from synth_ai.task._config import TaskAppConfig
from synth_ai.task.decorator import task_app
from synth_ai.task.episode import Episode
from synth_ai.task.policy import Completion, ModelError, Policy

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

    async def ask(self, policy: Policy, row: Row, parameters: dict[str, Any]) -> Completion:
        return await self._send(policy, row.prompt, row.chat(), parameters)

    async def warm_up(self, policy: Policy, parameters: dict[str, Any]) -> None:
        caps = [name for name in _CAPS if parameters.get(name)] or _CAPS[:1]
        short = dict.fromkeys(caps, _WARMUP_TOKENS) | dict.fromkeys(self.omitted)
        await self._send(policy, _WARMUP_PROMPT, _WARMUP_PROMPT, parameters | short)

    async def _send(
        self, policy: Policy, prompt: str, chat: Any, parameters: dict[str, Any]
    ) -> Completion:
        try:
            if self.is_pre_rendered:
                return await policy.complete(prompt, extra_body=parameters)
            return await policy.chat(chat, extra_body=parameters)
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


def check_pre_rendered(dataset: Dataset) -> None:
    """A prompt with no template, sent as raw text, generates until it reaches the cap."""
    raw = [row for row in dataset.rows if row.messages or not _TEMPLATE_MARKER.search(row.prompt)]
    if raw:
        others = f" Nor do {len(raw) - 1:,} more." if len(raw) > 1 else ""
        raise DataError(
            f"{dataset.path}, {raw[0].place}: the prompt holds no chat template marker, such as "
            f"<|im_start|>, <bos> or [INST].{others} This task sends prompts as they are, and the "
            "model would not stop. Render them first, or choose a task that is not pre-rendered."
        )


def dataset_app(dataset: Dataset, grader: Grader, asker: Asker) -> TaskAppConfig:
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
        reply = await asker.ask(policy, row, parameters)
        answered_at = time.time()
        is_timed = policy._context.on_answered is not None
        if tell_the_engine := policy._context.on_answered:
            tell_the_engine()
        opened = asker.is_pre_rendered and opens_thinking(row.prompt) and not reply.reasoning
        verdict = await grader.agrade(
            reply.text, row.answer, thinking_opened=opened, apart=is_timed
        )
        if verdict.timed_out:
            log.warning("Grading %s ran out of time, so it counts as wrong.", excerpt(row.qid))
        return {
            "score": verdict.correct,
            "metrics": {
                "truncated": was_truncated(reply, parameters),
                "unanswered": verdict.answer is None,
                "grading_timed_out": verdict.timed_out if grader.name == "math" else None,
                **(_milliseconds(reply) if is_timed else {}),
            },
            "info": {
                "answer": verdict.answer,
                "scorer_version": SCORER_VERSION,
                "answered_at": answered_at,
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
            info.update(task_key=row.qid, task_hash=jsontext.fingerprint([row.prompt, row.answer]))
        return infos

    # A run cannot go on under other rules of grading.
    plain.base_task_info.task.version = str(SCORER_VERSION)
    return dataclasses.replace(
        plain,
        describe_taskset=describe_taskset,
        provide_task_instances=provide_task_instances,
        app_state={"dataset": dataset},
    )


def _task(row: Row) -> dict[str, Any]:
    """The row's fields. Those that we read have our names, however the file spells them."""
    task: dict[str, Any] = {"qid": row.qid, "cluster": row.cluster, "answer": row.answer}
    task |= {"messages": row.messages} if row.messages else {"prompt": row.prompt}
    for name, value in row.fields.items():
        if folded(name) not in _OWN_FIELDS:
            task[folded(name) if folded(name) in ("id", "question") else name] = value
    return task


def _milliseconds(reply: Completion) -> dict[str, float | None]:
    timing = reply.timing
    seconds = {"ttft_ms": timing.ttft_s, "tpot_ms": timing.tpot_s, "e2el_ms": timing.e2el_s}
    return {name: None if value is None else value * 1000 for name, value in seconds.items()}
