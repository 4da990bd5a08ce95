"""Gathering the requests of each wave from the store."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field
from itertools import groupby

from sqlalchemy import Connection

from synth_ai.bench.answers import Answer
from synth_ai.bench.design import Design
from synth_ai.store.runs import Run
from synth_ai.store.waves import WaveSlot, wave_slots


@dataclass
class Wave:
    """One model's one run of one cluster."""

    cluster: str
    run: int
    statuses: Counter[str] = field(default_factory=Counter)
    # By name, a value for each answered request that has one.
    values: defaultdict[str, MutableSequence[float]] = field(
        default_factory=lambda: defaultdict(lambda: array("d"))
    )
    sittings: set[int | None] = field(default_factory=set)
    began_at: float = math.inf
    ended_at: float = -math.inf

    @property
    def seconds(self) -> float | None:
        """From the first request to the last reply. Unknown unless all went in one sitting."""
        is_whole = len(self.sittings) == 1 and not self.statuses["pending"]
        return self.ended_at - self.began_at if is_whole and self.ended_at > self.began_at else None

    def add(self, slot: WaveSlot, answer: Answer | None) -> None:
        self.statuses[slot.status] += 1
        self.sittings.add(slot.sitting)
        if answer is None:
            if slot.started_at is not None:
                self._cover(slot.started_at, slot.started_at + (slot.latency_s or 0))
            return
        self._cover(answer.sent_at, answer.ended_at)
        values = {
            **answer.metrics,
            "wrong": not answer.is_correct,
            "input_tokens": answer.input_tokens,
            "output_tokens": answer.output_tokens,
            "cached_tokens": answer.cached_tokens,
            "hidden_tokens": answer.hidden_tokens,
        }
        if answer.gaps_s:
            values |= {"gaps": len(answer.gaps_s), "gaps_ms": math.fsum(answer.gaps_s) * 1000}
        if answer.metrics.get("tpot_ms") is not None:
            values["timed_tokens"] = (answer.output_tokens or 0) - (answer.hidden_tokens or 0)
            values["timed_chunks"] = len(answer.gaps_s) + 1
        for name, value in values.items():
            if value is not None:
                self.values[name].append(value)

    def _cover(self, began_at: float, ended_at: float) -> None:
        self.began_at, self.ended_at = min(self.began_at, began_at), max(self.ended_at, ended_at)


@dataclass
class Cluster:
    waves: list[Wave] = field(default_factory=list)
    seeds: set[int] = field(default_factory=set)
    # How often each gap between chunks occurred. A long run has too many to keep one by one.
    gaps_s: Counter[float] = field(default_factory=Counter)


def read_clusters(connection: Connection, run: Run, arm: str) -> dict[str, Cluster]:
    clusters: defaultdict[str, Cluster] = defaultdict(Cluster)
    for name, repeat, slots in each_wave(connection, run, arm):
        cluster = clusters[name]
        cluster.waves.append(wave := Wave(name, repeat))
        for slot in slots:
            answer = answer_of(slot)
            wave.add(slot, answer)
            cluster.seeds.add(slot.seed)
            cluster.gaps_s.update(answer.gaps_s if answer else ())
    return dict(clusters)


def each_wave(
    connection: Connection, run: Run, arm: str
) -> Iterator[tuple[str, int, Iterator[WaveSlot]]]:
    """The cluster, the number of the run, and the slots."""
    design = Design.of(run)
    for wave, slots in groupby(wave_slots(connection, run.id, arm), lambda slot: slot.wave):
        yield *design.place_of(wave, len(run.arms)), slots


def answer_of(slot: WaveSlot) -> Answer | None:
    return Answer(slot.reply) if slot.status == "scored" and slot.reply else None
