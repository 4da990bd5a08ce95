"""What a reader must know of the grader behind a run of the built-in app `dataset`."""

from collections.abc import Iterator

from sqlalchemy import Connection

from synth_ai.defaults import DATASET_APP, FIRST_SCORER_VERSION, WRONG_WITH_GOLD
from synth_ai.engine.matchups import Side
from synth_ai.jsontext import mapping
from synth_ai.report.model import ArmSummary
from synth_ai.report.plain import one_line
from synth_ai.store.figures import results_in_order
from synth_ai.store.lookups import ScoreName
from synth_ai.store.record import Run
from synth_ai.store.slots import StoredSlot, slots_at
from synth_ai.targets.replies import Reply

_PAGE = 200
_REPLY_CHARACTERS = 120


def doubts_of_grader(connection: Connection, side: Side, arm: ArmSummary) -> Iterator[str]:
    metric = arm.metrics.get(WRONG_WITH_GOLD)
    if side.run.app_id != DATASET_APP or not metric or (metric.mean or 0) <= 0.5:
        return
    name = side.run.terms.dataset.get("grader")
    note = (
        f"{metric.mean:.0%} of the replies count as wrong or unanswered and yet contain the gold "
        f"answer, so the grader{f' `{name}`' if name else ''} may be at fault."
    )
    if slot := _example(connection, side):
        reply = Reply.parse(slot.reply or "{}")
        read = mapping(mapping(reply.data["metrics"].get("details")).get("info")).get("answer")
        text = " ".join(str(reply.completion).split())
        text = text if len(text) <= _REPLY_CHARACTERS else f"...{text[-_REPLY_CHARACTERS:]}"
        gold = str(mapping(slot.task).get("answer")).rpartition("####")[2]
        note += f' Seed {slot.seed} has the gold "{one_line(gold, 60)}" and the reply '
        note += f'"{one_line(text, _REPLY_CHARACTERS + 3)}"'
        if read is None:
            note += ", in which no answer was found"
        elif len(read) < len(text) - 1:
            note += f', read as "{one_line(read, 60)}"'
        note += "."
    yield f"{note} Try another --grader, or ask for `Answer: ...` with --system."


def unlike_graders(baseline: Run, run: Run) -> Iterator[str]:
    theirs, own = baseline.app_info.scorer, run.app_info.scorer
    if theirs and own and theirs != own:
        yield (
            f"Warning: The official score is that of `{theirs}` in run {baseline.id} and of "
            f"`{own}` in run {run.id}, so the difference may be the scorer's."
        )
    if not baseline.app_id == run.app_id == DATASET_APP:
        return
    one, other = _rules(baseline), _rules(run)
    if one and other and one != other:
        how = f"was graded by {one}, and run {run.id} by {other}"
    elif not (one and other) and baseline.app_info.service != run.app_info.service:
        how = f"was graded under another scorer_version than run {run.id}"
    else:
        return
    yield (
        f"Run {baseline.id} {how}, so the difference may be the grader's. To grade its replies "
        f"anew at no cost, run its `eval` again with --replay {baseline.id}."
    )


def _rules(run: Run) -> str | None:
    """Unknown for an app that was served elsewhere."""
    table = run.terms.dataset
    if run.app_info.code is None or "grader" not in table:
        return None
    within = f" within {table['rel_tol']:g}" if table.get("rel_tol") else ""
    version = table.get("scorer_version", FIRST_SCORER_VERSION)
    return f"`{table['grader']}`{within} of scorer_version {version}"


def _example(connection: Connection, side: Side) -> StoredSlot | None:
    score, after = ScoreName(WRONG_WITH_GOLD, is_metric=True), -1
    while page := results_in_order(connection, side.run.id, score, after, _PAGE):
        if found := next((each for each in page if each.arm == side.arm and each.value), None):
            return next(iter(slots_at(connection, side.run.id, [found.position])), None)
        after = page[-1].position
    return None
