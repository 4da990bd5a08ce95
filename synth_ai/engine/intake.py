"""Turning what a target or a judge gave into what is stored, with no key left in it."""

from dataclasses import replace
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.redaction import MASK, Redactor
from synth_ai.store.images import Album
from synth_ai.store.remarks import Remarks, remarks_on
from synth_ai.store.traces.derived import DerivedTrace
from synth_ai.targets.outcomes import Failure, Spend
from synth_ai.targets.replies import Reply

_SHOWN_CHARACTERS = 200
_KEPT_CHARACTERS = 4000


class Intake(NamedTuple):
    text: str | None
    reply: Reply | None
    failure: Failure | None
    maskings: int = 0
    call_log: Any = None  # A served app's, which is stored apart from its reply.

    @property
    def report(self) -> dict[str, Any]:
        source = self.reply or self.failure
        return source.report if source else {}

    @property
    def remarks(self) -> Remarks | None:
        return remarks_on(self.report, self.maskings)

    @property
    def usage(self) -> Spend:
        if self.reply:
            return self.reply.usage
        return self.failure.usage if self.failure else Spend()

    @property
    def own_usage(self) -> Any:
        return self.reply.own_usage if self.reply else self.report.get("own_usage")


def read_result(result: str | Failure, redactor: Redactor) -> Intake:
    if isinstance(result, Failure):
        answered = read_result(result.reply, redactor) if result.reply else None
        if answered and answered.failure and answered.text is None:
            details = filter(None, (answered.failure.detail, result.detail))
            result = replace(result, detail="\n\n".join(details))
        call_log = result.report.pop("call_log", None)
        failure = _redacted(result, redactor)
        return Intake(answered.text if answered else None, None, failure, 0, call_log)
    try:
        reply = Reply.parse(result)
    except ValueError as error:
        text = redactor.message(result[: 2 * _KEPT_CHARACTERS])[:_KEPT_CHARACTERS]
        message = f"the reply is not a JSON object ({error}): {text[:_SHOWN_CHARACTERS]!r}"
        return Intake(None, None, Failure("not JSON", message, text))
    maskings = 0
    if (call_log := reply.report.pop("call_log", None)) is not None:
        result = jsontext.dumps(reply.data)
    if redactor.suspects(result):
        # Only strings are masked, so that the reply stays valid JSON.
        reply = Reply(redactor.tree(reply.data))
        masks_before, result = result.count(MASK), jsontext.dumps(reply.data)
        maskings = result.count(MASK) - masks_before
    return Intake(result, reply, reply.failure, maskings, call_log)


def derive_trace(
    run_id: str,
    position: int,
    labels: dict[str, object],
    text: str,
    reply: Reply,
    judge_scores: dict[str, float | None],
) -> DerivedTrace:
    """`labels` say which slot it is, and `reply` is its `text`, parsed."""
    if (stored := Album().take_from(text)) is not text:
        reply = Reply.parse(stored)
    score = reply.score
    metadata = {
        **labels,
        "run_id": run_id,
        "prompt_index": reply.prompt_index,
        **{key: reply.label(key) for key in ("task_id", "task_split", "task_rubric_id")},
        "official_score": score,
        "judge_scores": judge_scores,
        "prompt": reply.prompt,
        "completion": reply.completion,
    }
    trace, steps = reply.data.get("trace"), len(reply.steps)
    messages = [] if reply.has_traced_messages else reply.messages
    return DerivedTrace(trace, f"{run_id}-{position:08}", metadata, messages, score, steps)


def _redacted(failure: Failure, redactor: Redactor) -> Failure:
    return replace(
        failure,
        kind=redactor.message(failure.kind),
        message=redactor.message(failure.message),
        detail=failure.detail and redactor.message(failure.detail),
        report=redactor.tree(failure.report),
    )
