"""The judges that `builtin = "..."` chooses."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from synth_ai.datasets.answers import after_thinking, same_text
from synth_ai.defaults import PAIRWISE
from synth_ai.errors import ConfigError, DataError
from synth_ai.judges.inputs import (
    TEXT,
    JudgeContext,
    JudgeOptions,
    Text,
    as_text,
    check_options,
    completion_of,
    suggestion,
    task_field,
)
from synth_ai.runtime.cpu_worker import Worker, WorkerError

Payload = dict[str, Any]
Options = Mapping[str, Any]
Judge = Callable[[Payload], Any]

PATTERN_CPU_SECONDS = 2


class _MatchOptions(JudgeOptions):
    expected: Text = Field(title="the task field that holds the answer")
    case_sensitive: bool = Field(False, description="true or false")


class _RegexOptions(JudgeOptions):
    pattern: Text = Field(title="the regular expression to search for")


class _SchemaOptions(JudgeOptions):
    written: dict[Any, Any] | Text = Field(
        alias="schema",
        title="a JSON Schema, as a table, as JSON text or as the path of a file",
        description=f"a table or {TEXT}",
    )


def make_builtin(name: str, options: Options, context: JudgeContext) -> Judge:
    """A function of the payload: async if it asks a model, else blocking. Raises ConfigError."""
    if name not in BUILTINS:
        raise ConfigError(f"There is no built-in judge {name!r}. {suggestion(name, BUILTINS)}")
    if name == "llm":
        from synth_ai.judges.llm import make_llm_judge

        return make_llm_judge(options, context)
    if name == PAIRWISE:
        from synth_ai.judges.pairwise import make_pairwise_judge

        return make_pairwise_judge(options, context)
    check = _CHECKS[name](options)

    def judge(payload: Payload) -> Any:
        try:
            answer = after_thinking(completion_of(payload))
            if answer is None:
                return {"score": 0.0, "reason": "The thinking never ended, so there is no answer."}
            return check(answer, payload)
        except (DataError, WorkerError) as error:
            return {"score": None, "error": str(error)}

    return judge


_Check = Callable[[str, Payload], Any]


def _exact(options: Options) -> _Check:
    wanted = _expected("exact", options)
    if options.get("case_sensitive"):
        return lambda answer, payload: answer.strip() in wanted(payload)
    return lambda answer, payload: any(same_text(answer, text) for text in wanted(payload))


def _contains(options: Options) -> _Check:
    wanted = _expected("contains", options)
    fold: Callable[[str], str] = str if options.get("case_sensitive") else str.casefold
    return lambda answer, payload: any(fold(text) in fold(answer) for text in wanted(payload))


def _regex(options: Options) -> _Check:
    check_options("regex", options, _RegexOptions)
    pattern = options["pattern"]
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f"'pattern' of the built-in judge 'regex' is invalid: {error}.") from None
    return lambda answer, _: _searches.call(pattern, answer)


def _json_schema(options: Options) -> _Check:
    from synth_ai.judges.schema import load_schema, validations

    check_options("json_schema", options, _SchemaOptions)
    schema = load_schema(options["schema"])

    def check(answer: str, _: Payload) -> Any:
        problem = validations.call(schema, answer)
        return True if problem is None else {"score": 0.0, "reason": problem}

    return check


def _expected(judge: str, options: Options) -> Callable[[Payload], list[str]]:
    """Gives the texts that count as right: a task's field holds one, or a list of them."""
    check_options(judge, options, _MatchOptions)
    field = options["expected"]

    def texts(payload: Payload) -> list[str]:
        value = task_field(payload, field)
        values = value if isinstance(value, list | tuple) else [value]
        if found := [text for item in values if (text := as_text(item).strip())]:
            return found
        raise DataError(f"the task's {field!r} is empty")

    return texts


def _searcher() -> Callable[[str, str], bool]:
    return lambda pattern, text: re.search(pattern, text) is not None


_searches = Worker(_searcher, cpu_seconds=PATTERN_CPU_SECONDS)
_CHECKS = {"exact": _exact, "contains": _contains, "regex": _regex, "json_schema": _json_schema}
BUILTINS = (*_CHECKS, "llm", PAIRWISE)
