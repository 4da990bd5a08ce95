"""What to call the sides of a comparison, and how they were set up differently."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from synth_ai.engine.matchups import Side
from synth_ai.jsontext import mapping
from synth_ai.report.model import SettingChange
from synth_ai.report.plain import brief
from synth_ai.report.rollouts import as_text
from synth_ai.store.record import REPORTING, Run

# These say how results are kept or read, and change none.
_WITHOUT_EFFECT = {"name", "trace_db", "env_file", "arms", "baseline", *REPORTING}
_DATES = ("%Y-%m-%d %H:%M UTC", "%Y-%m-%d %H:%M:%S UTC")


def labels_of(sides: Sequence[Side]) -> dict[str, str]:
    """For people, by reference: the shortest form that tells all the sides apart."""
    distinct = {side.reference: side for side in sides}
    if len({side.run.id for side in sides}) == 1:
        return {reference: side.arm for reference, side in distinct.items()}
    models = [side.run.models[side.arm] or "" for side in sides]
    forms = list(zip(*(_forms(side, models) for side in distinct.values()), strict=True))
    if len({side.run.name for side in sides}) == 1 and any(len(s.run.arms) > 1 for s in sides):
        forms = forms[2:]  # Without a date, they would read as arms of one run.
    labels = next(form for form in forms if len(set(form)) == len(distinct))
    return dict(zip(distinct, labels, strict=True))


def _forms(side: Side, models: Sequence[str]) -> Iterator[str]:
    run, model = side.run, brief(side.run.models[side.arm] or "", models)
    if len(run.arms) > 1:
        name = f"{run.name}:{side.arm}" if run.name else side.arm
    else:
        name = run.name or model or run.app_id or run.id
    yield name
    yield f"{name} ({model})" if model and not name.endswith(model) else name
    for form in _DATES:
        yield f"{name} ({datetime.fromtimestamp(run.created_at, UTC).strftime(form)})"
    yield f"{name} ({side.reference if len(run.arms) > 1 else run.id})"


def setting_changes(baseline: Side, arm: Side) -> list[SettingChange]:
    before, after = _settings(baseline), _settings(arm)
    return [
        SettingChange(
            key, *(as_text(each[key]) if key in each else None for each in (before, after))
        )
        for key in dict.fromkeys(["model", *before, *after])
        if before.get(key) != after.get(key)
    ]


def _settings(side: Side) -> dict[str, Any]:
    """The arm's over the run's, by dotted key. A release that lacked a setting had its default."""
    from synth_ai.config.settings import Settings  # Slow to import.

    stored = Settings().model_dump(mode="json") | side.run.settings
    shared = {key: value for key, value in stored.items() if key not in _WITHOUT_EFFECT}
    shared["judges"] = {
        judge["name"]: judge.get("builtin") or judge.get("callable") for judge in stored["judges"]
    }
    options = {judge["name"]: judge.get("options") for judge in stored["judges"]}
    own = mapping(mapping(stored["arms"]).get(side.arm))
    tables = (shared, {"judges": options}, own, {"model": side.run.models[side.arm]})
    found = {key: value for table in tables for key, value in _leaves(table)}
    found["split"] = found.pop("env_config.split", found["split"])  # It is the one that counts.
    return found


def _leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def unlike_loads(baseline: Run, run: Run) -> Iterator[str]:
    """Why the timings of two `bench` runs may differ, whatever the models."""
    if not (baseline.is_timed and run.is_timed):
        return
    both, one, other = f"Runs {baseline.id} and {run.id}", baseline.terms, run.terms
    if one.concurrency != other.concurrency:
        yield (
            f"{both} were timed at a concurrency of {one.concurrency} and of {other.concurrency}, "
            "so a difference in their timings may be the load's."
        )
    if one.max_per_minute != other.max_per_minute:
        yield f"{both} differ in `max_per_minute`, which changes the load on the server."
    if baseline.timed_questions != run.timed_questions:
        yield (
            f"{both} asked different questions. The difference is over those that they share, "
            "while each run's own accuracy and timings are over all of its own."
        )
