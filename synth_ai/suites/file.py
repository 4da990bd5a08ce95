"""A suite's file, and the settings that it and the flags give each eval."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synth_ai.config.layers import check, lay_over, read_table, refuse_unknown, resolve_settings
from synth_ai.config.settings import Settings
from synth_ai.errors import ConfigError
from synth_ai.jsontext import mapping
from synth_ai.store.suites import Part
from synth_ai.tomlfiles import find_path, read_toml, trace_db_location, warn_unknown
from synth_ai.validation import Table

log = logging.getLogger(__name__)

BUDGETS = ("budget_tokens", "budget_usd", "budget_seconds")
MOST_EVALS = 200


@dataclass(frozen=True)
class SuiteFile:
    path: Path
    name: str
    location: str
    evals: list[str]
    budget: Settings  # Only its budgets are set.
    shared: Table  # What beats every eval's config.
    _settings: dict[str, Settings] = field(default_factory=dict)

    def settings_of(self, config: str) -> Settings:
        if config in self._settings:  # Or else its warnings would come again.
            return self._settings[config]
        settings = self._settings[config] = resolve_settings(
            Path(config), self.shared, keeps_arms=True
        )
        if settings.stop_when_decided:
            raise ConfigError(
                f"{config}: `stop_when_decided` does not fit a suite, whose table and gate need "
                "every seed. Run that eval alone."
            )
        return settings

    def part_of(self, written: str) -> tuple[Part, Settings]:
        config = str(find_path(written, self.path))
        settings, short = self.settings_of(config), _short_name(written)
        is_shared = sum(_short_name(other) == short for other in self.evals) > 1
        name = settings.name or (written.removesuffix(".toml") if is_shared else short)
        if "trace_db" in settings.model_fields_set and settings.trace_db != self.location:
            log.warning("%s: `trace_db` is not used, as a suite keeps its runs together.", written)
        return Part(name, config, fail_on_regression=settings.fail_on_regression), settings


def read_suite(path: Path, flags: Table) -> SuiteFile:
    refuse_unknown(flags)
    document = read_toml(path)
    if not isinstance(written := document.get("suite"), dict):
        raise ConfigError(f"{path} has no [suite] table, with its `name` and its `evals`.")
    warn_unknown(document, ["suite"], f"{path}, outside [suite]")
    evals = written.pop("evals", None)
    evals = [evals] if isinstance(evals, str) else evals
    if not (isinstance(evals, list) and evals and all(isinstance(each, str) for each in evals)):
        raise ConfigError(f'{path}: `evals` must list config files, as in ["a.toml", "b.toml"].')
    if len(evals) > MOST_EVALS:
        raise ConfigError(f"{path} lists {len(evals):,} evals, and the most is {MOST_EVALS}.")
    shared = read_table(written, path)
    _place_judges([shared.get("judge"), shared.get("judges")], path)
    shared = lay_over(shared, dict(flags))
    own = {key: shared.pop(key) for key in ("name", "trace_db", *BUDGETS) if key in shared}
    checked = check(own, path, flags)
    location = trace_db_location(own.get("trace_db"))
    return SuiteFile(path.absolute(), checked.name or path.stem, location, evals, checked, shared)


def _short_name(written: str) -> str:
    path = Path(written)
    return path.parent.name if path.stem == "eval" and path.parent.name else path.stem


def _place_judges(written: Any, file: Path) -> None:
    """A judge's file is found from the suite's, and not from each config."""
    if isinstance(path := mapping(written).get("path"), str):
        written["path"] = str(find_path(path, file))
    elif isinstance(written, dict | list):
        for each in written.values() if isinstance(written, dict) else written:
            _place_judges(each, file)
