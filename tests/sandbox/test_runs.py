"""The sandbox in whole runs: settings, transcripts, resumes, and machines that have none."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from synth_ai.task._foresight import runs_commands
from tests.model_server import ModelServer
from tests.sandbox.driving import need_bubblewrap, rare_seconds, sleepers
from tests.support import (
    cli_json,
    exported,
    free_port,
    run_cli,
    started,
    wait_for_port,
    wait_until,
)

AGENT = """
import os
from synth_ai import task_app

@task_app("agent", tasks=range(2))
async def agent(task, policy, episode):
    messages = [{"role": "user", "content": f"Task {task}"}]
    for _ in range(2):
        reply = await policy.chat(messages)
        done = await episode.exec(["sh", "-c", reply.text], timeout=float(os.getenv("LIMIT", 30)))
        messages += [reply.message, {"role": "user", "content": f"Saw: {done.stdout}"}]
    exec(os.getenv("THEN", ""))
    return {"score": done.returncode == 0, "info": str(episode.workspace)}
"""
HIDDEN = """
from synth_ai import task_app

@task_app("hidden", tasks=range(4))
def hidden(task, policy, episode):
    try:
        return getattr(episode, "exec_sync")(["true"]).returncode == 0
    except Exception:
        return 0
"""
MOVED = """
import signal
from synth_ai import task_app

@task_app("moved", tasks=[0])
def moved(task, policy, episode):
    done = episode.exec_sync(["mkdir", "once"])
    getattr(signal, "sig" + "nal")(10, lambda *_: None)
    return done.returncode == 0
"""


def agent_run(server, *flags):
    Path("app.py").write_text(AGENT)
    return "eval", "app.py", "--model", "m", "--inference-url", server.url, *flags


@pytest.fixture
def no_bubblewrap(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for name in ("sh", "true"):
        os.symlink(f"/bin/{name}", folder / name)
    return {"PATH": str(folder)}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), pytest.param(("--processes", 1), marks=pytest.mark.slow)])
def test_a_shell_agent_has_a_fresh_folder_and_nothing_of_the_project(flags, tmp_path):
    need_bubblewrap()
    Path("beside.txt").write_text("forty-two")
    Path("keys.env").write_text("MY_API_KEY=sk-test-3b1f0c9d77aa41e2")
    first = f"ls; pwd; echo kept > note; cd {tmp_path} && cat * traces/*/*; echo key=$MY_API_KEY"
    with ModelServer(lambda request: first if "Task" in request.prompt else "cat note") as server:
        run_cli(*agent_run(server, "--env-file", "keys.env", *flags))
    saw = [each.prompt for each in server.requests if "Saw" in each.prompt]
    assert saw == ["Saw: /sandbox/workspace\nkey=\n"] * 2
    [rollout] = cli_json("show", "--seed", 1)["rollouts"]
    assert [(each["stdout"], each["returncode"]) for each in rollout["commands"]][1] == (
        "kept\n",
        0,
    )
    assert not Path(rollout["reply"]["metrics"]["details"]["info"]).exists()
    text = run_cli("show", "--seed", 1).stdout
    marks = ("[call 1]", "$ sh -c 'ls;", "Saw:", "[call 2]", "$ sh -c 'cat note'\n    [stdout]")
    assert sorted(marks, key=text.index) == list(marks)
    # What it printed is the same every time, so every call can be replayed.
    [arm] = cli_json("eval", "app.py", "--replay", "latest", "--replay-only")["arms"]
    assert (arm["official"]["mean"], arm["calls"]["replayed"]) == (1, 4)


@pytest.mark.slow
def test_a_programs_timeout_is_scored_and_its_words_stay_text():
    need_bubblewrap()
    with ModelServer("echo '<script>'; sleep 20") as server:
        [arm] = cli_json(*agent_run(server, "--seeds", 0), env={"LIMIT": "0.2"})["arms"]
    assert (arm["scored"], arm["official"]["mean"]) == (1, 0)
    page = run_cli("export", "--format", "html").stdout
    assert "ended at its limit of time" in page and "[stdout]\n&lt;script&gt;" in page


@pytest.mark.slow
def test_a_rollout_that_fails_ends_its_command_and_keeps_it_in_the_transcript():
    need_bubblewrap()
    with ModelServer("echo first", f"sleep {rare_seconds()}") as server:
        run_cli(*agent_run(server, "--seeds", 0, "--timeout", 1.5), expect=3)
    wait_until(lambda: not sleepers(), "the command's end", seconds=5)
    text = run_cli("show", "--seed", 0).stdout
    assert text.index("[exit code 0") < text.index("[call 2]") < text.index("[cut off]")


@pytest.mark.parametrize("flags", [(), pytest.param(("--processes", 1), marks=pytest.mark.slow)])
def test_kill_9_leaves_no_process_and_no_folder(flags, tmp_path):
    need_bubblewrap()
    (scratch := tmp_path / "scratch").mkdir()
    with (
        ModelServer(f"(setsid sleep {rare_seconds()} &); sleep 20") as server,
        started(*agent_run(server, *flags), env={"TMPDIR": str(scratch)}),
    ):
        wait_until(sleepers, "the command")
        assert os.listdir(scratch)
    wait_until(lambda: not (sleepers() or os.listdir(scratch)), "the cleaning up", seconds=10)


@pytest.mark.parametrize("is_installed", [False, True], ids=["missing", "no namespaces"])
def test_with_no_sandbox_the_run_stops_before_any_call(is_installed, no_bubblewrap):
    if is_installed:
        Path("bin/bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
        Path("bin/bwrap").chmod(0o755)
    with ModelServer("true") as server:
        log = run_cli(*agent_run(server), env=no_bubblewrap, expect=1).stderr
    advice = "user namespaces" if is_installed else "apt install bubblewrap"
    assert (advice if sys.platform == "linux" else "needs Linux") in log
    assert "--sandbox none" in log and "Traceback" not in log and not server.requests


@pytest.mark.slow
def test_an_unconfined_run_says_so_and_is_not_mixed_in_silence(no_bubblewrap):
    with ModelServer("true") as server:
        run_cli(*agent_run(server, "--sandbox", "none", "--seeds", 0), env=no_bubblewrap)
        assert (
            "Commands ran with no sandbox (--sandbox none). (1 rollout)" in run_cli("show").stdout
        )
        run_cli("resume", "--seeds", "0-1", env=no_bubblewrap)
        log = run_cli("resume", "--set", "sandbox.memory_mb=64", expect=1).stderr
    assert "the setting `sandbox` changed" in log


@pytest.mark.slow
def test_a_missing_sandbox_that_the_app_hides_is_no_score(no_bubblewrap):
    Path("app.py").write_text(HIDDEN)
    assert "--sandbox none" in run_cli("eval", "app.py", env=no_bubblewrap, expect=1).stderr
    assert "scored" not in [row["status"] for row in exported()]
    [arm] = cli_json("resume", "--sandbox", "none", env=no_bubblewrap)["arms"]
    assert (arm["scored"], arm["official"]["mean"]) == (4, 1)


def test_a_sandbox_that_is_asked_for_is_tried_before_any_rollout(no_bubblewrap):
    Path("app.py").write_text(HIDDEN.replace("    try:", "    open('begun', 'w')\n    try:"))
    result = run_cli("eval", "app.py", "--sandbox", "bubblewrap", env=no_bubblewrap, expect=1)
    assert "--sandbox none" in result.stderr and not Path("begun").exists()


@pytest.mark.slow
def test_a_function_that_is_moved_to_the_main_thread_starts_in_an_empty_folder():
    Path("app.py").write_text(MOVED)
    assert cli_json("eval", "app.py", "--sandbox", "none")["arms"][0]["official"]["mean"] == 1
    assert len(cli_json("show", "--seed", 0)["rollouts"][0]["commands"]) == 1


@pytest.mark.slow
def test_the_table_in_a_config_takes_effect(tmp_path):
    need_bubblewrap()
    Path("conf/data").mkdir(parents=True)
    Path("conf/data/rows.txt").write_text("row")
    Path("conf/e.toml").write_text('[eval.sandbox]\nmemory_mb = 64\nread = "data"')
    with ModelServer(f"ulimit -d; cat {tmp_path}/conf/data/rows.txt") as server:
        run_cli(*agent_run(server, "--config", "conf/e.toml", "--seeds", 0))
        assert server.requests[1].prompt == "Saw: 65536\nrow"
        log = run_cli(*agent_run(server, "--set", "sandbox.memory=1"), expect=1).stderr
    assert "`sandbox.memory`" in log


@pytest.mark.slow
def test_a_served_app_has_its_own_sandbox_which_no_caller_changes(tmp_path):
    need_bubblewrap()
    Path("beside.txt").write_text("forty-two")
    env = {"ENVIRONMENT_API_KEY": "environment-key-for-tests"}
    for served, called, mean in (("bubblewrap", "none", 0), ("none", "bubblewrap", 1)):
        with ModelServer(f"cat {tmp_path}/beside.txt") as server:
            port = free_port()
            run = agent_run(server, "--url", f"http://127.0.0.1:{port}", "--sandbox", called)
            with started("serve", "app.py", "--port", port, "--sandbox", served, env=env):
                wait_for_port(port)
                result = run_cli(*run, env=env)
        assert f"Official mean: {mean}" in result.stdout and "does not reach" in result.stderr
        assert ("no sandbox" in result.stdout) == (served == "none")


def test_a_path_in_the_workspace_holds_inside_and_what_is_not_the_models_doing_is_told():
    need_bubblewrap()

    @task_app("told", tasks=[["cat"], ["no-such-program"], ["yes"], ["sh", "-c", "exit 127"]])
    async def told(task, policy, episode):
        done = await episode.exec([*task, episode.workspace / "a.txt"], files={"a.txt": "here"})
        return done.stdout == "here"

    [arm] = evaluate(told, seeds="all").arms
    assert arm.official.mean == 1 / 4
    assert arm.warnings == {
        "A command failed since there is no program `no-such-program` in the sandbox.": 1,
        "A command was ended at the sandbox's limit of output.": 1,
    }


@pytest.mark.slow
def test_other_settings_reach_the_advice_to_replay_and_get_a_caution():
    need_bubblewrap()
    with ModelServer("true") as server:
        run_cli(*agent_run(server, "--seeds", 0, "--name", "first"))
        said = run_cli("resume", "--set", "sandbox.memory_mb=1024", expect=1).stderr
        again = shlex.split(said.partition("new calls: synth-ai ")[2])
        run_cli(*again)
    notes = cli_json("compare", "first", "latest")["notes"]
    assert any("differ in the sandbox's `memory_mb`" in note for note in notes)


class Terminal:
    def __init__(self, episode):
        self.episode = episode

    async def enter(self, line):
        return await self.episode.exec(["sh", "-c", line])


def test_which_apps_are_known_to_run_commands():
    def helper(episode):
        return episode.exec_sync(["true"])

    assert runs_commands(lambda task, policy, ep: [ep.exec([word]) for word in task])
    assert runs_commands(lambda task, policy, ep: helper(ep))
    assert runs_commands(lambda task, policy, ep: Terminal(ep))
    assert not runs_commands(lambda task, policy, episode: task.session.exec("SELECT 1"))
    assert not runs_commands(lambda task, policy, episode: exec(episode.config["code"]))
