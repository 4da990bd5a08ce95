"""Each cell of a suite, or each arm of a named run, over time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from synth_ai.engine.matchups import Incomparable, match_up, own_sides, score_range
from synth_ai.errors import DataError, StoreError
from synth_ai.report.arms import arm_figures
from synth_ai.report.cache import Keeper, read_figures
from synth_ai.report.comparison import compare
from synth_ai.report.criteria import Criteria
from synth_ai.report.source import Source
from synth_ai.report.summary import iso_time
from synth_ai.stats.intervals import Interval
from synth_ai.store.database import Database
from synth_ai.store.record import Run
from synth_ai.store.runs import list_runs
from synth_ai.store.suites import list_suites
from synth_ai.suites.last import has_regressed
from synth_ai.suites.model import Cell
from synth_ai.suites.summary import Contest, cell_of, decide, runs_of


@dataclass
class Point:
    """One run. Its cells' changes are from the complete one before it."""

    run_id: str
    suite_id: str | None
    created_at: str
    status: str
    cells: list[Cell]
    changed: list[str]  # Of `app`, `data`, `score`, `judge` and `model`.
    has_regressed: bool
    is_accepted: bool

    def cell(self, column: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.column == column), None)


@dataclass
class Series:
    name: str
    score: str = ""  # These are of the newest run.
    score_range: Interval = (0, 1)
    lower_is_better: bool = False
    columns: list[str] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)


@dataclass
class Trend:
    name: str
    evals: list[Series]


class _Night(NamedTuple):
    suite_id: str | None
    runs: dict[str, Run]
    has_regressed: bool
    is_accepted: bool


async def trend_of(database: Database, name: str, limit: int) -> Trend:
    """Of the newest `limit` suites of that name, or else runs."""
    nights = (await _nights(database, name, limit + 1))[::-1]
    series: dict[str, Series] = {}
    earlier: dict[str, Run] = {}
    for number, night in enumerate(nights, limit - len(nights)):
        contests = []
        for key, run in night.runs.items() if number >= 0 else ():
            cells, own, changed = await read_figures(database, _Reading(run, earlier.get(key)))
            contests += own
            line, score = series.setdefault(key, Series(key)), run.terms.score
            line.score, line.score_range = score, score_range(run, score)
            line.lower_is_better = run.terms.lower_is_better
            line.columns += [cell.column for cell in cells if cell.column not in line.columns]
            when, marks = iso_time(run.created_at), night[2:]
            line.points.append(
                Point(run.id, night.suite_id, when, run.status, cells, changed, *marks)
            )
        decide(contests)
        earlier |= {key: run for key, run in night.runs.items() if run.status == "complete"}
    return Trend(name, list(series.values()))


async def _nights(database: Database, name: str, limit: int) -> list[_Night]:
    if suites := (await list_suites(database, name))[:limit]:
        return [
            _Night(it.id, await runs_of(database, it), bool(it.has_regressed), it.is_accepted)
            for it in suites
        ]
    if runs := [run for run in await list_runs(database) if run.name == name][:limit]:
        return [
            _Night(None, {name: run}, await has_regressed(database, run), run.is_accepted)
            for run in runs
        ]
    raise StoreError(f"No suite or run in {database.name} is called `{name}`.")


@dataclass(frozen=True)
class _Reading:
    run: Run
    earlier: Run | None

    def __call__(self, keeper: Keeper) -> tuple[list[Cell], list[Contest], list[str]]:
        run, earlier = self.run, self.earlier
        criteria = Criteria.of(run, {"group_by": None, "corrected": False})
        source, sides = Source(keeper, criteria), own_sides(run)
        cells = {side.arm: cell_of(arm_figures(source, side).summary, criteria) for side in sides}
        if earlier is None:
            return list(cells.values()), [], []
        changed, contests = list(_changes(earlier, run)), []
        matchups = [each for each in match_up(own_sides(earlier), sides) if not each.note]
        if matchups and run.status == "complete" and "score" not in changed:
            try:
                results = compare(source, matchups)
            except Incomparable:
                changed += ["data"] * ("data" not in changed)
            except DataError:
                pass  # A pairwise judge held the two against other baselines.
            else:
                for matchup, result in zip(matchups, results, strict=True):
                    contests.append(Contest(cells[matchup.arm.arm], result, criteria))
        return list(cells.values()), contests, changed


def _changes(earlier: Run, run: Run) -> Iterator[str]:
    def marks(each: Run) -> dict[str, object]:
        app, score = each.app_info, each.terms.score
        return {
            "app": (app.code, app.modules, app.files, app.service),
            "data": (app.data, app.content),
            "score": score,
            "judge": each.judges.get(score),
            "model": [each.models.get(arm) for arm in sorted(earlier.models.keys() & run.models)],
        }

    before = marks(earlier)
    return (what for what, now in marks(run).items() if now != before[what])
