"""An agent's clock, which runs from its start unless it is paused or an evaluation is under way."""

from dataclasses import dataclass, replace

from synth_ai.store.scoring.records import ClockState


@dataclass(frozen=True)
class Moment:
    """Time is charged by the service's uptime; the wall clock is only for showing."""

    uptime: float
    wall: float


class Clock:
    def __init__(self, state: ClockState, now: Moment) -> None:
        self.state = state
        self.evaluations = 0
        self._change(now)  # An evaluation that had stopped the clock ended with its service.

    @property
    def is_started(self) -> bool:
        return self.state.started_at is not None

    @property
    def is_manually_paused(self) -> bool:
        return self.state.paused_at is not None

    @property
    def is_running(self) -> bool:
        return self.state.running_since_uptime is not None

    def elapsed(self, now: Moment) -> float:
        return self.state.elapsed(now.uptime)

    def remaining(self, now: Moment, timeout: float | None) -> float | None:
        return max(0.0, timeout - self.elapsed(now)) if timeout else None

    def total_paused(self, now: Moment, *, finished_only: bool = False) -> float:
        """All time since the start that was not charged, the service's downtime included."""
        if self.state.started_at is None:
            return 0.0
        paused_at = self.state.paused_at
        until = paused_at if finished_only and paused_at is not None else now.wall
        return max(0.0, until - self.state.started_at - self.elapsed(now))

    def is_late(self, now: Moment, timeout: float | None) -> bool:
        """Whether the agent has no business submitting: its time is up, or the driver paused it."""
        return self.is_manually_paused or self.remaining(now, timeout) == 0

    def start(self, now: Moment) -> None:
        if not self.is_started:
            self._change(now, started_at=now.wall)

    def pause(self, now: Moment) -> None:
        if self.is_started and not self.is_manually_paused:
            self._change(now, paused_at=now.wall)

    def resume(self, now: Moment) -> None:
        self._change(now, paused_at=None)

    def begin_evaluation(self, now: Moment) -> None:
        self.evaluations += 1
        self._change(now)

    def end_evaluation(self, now: Moment) -> None:
        self.evaluations -= 1
        self._change(now)

    def _change(self, now: Moment, **changes: float | None) -> None:
        self.state = replace(self.state, **changes)  # type: ignore[arg-type]
        should_run = self.is_started and not self.is_manually_paused and not self.evaluations
        if should_run != self.is_running:
            self.state = replace(
                self.state,
                elapsed_before=self.elapsed(now),
                running_since_uptime=now.uptime if should_run else None,
            )
