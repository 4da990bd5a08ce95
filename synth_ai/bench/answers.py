"""What a stored reply of the app `dataset` says of one request."""

from typing import Any

from synth_ai.datasets.rows import chat_text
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
        prompt = chat_text(task["messages"]) if "messages" in task else task["prompt"]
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
