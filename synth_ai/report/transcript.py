"""A rollout's stored calls, numbered from 1, and the threads that they make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from synth_ai.inference.calls import ERRANDS, POLICY, Call
from synth_ai.inference.completion import CUT_SHORT
from synth_ai.inference.threads import Thread, Threads, Turn
from synth_ai.jsontext import finite, mapping
from synth_ai.report.commands import SANDBOX, command_message
from synth_ai.report.notes import remark_notes
from synth_ai.report.plain import count
from synth_ai.store.calls import Log
from synth_ai.store.slots import StoredSlot
from synth_ai.targets.replies import Message, Reply

_LEAST_ELIDED = 1000
_MOST_LISTED = 20


class NumberedCall(NamedTuple):
    number: int
    judge: str | None
    call: Call

    @property
    def speaker(self) -> str:
        return self.call.role if self.judge is None else f"judge {self.judge}"

    @property
    def is_cut_off(self) -> bool:
        completion = self.call.completion
        return completion is not None and str(completion.finish_reason).lower() in CUT_SHORT

    def record(self) -> dict[str, Any]:
        call = self.call
        return {
            "number": self.number,
            "role": call.role,
            "judge": self.judge,
            "model": call.model,
            "replayed": call.is_replayed,
            "started_at": call.started_at,
            "duration_s": call.duration_s,
            "input_tokens": call.usage.input_tokens,
            "output_tokens": call.usage.output_tokens,
            "cost_usd": call.usage.cost_usd,
            "finish_reason": call.completion and call.completion.finish_reason,
            "error": call.error,
            "error_status": call.status,
        }

    @property
    def answer(self) -> Message | None:
        if (completion := self.call.completion) is None:
            return None
        if self.call.dialect in ERRANDS:
            return completion.document
        thought = {"reasoning": completion.reasoning} if completion.reasoning else {}
        return completion.message | thought


class ShownTurn(NamedTuple):
    message: Message
    answers: NumberedCall | None  # None for what the app wrote.
    rewards: list[float]
    remark: str | None


class ShownThread(NamedTuple):
    number: int
    speaker: str
    is_judge: bool
    repeated: int  # How many messages of earlier threads its first call sent too.
    turns: list[ShownTurn]


class Transcript:
    """Of the attempt that counts, or else the latest that made a call, and of its judges."""

    def __init__(
        self,
        slot: StoredSlot,
        reply: Reply,
        attempts: Sequence[dict[str, Any]],
        logs: Sequence[Log],
    ) -> None:
        self.slot, self.reply = slot, reply
        played = [log for log in logs if log.attempt is not None]
        judged = {log.judge: log for log in logs if log.judge is not None}
        last = [(attempt["sitting"], attempt["log"]) for attempt in attempts[-1:]]
        if slot.status == "scored":
            played = [log for log in played if (log.sitting, log.number) in last]
        self._is_of_reply = any((log.sitting, log.number) in last for log in played[-1:])
        chosen = [*played[-1:], *(judged[name] for name in sorted(judged))]
        made = ((log.judge, call) for log in chosen for call in log.calls)
        self.calls = [NumberedCall(number, *each) for number, each in enumerate(made, 1)]
        # Otherwise the reply's messages stand for the policy's part.
        self.has_policy = any(each.call.role == POLICY for each in self.calls) and not (
            self._is_of_reply and reply.has_own_messages
        )

    def call(self, number: int) -> NumberedCall | None:
        return self.calls[number - 1] if 1 <= number <= len(self.calls) else None

    @cached_property
    def threads(self) -> list[Thread]:
        """The policy's, then the other roles', then the judges'."""
        speakers: dict[tuple[str, str | None], Threads] = {(POLICY, None): Threads(POLICY)}
        for number, judge, call in self.calls:
            if call.dialect not in ERRANDS and (call.role != POLICY or self.has_policy):
                if (call.role, judge) not in speakers:
                    speakers[call.role, judge] = Threads(call.role)
                speakers[call.role, judge].add(number, call.request, call.completion, call.dialect)
        return [thread for each in speakers.values() for thread in each.all]

    def notes(self) -> Iterator[str]:
        """The rollout's remarks, and then the calls that are in no thread."""
        yield from remark_notes(self.slot.remarks or {})
        answered = defaultdict(list)
        for number, _, call in self.calls:
            if (kind := ERRANDS.get(call.dialect)) and call.error:
                yield f"Call {number}, for {kind}, failed. {call.error}"
            elif kind:
                answered[kind].append(number)
        for kind, numbers in answered.items():
            listed = ", ".join(map(str, numbers[:_MOST_LISTED])) + ", ..." * (
                len(numbers) > _MOST_LISTED
            )
            yield f"{count(len(numbers), 'call')} for {kind}: {listed}"

    @cached_property
    def steps(self) -> dict[int, list[int]]:
        """For a call's number, the places of the steps that followed it."""
        answered = [n for n, _, call in self.calls if call.role == POLICY and call.completion]
        steps = defaultdict(list)
        # The reply counts only the answers that reached the app through its `policy`.
        if self._is_of_reply and len(answered) == len(self.reply.calls):
            for place, made in enumerate(self.reply.calls_before_steps):
                if 1 <= made <= len(answered):
                    steps[answered[made - 1]].append(place)
        return dict(steps)

    @cached_property
    def commands(self) -> dict[int | None, list[ShownTurn]]:
        """By the number of the call that they followed: 0 before the first, None if not known."""
        answered = [0, *(n for n, _, call in self.calls if call.role == POLICY and call.completion)]
        is_known = self.has_policy and len(answered) == len(self.reply.calls) + 1
        shown = {
            turn.call for thread in self.threads for turn in thread.own_turns if turn.is_answer
        }
        commands: dict[int | None, list[ShownTurn]] = defaultdict(list)
        for command in self.reply.commands if self._is_of_reply or not self.has_policy else ():
            made, number = command.get("calls_before"), None
            if is_known and type(made) is int and 0 <= made < len(answered):
                number = answered[made] if not made or answered[made] in shown else None
            commands[number].append(ShownTurn(command_message(command), None, [], None))
        return dict(commands)

    def records(self) -> dict[str, Any]:
        """For JSON. The requests are left out, since together they grow with the square."""
        threads: list[dict[str, Any]] = [
            {
                "number": number,
                "role": thread.role,
                "judge": self.calls[thread.turns[0].call - 1].judge,
                "repeated_messages": len(thread.turns) - len(thread.own_turns),
                "turns": [
                    {
                        "message": turn.message or None,
                        "call": turn.call,
                        "is_answer": turn.is_answer,
                        "history_trimmed": turn.is_trimmed,
                    }
                    for turn in thread.own_turns
                ],
            }
            for number, thread in enumerate(self.threads, 1)
        ]
        thread_of = {t["call"]: each["number"] for each in threads for t in each["turns"]}
        calls = [
            each.record()
            | {"thread": thread_of.get(each.number), "steps": self.steps.get(each.number, [])}
            for each in self.calls
        ]
        return {"threads": threads, "calls": calls, "commands": self.reply.commands}

    def shown(self) -> Iterator[ShownThread]:
        openings: dict[str, Turn] = {}
        for number, thread in enumerate(self.threads, 1):
            first, own = self.calls[thread.turns[0].call - 1], thread.own_turns
            turns, earlier = list(self.commands.get(0, ()) if number == 1 else ()), dict(openings)
            for turn in own:
                if turn.is_answer:
                    turns += [self._answer(turn), *self.commands.get(turn.call, ())]
                elif turn.call == first.number:
                    kind = f"{first.speaker} {turn.message.get('role')}"
                    turns.append(_without_shared_start(turn, earlier.get(kind)))
                    openings[kind] = turn
                else:
                    turns.append(ShownTurn(turn.message, None, [], None))
            repeated = len(thread.turns) - len(own)
            yield ShownThread(number, first.speaker, first.judge is not None, repeated, turns)
        if None in self.commands:
            yield ShownThread(len(self.threads) + 1, SANDBOX, False, 0, self.commands[None])

    def _answer(self, turn: Turn) -> ShownTurn:
        steps = (self.reply.steps[place] for place in self.steps.get(turn.call, ()))
        rewards = (finite(mapping(step).get("reward")) for step in steps)
        return ShownTurn(
            turn.message or {"role": "assistant"},
            self.calls[turn.call - 1],
            [reward for reward in rewards if reward is not None],
            "Its request left out earlier turns." if turn.is_trimmed else None,
        )


def _without_shared_start(turn: Turn, earlier: Turn | None) -> ShownTurn:
    """An app that keeps its history in one growing prompt would fill pages with it."""
    text, before = turn.message.get("content"), earlier and earlier.message.get("content")
    if earlier and isinstance(text, str) and isinstance(before, str):
        words = zip(text.split(" "), before.split(" "), strict=False)
        shared = len(" ".join(word for word, _ in takewhile(lambda two: two[0] == two[1], words)))
        if shared >= _LEAST_ELIDED:
            remark = f"After the same {count(shared, 'character')} as in call {earlier.call}:"
            return ShownTurn({**turn.message, "content": text[shared:]}, None, [], remark)
    return ShownTurn(turn.message, None, [], None)
