"""One of Inspect's logs as a run: a sample is a seed, and an epoch is a repeat."""

import codecs
import dataclasses
import io
import os
from collections.abc import Sequence
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import Any

from inspect_ai.event import SampleInitEvent
from inspect_ai.log import EvalLog, EvalSample, EvalSpec, read_eval_log

from synth_ai import jsontext
from synth_ai.adapters.imported import RESULTS, Imported, run_id_for
from synth_ai.adapters.inspect import events, samples, scores
from synth_ai.adapters.inspect.samples import OWN_SPLIT
from synth_ai.config.settings import Settings
from synth_ai.defaults import DEFAULT_ARM, IMPORTED, INSPECT_APP
from synth_ai.engine.desk import call_status
from synth_ai.engine.intake import derive_trace, read_result
from synth_ai.errors import DataError
from synth_ai.inference.call_log import Packer, answer_json
from synth_ai.inference.calls import POLICY, Call
from synth_ai.inference.completion import call_figures
from synth_ai.redaction import Redactor
from synth_ai.store.batches import Attempt, Batch, Score
from synth_ai.store.calls import CallRow
from synth_ai.store.record import AppInfo, Origin, Run, RunArm
from synth_ai.store.runs import PlannedSlot, Task
from synth_ai.targets.outcomes import Failure, Spend
from synth_ai.task._tasks import metadata
from synth_ai.task.json import to_jsonable


def read_log(file: Path, name: str | None, redactor: Redactor) -> Imported:
    """Raises DataError. Call it outside any event loop."""
    log = _read(file)
    spec, logged = log.eval, {(str(each.id), each.epoch): each for each in log.samples or ()}
    if not logged:
        why = f" It ended with: {log.error.message}" if log.error else ""
        raise DataError(f"{file} holds no samples, and its status is `{log.status}`.{why}")
    epochs = max(spec.config.epochs or 1, *(epoch for _, epoch in logged))
    tasks = _tasks(spec, list(logged.values()), redactor)
    places = [(sample_id, epoch) for sample_id in tasks for epoch in range(1, epochs + 1)]
    slots = [PlannedSlot(DEFAULT_ARM, tasks[each].seed, epoch - 1) for each, epoch in places]
    run, results = _run(log, name, epochs, redactor), Batch()
    for position, (place, slot) in enumerate(zip(places, slots, strict=True)):
        sample = logged.get(place)
        # Inspect cancels the samples in flight when it gives up, which is no fault of theirs.
        if sample and not (sample.error and scores.fault_of(sample.error).kind == "CancelledError"):
            _add(results, run, position, slot, sample, spec, redactor)
    outcomes = [[each.position, each.score, each.error] for each in results.attempts]
    run.extra = {RESULTS: jsontext.fingerprint(outcomes), "log": str(file.absolute())}
    if shortfall := _shortfall(log, len(slots), results.attempts):
        run.status, run.stop_reason = "incomplete", redactor.message(shortfall)
    return Imported(run, list(tasks.values()), slots, results)


def _read(file: Path) -> EvalLog:
    if not file.is_file():
        raise DataError(f"There is no file {file}. Name each log, as in logs/*.eval.")
    try:
        # Not by its name, which Inspect might take for a URL.
        content = io.BytesIO(file.read_bytes().removeprefix(codecs.BOM_UTF8))
        return read_eval_log(content, resolve_attachments=True)
    except Exception as error:  # Each of its layers raises its own.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise DataError(f"{file} is not a log of Inspect, or is damaged ({cause}).") from None


def _run(log: EvalLog, name: str | None, epochs: int, redactor: Redactor) -> Run:
    spec, stats = log.eval, log.stats
    app_id, split = f"{INSPECT_APP}:{spec.task}", str(spec.task_args.get("split") or OWN_SPLIT)
    arguments = redactor.tree(to_jsonable(spec.task_args_passed))
    settings = Settings(
        app_id=app_id, name=name, model=spec.model, repeats=epochs, env_config=arguments
    )
    started, ended = _seconds(stats.started_at or spec.created), _seconds(stats.completed_at)
    return Run(
        kind=IMPORTED,
        app_id=app_id,
        name=name,
        arms=[RunArm(DEFAULT_ARM, spec.model)],
        settings=settings.model_dump() | {"split": split},
        origin=Origin(folder=os.getcwd()),
        app_info=AppInfo(
            hashes_tasks=True, split=split, score_range=(0, 1), scorer=scores.first_scorer(spec)
        ),
        retry_failed=False,
        id=run_id_for(f"{INSPECT_APP} {spec.eval_id}"),
        status="complete",
        elapsed_s=max(ended - started, 0),
        sittings=1,
    )


def _tasks(spec: EvalSpec, logged: Sequence[EvalSample], redactor: Redactor) -> dict[str, Task]:
    """By the sample's id, in the order of their seeds. One that never ran has only its id."""
    by_id = {str(sample.id): sample for sample in logged}
    planned = list(spec.dataset.sample_ids or ())
    keys = {each: each for each in (*map(str, planned), *by_id)}
    # Ids in order after a shuffle are only the places that Inspect numbered.
    if spec.dataset.shuffled and len(planned) > 1 and planned == [*range(1, len(planned) + 1)]:
        gists = [samples.gist(_as_given(sample)) for sample in by_id.values()]
        keys |= zip(by_id, samples.keys_by_content(gists), strict=True)
    tasks = {}
    for seed, each in enumerate(sorted(keys, key=lambda each: samples.in_order(keys[each]))):
        tasks[each] = Task(seed, keys[each], None, {"id": each}, None)
        if sample := by_id.get(each):
            fields = redactor.tree(metadata(_task(sample)))
            tasks[each] = Task(seed, keys[each], samples.gist(_as_given(sample)), fields, None)
    return tasks


def _as_given(sample: EvalSample) -> Any:
    """A solver may have changed its metadata and choices since."""
    starts = (event.sample for event in sample.events if isinstance(event, SampleInitEvent))
    return next(starts, sample)


def _task(sample: EvalSample) -> dict[str, Any]:
    given = _as_given(sample)
    return samples.as_task(given, sample.id, given.metadata)


def _add(
    batch: Batch,
    run: Run,
    position: int,
    slot: PlannedSlot,
    sample: EvalSample,
    spec: EvalSpec,
    redactor: Redactor,
) -> None:
    calls = list(events.calls_of(sample, spec.model))
    batch.calls += _rows(position, calls, redactor)
    taken = read_result(_outcome(sample, spec, calls), redactor)
    failure, reply = taken.failure, None if taken.failure else taken.reply
    usages = [call.usage for call in calls if call.completion]
    parts = map(Spend.of, usages or map(events.usage_of, sample.model_usage.values()))
    batch.attempts.append(
        Attempt(
            position,
            1,
            DEFAULT_ARM,
            1,
            _seconds(sample.started_at or spec.created),
            sample.working_time or sample.total_time,
            **reduce(Spend.with_part, parts, Spend(0, 0, 0.0))._asdict(),
            error_kind=failure.kind if failure else None,
            error=failure.message if failure else None,
            detail=failure.detail if failure else None,
            status="scored" if reply else "failed",
            score=reply.score if reply else None,
            outcome=reply.score if reply else None,
            task_id=None,
            reply=taken.text,
            remarks=taken.remarks,
            log=position if calls else None,
        )
    )
    if reply and taken.text:
        batch.scores += [Score.of_metric(position, *each) for each in reply.metrics.items()]
        labels = {"eval_seed": slot.seed, "model": spec.model, "arm": slot.arm}
        labels["repeat"] = slot.repeat
        batch.traces[position] = derive_trace(run.id, position, labels, taken.text, reply, {})


def _outcome(sample: EvalSample, spec: EvalSpec, calls: Sequence[Call]) -> str | Failure:
    """The reply that a command would give, or the failure."""
    result = scores.result_of(sample, spec)
    if sample.error:
        return Failure(*scores.fault_of(sample.error))
    if sample.invalidation:
        return Failure("invalidated", sample.invalidation.reason or "The log marks it as invalid.")
    if result["score"] is None:
        return Failure(*scores.why_unscored(sample, spec))
    answers = [(call.model, call.completion) for call in calls if call.role == POLICY]
    report = {
        "task": _task(sample),
        "messages": list(map(events.as_openai, sample.messages)),
        "calls": [call_figures(model, answer) for model, answer in answers if answer],
        "warnings": list(scores.warnings_on(sample, spec)),
    }
    return jsontext.dumps({**result, "pipeline_metadata": report})


def _rows(position: int, calls: Sequence[Call], redactor: Redactor) -> list[CallRow]:
    rows, packer = [], Packer()
    for number, call in enumerate(calls):
        request, answer = call.request, answer_json(call.completion) if call.completion else None
        if redactor.suspects(jsontext.dumps([request, answer])):
            request, answer = redactor.tree([request, answer])
        rows.append(
            CallRow(
                *(position, 1, position, number, DEFAULT_ARM, 1, None, call.role, call.model),
                *(call_status(call), call.key, call.occurrence, call.started_at, call.duration_s),
                **dataclasses.asdict(call.usage),
                request=packer.pack(request, answer and answer["message"]),
                answer=answer,
                error=call.error and redactor.message(call.error),
                error_status=None,
            )
        )
    return rows


def _shortfall(log: EvalLog, planned: int, attempts: Sequence[Attempt]) -> str | None:
    missing, failed = planned - len(attempts), sum(each.status == "failed" for each in attempts)
    said = [f"The log lacks {missing:,} of {planned:,} samples."] * bool(missing)
    said += [f"{failed:,} of {planned:,} samples failed."] * bool(failed)
    said += [f"Inspect's status for it is `{log.status}`."] * (log.status != "success")
    return " ".join(said) or None


def _seconds(moment: str | None) -> float:
    return datetime.fromisoformat(moment).timestamp() if moment else 0.0
