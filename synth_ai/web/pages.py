"""The templates. Whatever they are given is escaped, and its control characters spelled out."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from synth_ai.engine.matchups import score_range
from synth_ai.report import plain
from synth_ai.report.model import ArmSummary
from synth_ai.report.text import judges
from synth_ai.report.text.terminal import METHODS
from synth_ai.report.verdicts import p_text
from synth_ai.scoring import results as scoring
from synth_ai.store.lookups import ScoreName
from synth_ai.web import charts, words
from synth_ai.web.links import measure_name
from synth_ai.web.rollout import field_parts, observed, pretty, readable

_HERE = "synth_ai.web"
_FILTERS: tuple[Any, ...] = (
    *(words.figure, words.signed, words.short, words.span, words.whole, words.percent),
    *(words.seconds, words.bin_name, words.ago, words.moment, words.title_of),
    *(words.chosen_settings, plain.count, plain.one_line, p_text),
    *(words.compact, plain.brief, words.leading_score, ArmSummary.estimate_of),
    *(pretty, readable, observed, field_parts, scoring.notes_on),
    *(
        judges.agreement_line,
        judges.labels_needed,
        judges.preference_line,
        judges.preference_counts,
    ),
)
_FUNCTIONS: tuple[Any, ...] = (
    *(charts.Scale, charts.score_scale, charts.difference_scale, charts.bars, charts.shade),
    *(charts.is_discrete, score_range, ScoreName, plain.cause, words.shared_scores),
    *(words.tokens_of, words.in_order, measure_name),
)


@cache
def templates(*packages: str) -> Environment:
    """The shared templates, and those in the `templates` folder of each package."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, _HERE)]),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        {each.__name__: each for each in _FILTERS},
        duration=lambda value: words.UNKNOWN if value is None else plain.duration(value),
        cost_of=lambda cost: plain.cost_of(cost).replace("-", words.UNKNOWN),
        improvement=lambda value: (
            words.UNKNOWN if value is None else scoring.score_text(value).replace("-", "−")
        ),
        dollars=lambda value: words.UNKNOWN if value is None else plain.dollars(value),
    )
    environment.globals.update({each.__name__: each for each in _FUNCTIONS}, METHODS=METHODS)
    return environment


def asset(name: str, package: str = _HERE) -> str:
    return (files(package) / "static" / name).read_text(encoding="utf-8")


def _printable(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain.printable(value) if is_text else value
