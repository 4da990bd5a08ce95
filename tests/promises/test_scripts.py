"""What scripts read: exit codes, the summary's lines, and the attributes of `evaluate`'s result."""

import json
import signal
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate, load, task_app
from tests.promises import project
from tests.promises.surface import FREE, NAMED, paths
from tests.support import cli_json, count_scored, run_cli, started, wait_until

EVAL = "eval app.py --retries 0 --model"


@pytest.fixture(autouse=True)
def files(isolated):
    project.write_files()


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (f"{EVAL} good", 0),
        (f"{EVAL} good --set env_config.fails=3 --max-error-rate 0.2", 0),
        (f"{EVAL} good --fail-under 1", 0),
        ("eval missing.py", 1),
        (f"{EVAL} good --config missing.toml", 1),
        ("show missing", 1),
        ("eval --no-such-flag", 2),
        ("no-such-command", 2),
        (f"{EVAL} good --set env_config.fails=3", 3),
        (f"{EVAL} good --max-per-minute 1 --budget-seconds 0.05", 3),
        (f"{EVAL} bad --fail-under 0.9", 4),
        (f"{EVAL} good --baseline last --fail-on-regression", 0),
        (f"{EVAL} good --replay missing", 1),
        (f"{EVAL} good --set judge.odd.path=judges.py --corrected --fail-under 0.1", 3),
        ("suite missing.toml", 1),
        ("trend missing", 1),
        ("accept missing", 1),
        ("import missing.eval", 1),
        ("labels import missing.csv", 1),
        (f"{EVAL} good --model bad --seeds all --fail-on-regression", 4),
    ],
)
def test_exit_codes(command, code):
    assert "Traceback" not in run_cli(*command.split(), expect=code).stderr


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_exits_with_130_and_resumes(stop):
    with started(*f"{EVAL} good --max-per-minute 1".split()) as process:
        wait_until(count_scored)
        process.send_signal(stop)
        lines = process.communicate(timeout=60)[0].splitlines()
    assert process.returncode == 130
    assert lines[0] == "Eval interrupted: 1 ok, 0 failed, 4 pending; model=good, split=train"
    run_cli("resume", "--max-per-minute", "none")


@pytest.mark.slow
def test_the_lines_that_0_2_17_printed(tiny):
    result = run_cli("eval", "--config", "tiny_eval.toml", "--verbose")
    expected = [
        "Eval complete: 6 ok, 0 failed; model=tiny-model, split=train",
        "Outcome summary: correct=4/6 (66.67%), mean_outcome=0.667",
        "  Official mean: 0.667",
        "  [exact] mean: 0.750",
        "    Pearson r: 1.000",
        "  [length] mean: 0.583",
        "    Pearson r: -0.632",
        "Seed  Prompt  Official  exact  length",
        "2     2       0.000     0.250  0.500",
    ]
    for printed in (result.stdout, run_cli("show").stdout):
        assert [line for line in printed.splitlines() if line in expected] == expected
    attempt = "seed=2 status=200 mean_return=0.0 outcome=0.0 tool_calls=1 task_id=sum-2"
    assert attempt in result.stderr.splitlines()


def test_the_lines_of_a_run_with_a_failure():
    result = run_cli(*f"{EVAL} bad --set env_config.fails=3 --verbose".split(), expect=3)
    assert result.stdout.splitlines()[:5] == [
        "Eval complete: 4 ok, 1 failed; model=bad, split=train",
        "Outcome summary: correct=2/4 (50.00%), mean_outcome=0.500",
        "  Official mean: 0.500",
        "    95% interval: [0.150, 0.850] over 4 seeds",
        "    With failures as zero: 0.400 (5 planned, 4 scored, 1 failed)",
    ]
    assert "seed=3 error=ValueError: no luck" in result.stderr.splitlines()


@pytest.mark.slow
def test_three_arms_keep_the_lines_of_each_when_piped():
    result = run_cli(*f"{EVAL} bad --model good --model worse".split())
    expected = [
        "Eval complete: 5 ok, 0 failed; model=bad, split=train",
        "  Official mean: 0.400",
        "Eval complete: 5 ok, 0 failed; model=good, split=train",
        "  Official mean: 1.000",
        "Eval complete: 5 ok, 0 failed; model=worse, split=train",
        "  Official mean: 0.400",
    ]
    for printed in (result.stdout, run_cli("show").stdout, str(load())):
        assert [line for line in printed.splitlines() if line in expected] == expected
    assert "0 worse 0 1.000" in " ".join(result.stdout.split())


def assert_attributes(document, value, is_mapping=False):
    if isinstance(document, dict):
        for key, item in document.items():
            part = value[key] if is_mapping else getattr(value, key)
            assert_attributes(item, part, key in NAMED | FREE)
    elif isinstance(document, list):
        for pair in zip(document, value, strict=True):
            assert_attributes(*pair)
    else:
        assert value == document


@pytest.mark.slow
def test_every_field_of_the_json_is_an_attribute_in_python():
    printed = cli_json("eval", *project.ARMS)
    summary = evaluate(resume="arms")
    document = summary.to_dict()
    assert set(paths(document, "")) == set(paths(printed, ""))
    assert document.pop("schema") == 1
    assert_attributes(document, summary)
    assert "Eval complete: 22 ok, 2 failed; model=bad, split=train" in str(summary).splitlines()


def test_what_exits_with_1_raises_in_python():
    with pytest.raises(SynthError, match="missing"):
        evaluate("missing.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--model good --fail-under 1", 0),
        ("--model good --set env_config.fails=3 --retries 0", 3),
        ("--model bad --fail-under 0.9", 4),
    ],
)
def test_a_suites_exit_codes_and_files(flags, code):
    Path("one.toml").write_text('[eval]\napp_id = "app.py"')
    Path("suite.toml").write_text('[suite]\nevals = ["one.toml"]')
    files = ("-o", "s.json", "-o", "s.md", "-o", "s.xml")
    run_cli("suite", "suite.toml", *flags.split(), *files, expect=code)
    assert json.loads(Path("s.json").read_text())["exit_code"] == code
    assert "one" in Path("s.md").read_text() and "<testsuite" in Path("s.xml").read_text()


def test_a_failed_gate_raises_in_python_when_asked():
    assert evaluate("app.py", model="good").raise_for_status().summary.status == "complete"
    evaluate("app.py", model="bad", fail_under=0.9)
    with pytest.raises(AssertionError, match="Official mean") as raised:
        load().raise_for_status()
    assert isinstance(raised.value, SynthError)


def test_what_a_command_of_an_episode_gives():
    seen = []

    @task_app("runs", tasks=[0])
    def app(task, policy, episode):
        seen.append(episode.exec_sync(["sh", "-c", "echo a; echo b >&2; exit 3"]))
        return 1

    evaluate(app, model="m", sandbox={"kind": "none"})
    [done] = seen
    assert (done.returncode, done.stdout, done.stderr) == (3, "a\n", "b\n")
    assert (done.timed_out, done.exceeded, done.seconds > 0) == (False, None, True)
    [command] = cli_json("show", "--seed", 0)["rollouts"][0]["commands"]
    assert command.keys() >= {"argv", "returncode", "stdout", "stderr"}
