"""What code inside can reach. Every file, key and server here is the test's own."""

import os
import socket
import sys
import sysconfig
from pathlib import Path

import pytest

from synth_ai.runtime.sandbox.settings import NoSandbox
from tests.sandbox.driving import episode_with, python, shell

KEY = "sk-test-3b1f0c9d77aa41e2"


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_a_file_and_a_loopback_server_are_reached_only_without_the_sandbox(kind, tmp_path):
    (tmp_path / "answers.txt").write_text("forty-two")
    episode, is_open = episode_with(kind=kind), kind == "none"
    assert ("forty-two" in shell(episode, f"cat {tmp_path}/answers.txt").stdout) == is_open
    with socket.create_server(("127.0.0.1", 0)) as server:
        done = python(episode, f"import socket; socket.create_connection({server.getsockname()})")
    assert (done.returncode == 0) == is_open
    assert ("ConnectionRefusedError" in done.stderr) != is_open


def test_a_command_can_reach_a_server_of_its_own_by_its_host_name():
    code = "from socket import *; own = create_server((gethostname(), 0))\n"
    assert python(episode_with(), code + "create_connection(own.getsockname())").returncode == 0


def test_the_network_can_be_allowed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()})"
        assert python(episode_with(network=True), code).returncode == 0


def test_no_variable_of_ours_is_inside(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    done = shell(episode_with(), "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    assert "HOME=/sandbox/home" in done.stdout and KEY not in done.stdout


@pytest.mark.slow
def test_the_apps_python_is_there_and_cannot_be_changed():
    packages = sysconfig.get_path("purelib")
    code = (
        "import os, sys, pytest; print(sys.version)\n"
        f"print([os.access(p, os.W_OK) for p in ('/', '/usr', '/dev', {packages!r}, '.', '/tmp')])"
    )
    assert python(episode_with(), code).stdout.splitlines() == [
        sys.version,
        str([False] * 4 + [True] * 2),
    ]


def test_further_paths_can_be_read_less_the_private_files_in_them(tmp_path, monkeypatch):
    for name in ("data/rows.txt", "data/keys.env", "data/project/app.py", "other.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"<{name}>")
    monkeypatch.chdir(tmp_path / "data/project")
    episode = episode_with((str(tmp_path / "data/keys.env"),), read=[str(tmp_path / "data")])
    script = "cat * data/* data/*/*; touch new data/new data/project/new"
    done = shell(episode, f"cd {tmp_path}; {script}")
    assert done.stdout == "<data/rows.txt>" and done.stderr.count("Read-only") == 3


def test_the_way_to_a_readable_path_cannot_be_moved(tmp_path):
    episode = episode_with(read=[str(tmp_path)])
    assert shell(episode, f"mv {tmp_path.parent} {tmp_path.parent}.moved").returncode != 0
    assert shell(episode, f"ls {tmp_path}").returncode == 0


def test_a_readable_path_must_exist():
    with pytest.raises(NoSandbox, match=r"`sandbox\.read`: there is no /no/such"):
        shell(episode_with(read=["/no/such"]), "true")


def test_links_do_not_lead_the_app_out_of_the_workspace(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("forty-two")
    episode = episode_with()
    script = (
        f"ln -s {secret} a; ln -s {tmp_path} b; ln -s {'../' * 20}{secret} c; ln -s a d; "
        f"mkdir sub; ln -s .. sub/up; ln -s sub/up/{'../' * 20}{secret} e; mkfifo f; "
        f"mkdir locked; ln -s {secret} locked/g; chmod 100 locked; "
        "echo mine > own; ln -s ../own sub/link"
    )
    assert shell(episode, script).returncode == 0
    for name in ("a", "b/secret.txt", "c", "d", "e", "f", "locked/g"):
        assert not (episode.workspace / name).exists() and episode.read(name) is None
    assert (episode.workspace / "sub/link").read_text() == episode.read("sub/link") == "mine\n"
    # The next command finds them as they were, and its files are not written through them.
    done = shell(episode, "readlink c; cat a b/secret.txt", files={"a": "1", "b/secret.txt": "2"})
    assert done.stdout == f"{'../' * 20}{secret}\n12" and secret.read_text() == "forty-two"


def test_read_follows_no_link_out_while_a_command_could_make_one(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("forty-two")
    episode = episode_with()
    os.symlink(secret, episode.workspace / "a")
    os.symlink(tmp_path, episode.workspace / "b")
    os.mkfifo(episode.workspace / "c")
    names = ("a", "b/secret.txt", "c", str(secret), "../x", "missing")
    assert [episode.read(name) for name in names] == [None] * 6


@pytest.mark.slow
def test_a_command_cannot_spoil_the_next_one_or_the_cleaning_up():
    episode = episode_with()
    deep = "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')"
    assert python(episode, deep).returncode == 0
    shell(episode, "mkdir main.py; touch main.py/x; chmod 0 . ~ /tmp")
    done = episode.exec_sync(["python3", "main.py"], files={"main.py": "print(1)"})
    assert done.stdout == "1\n"
    root = Path(episode.workspace).parent
    episode._commands._session.close()
    assert not root.exists()
