"""Options that several commands share, so that one idea has one flag."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import click

from synth_ai.defaults import DATASET_APP, TRACE_DB

Decorator = Callable[[Any], Any]

_DATASET_KEYS = (
    *("task", "grader", "rel_tol", "text_field", "answer_field", "cluster_field"),
    *("choices_field", "answer_form", "columns", "template", "system"),
    *("pre_rendered", "omit", "seed"),
)
_LATEX_IN_N = "e|eq|eg|u|i|ot|otin|abla|mid|leq|geq|exists|ewline|oindent|subseteq|parallel"
_TYPED_LINE_BREAK = re.compile(rf"\\n(?!(?:{_LATEX_IN_N})(?![A-Za-z]))")
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "max_tokens")


def setting(flag: str, metavar: str, help: str, **more: Any) -> Decorator:
    """An option with a TOML key of the same name. It has no default, so the file's value shows."""
    return click.option(flag, metavar=metavar, help=help, **more)


def switch(flag: str, help: str) -> Decorator:
    return click.option(flag, is_flag=True, default=None, help=help)


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were really passed, by TOML key, with `--set` on top."""
    passed = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in flags.items()
        if value is not None and value != ()
    }
    if "ray" in passed:  # So that `--set ray.cpus=2` adds to it.
        passed["ray"] = {"address": passed["ray"]}
    if "sandbox" in passed:
        passed["sandbox"] = {"kind": passed["sandbox"]}
    if "set" not in passed:
        return passed  # The commands that only read are spared the settings' imports.
    from synth_ai.config.assignments import parse_assignments
    from synth_ai.config.layers import merge

    return merge(passed, parse_assignments(passed.pop("set")))


_COUNT = click.IntRange(min=1)

trace_db = click.option(
    "--trace-db",
    metavar="PATH|URL",
    help=f"The trace database. [default: trace_db in ./eval.toml, else {TRACE_DB}]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
verbose = click.option("--verbose", "-v", is_flag=True, help="Print a line for every attempt.")
env_file = click.option(
    "--env-file", multiple=True, metavar="PATH", help="Read keys from this file. Repeatable."
)
run = click.argument("run", default="latest")
by = click.option("--by", metavar="NAME", help="Who gives the labels. [default: your login]")
name = setting("--name", "NAME", "A name by which other commands find the run.")
seeds = setting("--seeds", "LIST", "Seeds and ranges, as in 0-99,200, or `all`. [default: 0-4]")
repeats = setting("--repeats", "N", "Run each seed N times. [default: 1]", type=_COUNT)
inference_url = setting("--inference-url", "URL", "The OpenAI-compatible server of the model.")
api_key_env = setting("--api-key-env", "NAME", "The variable that holds that server's key.")
assignments = setting(
    "--set", "KEY=VALUE", "Any setting, as in policy_config.temperature=0.", multiple=True
)
concurrency = setting("--concurrency", "N|auto", "Rollouts at once. [default: 1, or 1 per process]")
timeout = setting("--timeout", "SECONDS", "The time for one rollout. [default: 300]", type=float)
retries = setting("--retries", "N", "Further tries after a passing fault. [default: 2]", type=int)
outage_seconds = setting(
    "--outage-seconds", "N", "Wait so long for a server that is down. [default: 300]", type=float
)
max_error_rate = setting(
    "--max-error-rate", "X", "The share of rollouts that may fail. [default: 0]", type=float
)
gateway = setting("--gateway", "HOST:PORT", "Where the gateway listens. [default: on loopback]")
max_per_minute = setting("--max-per-minute", "N", "Start at most N rollouts a minute.")
budgets = together(
    setting("--budget-tokens", "N", "Stop once the run has used N tokens."),
    setting("--budget-usd", "X", "Stop once the run has cost X dollars."),
    setting("--budget-seconds", "N", "Stop once the run has worked for N seconds."),
)
ray = together(
    setting(
        "--processes",
        "N",
        "Run the app and the judges in N child processes. [default: 0, in this one]",
        type=click.IntRange(min=0),
    ),
    setting("--ray", "local|ADDRESS|off", "Run the app and the judges on Ray."),
    setting("--workers", "N", "The number of Ray workers. [default: as many as fit]", type=_COUNT),
)
sandbox = click.option(
    "--sandbox",
    type=click.Choice(["bubblewrap", "none"]),
    help="What confines the commands of episode.exec. [default: bubblewrap]",
)
pacing = together(
    concurrency, max_per_minute, timeout, retries, outage_seconds, max_error_rate, budgets, ray
)
measuring = together(
    setting("--score", "NAME", "Group, compare and gate on this judge or metric."),
    switch("--lower-is-better", "A lower score is the better one."),
    switch("--corrected", "Compare and gate on the judge's mean as labels correct it."),
    setting("--group-by", "KEY", "Break the results down by this metadata key."),
    setting("--cluster-by", "KEY", "Seeds with the same value of KEY are not independent."),
)
gates = together(
    setting("--fail-under", "X", "Exit with 4 if the mean is under X.", type=float),
    switch("--fail-on-regression", "Exit with 4 if an arm is clearly worse than the baseline."),
    setting(
        "--margin", "X", "How much worse is no regression. [default: 0]", type=click.FloatRange(0)
    ),
)

dataset = together(
    setting("--dataset", "PATH", "JSONL, JSON, CSV or Parquet, or a folder.", multiple=True),
    setting("--columns", "NAMES", "The columns of a CSV file that has no header, as in a,b,c."),
    setting("--task", "NAME|FILE", "A preset of grader and sampling: a built-in one, or TOML."),
    setting(
        "--grader", "NAME", "integer, number, choice, text, exact or math. [default: what fits]"
    ),
    setting("--rel-tol", "X", "The tolerance of `number`; 0.01 is 1%. [default: 0]", type=float),
    setting("--text-field", "NAME", "The field with the prompt. [default: prompt]"),
    setting("--answer-field", "NAME", "The field with the gold answer. [default: answer]"),
    setting("--cluster-field", "NAME", "The field with the cluster. [default: cluster, if any]"),
    setting(
        "--choices-field",
        "NAMES",
        "The field or columns with the options, or `none`. [default: choices or options]",
        multiple=True,
    ),
    setting("--answer-form", "FORM", "How a gold names its option: label, text, index0 or index1."),
    setting("--template", "TEXT|FILE", "Build the prompt from a row, as in '{{a}} {{b}}'."),
    setting("--system", "TEXT|FILE", "A system message."),
    switch("--pre-rendered", "The prompts already hold their chat template."),
    setting("--temperature", "X", "The sampling temperature.", type=float),
    setting("--top-p", "X", "The sampling parameter top_p.", type=float),
    setting("--top-k", "N", "The sampling parameter top_k.", type=int),
    setting("--min-p", "X", "The sampling parameter min_p.", type=float),
    click.option(
        "--max-tokens",
        "--max-output-tokens",
        "max_tokens",
        metavar="N",
        type=click.IntRange(min=1),
        help="The longest reply.",
    ),
    setting("--omit", "NAME", "Leave out a parameter of the preset, such as top_k.", multiple=True),
)


def given_with_dataset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with the dataset's flags in the tables that they belong to."""
    from synth_ai.config.layers import merge

    rest = dict(flags)
    paths = rest.pop("dataset")
    table = {"path": paths[0] if len(paths) == 1 else paths}
    table |= {key: rest.pop(key, None) for key in _DATASET_KEYS}
    for key in ("template", "system"):
        if table[key] and not os.path.isfile(table[key]):
            table[key] = _TYPED_LINE_BREAK.sub("\n", table[key])
    sampling = {key: rest.pop(key) for key in _SAMPLING_KEYS}
    tables = {"dataset": given(table), "policy_config": given(sampling)}
    return merge({name: each for name, each in tables.items() if each}, given(rest))


def app_named(app: str | None, given: Mapping[str, Any]) -> str | None:
    """The dataset's flags name the built-in app, and fit no other."""
    if "dataset" not in given:
        return app
    if app not in (None, DATASET_APP) or "url" in given:
        raise click.UsageError(
            "--dataset, --task, --grader and their like set up the built-in app `dataset` in this "
            "process. Leave them out to use another app or a URL."
        )
    return DATASET_APP
