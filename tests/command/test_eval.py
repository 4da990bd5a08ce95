"""Commands as the targets of `eval`, through the real command."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.command.processes import assert_ends, written_pid
from tests.support import ROOT, cli_json, count_scored, exported, run_cli, started, wait_until

AGENT = """\
import json, os, subprocess, sys
seed = json.load(sys.stdin)["env"]["seed"]
state = os.environ["STATE"]
with open(f"{state}/calls", "a") as calls:
    print(seed, file=calls)
if seed == 2 and os.path.exists(f"{state}/broken"):
    sys.exit("Broken, with " + " ".join([*sys.argv, os.environ.get("AGENT_API_KEY", "")]))
if seed == 2 and os.path.exists(f"{state}/stuck"):
    child = subprocess.Popen(["sleep", "600"])
    open(f"{state}/workspace", "w").write(os.getcwd())
    open(f"{state}/pid", "w").write(str(child.pid))
    child.wait()
print(json.dumps({"score": seed / 4, "completion": "x" * seed}))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE", str(tmp_path))
    for folder in ("project", "elsewhere"):
        Path(folder).mkdir()
    Path("project/agent.py").write_text(AGENT)
    configure()


def configure(*arguments):
    command = json.dumps([sys.executable, "-S", "agent.py", *arguments])
    Path("project/eval.toml").write_text(f'[eval]\ncommand = {command}\nseeds = "0-3"\n')


def calls():
    return Path("calls").read_text().split()


@pytest.mark.slow
def test_resume_works_from_any_folder_and_notices_a_changed_program(trace_db):
    Path("broken").touch()
    database = ("--trace-db", trace_db)
    run_cli("eval", "--config", "project/eval.toml", *database, expect=3)
    Path("broken").unlink()
    Path("project/agent.py").write_text(AGENT + "# Changed.\n")
    refusal = run_cli("resume", *database, cwd="elsewhere", expect=1).stderr
    assert "agent.py) changed" in refusal
    Path("project/agent.py").write_text(AGENT)
    [arm] = cli_json("resume", *database, cwd="elsewhere")["arms"]
    assert (arm["scored"], arm["official"]["mean"]) == (4, 0.375)
    assert calls() == ["0", "1", "2", "3", "2"]


@pytest.mark.slow
def test_a_command_given_by_flag_is_resumed_from_another_folder(tmp_path):
    Path("project/agent").write_text(f"#!{sys.executable} -S\n{AGENT}")
    Path("project/agent").chmod(0o755)
    database = ("--trace-db", tmp_path / "store.db")
    run_cli("eval", "--set", 'command=["./agent"]', *database, cwd="project")
    [arm] = cli_json("resume", "--seeds", "0-4", *database, cwd="elsewhere")["arms"]
    assert arm["scored"] == 5


def test_judges_see_the_reply():
    Path("project/judges.py").write_text("def judge(payload): return len(payload['completion'])")
    with open("project/eval.toml", "a") as config:
        config.write('[[eval.judges]]\nname = "length"\npath = "judges.py"\n')
    [arm] = cli_json("eval", cwd="project")["arms"]
    assert arm["judges"]["length"]["mean"] == 1.5


@pytest.mark.slow
def test_no_key_reaches_the_store_or_the_terminal():
    in_environment, in_argument = "sk-env-71c0de55aa9b3f24", "sk-arg-90ab12cd34ef5678"
    configure("--api-key", in_argument)
    Path("broken").touch()
    env = {"AGENT_API_KEY": in_environment}
    result = run_cli("eval", "--config", "project/eval.toml", env=env, expect=3)
    assert "--api-key [redacted] [redacted]" in exported()[2]["error"]
    Path("broken").unlink()
    run_cli("resume", env=env)
    stored = b"".join(file.read_bytes() for file in Path("traces/v3").iterdir())
    for key in (in_environment, in_argument):
        assert key[-8:] not in result.stdout + result.stderr
        assert key[-8:].encode() not in stored


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_children_and_workspaces_end_with_the_run_however_it_ends(number):
    Path("stuck").touch()
    with started("eval", "--config", "project/eval.toml") as process:
        grandchild = written_pid("pid")
        wait_until(lambda: count_scored() == 2)
        process.send_signal(number)
        assert process.wait(30) == (130 if number == signal.SIGINT else -number)
    assert_ends(grandchild)
    root = Path(Path("workspace").read_text()).parent
    wait_until(lambda: not root.exists(), "the workspace to be removed", seconds=20)


def test_a_command_line_in_one_string_is_refused_with_the_right_form():
    Path("eval.toml").write_text('command = "python agent.py"')
    assert '["./agent", "--flag"]' in run_cli("eval", expect=1).stderr


def test_a_discovered_command_does_not_stand_in_for_a_named_app(tiny):
    Path("eval.toml").write_text('command = ["false"]')
    plan = cli_json("eval", "tiny", "--env-file", "tiny.env", "--dry-run")
    assert plan["settings"]["command"] is None


@pytest.mark.slow
def test_the_example_compares_two_command_lines():
    config = ROOT / "examples" / "command" / "eval.toml"
    [comparison] = cli_json("eval", "--config", config, "--seeds", "0-9")["comparisons"]
    assert (comparison["arm"], comparison["verdict"]) == ("heaviest_first", "better")
