"""The built-in judge that asks a model to grade, by a prompt or by the app's rubric."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from pydantic import Field

from synth_ai import jsontext
from synth_ai.errors import ConfigError, DataError
from synth_ai.inference.calls import Desk
from synth_ai.inference.errors import ModelError
from synth_ai.judges.inputs import TEXT, JudgeContext, Text, check_options
from synth_ai.judges.llm_verdict import Declined, GradedCriterion, VerdictForm
from synth_ai.judges.model import Hearing, JudgingModel, ModelOptions, material_of, question

_JUDGE = "the built-in judge 'llm'"


class _LlmOptions(ModelOptions):
    rubric: Text | bool = Field(False, description=f"{TEXT} or true or false")
    scale: list[Any] | tuple[Any, ...] = Field((), description="a list")
    may_abstain: bool = Field(False, description="true or false")


def make_llm_judge(
    options: Mapping[str, Any], context: JudgeContext
) -> Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]:
    """Raises ConfigError for anything that would fail on every reply."""
    check_options("llm", options, _LlmOptions)
    rubric = _rubric(options, context)
    form = VerdictForm(*_scale(options), _criteria(rubric))
    guidance = _guidance(options.get("prompt"), rubric.get("goal_text"), form)
    model = JudgingModel("llm", options, context, form.response_format())

    async def judge(payload: dict[str, Any], desk: Desk | None = None) -> dict[str, Any]:
        hearing = Hearing(model, desk)
        try:
            material = material_of(payload, options.get("expected"))
            score, reason = await hearing.verdict(
                question(guidance, material, form.instructions()),
                partial(form.read, graded_text="\n".join(material.values())),
            )
        except (DataError, ModelError) as error:
            if isinstance(error, Declined) and options.get("may_abstain"):
                return hearing.result(abstain=True, reason=error.reason)
            return hearing.failure(error)
        return hearing.result(score=score, reason=reason)

    return judge


def _scale(options: Mapping[str, Any]) -> tuple[float, float]:
    match [jsontext.finite(end) for end in options.get("scale", (0, 1))]:
        case [float(low), float(high)] if low < high:
            return low, high
    raise ConfigError(f"'scale' of {_JUDGE} must be the worst and the best score, such as [1, 5].")


def _rubric(options: Mapping[str, Any], context: JudgeContext) -> dict[str, Any]:
    """The part of the app's rubric to grade by. Empty when only a prompt is used."""
    choice = options.get("rubric", "prompt" not in options)
    if choice not in (True, False, "outcome", "events"):
        raise ConfigError(
            f'\'rubric\' of {_JUDGE} must be true, "outcome" or "events".'
            " Put instructions of your own in 'prompt'."
        )
    if choice is False and "prompt" in options:
        return {}
    for name in ("outcome", "events") if choice is True else (choice,):
        rubric = jsontext.mapping(jsontext.mapping(context.rubric).get(name))
        if rubric.get("criteria") or rubric.get("goal_text"):
            return rubric
    which = f"{choice} " if isinstance(choice, str) else ""
    raise ConfigError(
        f"There is no {which}rubric from the app for {_JUDGE} to grade by."
        " Give it a 'prompt' that says how to grade, and no 'rubric'."
    )


def _criteria(rubric: dict[str, Any]) -> tuple[GradedCriterion, ...]:
    criteria = []
    for position, item in enumerate(
        map(jsontext.mapping, jsontext.sequence(rubric.get("criteria")))
    ):
        name = str(item.get("id") or position + 1)
        weight = 1.0 if item.get("weight") is None else jsontext.finite(item["weight"])
        if weight is None or weight <= 0:
            raise ConfigError(f"The weight of {name!r} in the app's rubric must be above 0.")
        description = str(item.get("description") or name)
        criteria.append(GradedCriterion(name, description, weight, bool(item.get("required"))))
    return tuple(criteria)


def _guidance(prompt: str | None, goal: Any, form: VerdictForm) -> str:
    lines = [prompt, goal and f"The goal: {goal}", form.criteria and "Score each criterion:"]
    lines += [f"- {criterion.id}: {criterion.description}" for criterion in form.criteria]
    return "You grade an assistant's work.\n\n" + "\n".join(str(line) for line in lines if line)
