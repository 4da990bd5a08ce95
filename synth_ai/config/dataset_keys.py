"""What a config says of the built-in app `dataset` that depends on its arms or its folder."""

import glob
import logging
from pathlib import Path
from typing import Any

from synth_ai.defaults import DATASET_APP
from synth_ai.jsontext import mapping
from synth_ai.tomlfiles import find_path
from synth_ai.validation import Table

log = logging.getLogger(__name__)

_WORDING = ("template", "system")
# An arm has them as keys of its own, or in a table like the run's.
ARM_KEYS = (*_WORDING, DATASET_APP)


def data_paths(written: Any, config_file: Path) -> str | list[str]:
    if isinstance(written, list):
        return [str(data_paths(str(each), config_file)) for each in written]
    beside = config_file.parent.absolute() / str(written)
    if "*" in str(written) and not glob.glob(written) and glob.glob(str(beside), recursive=True):
        return str(beside)
    return str(find_path(str(written), config_file))


def place_wording(table: Table, config_file: Path | None) -> None:
    """Move each arm's `template` and `system` into its `env_config`, as text."""
    is_for_dataset = (
        table.get("app_id", DATASET_APP if DATASET_APP in table else None) == DATASET_APP
    )
    for name, arm in mapping(table.get("arms")).items():
        if not mapping(arm).keys() & set(ARM_KEYS):
            continue
        inner = arm.pop(DATASET_APP, {})
        own = inner if isinstance(inner, dict) else {DATASET_APP: inner}
        own = own | {key: arm.pop(key) for key in _WORDING if key in arm}
        for key, value in own.items():
            if not is_for_dataset:
                log.warning("Arm `%s`: `%s` is ignored, as it is for the app `dataset`.", name, key)
            elif key not in _WORDING:
                log.warning(
                    "Arm `%s`: `%s` is ignored. Of a dataset's keys, only `template` and `system` "
                    "can differ by arm.",
                    *(name, key),
                )
            elif value is not None:
                from synth_ai.datasets.wording import as_written_out

                text = as_written_out(key, value, config_file)
                arm["env_config"] = mapping(arm.get("env_config")) | {key: text}
