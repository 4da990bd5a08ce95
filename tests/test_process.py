import asyncio
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from synth_ai.runtime.children import STDERR_TAIL_BYTES, allow_open_files, run_process
from tests.support import wait_until

MIB = 2**20
WITH_GRANDCHILD = "sleep 600 & echo $! > pid.tmp; mv pid.tmp pid; "


def launch(script, **options):
    options = {"timeout": 120, "max_stdout_bytes": 8 * MIB, **options}
    return run_process(["sh", "-c", script] if isinstance(script, str) else script, **options)


def run(script, **options):
    return asyncio.run(launch(script, **options))


def assert_grandchild_ends():
    pid = Path("pid").read_text().strip()

    def ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
        return state.stdout.strip()[:1] in ("", "Z")

    wait_until(ended, "the grandchild to end", seconds=20)


def test_input_and_output_larger_than_a_pipe_arrive_whole():
    data = os.urandom(3 * MIB)
    result = run(["cat"], stdin=data)
    assert (result.ending, result.exit_code, result.problem) == ("exited", 0, None)
    assert result.stdout == data
    assert (result.stdout_bytes, result.stderr_bytes) == (len(data), 0)


def test_arguments_meet_no_shell():
    assert run(["echo", "$HOME; *", "`id`"]).stdout == b"$HOME; * `id`\n"


def test_folder_and_environment_are_the_given_ones(tmp_path):
    os.environ["INHERITED"] = "yes"
    (tmp_path / "work").mkdir()
    result = run(
        'pwd -P; echo "$GIVEN/$INHERITED"',
        cwd=tmp_path / "work",
        env={"GIVEN": "1", "PATH": os.defpath},
    )
    assert result.stdout.decode().splitlines() == [str((tmp_path / "work").resolve()), "1/"]


def test_a_failure_keeps_the_end_of_stderr_and_counts_all_of_it():
    result = run(r"head -c 300000 /dev/zero >&2; printf 'last \377' >&2; exit 3")
    assert (result.ending, result.exit_code, result.problem) == ("exited", 3, "exited with code 3")
    assert result.stderr_tail.endswith("last \ufffd")
    assert (len(result.stderr_tail), result.stderr_bytes) == (STDERR_TAIL_BYTES, 300006)


def test_a_signal_is_named():
    result = run("kill -TERM $$")
    assert (result.exit_code, result.problem) == (-15, "was killed by signal SIGTERM")


@pytest.mark.parametrize(
    ("argv", "options", "cause"),
    [
        (["./absent"], {}, "No such file or directory (./absent)"),
        ([os.devnull], {}, "Permission denied"),
        (["true"], {"cwd": "nowhere"}, "nowhere"),
        (["echo", "a\0b"], {}, "null"),
    ],
)
def test_a_launch_failure_is_a_result(argv, options, cause):
    result = run(argv, **options)
    assert (result.ending, result.exit_code) == ("launch_failed", None)
    assert cause in result.problem


def test_the_cap_is_exact():
    assert run("printf 12345", max_stdout_bytes=5).ending == "exited"
    over = run("printf 123456", max_stdout_bytes=5)
    assert (over.ending, over.stdout, over.stdout_bytes) == ("output_limit", b"12345", 6)


def test_endless_output_ends_the_group_at_the_cap():
    result = run(WITH_GRANDCHILD + "yes", max_stdout_bytes=MIB)
    assert (result.ending, len(result.stdout)) == ("output_limit", MIB)
    assert MIB < result.stdout_bytes < 2 * MIB
    assert_grandchild_ends()


def test_stderr_can_be_capped_too():
    result = run("yes >&2", max_stderr_bytes=MIB)
    assert result.ending == "output_limit"
    assert result.problem.endswith("1,048,576 bytes to stderr")


@pytest.mark.slow
def test_a_timeout_ends_a_group_that_ignores_sigterm_and_its_input():
    result = run("trap '' TERM; " + WITH_GRANDCHILD + "wait", timeout=2, stdin=bytes(MIB))
    assert (result.ending, result.problem) == ("timeout", "did not end within 2 s")
    assert result.wall_seconds >= 2
    assert_grandchild_ends()


def test_a_normal_exit_ends_a_grandchild_that_holds_the_pipes():
    result = run(WITH_GRANDCHILD + "echo done", stdin=bytes(MIB))
    assert (result.ending, result.stdout) == ("exited", b"done\n")
    assert_grandchild_ends()


def test_a_grandchild_that_left_the_group_is_not_waited_for():
    code = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
    result = run([sys.executable, "-c", code])
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.ending == "exited"


def test_cancelling_ends_the_group():
    async def cancel():
        task = asyncio.create_task(launch(WITH_GRANDCHILD + "wait"))
        await asyncio.to_thread(wait_until, Path("pid").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert_grandchild_ends()


def test_cancelling_at_any_moment_of_the_launch_leaves_no_child_or_descriptor():
    async def cancel_each():
        for step in range(40):
            task = asyncio.create_task(launch(["sleep", "600.125"]))
            await asyncio.sleep(step / 10_000)
            task.cancel()
            await asyncio.wait([task])

    before = len(os.listdir("/dev/fd"))
    asyncio.run(cancel_each())
    children = subprocess.run(["ps", "-A", "-o", "ppid=,args="], capture_output=True, text=True)
    assert f"{os.getpid()} sleep 600.125" not in children.stdout
    assert len(os.listdir("/dev/fd")) <= before


def test_the_group_ends_when_the_program_leaves_a_loop_running():
    code = f"""
import asyncio, os, threading, time
from synth_ai.runtime.children import run_process
call = run_process(["sh", "-c", "{WITH_GRANDCHILD}wait"], timeout=None, max_stdout_bytes=1)
threading.Thread(target=asyncio.run, args=[call], daemon=True).start()
while not os.path.exists("pid"):
    time.sleep(0.02)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
    assert_grandchild_ends()


@pytest.mark.slow
def test_hundreds_at_once_off_the_main_thread_leak_no_descriptor(request):
    count = 300
    os.mkfifo("gate")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    allow_open_files(4096)

    async def all_at_once():
        # Each child waits for a line from the gate, so that all of them are alive together.
        gate = os.open("gate", os.O_RDWR)
        script = "cat; : > up-$$; read line < gate"
        tasks = [asyncio.create_task(launch(script, stdin=b"%d" % n)) for n in range(count)]
        await asyncio.to_thread(wait_until, lambda: len(list(Path().glob("up-*"))) == count)
        os.write(gate, b"\n" * count)
        results = await asyncio.gather(*tasks)
        os.close(gate)
        return results

    before = len(os.listdir("/dev/fd"))
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(asyncio.run, all_at_once()).result()
    assert [(r.problem, r.stdout) for r in results] == [(None, b"%d" % n) for n in range(count)]
    assert len(os.listdir("/dev/fd")) <= before
