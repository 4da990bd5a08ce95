"""`paired run`, with real child processes."""

import json
import signal
import sys
from pathlib import Path

import pytest

from synth_ai.errors import DataError, SynthError
from synth_ai.paired.documents import fingerprint, pretty
from synth_ai.paired.protocol import Protocol
from synth_ai.paired.runner.adapter import load_adapter
from synth_ai.paired.runner.plan import prepare
from tests.command.processes import assert_ends, written_pid
from tests.paired.designs import MEMORY, read_lines, sha, spec
from tests.support import ROOT, cli_json, exported, run_cli, started, wait_until

FILES = ("--protocol", "protocol.json", "--adapter", "adapter.json", "--output", "records.jsonl")
RUN = ("paired", "run", *FILES)
SCRIPT = (Path(__file__).parent / "adapter.py").read_text()


def set_up(design, *arguments, **changes):
    protocol = Protocol(spec(design) if isinstance(design, list) else design)
    Path("protocol.json").write_bytes(pretty(protocol.document))
    Path("memory.md").write_bytes(MEMORY)
    Path("adapter.py").write_text(SCRIPT)
    adapter = {
        "argv": [sys.executable, "-S", "adapter.py", str(Path.cwd()), *arguments],
        "argv_path_indices": [2],
        "data_class": "real_adapter",
        "knowledge_snapshot_path": "memory.md",
    }
    Path("adapter.json").write_text(json.dumps(adapter | changes))
    return protocol


def slots(records):
    return [(record["task_id"], record["repeat"], record["variant"]) for record in records]


def calls():
    inputs = (call["input"] for call in read_lines("calls.jsonl"))
    return [(run["task"]["id"], run["repeat"], run["variant"]) for run in inputs]


@pytest.mark.slow
def test_a_run_follows_the_frozen_order_and_other_commands_work_on_it(trace_db):
    protocol, database = set_up(["easy", "hard", "harder"]), ("--trace-db", trace_db)
    report = cli_json(*RUN, *database)
    records = Path("records.jsonl").read_bytes()
    assert calls() == slots(read_lines("records.jsonl")) == protocol.order
    assert (report["complete_design"], report["runner"]["outcomes"]) == (True, {"completed": 12})
    assert report["runner"]["file_sha256"]["adapter.py"] == sha(SCRIPT.encode())
    assert cli_json("show", *database)["paired"] == report

    from_files = cli_json("paired", "report", *FILES[:2], "--records", "records.jsonl")
    assert report["input_file_sha256"].pop("adapter") == sha(Path("adapter.json").read_bytes())
    assert from_files == {key: value for key, value in report.items() if key != "runner"}

    [compared] = cli_json("compare", *database)["comparisons"]
    ours = report["analysis"]["comparisons"]["success_rate"]
    assert ours["delta"] == pytest.approx(2 / 3)
    for key in ("delta", "ci", "p_value", "method", "verdict", "baseline_mean", "arm_mean"):
        assert ours[key] == pytest.approx(compared[key])

    Path("judges.py").write_text("def judge(payload): return len(payload['task']['task_id'])")
    Path("judges.toml").write_text('[[eval.judges]]\nname = "size"\npath = "judges.py"')
    assert "[size] mean: 4.667" in run_cli("rescore", "--config", "judges.toml", *database).stdout
    first = exported(*database)[0]
    assert (first["prompt"], first["input_tokens"], first["cost_usd"]) == ("Do it.", 8, 0.25)
    assert Path("records.jsonl").read_bytes() == records and len(calls()) == 12


@pytest.mark.slow
def test_each_ending_has_its_status_and_no_command_retries_it():
    failures = {
        "nonzero_exit": "exited with code 3",
        "output_limit_exceeded": "2,097,152 bytes",
        "invalid_output": "`score` is not allowed",
        "dataset_unverified": "`initial_state_sha256` is missing",
        "invalid_observations": "`acceptance.status` must be",
    }
    keys = ("sk-env-71c0de55aa9b3f24", "sk-arg-90ab12cd34ef5678")
    set_up(["completed", "unjudged", *failures], f"--api-key={keys[1]}")
    env = {"AGENT_API_KEY": keys[0]}
    result = run_cli(*RUN, "--concurrency", 2, env=env, expect=3)
    assert "never retried" in result.stdout and "To go on" not in result.stderr
    records = read_lines("records.jsonl")
    for record in records:
        task, runner = record["task_id"], record["runner"]
        assert runner["status"] == (task if task in failures else "completed")
        assert record["isolation"]["reset_verified"] is (task not in failures)
        assert (record["acceptance"]["status"] == "unknown") is (task != "completed")
        if task in failures:
            assert failures[task] in runner["reason"] and record["cost"] is None
            assert runner["stderr_tail"] == f"log of {task} [redacted] --api-key=[redacted]"
    kept = b"".join(
        file.read_bytes() for file in [Path("records.jsonl"), *Path().glob("traces/*/*")]
    )
    assert not any(key[-8:].encode() in kept for key in keys)

    run_cli(*RUN, "--resume", env=env, expect=3)
    summary = cli_json("resume", env=env, expect=3)
    assert len(calls()) == 28 and read_lines("records.jsonl") == records
    assert [(arm["scored"], arm["failed"]) for arm in summary["arms"]] == [(4, 10)] * 2
    assert summary["paired"]["invalid_records"] == []
    spent = summary["paired"]["analysis"]["departures"]["failed_attempts_cost"]
    assert spent == {"known_runs": 16, "unknown_runs": 4, "reported_by_currency": {"USD": 4}}
    for setting in (("--retries", 1), ("--repeats", 3)):
        assert "frozen design" in run_cli("resume", *setting, expect=1).stderr


def test_a_program_that_cannot_be_launched_has_its_status():
    Path("broken").write_text("#!/no/such/interpreter\n")
    Path("broken").chmod(0o755)
    set_up(["a"], argv=["./broken"], argv_path_indices=[])
    assert cli_json(*RUN, expect=3)["runner"]["outcomes"] == {"launch_failed": 4}
    runner = read_lines("records.jsonl")[0]["runner"]
    assert runner["exit_code"] is None and "stdout_bytes" not in runner


@pytest.mark.slow
def test_a_timeout_has_its_status_and_no_grandchild_outlives_it():
    script = f"sleep 600 & echo $! >> {Path.cwd()}/pids; wait"
    set_up(["a"], argv=["sh", "-c", script], argv_path_indices=[])
    report = cli_json(*RUN, "--timeout-seconds", 1.5, "--concurrency", 4, expect=3)
    assert report["runner"]["outcomes"] == {"timeout": 4}
    pids = Path("pids").read_text().split()
    assert len(pids) == 4
    for pid in pids:
        assert_ends(pid)


@pytest.mark.slow
def test_a_run_finds_no_earlier_workspace_and_without_memory_no_snapshot(tmp_path):
    set_up(["a", "b"])
    Path("scratch").mkdir()
    run_cli(*RUN, env={"TMPDIR": str(tmp_path / "scratch"), "alp_Token": "x", "SHARED": "yes"})
    seen = read_lines("calls.jsonl")
    assert len(seen) == 8
    for call in seen:
        run, env = call["input"], call["env"]
        snapshot = run["knowledge_snapshot_path"]
        assert (snapshot is None) is (run["variant"] == "no_memory")
        assert call["files"] == ({snapshot: MEMORY.decode()} if snapshot else {})
        assert not (snapshot or "").startswith(run["workspace"])
        assert (call["cwd"], env["ALP_HOME"]) == (run["workspace"], run["alp_home"])
        assert (env["ALP_EVALUATION_VARIANT"], env["USERPROFILE"]) == (run["variant"], env["HOME"])
        assert env["SHARED"] == "yes" and "alp_Token" not in env
    assert list(Path("scratch").iterdir()) == []


@pytest.mark.slow
def test_the_runner_can_stage_datasets_and_limit_the_environment(tmp_path):
    Path("data/inner").mkdir(parents=True)
    Path("data/inner/é.txt").write_text("rows")
    Path("scratch").mkdir()
    design = spec(["staged"])
    design["tasks"][0]["dataset_sha256"] = fingerprint({"inner/é.txt": sha(b"rows")})
    set_up(design, datasets={"staged": "data"}, env_allow=["MY_*"])
    env = {"TMPDIR": str(tmp_path / "scratch"), "MY_URL": "1", "OTHER": "2"}
    assert cli_json(*RUN, env=env)["complete_design"]
    for call in read_lines("calls.jsonl"):
        assert call["files"][f"{call['cwd']}/inner/é.txt"] == "rows"
        assert call["env"].keys() & {"MY_URL", "OTHER", "PATH"} == {"MY_URL", "PATH"}


def test_a_snapshot_that_changes_stops_the_run_and_keeps_what_was_done():
    set_up(["vandal"])
    assert "memory.md has changed" in run_cli(*RUN, expect=1).stderr
    assert 0 < len(read_lines("records.jsonl")) == len(calls()) < 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_resuming_fills_only_the_empty_slots(number):
    protocol = set_up(["nonzero_exit", "stuck"])
    stuck = next(place for place, slot in enumerate(protocol.order) if slot.task_id == "stuck")
    assert stuck > 0
    Path("stuck").touch()
    with started(*RUN) as process:
        grandchild = written_pid("pid")
        wait_until(lambda: Path("records.jsonl").read_bytes().count(b"\n") == stuck)
        if number == signal.SIGKILL:
            assert "Another process" in run_cli(*RUN, "--resume", expect=1).stderr
        process.send_signal(number)
        assert process.wait(30) == (130 if number == signal.SIGINT else -number)
    assert_ends(grandchild)
    Path("stuck").unlink()
    before = Path("records.jsonl").read_bytes()
    assert before.count(b"\n") == stuck
    Path("records.jsonl").write_bytes(before[:-40])
    run_cli(*RUN, "--resume", expect=3)
    assert Path("records.jsonl").read_bytes().startswith(before)
    assert slots(read_lines("records.jsonl")) == protocol.order
    assert calls() == protocol.order[: stuck + 1] + protocol.order[stuck:]


@pytest.mark.slow
def test_resuming_guards_the_adapter_and_the_file_and_writes_a_lost_one_again(tmp_path):
    set_up(["a"])
    run_cli(*RUN)
    records = Path("records.jsonl").read_bytes()
    Path("adapter.py").write_text(SCRIPT + "# Changed.\n")
    assert "(adapter.py) changed" in run_cli(*RUN, "--resume", expect=1).stderr
    Path("adapter.py").write_text(SCRIPT)

    edited = records.replace(b'"failed"', b'"passed"')
    Path("records.jsonl").write_bytes(edited)
    assert "left as it is" in run_cli(*RUN, "--resume", expect=1).stderr
    assert Path("records.jsonl").read_bytes() == edited

    Path("records.jsonl").unlink()
    run_cli("resume", "--trace-db", tmp_path / "traces/v3/synth_ai.db", cwd="/")
    assert Path("records.jsonl").read_bytes() == records and len(calls()) == 4


@pytest.mark.slow
def test_a_moved_experiment_goes_on_and_an_adapter_that_was_changed_is_reported(tmp_path):
    database = ("--trace-db", tmp_path / "store.db")
    set_up(["vandal"])
    run_cli(*RUN, *database, expect=1)
    Path("moved").mkdir()
    for name in (*FILES[1::2], "adapter.py"):
        Path(name).rename(f"moved/{name}")
    Path("moved/memory.md").write_bytes(MEMORY)
    Path("moved/adapter.py").write_text(SCRIPT + "# Changed.\n")
    report = cli_json(*RUN, *database, "--resume", "--allow-changed", cwd="moved")
    assert report["complete_design"] and len(read_lines("moved/records.jsonl")) == 4
    assert report["analysis"]["departures"]["varied_settings"] == ["code_sha256"]
    assert not Path("records.jsonl").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"argv": "python adapter.py"}, "`argv` must be a list of 1 to 100 items"),
        ({"argv": ["sh", "a\0"]}, "`argv[1]` must be a string that is not empty and has no NUL"),
        ({"argv": ["no-such-program"]}, "`argv[0]` must be a program"),
        ({"argv_path_indices": [0]}, "`argv_path_indices[0]` must be an integer from 1"),
        ({"argv_path_indices": [2, 2]}, "`argv_path_indices[1]` must be the index"),
        ({"argv_path_indices": [4]}, "`argv_path_indices[0]` must be the index"),
        ({"argv_path_indices": [1]}, "`argv[1]` must name a file"),
        ({"data_class": "synthetic_template"}, "`data_class` must be `real_adapter`"),
        ({"knowledge_snapshot_path": "a\0"}, "`knowledge_snapshot_path` must name a file"),
        ({"knowledge_snapshot_path": "adapter.py"}, "must have the protocol's `knowledge_sha256`"),
        ({"datasets": {"z": "memory.md"}}, "`datasets.z` is not the id of a task"),
        ({"datasets": "memory.md"}, "`datasets.a` must have the protocol's `dataset_sha256`"),
    ],
)
def test_an_invalid_adapter_is_told_the_field_and_the_rule(changes, message):
    protocol = set_up(["a"], **changes)
    with pytest.raises(DataError) as raised:
        load_adapter(Path("adapter.json"), protocol, Path.cwd())
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("given", "resume", "message"),
    [
        ({"timeout": 0}, False, "above 0"),
        ({"timeout": 86_401}, False, "at most 86,400"),
        ({"timeout": float("nan")}, False, "above 0"),
        ({"trace_db": "records.jsonl"}, False, "different files"),
        ({}, True, "nothing to resume"),
        ({}, False, "the key in AGENT_API_KEY"),
    ],
)
def test_a_run_that_cannot_begin_creates_nothing(monkeypatch, given, resume, message):
    monkeypatch.setenv("AGENT_API_KEY", "sk-env-71c0de55aa9b3f24")
    set_up(spec(id="with sk-env-71c0de55aa9b3f24"))
    before = set(Path().iterdir())
    with pytest.raises(SynthError, match=message):
        prepare(*map(Path, FILES[1::2]), given, resume=resume, allow_changed=False)
    assert set(Path().iterdir()) == before


def run_example(prefix, **env):
    folder = ROOT / "examples" / "paired"
    run_cli("paired", "freeze", "--spec", folder / f"{prefix}spec.json", "--output", FILES[1])
    adapter = ("--adapter", folder / f"{prefix}adapter.json")
    return cli_json(*RUN, *adapter, "--concurrency", 2, env=env, timeout=900)


@pytest.mark.slow
def test_the_scripted_example_gains_from_memory_but_is_no_evidence():
    report = run_example("scripted-")
    assert (report["runner"]["outcomes"], report["compatible_pairs"]) == ({"completed": 48}, 0)
    without, with_memory = report["all_reported_observations"].values()
    assert without["acceptance"]["passed"] < with_memory["acceptance"]["passed"]
    assert "declared synthetic" in run_cli("compare").stdout


def test_the_example_runs_on_a_real_model(model_url):
    report = run_example("", INFERENCE_URL=model_url)
    assert report["complete_design"]
    deltas = report["deltas_with_memory_minus_no_memory"]
    assert deltas["success_rate"] > 0 and deltas["total_tokens"] > 0
