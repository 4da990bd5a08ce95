"""The `[eval.dataset]` table, the presets that fill it in, and the app that it describes."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError, field_validator

from synth_ai.apps.loader import LoadedApp
from synth_ai.datasets.app import Asker, check_pre_rendered, dataset_app
from synth_ai.datasets.files import NO_CHOICES, load_dataset
from synth_ai.datasets.formats.sources import find_files, home_of, stem_of
from synth_ai.datasets.graders import SCORER_VERSION, Grader, fitting_grader
from synth_ai.datasets.options import ANSWER_FORMS
from synth_ai.datasets.wording import KEYS, Wording, as_written_out, check_templates
from synth_ai.defaults import FIRST_SCORER_VERSION
from synth_ai.errors import ConfigError
from synth_ai.jsontext import mapping
from synth_ai.tomlfiles import find_path, nearest, read_toml, warn_unknown
from synth_ai.validation import Strict, Table, Texts, violations

log = logging.getLogger(__name__)

_THINKING = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0, "max_tokens": 40960}
_DIRECT = _THINKING | {"temperature": 0.7, "top_p": 0.8}
_WITHIN_ONE_PERCENT = {"grader": "number", "rel_tol": 0.01}

# The tasks of CRE-Router.
PRESETS: dict[str, Table] = {
    "aime": {"grader": "integer", **_THINKING},
    "teleqna": {"grader": "integer", **_DIRECT, "max_tokens": 1024},
    "telemath": {**_WITHIN_ONE_PERCENT, **_THINKING},
    "telemath_nothink": {**_WITHIN_ONE_PERCENT, **_DIRECT, "max_tokens": 16384},
    "telemath_gemma4": {**_WITHIN_ONE_PERCENT, **_THINKING, "pre_rendered": True},
}

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "max_tokens")
_ALSO_SENT = ("seed", "skip_special_tokens", "stream_options")
# Stored only where they are set, so that a resume finds a table of 1.1.0 unchanged.
_LATER_KEYS = ("choices_field", "answer_form", "columns", *KEYS)


class DatasetSettings(Strict):
    """With its preset applied, so that a stored run needs the preset no more."""

    path: str | list[str]
    name: str
    grader: str | None = None
    rel_tol: float = 0
    scorer_version: int = SCORER_VERSION
    text_field: str | None = None
    answer_field: str = "answer"
    cluster_field: str | None = None
    choices_field: Texts = []
    answer_form: str | None = None
    columns: Texts = []
    template: str | None = None
    system: str | None = None
    pre_rendered: bool = False
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    extra_body: Table = {}
    seed: int | None = None
    omit: Texts = []

    @field_validator("omit")
    @classmethod
    def _parameter_names(cls, written: list[str]) -> list[str]:
        return [name.strip().replace("-", "_") for text in written for name in text.split(",")]

    @field_validator("choices_field", "columns")
    @classmethod
    def _field_names(cls, written: list[str]) -> list[str]:
        return [name.strip() for text in written for name in text.split(",")]

    @field_validator("answer_form")
    @classmethod
    def _known_form(cls, form: str | None) -> str | None:
        if form not in (None, *ANSWER_FORMS):
            raise ValueError(f"must be one of {', '.join(ANSWER_FORMS)}")
        return form

    @property
    def sampling(self) -> Table:
        """What requests carry, unless the run's own policy config says otherwise."""
        values = {name: getattr(self, name) for name in _SAMPLING}
        return {key: value for key, value in values.items() if value is not None} | self.extra_body


def resolve_dataset(table: Table, config_file: Path | None) -> DatasetSettings:
    own = _known(table, "[eval.dataset]", also=("task",))
    if not own.get("path"):
        raise ConfigError(
            "No dataset is named. Pass --dataset FILE, or set path in [eval.dataset]."
        )
    written, task = own["path"], own.pop("task", None)
    path = find_files(
        list(map(str, written)) if isinstance(written, list | tuple) else str(written)
    )
    own = _with_wording(own, config_file)
    preset = {} if task is None else _preset(str(task), config_file)
    if own.get("grader", preset.get("grader")) != preset.get("grader"):
        preset.pop("rel_tol", None)  # It was meant for the preset's own grader.
    name = stem_of(Path(path)) if isinstance(path, str) else home_of(path).name
    settings = _checked({"name": name, **preset, **own, "path": path}, "The dataset")
    sent = (*_SAMPLING, *_ALSO_SENT, *settings.extra_body)
    if unknown := [name for name in settings.omit if name not in sent]:
        raise ConfigError(
            f"There is no parameter `{unknown[0]}` to omit.{nearest(unknown[0], sent)} "
            f"There are: {', '.join(sent)}."
        )
    return settings


def _preset(task: str, config_file: Path | None) -> Table:
    if task.lower() in PRESETS:
        return {"name": task.lower(), **PRESETS[task.lower()]}
    file = find_path(task, config_file)
    if file.suffix.lower() != ".toml":
        raise ConfigError(
            f"There is no task `{task}`.{nearest(task, PRESETS)} Choose from {', '.join(PRESETS)}, "
            "name a .toml file, or pass --grader in its place."
        )
    document = read_toml(file)
    written = mapping(mapping(document.get("eval")).get("dataset")) or document
    if not (preset := _known(written, str(file))):
        raise ConfigError(f'{file} sets nothing. Write keys such as grader = "exact" at its top.')
    _checked({"name": "", "path": "", **preset}, str(file))
    return {"name": file.stem, **_with_wording(preset, file)}


def _with_wording(table: Table, config_file: Path | None) -> Table:
    keys = (key for key in KEYS if table.get(key) is not None)
    return table | {key: as_written_out(key, table[key], config_file) for key in keys}


def _known(table: Table, where: str, also: tuple[str, ...] = ()) -> Table:
    """The table without the keys that mean nothing. The flag's name for the cap is a key too."""
    known = (*DatasetSettings.model_fields, *also)
    table = {"max_tokens" if k == "max_output_tokens" else k: v for k, v in table.items()}
    warn_unknown(table, known, where)
    return {key: value for key, value in table.items() if key in known}


def _checked(table: dict[str, Any], where: str) -> DatasetSettings:
    try:
        return DatasetSettings.model_validate(table)
    except ValidationError as error:
        violation = violations(error)[0]
    raise ConfigError(f"{where}: {violation._replace(path=violation.path[:1])}.")


def load_dataset_app(
    table: Table, config_file: Path | None, env_configs: Sequence[Mapping[str, Any]] = ()
) -> tuple[LoadedApp, Table]:
    """The app, and the table with all that was left open filled in. It sends no request.

    `env_configs` are those of the arms, which may word the prompts in their own ways.
    """
    settings = resolve_dataset(table, config_file)
    wording, version = Wording(settings.template, settings.system), settings.scorer_version
    wordings = list(dict.fromkeys(map(wording.for_arm, env_configs))) or [wording]
    name = settings.grader or ("number" if settings.rel_tol else None)
    Grader(name or "exact", settings.rel_tol, version)  # Before the file, which may be large.
    dataset = load_dataset(
        settings.path,
        text_field=settings.text_field,
        answer_field=settings.answer_field,
        cluster_field=settings.cluster_field,
        choices_field=settings.choices_field or [NO_CHOICES] * (version == FIRST_SCORER_VERSION),
        answer_form=settings.answer_form,
        columns=settings.columns,
        grader=name,
        is_templated=all(each.template for each in wordings),
    )
    grader = Grader(name or fitting_grader(dataset, version), settings.rel_tol, version)
    grader.check_golds(dataset)
    check_templates(dataset, wordings, settings.answer_field)
    for each in wordings if settings.pre_rendered else ():
        check_pre_rendered(dataset, each)
    if version != SCORER_VERSION:
        log.info("Prompts and verdicts follow the earlier rules of scorer_version %d.", version)
    asker = Asker(settings.sampling, settings.omit, settings.seed, settings.pre_rendered)
    app = LoadedApp(dataset_app(dataset, grader, asker, wording), dataset.path, [], [])
    filled = settings.model_dump() | {"grader": grader.name, "text_field": dataset.text_field}
    unset = [key for key in _LATER_KEYS if not filled[key]]
    return app, {key: value for key, value in filled.items() if key not in unset}
