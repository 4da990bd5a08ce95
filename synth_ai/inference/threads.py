"""Conversations from calls, each of which sends its history again.

A call continues the thread whose turns it repeats up to the last, even with earlier ones left out.
Any other call starts a thread, in which what it repeats of other threads is marked as such.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from synth_ai import jsontext
from synth_ai.inference.calls import CHAT
from synth_ai.inference.completion import Completion
from synth_ai.inference.thinking import split_thinking
from synth_ai.jsontext import mapping, sequence

Message = dict[str, Any]

_INSTRUCTIONS = ("system", "developer")
_LONGEST_LABEL = 40  # A longer answer is not given twice by chance.


class Turn(NamedTuple):
    message: Message  # Empty in place of an answer that never came.
    call: int  # The one that sent it, or that it answers.
    is_answer: bool = False  # Not so an assistant's turn that the app wrote.
    is_repeated: bool = False  # An earlier thread has it.
    is_trimmed: bool = False  # Of an answer: its call left out earlier turns.


class _Gist(NamedTuple):
    """What stays of a message however an app rebuilds it."""

    role: str
    text: str
    tool_calls: tuple[tuple[str, str], ...] = ()


@dataclass(eq=False)
class Thread:
    role: str
    turns: list[Turn] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)
    _gists: list[_Gist] = field(default_factory=list, repr=False)

    @property
    def own_turns(self) -> list[Turn]:
        return [turn for turn in self.turns if not turn.is_repeated]


@dataclass(slots=True, eq=False)
class _Prefix:
    """A node in the tree of all that was sent and answered."""

    gist: _Gist
    message: Message  # As it was last sent.
    next: dict[_Gist, "_Prefix"] = field(default_factory=dict)
    latest: "_Prefix | None" = None
    is_answer: bool = False
    ending: list[Thread] = field(default_factory=list)

    def then(self, message: Message) -> "_Prefix":
        # History mostly comes again as it was, and comparing costs far less than a gist.
        if self.latest is None or self.latest.message != message:
            gist = _gist(message)
            self.latest = self.next.setdefault(gist, _Prefix(gist, message))
            self.latest.message = message
        return self.latest


class Threads:
    """The threads of one role. Give it the calls in the order in which they ended."""

    def __init__(self, role: str) -> None:
        self.all: list[Thread] = []
        self._role = role
        self._root = _Prefix(_Gist("", ""), {})
        self._seen: set[_Gist] = set()
        self._later_answers: set[_Gist] = set()  # Those that were not the first of a thread.
        self._ends: dict[Thread, _Prefix] = {}
        self._ending_in: defaultdict[_Gist, list[Thread]] = defaultdict(list)
        self._on_the_server: dict[str, Any] = {}  # What later requests may name by its id.

    def add(
        self, call: int, request: dict[str, Any], completion: Completion | None, dialect: str = CHAT
    ) -> dict[str, Any]:
        """Gives the request's messages and tools in the form of a chat's."""
        if dialect != CHAT:
            from synth_ai.inference.dialects import as_chat

            document = completion and completion.document
            request = as_chat(dialect, request, document or {}, self._on_the_server)
        sent = sent_in(request)
        path, known = [self._root], 0
        for message in sent:
            branches = len(path[-1].next)
            path.append(path[-1].then(message))
            known += len(path[-2].next) == branches
        gists = [prefix.gist for prefix in path[1:]]
        thread, held = _extended(path, known)
        if thread is None:
            thread, held = self._trimmed(gists, known)
        if thread is None:
            self.all.append(thread := Thread(self._role))
            repeats = self._repeats(gists)
        else:
            self._reopen(thread)
            repeats = [False] * (len(sent) - held)
        is_trimmed = held < len(thread._gists)
        for message, is_repeated in zip(sent[held:], repeats, strict=True):
            thread.turns.append(Turn(message, call, is_repeated=is_repeated))
        thread.tools += [
            tool for tool in sequence(request.get("tools")) if tool not in thread.tools
        ]
        end, answer = path[-1], {}
        if completion:
            answer = shown_answer(completion)
            end = end.then(answer)
            end.is_answer = True
            gists.append(end.gist)
            if held:
                self._later_answers.add(end.gist)
        thread.turns.append(Turn(answer, call, is_answer=True, is_trimmed=is_trimmed))
        thread._gists += gists[held:]
        self._seen.update(gists[held:])
        self._ends[thread] = end
        end.ending.append(thread)
        self._ending_in[end.gist].append(thread)
        return request

    def one_sided(self) -> list[Thread]:
        """Of two threads that talk to each other only one, since both hold the same lines.

        It is the one with tools, or else the one that spoke last and so has heard everything.
        """
        if len(self.all) < 2:
            return self.all
        speakers: dict[str, list[Thread]] = defaultdict(list)
        heard: set[tuple[Thread, Thread]] = set()
        turns = ((turn, thread) for thread in self.all for turn in thread.own_turns)
        for turn, thread in sorted(turns, key=lambda pair: pair[0].call):
            role, text, _ = _gist(turn.message)
            if turn.is_answer and text:
                speakers[text].append(thread)
            elif role == "user":
                heard.update((thread, other) for other in speakers[_spaced(text)][-1:])
        mirrors = {
            min(pair, key=lambda thread: (bool(thread.tools), thread.turns[-1].call))
            for pair in heard
            if pair[0] is not pair[1] and pair[::-1] in heard
        }
        return [thread for thread in self.all if thread not in mirrors]

    def _trimmed(self, gists: list[_Gist], known: int) -> tuple[Thread | None, int]:
        """The thread that they repeat with gaps, and how many of them it holds.

        The first `known` began an earlier request too, as worked examples do.
        """
        for held in (len(gists), _history_length(gists)):
            if held > known:
                for thread in reversed(self._ending_in.get(gists[held - 1], ())):
                    earlier = iter(thread._gists)
                    if all(gist in earlier for gist in gists[:held]):
                        return thread, held
        return None, 0

    def _reopen(self, thread: Thread) -> None:
        end = self._ends[thread]
        end.ending.remove(thread)
        self._ending_in[end.gist].remove(thread)

    def _repeats(self, gists: list[_Gist]) -> list[bool]:
        """What follows the history is this call's own, even if it was asked before."""
        repeats, follows_new_question = [False] * len(gists), False
        for place, gist in enumerate(gists[: _history_length(gists)]):
            # A worked example keeps its answer, even if an earlier one had the same.
            is_short = not gist.tool_calls and len(gist.text) <= _LONGEST_LABEL
            is_label = is_short and gist not in self._later_answers
            repeats[place] = gist in self._seen and not (follows_new_question and is_label)
            follows_new_question = not repeats[place] and gist.role == "user"
        return repeats


def shown_answer(completion: Completion) -> Message:
    """With its reasoning once, under one name."""
    answer = dict(completion.message)
    answer.pop("reasoning_content", None)
    answer.pop("reasoning_details", None)
    return answer | {"reasoning": completion.reasoning} if completion.reasoning else answer


def sent_in(request: dict[str, Any]) -> list[Message]:
    """A raw prompt counts as a user's message."""
    messages = list(map(mapping, sequence(request.get("messages"))))
    return messages or [{"role": "user", "content": request.get("prompt")}]


def _extended(path: list[_Prefix], known: int) -> tuple[Thread | None, int]:
    """The thread whose last call begins this one, and how many of its messages that makes."""
    for held in range(known, 0, -1):
        if path[held].ending:
            return path[held].ending[-1], held
        if path[held].is_answer:
            break  # It branches from a thread that has gone further.
    return None, 0


def _history_length(gists: list[_Gist]) -> int:
    for length in range(len(gists), 0, -1):
        if gists[length - 1].role == "assistant":
            return length
    return next((at for at, gist in enumerate(gists) if gist.role not in _INSTRUCTIONS), len(gists))


def _gist(message: Message) -> _Gist:
    role, content = str(message.get("role")), message.get("content")
    if calls := sequence(message.get("tool_calls")):
        # Apps often drop the words that came with a tool call.
        return _Gist(role, "", tuple(_tool_call(mapping(call)) for call in calls))
    text = "".join(map(_text, content)) if isinstance(content, list) else _text(content)
    if role == "assistant":
        text = _spaced(" ".join(said for kind, said in split_thinking(text) if kind == "text"))
    return _Gist(role, text.strip())


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _text(part: Any) -> str:
    if part is None or isinstance(part, str):
        return part or ""
    fields = mapping(part)
    if isinstance(fields.get("text"), str):
        return str(fields["text"])
    return "" if "thinking" in fields else jsontext.fingerprint(part)


def _tool_call(call: dict[str, Any]) -> tuple[str, str]:
    function = mapping(call.get("function")) or call
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = jsontext.loads(arguments)
    return str(function.get("name")), jsontext.fingerprint(arguments)
