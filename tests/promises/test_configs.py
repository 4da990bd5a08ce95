"""Every TOML key in surface.txt is not only accepted, but arrives."""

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
