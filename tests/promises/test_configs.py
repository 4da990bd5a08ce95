"""Every TOML key in surface.txt is not only accepted, but arrives."""

import json
from pathlib import Path

import pytest

from tests.model_server import ModelServer
from tests.promises import project
from tests.support import cli_json, run_cli


@pytest.fixture(autouse=True)
def files(isolated):
    project.write_files()


def assert_arrived(written, shown, place="eval"):
    if isinstance(written, dict):
        for key, value in written.items():
            assert_arrived(value, shown[key], f"{place}.{key}")
    elif isinstance(written, list):
        for pair in zip(written, shown, strict=True):
            assert_arrived(*pair, f"{place}[]")
    else:
        assert shown == (str(Path.cwd() / written) if written in project.FILES else written), place


@pytest.mark.slow
@pytest.mark.parametrize("config", project.CONFIGS)
def test_a_dry_run_shows_what_was_written(config):
    with project.served() as url:
        if config == "judges":
            run_cli("eval", *project.ARMS)
        written, shown = project.dry_run(config, url)
    if config == "judges":  # Other spellings, shown under the usual ones.
        judges = written.pop("judge")
        judges["b"]["callable"] = judges["b"].pop("function")
        judges["c"]["options"] = {"expected": judges["c"].pop("expected")}
        written["judges"] = [{"name": name, **judge} for name, judge in judges.items()]
        written |= written.pop("env")
        written["arms"] = {"top_k=1": {"top_k": written.pop("grid")["top_k"][0]}}
        del written["task_app_url"]  # It yields to `app_id`.
    assert_arrived(written, shown)


@pytest.mark.slow
def test_a_suites_keys():
    Path("one.toml").write_text('[eval]\napp_id = "app.py"')
    Path("suite.toml").write_text(project.SUITE)
    shown = cli_json("suite", "suite.toml")
    [cell] = shown["evals"][0]["cells"]
    assert (shown["name"], cell["column"], cell["scored"]) == ("all", "good", 2)
    [run] = cli_json("runs", "--trace-db", "suites.db")["runs"]
    assert run["name"] == "all/one"


def test_the_model_judges_options_arrive():
    verdict = json.dumps({"reason": "Hm.", "score": None, "winner": "tie"})
    with ModelServer(verdict) as server:
        Path("config.toml").write_text(project.MODEL_JUDGES.replace("{url}", server.url))
        judges = cli_json("eval", "--config", "config.toml")["arms"][1]["judges"]
    assert (judges["fair"]["abstained"], judges["liked"]["preference"]["ties"]) == (1, 1)
    for request in server.requests:
        sent = {name: request.body.get(name) for name in ("temperature", "max_tokens", "mirostat")}
        assert sent == {"temperature": 0.5, "max_tokens": 70, "mirostat": 1}
        assert not request.body.get("stream")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "values"),
    [("grader", "integer number choice text exact"), ("answer_form", "label text index0 index1")],
)
def test_a_datasets_words(key, values):
    for value in values.split():
        gold = {"choice": "A", "label": "A", "text": "4"}.get(value, "1")
        row = {"prompt": "?", "answer": gold}
        if key == "answer_form":
            row["choices"] = ["4", "7"]
        Path("row.jsonl").write_text(json.dumps(row))
        flags = ("--dataset", "row.jsonl", f"--set=dataset.{key}={value}", "--model=m", "--dry-run")
        shown = cli_json("eval", *flags, "--inference-url=http://127.0.0.1:1/v1")
        assert shown["settings"]["dataset"][key] == value


@pytest.mark.slow
def test_the_filters_keys():
    run_cli("eval", *project.ARMS)
    Path("filter.toml").write_text(project.FILTER)
    result = run_cli("filter", "--config", "filter.toml")
    assert (result.stdout, result.stderr) == ("Wrote 3 examples -> kept.jsonl\n", "")


@pytest.mark.parametrize(
    ("preset", "grader", "max_tokens"),
    [
        ("aime", "integer", 40960),
        ("teleqna", "integer", 1024),
        ("telemath", "number", 40960),
        ("telemath_nothink", "number", 16384),
        ("telemath_gemma4", "number", 40960),
    ],
)
def test_a_preset(preset, grader, max_tokens):
    Path("p.csv").write_text(f"prompt,answer\n{'<bos>' * ('gemma' in preset)}1+1,2\n")
    with ModelServer("2") as server:
        flags = ("--dataset", "p.csv", "--task", preset, "--model", "m")
        shown = cli_json("eval", *flags, "--inference-url", server.url, "--dry-run")["settings"]
    assert (shown["dataset"]["grader"], shown["dataset"]["max_tokens"]) == (grader, max_tokens)
