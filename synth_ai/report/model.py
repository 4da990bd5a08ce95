"""The summary of a run. Field names are those of the JSON, and unknown is None, never 0."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Self

from synth_ai import jsontext
from synth_ai.defaults import FINISHED, OFFICIAL
from synth_ai.stats.intervals import Interval
from synth_ai.store.failures import FAILED_SEEDS_LISTED

SCHEMA = 1
CORRECTED = "corrected"  # The method of a comparison by labels.


@dataclass
class Estimate:
    """A mean over seeds, each seed first averaged over its repeats."""

    n: int  # Seeds.
    rollouts: int
    mean: float | None
    ci: Interval | None
    mean_failed_as_zero: float | None
    pass_at_k: dict[str, float] | None = None
    pass_hat_k: dict[str, float] | None = None
    # With every rollout that met an app's error as zero. Given if some scored after one.
    mean_first_try: float | None = None


@dataclass(kw_only=True)
class GroupSummary(Estimate):
    """With the rollouts that its mean lacks."""

    failed: int
    errors: int  # Of the judge whose score it is.
    pending: int

    @property
    def left_out(self) -> int:
        return self.failed + self.errors + self.pending


@dataclass
class Totals:
    """Totals, known only if every scored rollout reported its part."""

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


@dataclass
class ArmUsage(Totals):
    roles: dict[str, Totals]  # The part of each role but the policy, and of a bench's warm-up.
    cost_is_estimate: bool = False  # Some calls of the arm or of its judges have a list price.


@dataclass
class Cost:
    """What an arm's rollouts and its judges are known to have cost together."""

    usd: float | None
    judges_usd: float | None  # A part of it.
    is_whole: bool
    is_estimate: bool


@dataclass
class CallCounts:
    """Of an arm's rollouts and of its judges."""

    made: int | None  # Those that a server answered. Unknown where the app's calls are not seen.
    replayed: int
    failed: int
    saved: Totals  # What the replayed ones cost when they were made.
    made_by_judges: int = 0


@dataclass
class Corrected:
    """What the mean would be if every scored rollout were labelled."""

    mean: float
    ci: Interval
    labels: int
    labels_to_halve: int | None  # How many more. None if that takes more seeds too.


@dataclass
class Confusion:
    """The judge's verdicts, and whether the label agrees."""

    true_pass: int
    false_pass: int
    false_fail: int
    true_fail: int


@dataclass
class Disagreement:
    seed: int
    repeat: int
    label: float
    score: float


@dataclass
class Agreement:
    labels: int
    confusion: Confusion | None
    kappa: float | None
    pearson: float | None
    spearman: float | None
    disagreeing: int
    disagreements: list[Disagreement]  # The widest few.


@dataclass
class LabelCounts:
    labelled: int
    at_random: int  # Those that correct a mean.
    not_drawn: int
    blank: int  # Drawn, and not labelled.
    undrawn: int  # Scored after a draw that would have taken them.


@dataclass
class Preference:
    """A pairwise judge's. A tie is half a win."""

    baseline: str
    win_rate: float
    ci: Interval | None
    p_value: float | None
    verdict: str
    wins: int
    ties: int
    losses: int
    order_changed: float  # The share of pairs.
    longer_won: float | None  # Of the pairs with a winner and a longer reply.


@dataclass(kw_only=True)
class JudgeSummary(Estimate):
    errors: int
    unjudged: int  # Replies with no score, error or abstention.
    first_error: str | None
    pearson: float | None
    spearman: float | None
    kappa: float | None
    mean_duration_s: float | None
    usage: Totals
    abstained: int = 0
    agreement: Agreement | None = None  # With labels.
    corrected: Corrected | None = None
    preference: Preference | None = None


@dataclass
class Latency:
    mean: float | None
    p50: float | None
    p95: float | None


@dataclass
class Outcomes:
    n: int
    correct: int
    mean: float | None


@dataclass
class FailureCause:
    kind: str
    count: int
    message: str
    seeds: list[int]  # The first few.
    id: str  # Tells it from other causes of its kind.

    @property
    def may_have_more_seeds(self) -> bool:
        return self.count > len(self.seeds) >= FAILED_SEEDS_LISTED


@dataclass
class Endings:
    """How many of the model's replies did not end as it chose."""

    cut_short: int
    blocked: int
    without_finish_reason: int


@dataclass
class ArmSummary:
    name: str
    label: str  # What a page or a sentence calls it.
    model: str | None
    planned: int
    scored: int
    failed: int
    pending: int
    attempts: int
    official: Estimate
    outcome: Outcomes
    judges: dict[str, JudgeSummary]
    metrics: dict[str, JudgeSummary]
    groups: dict[str, GroupSummary]  # Of the score named by `score`.
    calls: CallCounts
    usage: ArmUsage
    usage_reported: Totals  # The sums of whatever was reported, complete or not.
    cost: Cost
    latency_s: Latency
    failures: list[FailureCause]
    scored_after_error: int  # By a retry or a resume, after an error of the app.
    replies: Endings
    maskings: int  # Places in the stored replies where a key was masked.
    warnings: dict[str, int]  # The app's, each with its number of rollouts.
    labels: LabelCounts | None = None

    def estimate_of(self, score: str) -> Estimate | None:
        if score == OFFICIAL:
            return self.official
        return self.judges.get(score) or self.metrics.get(score)

    def figure_of(self, score: str, is_corrected: bool) -> Estimate | Corrected | None:
        """What rankings, tables and gates go by. A judge has no corrected one without labels."""
        judge = self.judges.get(score)
        return judge.corrected if judge and is_corrected else self.estimate_of(score)


@dataclass
class Flips:
    """The seeds on which the arm did better or worse than the baseline, largest change first."""

    better: int
    worse: int
    better_seeds: list[int]  # The first few.
    worse_seeds: list[int]


@dataclass
class SettingChange:
    """A setting in which the two sides differ, with each one's value as text."""

    key: str
    baseline: str | None
    arm: str | None


@dataclass
class Extreme:
    """A comparison, had all that failed gone wholly one way."""

    delta: float | None
    p_value_raw: float | None


@dataclass
class Comparison:
    baseline: str
    arm: str
    baseline_label: str
    arm_label: str
    score: str
    pairs: int
    baseline_mean: float | None
    arm_mean: float | None
    flips: Flips
    lost_pairs: int
    delta: float | None = None  # The arm less the baseline.
    ci: Interval | None = None
    p_value: float | None = None  # Corrected for the number of comparisons.
    p_value_raw: float | None = None
    method: str = ""
    lost_could_overturn: bool = False
    pairs_needed: int | None = None
    pairs_needed_by_extending: int | None = None
    is_extended: bool = False  # A run was given more slots after this comparison could be seen.
    labels: int | None = None  # Of both sides, if they correct it.
    verdict: str = "inconclusive"
    sentence: str = ""
    # Per rollout, the arm less the baseline.
    tokens_delta: float | None = None
    cost_usd_delta: float | None = None
    latency_s_delta: float | None = None
    groups: dict[str, "Comparison"] = field(default_factory=dict)
    settings: list[SettingChange] = field(default_factory=list)
    lost_repeats: int = 0  # Failures of seeds that are paired on their other repeats.
    extremes: list[Extreme] = field(default_factory=list)  # Both ways, if anything failed.

    @property
    def has_losses(self) -> bool:
        return bool(self.lost_pairs or self.lost_repeats)

    @property
    def unnamed_settings(self) -> list[SettingChange]:
        """Less any that the labels have already said."""
        labels = (self.baseline_label, self.arm_label)
        return [each for each in self.settings if (each.baseline, each.arm) != labels]

    @property
    def outcome(self) -> str:
        return "no verdict" if self.delta is None else self.verdict

    @property
    def digits(self) -> int:
        """Decimals at which neither the difference nor a limit that decides it looks like 0."""
        shown = [self.delta or 0, *(self.ci or () if self.verdict != "inconclusive" else ())]
        least = min((abs(value) for value in shown if abs(value) > 1e-12), default=1)
        return 1 - math.floor(math.log10(least)) if least < 0.001 else 3


@dataclass
class Ranked:
    arm: str
    mean: float | None
    ci: Interval | None
    cost_usd: float | None  # For each scored rollout.
    rank: int | None = None
    standing: str | None = None  # `best`, `worse`, or `level` if it cannot be told from the best.
    delta: float | None = None  # The arm less the best, paired.
    p_value: float | None = None  # Corrected for the choice of the best.
    lost_pairs: int = 0
    lost_could_overturn: bool = False
    beaten_by: str | None = None  # The cheapest arm that scores as well for less.


@dataclass
class Gate:
    name: str
    passed: bool
    message: str
    decided: bool = True  # False if too much of the score is missing. It has then not passed.

    @property
    def outcome(self) -> str:
        return "passed" if self.passed else "failed" if self.decided else "not decided"


@dataclass
class Summary:
    run_id: str
    name: str | None
    kind: str
    app_id: str | None
    status: str
    stop_reason: str | None
    created_at: str
    elapsed_s: float
    split: str | None
    score: str
    group_by: str | None
    cluster_by: str | None
    arms: list[ArmSummary]
    comparisons: list[Comparison]
    gates: list[Gate]
    notes: list[str]
    # Too many replies lack the score that is compared, since its judge failed on them.
    lacks_score: bool = False
    corrected: bool = False  # The comparisons and gates go by labels.
    ranking: list[Ranked] = field(default_factory=list)  # With three or more arms.

    @property
    def is_finished(self) -> bool:
        return self.status in FINISHED

    @property
    def pending_as(self) -> str:
        """What to call the rollouts that have not run."""
        return "not needed" if self.status == "decided" else "pending"

    def of_arm(self, name: str) -> Self:
        """The gates and notes stay those of the whole run."""
        place = [arm.name for arm in self.arms].index(name)
        # There is one for each arm, or for each but the first.
        own = self.comparisons[::-1][len(self.arms) - 1 - place :][:1]
        return dataclasses.replace(self, arms=[self.arms[place]], comparisons=own, ranking=[])

    def outcome_of(self, gate: Gate) -> str:
        return "not decided yet" if self.status == "running" else gate.outcome

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {"schema": SCHEMA, **jsontext.loads(jsontext.dumps(dataclasses.asdict(self)))}
