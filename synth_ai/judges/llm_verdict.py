"""The verdict that a model judge is asked for, and reading it out of the model's reply."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from synth_ai import jsontext
from synth_ai.datasets.answers import after_thinking
from synth_ai.errors import DataError

_MAX_OBJECTS_TRIED = 200
_OBJECT_START = re.compile(r'\{\s*+"')
# Models put real line breaks inside a reason.
_decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
# The second kind starts no escape of JSON's, and comes from LaTeX or a path.
_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


class Declined(DataError):
    """The judge says that the work cannot be assessed."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class GradedCriterion:
    id: str
    description: str
    weight: float
    required: bool


@dataclass(frozen=True)
class VerdictForm:
    """A reason and then one score from `low` to `high`, or one for each criterion."""

    low: float
    high: float
    criteria: tuple[GradedCriterion, ...] = ()

    def instructions(self) -> str:
        scale = f"a number from {self.low:g} (worst) to {self.high:g} (best)"
        if self.criteria:
            names = ", ".join(f"{json.dumps(criterion.id)}: <score>" for criterion in self.criteria)
            scores = f'"criteria": {{{names}}}'
        else:
            scores = '"score": <score>'
        # Small models take whichever way out is named last, so null is named first.
        return (
            "If the work cannot be assessed at all, its score is null. Otherwise grade it now. "
            f'Reply with one JSON object and nothing else: {{"reason": "<why>", {scores}}}. '
            f"A score is {scale}."
        )

    def response_format(self) -> dict[str, Any]:
        score = {"type": ["number", "null"]}
        scores = {"score": score}
        if self.criteria:
            scores = {"criteria": _object({criterion.id: score for criterion in self.criteria})}
        return response_format(scores)

    def read(self, reply: str, graded_text: str) -> tuple[float, str]:
        """The score and its reason. Raises DataError: an unreadable verdict is not a low score."""
        verdicts = own_objects(reply, graded_text)
        verdicts = [v for v in verdicts if "score" in v or (self.criteria and "criteria" in v)]
        if not verdicts:
            raise DataError("the judge's reply holds no verdict")
        verdict = verdicts[-1]
        reason = reason_in(verdict, reply)
        if len(verdicts) == 1 and (what := self._null_in(verdict)):
            raise Declined(f"the judge gave no {what}", reason)
        scores = {self._score(verdict) for verdict in verdicts}
        if len(scores) > 1:
            raise DataError("the judge's reply holds verdicts that disagree")
        if self.criteria and "criteria" in verdict:
            reason += f"\n{jsontext.dumps(verdict['criteria'])}"
        return scores.pop(), reason

    def _null_in(self, verdict: dict[str, Any]) -> str | None:
        if not (self.criteria and "criteria" in verdict):
            return "score" if verdict["score"] is None else None
        given = jsontext.mapping(verdict["criteria"])
        nulls = (c.id for c in self.criteria if c.id in given and given[c.id] is None)
        return next((f"score for {name!r}" for name in nulls), None)

    def _score(self, verdict: dict[str, Any]) -> float:
        if not (self.criteria and "criteria" in verdict):
            return self._number(verdict["score"], "score")
        given = jsontext.mapping(verdict["criteria"])
        scores = [(c, self._number(given.get(c.id), f"score for {c.id!r}")) for c in self.criteria]
        if any(c.required and score < (self.low + self.high) / 2 for c, score in scores):
            return self.low
        return sum(c.weight * score for c, score in scores) / sum(c.weight for c in self.criteria)

    def _number(self, value: Any, what: str) -> float:
        if isinstance(value, bool):
            return self.high if value else self.low
        if isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value.strip()):
            value = float(value)
        number = jsontext.finite(value)
        if number is None:
            raise DataError(f"the judge gave no {what}")
        if not self.low <= number <= self.high:
            raise DataError(
                f"the judge's {what} is {number:g}, outside its scale of"
                f" {self.low:g} to {self.high:g}"
            )
        return number


def response_format(fields: dict[str, Any]) -> dict[str, Any]:
    # The reason comes first so that the verdict can follow from it.
    schema = _object({"reason": {"type": "string"}, **fields})
    return {
        "type": "json_schema",
        "json_schema": {"name": "verdict", "strict": True, "schema": schema},
    }


def own_objects(reply: str, graded_text: str) -> list[dict[str, Any]]:
    """The JSON objects in a judge's reply, with their keys in lower case."""
    text = reply.strip()
    # A reason may itself mention thinking tags.
    if not text.startswith(("{", "```")):
        text = (after_thinking(text) or "").strip()
    text, graded_text = (
        _BACKSLASH.sub(lambda match: match[1] or "\\\\", each) for each in (text, graded_text)
    )
    return [
        {key.lower(): item for key, item in value.items()}
        for source, value in _objects(text)
        # A verdict that the judge only quotes from the graded text is not its own.
        if source == text or source not in graded_text
    ]


def reason_in(verdict: dict[str, Any], reply: str) -> str:
    return str(verdict.get("reason") or verdict.get("reasoning") or reply)


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The outermost JSON objects in any text, each with its source."""
    end = 0
    for match in itertools.islice(_OBJECT_START.finditer(text), _MAX_OBJECTS_TRIED):
        if match.start() >= end:
            try:
                value, end = _decoder.raw_decode(text, match.start())
            except (ValueError, RecursionError):
                continue
            yield text[match.start() : end], value
