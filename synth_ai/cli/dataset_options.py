"""The flags that set up the built-in app `dataset`, for `bench`, `eval` and `serve`."""

from collections.abc import Mapping
from typing import Any

import click

from synth_ai.cli import options
from synth_ai.cli.options import setting, switch, together
from synth_ai.defaults import DATASET_APP

_DATASET_KEYS = (
    *("task", "grader", "rel_tol", "text_field", "answer_field", "cluster_field"),
    *("pre_rendered", "omit", "seed"),
)
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "max_tokens")

dataset = together(
    setting("--dataset", "FILE", "Questions and answers, as JSONL, JSON or CSV."),
    setting("--task", "NAME|FILE", "A preset of grader and sampling: a built-in one, or TOML."),
    setting("--grader", "NAME", "integer, number, choice, exact or math. [default: what fits]"),
    setting("--rel-tol", "X", "The tolerance of `number`; 0.01 is 1%. [default: 0]", type=float),
    setting("--text-field", "NAME", "The field with the prompt. [default: prompt]"),
    setting("--answer-field", "NAME", "The field with the gold answer. [default: answer]"),
    setting("--cluster-field", "NAME", "The field with the cluster. [default: cluster, if any]"),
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


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """`options.given`, with these flags in the tables that they belong to."""
    from synth_ai.config.resolve import merge

    rest = dict(flags)
    table = {"path": rest.pop("dataset")} | {key: rest.pop(key, None) for key in _DATASET_KEYS}
    sampling = {key: rest.pop(key) for key in _SAMPLING_KEYS}
    tables = {"dataset": options.given(table), "policy_config": options.given(sampling)}
    return merge({name: each for name, each in tables.items() if each}, options.given(rest))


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
