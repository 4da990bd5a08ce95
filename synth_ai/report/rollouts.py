"""One rollout as a record: a line of an export, and the start of every detailed view."""

from typing import Any

from synth_ai.store.runs import Run
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Reply


def reply_of(slot: StoredSlot) -> Reply:
    """An empty one, if the slot has none."""
    return Reply.parse(slot.reply) if slot.reply else Reply({})


def rollout_record(run: Run, slot: StoredSlot, reply: Reply) -> dict[str, Any]:
    judged = {score.name: score for score in slot.scores if not score.is_metric}
    return {
        "run_id": run.id,
        "arm": slot.arm,
        "model": next(arm["model"] for arm in run.arms if arm["name"] == slot.arm),
        "seed": slot.seed,
        "repeat": slot.repeat,
        "status": slot.status,
        "attempts": slot.attempts,
        "official_score": slot.score,
        "judge_scores": {
            name: judged[name].value if name in judged else None for name in run.judges
        },
        "judge_reasons": {name: score.reason for name, score in judged.items() if score.reason},
        "judge_errors": {name: score.error for name, score in judged.items() if score.error},
        "metrics": {score.name: score.value for score in slot.scores if score.is_metric},
        "latency_s": slot.latency_s,
        "input_tokens": slot.input_tokens,
        "output_tokens": slot.output_tokens,
        "cost_usd": slot.cost_usd,
        "error": slot.error,
        "error_kind": slot.error_kind,
        "prompt": reply.prompt,
        "completion": reply.completion,
        "metadata": slot.task or {},
        "session_id": slot.session_id,
    }
