"""A drawn eval: its settings, and a scripted model that knows the truth and keeps a ledger."""

import asyncio
import json
import os
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tests.model_server import refusal, says

APP = """
import ctypes, json, os
from pathlib import Path
from synth_ai import task_app

async def own_client(policy, slot):
    import aiohttp
    body = {"model": "own", "stream": True, "messages": [{"role": "user", "content": slot}]}
    async with aiohttp.ClientSession(headers={"X-Api-Key": policy.api_key}) as session:
        reply = await session.post(f"{policy.base_url}/chat/completions", json=body)
        reply.raise_for_status()
        chunks = [json.loads(line[6:]) async for line in reply.content if b"{" in line]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)

@task_app("quiz", tasks=[{"n": n} for n in range(40)])
async def quiz(task, policy, episode):
    slot = f"{policy.model} {task['n']} {episode.repeat}"
    faults = json.loads(Path("faults.json").read_text())
    if slot in faults["app"] and not os.path.exists(slot):
        Path(slot).touch()
        raise OSError("the environment did not start")
    if faults["has_user"]:
        await policy.role("user").chat(slot)
    if faults["has_agent"]:
        answer = await own_client(policy, slot)
    else:
        answer = (await policy.chat(slot)).text
    if faults["segfaults"] and answer == "four" and not faults["is_mended"]:
        ctypes.string_at(0)
    if faults["uses_sandbox"]:
        script = ["sh", "-c", "mkdir fresh && cat answer"]
        answer = (await getattr(episode, "exec")(script, files={"answer": answer})).stdout
    return answer == "4" if faults["is_mended"] else int(answer) == 4
"""
JUDGE = """
import json
from pathlib import Path

def judge(payload):
    if payload["seed"] in json.loads(Path("faults.json").read_text())["judge"]:
        raise RuntimeError("cannot tell")
    return payload["completion"] == "4"
"""
PRICE = {"input": 2, "cached_input": 0.5, "output": 10}
USER_PRICE, USER_TOKENS = {"input": 1, "output": 3}, (7, 2)
ANSWERS = {"right": "4", "wrong": "5", "garbage": "four"}
# Child processes and sandboxes are too slow for the quick suite.
IS_THOROUGH = bool(os.environ.get("SYNTH_TEST_ALL") or os.environ.get("SYNTH_TEST_DRAWS"))


class Entry(NamedTuple):
    """One request that the model answered, or refused for good."""

    slot: tuple[str, int, int]  # Model, seed and repeat.
    sitting: int
    answer: str  # A key of ANSWERS, or `refused`.
    finish: str | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


@dataclass
class World:
    number: int
    models: list[str]
    skills: dict[str, float]
    seeds: int
    repeats: int
    concurrency: int
    score: str
    has_judge: bool
    max_error_rate: float
    fail_under: float | None
    fail_on_regression: bool
    baseline: list[str] | None  # The models of an earlier run, in its order.
    budget_tokens: int | None
    kill_after: int | None  # So many answers.
    resumes: int
    chances: dict[str, float]  # Of each kind of fault.
    has_user: bool  # A simulated one, who is asked first.
    mends_app: bool  # Before the last resume, so that it grades garbage as wrong.
    is_replayed: bool  # By another run, in the end.
    processes: int
    uses_sandbox: bool  # The answer passes through it.
    has_agent: bool  # With a client of its own, through the gateway.
    records_calls: bool
    is_dataset: bool = False  # The built-in app, with options and a template, in place of APP.
    is_mended: bool = False
    user_calls: list[tuple] = field(default_factory=list)  # Each a slot and a sitting.
    sitting: int = 0
    ledger: list[Entry] = field(default_factory=list)
    hiccups: Counter = field(default_factory=Counter)
    hangs_after: int | None = None

    @classmethod
    def draw(cls, number):
        dice = random.Random(number)
        models = dice.sample(["a", "b", "c"], dice.choice([1, 2, 2, 3]))
        seeds, repeats = dice.choice([3, 6, 12]), dice.choice([1, 1, 2, 3])
        has_judge, slots = dice.random() < 0.6, len(models) * seeds * repeats
        baseline = (
            dice.sample(["a", "b", "c"], dice.choice([2, 3])) if dice.random() < 0.4 else None
        )
        is_compared = baseline is not None or len(models) > 1
        faults = ("garbage", "refused", "hiccup", "app", "judge", "cut")
        return cls(
            number=number,
            models=models,
            skills={model: dice.choice([0.05, 0.5, 0.95]) for model in models},
            seeds=seeds,
            repeats=repeats,
            concurrency=dice.choice([1, 4, 8]),
            score=dice.choice(["official", "q", "q"]) if has_judge else "official",
            has_judge=has_judge,
            max_error_rate=dice.choice([0, 0.15, 0.4, 1]),
            fail_under=dice.choice([None, 0.3, 0.7]),
            fail_on_regression=is_compared and dice.random() < 0.7,
            baseline=baseline,
            budget_tokens=dice.randrange(1, 60 * slots) if dice.random() < 0.25 else None,
            kill_after=dice.randrange(slots) if dice.random() < 0.25 else None,
            resumes=dice.choice([0, 1, 2]),
            chances={
                # Those that are tried again cost a wait each, so they are few.
                fault: dice.choice([0, 0, 1.5 / slots if fault in ("hiccup", "app") else 0.2])
                for fault in faults
            },
            has_user=dice.random() < 0.3,
            mends_app=dice.random() < 0.5,
            is_replayed=dice.random() < 0.25,
            processes=dice.choice([0, 0, 0, 0, 1, 2]) if IS_THOROUGH else 0,
            uses_sandbox=IS_THOROUGH and dice.random() < 0.25,
            has_agent=dice.random() < 0.3,
            records_calls=dice.random() < 0.2,
        )

    def __post_init__(self):
        if self._roll("dataset") < 0.2:
            self.is_dataset, self.has_user, self.chances["app"] = True, False, 0

    @property
    def app(self):
        return "dataset" if self.is_dataset else "quiz.py"

    def slots(self, models=None):
        return [
            (model, seed, repeat)
            for model in models or self.models
            for seed in range(self.seeds)
            for repeat in range(self.repeats)
        ]

    def happens(self, fault, *place):
        """Nothing goes wrong in sitting 0, which is the baseline's."""
        return bool(self.sitting) and self._roll(fault, *place) < self.chances[fault]

    @property
    def judge_faults(self):
        return [seed for seed in range(self.seeds) if self.happens("judge", seed)]

    def write_files(self):
        app = [" ".join(map(str, slot)) for slot in self.slots() if self.happens("app", slot)]
        faults = {"app": app, "judge": self.judge_faults, "is_mended": self.is_mended}
        # With more in flight, the calls that a crash cut off would be asked again.
        faults["segfaults"] = self.processes and self.concurrency == 1
        faults["uses_sandbox"] = self.uses_sandbox
        faults |= {"has_user": self.has_user, "has_agent": self.has_agent}
        Path("faults.json").write_text(json.dumps(faults))
        Path("quiz.py").write_text(APP)
        Path("q.py").write_text(JUDGE)
        if self.is_dataset:
            self.is_mended = True  # It grades garbage as wrong.
            options = ["3", "4", "5"]
            rows = [{"n": n, "choices": options[n % 2 :], "answer": 1 - n % 2} for n in range(40)]
            Path("quiz.json").write_text(json.dumps(rows))

    def flags(self, url, models):
        flags = [flag for model in models for flag in ("--model", model)]
        flags += ["--inference-url", url, "--seeds", f"0-{self.seeds - 1}"]
        flags += ["--repeats", self.repeats, "--concurrency", self.concurrency]
        flags += ["--processes", self.processes] * bool(self.processes)
        flags += ["--set", "judge.q.path=q.py"] * self.has_judge
        if self.is_dataset:
            flags += ["--dataset", "quiz.json", "--template", "{{ n }}", "--set", "dataset.seed=0"]
        flags += ["--record-calls"] * self.records_calls
        flags += ["--set", "roles.user.model=sim"] * self.has_user
        flags += [f"--set=prices.sim.{key}={value}" for key, value in USER_PRICE.items()]
        for model in models:
            flags += [f"--set=prices.{model}.{key}={value}" for key, value in PRICE.items()]
        return flags

    def gate_flags(self):
        flags = ["--score", self.score, "--max-error-rate", self.max_error_rate]
        flags += ["--fail-under", self.fail_under] * (self.fail_under is not None)
        flags += ["--fail-on-regression"] * self.fail_on_regression
        flags += ["--budget-tokens", self.budget_tokens] * (self.budget_tokens is not None)
        return flags + ["--baseline", "earlier"] * (self.baseline is not None)

    async def answer(self, request):
        """For a ModelServer. The same question may get another answer in another sitting."""
        words, body = request.prompt.split(), request.body
        model, seed, repeat = (body["model"], words[0], body["seed"]) if self.is_dataset else words
        slot = (model, int(seed), int(repeat))
        if self.hangs_after is not None and len(self.entries()) >= self.hangs_after:
            await asyncio.Event().wait()
        if request.body["model"] == "sim":
            self.user_calls += [(slot, self.sitting)] * bool(self.sitting)
            return says("Hello", tokens=USER_TOKENS)
        if self.happens("hiccup", slot) and not self.hiccups[slot]:
            self.hiccups[slot] += 1
            return refusal(503)
        place = (slot, self.sitting)
        if self.happens("refused", *place):
            self.ledger.append(Entry(*place, "refused"))
            return refusal(400, "too long")
        skill = self.skills[model] if self.sitting else {"a": 1, "b": 0.5, "c": 0}[model]
        answer = "right" if self._roll("skill", *place) < skill else "wrong"
        answer = "garbage" if self.happens("garbage", *place) else answer
        finish = "length" if self.happens("cut", *place) else "stop"
        sent, cached, made = 40 + slot[1], 8 * slot[2], 5 + len(answer)
        self.ledger.append(Entry(*place, answer, finish, sent, cached, made))
        details = {"cached_tokens": cached}
        return says(
            ANSWERS[answer], finish=finish, tokens=(sent, made), prompt_tokens_details=details
        )

    def entries(self):
        """Those of the run under test."""
        return [entry for entry in self.ledger if entry.sitting]

    def _roll(self, *place):
        return random.Random(f"{self.number} {place}").random()
