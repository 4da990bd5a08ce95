import json
import random
import re
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from synth_ai.inference import threads
from synth_ai.inference.completion import Completion, Timing, Usage
from synth_ai.inference.threads import Threads
from tests.calls.episodes import Counting, settings, write_app
from tests.model_server import ModelServer, refusal, says
from tests.support import cli_json, exported, run_cli
from tests.viewer.driving import links_of, text_of, viewing

STORE = "traces/v3/synth_ai.db"
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]


def said(role, text):
    return {"role": role, "content": text}


def message(word):
    """S is a system message, and other capitals are the assistant's."""
    return said("system" if word[0] == "S" else "assistant" if word.isupper() else "user", word)


def answer(text):
    return Completion(text, None, [], "stop", Usage(), said("assistant", text), Timing(0))


def threads_of(calls):
    """Each call ends in its answer, or in ! if it failed."""
    found = Threads("policy")
    for number, call in enumerate(calls):
        *sent, last = call.split()
        request = {"messages": list(map(message, sent))}
        found.add(number, request, None if last == "!" else answer(last))
    return [" ".join(t.message.get("content", "!") for t in each.own_turns) for each in found.all]


def shown(*more):
    [rollout] = cli_json("show", "--seed", 0, *more)["rollouts"]
    return rollout


def texts(messages):
    return [each and each["content"] for each in messages]


def lines_of(rollout):
    return [(t["role"], texts(turn["message"] for turn in t["turns"])) for t in rollout["threads"]]


def examples():
    return exported("--format", "chat")


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        pytest.param("S a A, S a A b B", "S a A b B", id="resent"),
        pytest.param("S a A, S a B", "S a A, a B", id="asked twice"),
        pytest.param("a A, a A, a A b B, a A c C", "a A c C, a A b B", id="twins go on"),
        pytest.param("a A, a A b B, a A c C, a A b B d D", "a A b B d D, c C", id="branch"),
        pytest.param("a A, a A, a A b B, a A b B c C, a A b B d D", "a A, a A b B c C, d D"),
        pytest.param("S a A, S a A b B, S b B c C, S c C d D", "S a A b B c C d D", id="window"),
        pytest.param("a A, a A b B, a B c C, a A b B c C d D", "a A b B c C d D", id="untrimmed"),
        pytest.param("a A, a A b B, summary B c C", "a A b B, summary c C", id="summary"),
        pytest.param("S1 a A, S2 a A b B", "S1 a A, S2 b B", id="new instructions"),
        pytest.param("x X a X, x X b X", "x X a X, b X", id="an example's label is the answer"),
        pytest.param("x X a X, y X b X", "x X a X, y X b X", id="other examples"),
        pytest.param("a A, a A b !, a A b B", "a A b ! B", id="tried again"),
        pytest.param("S a A, S a A b !, S b B", "S a A b ! B", id="tried again with less"),
    ],
)
def test_threads(calls, expected):
    assert threads_of(calls.split(", ")) == expected.split(", ")


@pytest.mark.parametrize("seed", range(30))
def test_interleaved_trimmed_conversations_come_apart(seed):
    chance, calls = random.Random(seed), []
    histories = [[] for _ in range(3)]
    for turn in range(40):
        history = chance.choice(histories)
        kept = history[-chance.choice([1, 2, 4, 99]) :]
        history += [f"q{turn}", f"A{turn}"]
        calls.append(" ".join(["S", *kept, *history[-2:]]))
    found = [each.removeprefix("S ") for each in threads_of(calls)]
    assert sorted(found) == sorted(" ".join(each) for each in histories)


def test_history_is_not_read_again_on_every_turn(monkeypatch):
    read, gist = [], threads._gist
    monkeypatch.setattr(threads, "_gist", lambda each: read.append(each) or gist(each))
    words = [word for turn in range(200) for word in (f"q{turn}", f"A{turn}")]
    assert threads_of(" ".join(words[:end]) for end in range(2, 401, 2)) == [" ".join(words)]
    assert len(read) == 400


def dialogue(customer_of, tools=None):
    @task_app("shop", tasks=[0])
    async def shop(task, policy, episode):
        theirs, ours = [said("system", "hidden goal"), said("user", "Hi")], [said("system", "help")]
        for turn in range(3):
            asked = await customer_of(policy).chat(theirs)
            if turn < 2:
                reply = await policy.chat([*ours, said("user", asked.text)], tools=tools)
                ours += [said("user", asked.text), reply.message]
                theirs += [asked.message, said("user", reply.text)]
        return 1

    return shop


AGENT, CUSTOMER = ["help", *"1234"], ["hidden goal", "Hi", *"12345"]


@pytest.mark.slow
def test_an_agent_and_a_simulated_user():
    seen = {"seen": lambda payload: texts(payload["messages"]) == AGENT}
    with ModelServer(Counting()) as server:
        chosen = settings(server, roles={"user": {"model": "sim"}})
        evaluate(dialogue(lambda policy: policy.role("user")), judges=seen, **chosen)
    rollout = shown()
    assert lines_of(rollout) == [("policy", AGENT), ("user", CUSTOMER)]
    assert (rollout["completion"], rollout["judge_scores"]) == ("4", {"seen": 1})
    assert [each["thread"] for each in rollout["calls"]] == [2, 1, 2, 1, 2]
    assert [texts(each["messages"]) for each in examples()] == [AGENT]
    assert "--- Thread 2: user ---" in run_cli("show", "--seed", 0).stdout
    for number, request in enumerate(server.requests, 1):
        assert shown("--call", number)["call"]["request"] == request.body
    with viewing(STORE) as viewer:
        assert "5 made 0 replayed user 33 tokens (60" in text_of(viewer.get("/runs/latest"))
        page = viewer.get("/runs/latest/seeds/0")
        links = sorted(link for link in links_of(page) if "/calls/" in link)
        assert [viewer.get(f"{link}/request").json() for link in links] == [
            request.body for request in server.requests
        ]
        assert "hidden goal" in text_of(viewer.get(links[0]))
        for wrong in ("0", "6", "-1", "x"):
            assert "No such call" in text_of(viewer.get(links[0][:-1] + wrong), 404)
    assert "Its last is 5" in run_cli("show", "--seed", 0, "--call", 6, expect=1).stderr
    assert "needs --seed" in run_cli("show", "--call", 1, expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("tools", "side"), [(TOOLS, AGENT), (None, CUSTOMER)])
def test_a_user_played_by_the_policy_is_never_spliced_in(tools, side):
    with ModelServer(Counting()) as server:
        evaluate(dialogue(lambda policy: policy, tools), **settings(server))
    rollout = shown()
    assert lines_of(rollout) == [("policy", CUSTOMER), ("policy", AGENT)]
    assert (texts(rollout["messages"]), rollout["completion"]) == (side, side[-1])
    assert [
        (texts(e["messages"]), e.get("tools"), e["metadata"]["thread"]) for e in examples()
    ] == [
        (CUSTOMER, None, 1),
        (AGENT, tools, 2),
    ]


@pytest.mark.slow
def test_rebuilt_turns_are_shown_once_as_the_model_gave_them():
    @task_app("rebuilds", tasks=[0])
    async def rebuilds(task, policy):
        messages = [said("user", "Go")]
        [call] = (await policy.chat(messages, tools=TOOLS)).tool_calls
        arguments = json.dumps(call.arguments, sort_keys=True, indent=1)
        rebuilt = {"function": {"arguments": arguments, "name": call.name}, "id": "mine"}
        messages += [{"tool_calls": [rebuilt], "role": "assistant"}, said("tool", "found")]
        for _ in range(3):
            text = re.sub("<think>.*</think>", "", (await policy.chat(messages)).text)
            messages += [said("assistant", [{"type": "text", "text": text}]), said("user", "On")]
        return 1

    first = says("Looking", tool_calls=[("find", {"b": "é", "a": 1})])
    with ModelServer(first, "<think>hm</think> One", says("Two", reasoning="so"), "End") as server:
        evaluate(rebuilds, **settings(server))
    expected = ["Go", "Looking", "found", "<think>hm</think> One", "On", "Two", "On", "End"]
    rollout = shown()
    assert (lines_of(rollout), texts(rollout["messages"])) == ([("policy", expected)], expected)
    assert [texts(each["messages"]) for each in examples()] == [expected]


@pytest.mark.slow
def test_a_step_belongs_to_the_call_before_it_in_a_replay_too(monkeypatch):
    @task_app("steps", tasks=[0])
    async def steps(task, policy, episode):
        episode.step("reset", None, 0.125)
        await policy.chat("plan")
        await policy.chat("act")
        episode.step("seen", "done", 0.25)
        episode.step("seen", "again", 0.5)
        await policy.chat("sum up")
        return 1

    with ModelServer(Counting()) as server:
        evaluate(steps, name="first", **settings(server))
        evaluate(steps, name="second", replay="first", **settings(server))
    for run, mark in (("first", ""), ("second", ", replayed")):
        rollout = shown(run)
        assert [each["steps"] for each in rollout["calls"]] == [[], [1, 2], []]
        text = run_cli("show", run, "--seed", 0).stdout
        assert f"[call 2{mark}, reward 0.25, reward 0.50]" in text
    with viewing(STORE) as viewer:
        page = text_of(viewer.get("/runs/second/seeds/0"))
    assert re.findall(r"call \d replayed(?: reward \S+)*", page) == [
        "call 1 replayed",
        "call 2 replayed reward 0.25 reward 0.5",
        "call 3 replayed",
    ]


@pytest.mark.slow
def test_a_failed_rollout_shows_the_request_that_failed():
    write_app()
    with ModelServer("<b>\x1b[2J", refusal(400, "Too <i>long")) as server:
        evaluate("talk.py", seeds=[0], **settings(server, 3))
    [(_, lines)] = lines_of(shown())
    assert (lines[1], lines[2][:6], lines[3]) == ("<b>\x1b[2J", "turn 0", None)
    assert shown("--call", 2)["call"]["error_status"] == 400
    for more in ((), ("--call", 2)):
        text = run_cli("show", "--seed", 0, *more).stdout
        assert "Too <i>long" in text
        assert "\x1b" not in text
    run_cli("export", "-o", "report.html")
    with viewing(STORE) as viewer:
        pages = [viewer.get(f"/runs/latest/rollouts/0{end}").text for end in ("", "/calls/2")]
    for page in (*pages, Path("report.html").read_text()):
        assert "turn 0: go on" in page
        assert not re.search("<b>|<i>long|\x1b", page)


@pytest.mark.slow
def test_a_halted_rollout_shows_its_calls_so_far():
    write_app()
    with ModelServer(Counting()) as server:
        evaluate("talk.py", seeds=[0], budget_tokens=20, **settings(server, 5))
    rollout = shown()
    assert (rollout["status"], lines_of(rollout)[0][1][1::2]) == ("pending", ["1", "2"])
    with viewing(STORE) as viewer:
        assert "calls so far. user task 0" in text_of(viewer.get("/runs/latest/seeds/0"))


@pytest.mark.slow
def test_a_judges_calls_can_be_opened_and_are_not_exported():
    write_app()
    with ModelServer("Hi", "Bye", '{"reason": "fine", "score": 1}') as server:
        judge = {"name": "kind", "builtin": "llm", "prompt": "Is it kind?", "model": "j"}
        judge["inference_url"] = server.url
        evaluate("talk.py", seeds=[0], judges=[judge], **settings(server, 2))
    assert [each["judge"] for each in shown()["calls"]][:3] == [None, None, "kind"]
    assert shown("--call", 3)["call"]["request"] == server.requests[2].body
    assert [len(each["messages"]) for each in examples()] == [4]
    with viewing(STORE) as viewer:
        assert "Thread 2 · judge kind" in text_of(viewer.get("/runs/latest/seeds/0"))


def test_an_apps_own_messages_stand():
    @task_app("own", tasks=[0])
    async def own(task, policy):
        await policy.chat("a")
        await policy.chat("b")
        return {"score": 1, "messages": [said("user", "mine"), said("assistant", "too")]}

    with ModelServer() as server:
        evaluate(own, **settings(server))
    assert [texts(each["messages"]) for each in examples()] == [["mine", "too"]]
    assert "    mine" in run_cli("show", "--seed", 0).stdout
    assert len(shown()["calls"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("sent", ["messages", "' '.join(each['content'] for each in messages)"])
def test_ten_times_the_turns_make_at_most_twelve_times_the_page(sent):
    write_app(edits={"chat(messages)": f"chat({sent})"})
    sizes = []
    for turns in (20, 200):
        with ModelServer(Counting()) as server:
            evaluate("talk.py", seeds=[0], **settings(server, turns))
        with viewing(STORE) as viewer:
            page = viewer.get("/runs/latest/seeds/0").text.partition('id="raw"')[0]
        sizes.append((len(page), len(run_cli("show", "--seed", 0).stdout)))
    assert all(long <= 12 * short for short, long in zip(*sizes, strict=True))
