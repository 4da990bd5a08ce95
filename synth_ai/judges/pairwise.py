"""The built-in judge that asks a model which of two replies is better, in both orders."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from synth_ai.defaults import EVEN, PAIRWISE
from synth_ai.errors import ConfigError, DataError
from synth_ai.inference.calls import Desk
from synth_ai.inference.errors import ModelError
from synth_ai.judges.inputs import JudgeContext, check_options
from synth_ai.judges.llm_verdict import own_objects, reason_in, response_format
from synth_ai.judges.model import Hearing, JudgingModel, ModelOptions, material_of, question

_POINTS_OF_A = {"a": 1.0, "tie": EVEN, "b": 0.0}
_WORDS = {1.0: "better", EVEN: "a tie", 0.0: "worse"}
_DEFAULT_PROMPT = "Prefer the one that does what was asked more correctly and more helpfully."
_INSTRUCTIONS = (
    'Reply with one JSON object and nothing else: {"reason": "<why>", "winner": "<A, B or tie>"}.'
)


def make_pairwise_judge(
    options: Mapping[str, Any], context: JudgeContext
) -> Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]:
    """Its score is the mean over both orders of 1 for a win, a half for a tie and 0 for a loss."""
    check_options(PAIRWISE, options, ModelOptions)
    if not (context.baseline or context.has_arms):
        raise ConfigError(
            f"The built-in judge {PAIRWISE!r} needs replies to compare with: give --model twice, "
            "two [eval.arms.<name>] tables, or --baseline RUN."
        )
    form = response_format({"winner": {"type": "string", "enum": ["A", "B", "tie"]}})
    model = JudgingModel(PAIRWISE, options, context, form)
    guidance = (
        "You compare the work of two assistants, A and B, on the same task. Neither their order "
        f"nor their length counts.\n\n{options.get('prompt', _DEFAULT_PROMPT)}"
    )

    async def ask(hearing: Hearing, a: dict[str, str], b: dict[str, str]) -> tuple[float, str]:
        material = {name: text for name, text in a.items() if b.get(name) == text}
        for letter, side in (("A", a), ("B", b)):
            material |= {f"{letter}-{k}": text for k, text in side.items() if k not in material}
        read = partial(_read, graded_text="\n".join(material.values()))
        return await hearing.verdict(question(guidance, material, _INSTRUCTIONS), read)

    async def judge(payload: dict[str, Any], desk: Desk | None = None) -> dict[str, Any]:
        hearing = Hearing(model, desk)
        try:
            own, rival = (_shown(each, options) for each in (payload, payload["rival"]))
            if own == rival:
                details = {"orders": [EVEN, EVEN], "longer": 0}
                return {"score": EVEN, "reason": "The replies are the same.", "details": details}
            first, as_a = await ask(hearing, own, rival)
            rivals_points, as_b = await ask(hearing, rival, own)
        except (DataError, ModelError) as error:
            return hearing.failure(error)
        second, gain = 1 - rivals_points, _length(own) - _length(rival)
        return hearing.result(
            score=(first + second) / 2,
            reason=f"As A, {_WORDS[first]}: {as_a}\nAs B, {_WORDS[second]}: {as_b}",
            details={"orders": [first, second], "longer": (gain > 0) - (gain < 0)},
        )

    return judge


def _shown(payload: dict[str, Any], options: Mapping[str, Any]) -> dict[str, str]:
    """Without system messages, since arms often differ in those, and they are not the work."""
    said = [message for message in payload["messages"] if message.get("role") != "system"]
    return material_of(payload | {"messages": said}, options.get("expected"))


def _length(material: dict[str, str]) -> int:
    return len(material.get("conversation") or material.get("completion", ""))


def _read(reply: str, graded_text: str) -> tuple[float, str]:
    """The points of A, and the reason."""
    verdicts = [each for each in own_objects(reply, graded_text) if "winner" in each]
    winners = {str(verdict["winner"]).strip().lower() for verdict in verdicts}
    if len(winners) != 1 or not winners <= _POINTS_OF_A.keys():
        raise DataError("the judge's reply does not name one of A, B and tie as its `winner`")
    return _POINTS_OF_A[winners.pop()], reason_in(verdicts[-1], reply)
