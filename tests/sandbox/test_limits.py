"""Programs that misbehave end cleanly. Each is bounded, should its guard fail."""

import asyncio
import os
import subprocess
import sys
import time

import pytest

from synth_ai.runtime import threads
from synth_ai.runtime.sandbox import guard, session
from tests.sandbox.driving import episode_with, python, rare_seconds, shell, sleepers
from tests.support import need, wait_until

BOTH = pytest.mark.parametrize("kind", ["bubblewrap", "none"])
SPIN = "import time\nprint('begun', flush=True)\nwhile time.process_time() < 30: pass"


@BOTH
def test_what_goes_in_and_comes_out(kind):
    episode = episode_with(kind=kind)
    files = {"bin/run": "#!/bin/sh\ncat - é.txt; printf '\\377' >&2; exit 3", "é.txt": b"+"}
    done = episode.exec_sync(["bin/run"], files=files, stdin="+in")
    assert (done.returncode, done.stdout, done.stderr, done.timed_out) == (
        3,
        "+in+",
        "\ufffd",
        False,
    )
    assert episode.exec_sync(["echo", "$HOME; *"]).stdout == "$HOME; *\n"
    assert python(episode, "import ctypes; ctypes.string_at(0)").returncode == 139
    assert episode.exec_sync(["no-such-program"]).returncode == 127
    assert [shell(episode, text).returncode for text in ("a\0b", "x" * 200_000)] == [126, 126]


@pytest.mark.parametrize(
    ("argv", "more", "message"),
    [
        ("ls -l", {}, "list of words"),
        (["sh", "-c", None], {}, "each word .* not NoneType"),
        (["ls"], {"files": {"../x": ""}}, "not the name of a file in the workspace"),
        (["ls"], {"files": {"/tmp/x": ""}}, "not the name of a file in the workspace"),
        (["ls"], {"timeout": 0}, "timeout must be"),
    ],
)
def test_the_apps_own_mistakes_are_errors(argv, more, message):
    with pytest.raises((TypeError, ValueError), match=message):
        episode_with(kind="none").exec_sync(argv, **more)


@pytest.mark.slow
@BOTH
def test_an_endless_loop(kind):
    done = python(episode_with(kind=kind), SPIN, timeout=0.4)
    assert (done.timed_out, done.returncode, done.stdout) == (True, 137, "begun\n")


def test_a_large_allocation():
    episode = episode_with(memory_mb=100)
    done = python(episode, "b'x' * 300_000_000")
    assert done.returncode == 1 and "MemoryError" in done.stderr
    assert python(episode, "b'x' * 50_000_000").returncode == 0


@pytest.mark.parametrize(
    "code",
    [
        "os.fork(); os.fork(); kept = b'x' * 60_000_000",
        "kept = mmap.mmap(-1, 200_000_000)\nfor _ in range(200): kept.write(bytes(10**6))",
    ],
    ids=["in several processes", "shared"],
)
def test_memory_that_no_one_process_owns(code):
    done = python(episode_with(memory_mb=100), f"import mmap, os, time\n{code}\ntime.sleep(20)")
    assert (done.exceeded, done.timed_out) == ("memory", False)


def test_what_forks_share_is_counted_once():
    code = "import os, time; kept = b'x' * 50_000_000; os.fork(); os.fork(); time.sleep(0.3)"
    assert python(episode_with(memory_mb=100), code).returncode == 0


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_flood_of_output(stream):
    redirect = ">&2" * (stream == "stderr")
    done = shell(episode_with(), f"yes | head -c 100000000 {redirect}")
    assert (done.exceeded, done.returncode) == ("output", 137)
    assert len(getattr(done, stream)) == session.MAX_OUTPUT_BYTES


def test_a_large_file_and_many_of_them(monkeypatch):
    monkeypatch.setattr(session, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(guard, "MAX_DISK_BYTES", 5 * 2**20)
    episode = episode_with()
    assert shell(episode, "head -c 3000000 /dev/zero > big").returncode != 0
    assert (episode.workspace / "big").stat().st_size == 2**20
    many = "for n in 1 2 3 4 5 6 7 8; do cp big /tmp/$n; done; sleep 20"
    assert shell(episode, many).exceeded == "disk"


def test_many_processes(monkeypatch):
    monkeypatch.setattr(guard, "MAX_PROCESSES", 20)
    done = shell(episode_with(), f"for n in $(seq 40); do sleep {rare_seconds()} & done; wait")
    assert done.exceeded == "processes" and not sleepers()


@pytest.mark.parametrize("ending", ["exit", "sleep 20"])
def test_a_detached_child(ending):
    detach = f"(setsid sleep {rare_seconds()} > /dev/null 2>&1 &)"
    until_it_runs = "until grep -qsx sleep /proc/[0-9]*/comm; do :; done; echo detached"
    done = shell(episode_with(), f"{detach}; {until_it_runs}; {ending}", timeout=0.7)
    assert (done.stdout, done.timed_out) == ("detached\n", ending != "exit") and not sleepers()


def test_cancelling_ends_the_command_and_others_go_on():
    async def both():
        cut = asyncio.create_task(episode.exec(["sleep", rare_seconds()]))
        other = asyncio.create_task(episode.exec(["sh", "-c", "until [ -e go ]; do :; done"]))
        await asyncio.to_thread(wait_until, sleepers)
        cut.cancel()
        await asyncio.wait([cut])
        assert not sleepers()
        await episode.exec(["touch", "go"])
        return await other

    episode = episode_with()
    assert asyncio.run(both()).returncode == 0


def test_a_command_outlives_idle_threads(monkeypatch):
    """bubblewrap dies with the thread that started it."""
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.01)
    assert shell(episode_with(), "sleep 0.3").returncode == 0


@pytest.mark.slow
def test_waiting_for_a_core_is_not_held_against_a_command():
    need(os.path.exists("/proc/self/schedstat"), "needs the scheduler's statistics")
    core = min(os.sched_getaffinity(0))
    pin = f"import os, time; os.sched_setaffinity(0, [{core}])\n"
    episode, until = episode_with(), time.time() + 20
    rival = [sys.executable, "-c", f"{pin}while time.time() < {until}: pass"]
    rivals = [subprocess.Popen(rival, start_new_session=True) for _ in range(5)]
    try:
        done = python(episode, f"{pin}while time.process_time() < 0.4: pass", timeout=1)
    finally:
        for each in rivals:
            each.kill()
            each.wait()
    assert done.returncode == 0 and done.seconds > 1
