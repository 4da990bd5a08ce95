"""Putting a row to the model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synth_ai.datasets.rows import Dataset, Row
from synth_ai.errors import DataError
from synth_ai.inference.completion import CUT_SHORT
from synth_ai.jsontext import finite, mapping
from synth_ai.task.policy import Completion, ModelError, Policy

# Not a row, or a server with a prompt cache would then answer that row unusually fast.
_WARMUP_PROMPT = "Count from one to twenty."
_WARMUP_TOKENS = 16
_CAPS = ("max_tokens", "max_completion_tokens")
_TEMPLATE_MARKER = re.compile(r"<[|｜][^\s<>|｜]{1,64}[|｜]?>|<bos>|<s>|<start_of_turn>|\[INST\]")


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
