"""A list of models as arms, and every combination of it with the arms that are written out."""

import copy
import logging
from typing import Any

from synth_ai.jsontext import mapping
from synth_ai.validation import Table

log = logging.getLogger(__name__)


def yield_to_given_models(written: Table, given: Table, keeps_arms: bool) -> None:
    """Take out of a file's table what the models that were passed replace."""
    models, arms = _models_of(given), mapping(written.get("arms"))
    if not models:
        return
    if isinstance(written.get("model"), list):
        del written["model"]
    if len(models) > 1 and arms and not keeps_arms:
        log.warning(
            "The %d models that were passed replace the file's arms (%s), which do not run. To "
            "run every arm with each model, list them in the file: model = [...].",
            len(models),
            ", ".join(written.pop("arms")),
        )
    elif own := [name for name, arm in arms.items() if _models_of(mapping(arm))]:
        log.warning(
            "Arms that name their own model keep it, and do not use `%s`: %s.",
            models[0],
            ", ".join(own),
        )


def expand_models(table: Table) -> None:
    """Leave one model in each place, with an arm for every combination."""
    for key in ("policy", "policy_config"):  # These may be the caller's own.
        if isinstance(table.get(key), dict):
            table[key] = dict(table[key])
    shared = _take_list(table)
    written = table.get("arms") or {}
    if not isinstance(written, dict) or not all(isinstance(a, dict) for a in written.values()):
        return  # The check of the settings names the mistake.
    written = {name: copy.deepcopy(arm) for name, arm in written.items()}
    if shared and written and all(map(_models_of, written.values())):
        log.warning("The list in `model` is not used, since every arm names its own model.")
    arms: Table = {}
    for name, arm in (written or {"": {}}).items():
        models = _take_list(arm) if _models_of(arm) else shared
        if not models and written:
            arms[name] = arm
        for position, model in enumerate(models, start=1):
            combined = f"{name}/{model}" if written else str(model)
            while combined in arms or combined in written:
                combined += f"#{position}"
            arms[combined] = copy.deepcopy(arm) | {"model": model}
    if arms:
        table["arms"] = arms


def _places(layer: Table) -> list[Table]:
    """The tables of one layer that name a model, the one that counts first."""
    tables = (mapping(layer.get("policy_config")), mapping(layer.get("policy")), layer)
    return [table for table in tables if table.get("model") is not None]


def _models_of(layer: Table) -> list[Any]:
    for place in _places(layer):
        model = place["model"]
        return list(model) if isinstance(model, list | tuple) else [model]
    return []


def _take_list(layer: Table) -> list[Any]:
    """The layer's models, if it lists several. The first stays, as its `model`."""
    several: list[Any] = []
    for place in _places(layer):
        if isinstance(models := place["model"], list | tuple):
            place["model"] = models[0] if models else None
            if len(models) > 1 and not several:
                several = list(models)
    if several:
        for place in _places(layer):
            if (model := place.pop("model")) not in several:
                log.warning("The model `%s` is not used, since a list of models is set too.", model)
        layer["model"] = several[0]
    return several
