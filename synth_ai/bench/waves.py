"""Gathering the requests of each wave from the stored replies."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from synth_ai.bench.design import Design
from synth_ai.datasets.rows import chat_text
from synth_ai.store.record import Run
from synth_ai.store.slots import WaveSlot, wave_slots
from synth_ai.targets.replies import Reply


class Answer:
    def __init__(self, stored: str) -> None:
        self._reply = reply = Reply.parse(stored)
        self._task: dict[str, Any] = reply.task
        self._call = reply.calls[0]
        self._info: dict[str, Any] = reply.data["metrics"]["details"]["info"]
        self.metrics = reply.metrics
        if "tpot_s" in self._call:  # Runs of 1.1.0 and before have only the metric.
            tpot_s = self._call["tpot_s"]
            self.metrics = {**self.metrics, "tpot_ms": None if tpot_s is None else tpot_s * 1000}
        self.is_correct = bool(reply.score)
        self.input_tokens: int | None = self._call["input_tokens"]
        self.output_tokens: int | None = self._call["output_tokens"]
        self.cached_tokens: int | None = self._call["cached_tokens"]
        self.hidden_tokens: int | None = self._call.get("hidden_tokens")
        self.gaps_s: list[float] = self._call["itl_s"]
        self.ended_at: float = self._info["answered_at"]
        self.sent_at: float = self.ended_at - self._call["e2el_s"]

    def outcome(self, cluster: str, run: int) -> dict[str, Any]:
        """A row of the `outcomes` file."""
        return self._row(cluster, run, {"output_len": self.output_tokens})

    def generation(self, cluster: str, run: int) -> dict[str, Any]:
        """A row of the `generations` file."""
        task, output = self._task, self._reply.completion
        prompt = self._info.get("prompt") or task.get("prompt") or chat_text(task["messages"])
        if reasoning := self._reply.messages[-1].get("reasoning"):
            output = f"<think>{reasoning}</think>{output}"
        fields = {
            "question": task.get("question") or prompt,
            "prompt": prompt,
            "ground_truth_answer": task["answer"],
            "answer": self._info["answer"],
            "full_output": output,
            "num_tokens": self.output_tokens,
        }
        return self._row(cluster, run, fields)

    def _row(self, cluster: str, run: int, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            "qid": self._task["qid"],
            "cluster": cluster,
            "run": run,
            **fields,
            "correct": self.is_correct,
            **({"grading_timed_out": True} if self.metrics.get("grading_timed_out") else {}),
            "scorer_version": self._info["scorer_version"],
        }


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
