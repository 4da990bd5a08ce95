"""Replies recorded from NatureBench's own service, replayed against the real command."""

import json
import shutil
from pathlib import Path

import pytest

from tests.scoring.driving import ROOT, in_a_process, log_rows


def assert_matches(got, wanted, where):
    if wanted == "<text>":
        assert isinstance(got, str), where
    elif wanted == "<number>":
        assert type(got) in (int, float), where
    elif isinstance(wanted, dict):
        assert got.keys() == wanted.keys(), where
        for key in wanted:
            assert_matches(got[key], wanted[key], f"{where}.{key}")
    elif isinstance(wanted, list):
        for mine, theirs in zip(got, wanted, strict=True):
            assert_matches(mine, theirs, where)
    elif isinstance(wanted, float):
        assert got == pytest.approx(wanted, abs=1e-12), where
    else:
        assert (got, type(got)) == (wanted, type(wanted)), where


@pytest.mark.slow
@pytest.mark.parametrize("trusting", [True, False], ids=["trust-loopback", "control-token"])
def test_the_transcript_replays(trace_db, tmp_path, trusting):
    text = (ROOT / "transcript.json").read_text()
    transcript = json.loads(text.replace("{ROOT}", str(ROOT)).replace("{OUT}", str(tmp_path)))
    assert len(transcript["steps"]) == 49

    with in_a_process(trace_db, *["--trust-loopback"] * trusting) as service:
        for step in transcript["steps"]:
            if folders := step.get("replace_dir"):
                shutil.rmtree(folders["to"], ignore_errors=True)
                shutil.copytree(folders["from"], folders["to"])
            request, wanted = step["request"], step["reply"]
            by_name = request["path"] == "/register" or "task_name" in json.dumps(request)
            reply = service.send(
                request["method"],
                request["path"],
                step["status"],
                content=json.dumps(request["json"]) if "json" in request else request.get("raw"),
                headers=service.control if by_name and not trusting else {},
            )
            wanted.pop("traceback", None)
            assert "traceback" not in reply
            assert ("task_name" in reply) == ("task_name" in wanted), step["name"]
            assert_matches({key: reply[key] for key in wanted}, wanted, step["name"])

    for path, rows in transcript["files"].items():
        assert_matches(log_rows(Path(path).parent), rows, path)
