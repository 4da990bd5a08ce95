"""Folders and inline predictions, on their way to the evaluator."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from synth_ai import scoring_server
from synth_ai.scoring import outputs
from tests.scoring.driving import (
    TOKEN,
    Client,
    entry,
    evaluators_waiting,
    in_background,
    log_rows,
    make_package,
    write_output,
)
from tests.support import wait_until

LISTING = """
files = (path for path in OUTPUT.rglob("*") if path.is_file())
result["files"] = {str(path.relative_to(OUTPUT)): path.read_text() for path in files}
"""


@pytest.fixture
def truth(tmp_path):
    return write_output(100, tmp_path / "hidden")


@pytest.mark.parametrize("linked", ["a/predictions.json", "a", ".", ".."])
def test_a_link_that_leaves_the_output_is_refused(service, truth, tmp_path, linked):
    service.register()
    output = write_output(1)
    link, target = (Path(os.path.normpath(root / linked)) for root in (output, truth))
    shutil.rmtree(link) if link.is_dir() else link.unlink()
    link.symlink_to(os.path.relpath(target, link.parent))
    error = service.submit(expect=400)["error"]
    assert "link" in error
    assert str(tmp_path) not in error
    if linked.startswith("a"):
        service.operate("evaluate", 400, output_dir=str(output))
    assert service.best()["total_attempts"] == 0


def test_links_within_the_output_work(service):
    service.register()
    output = write_output(LISTING)
    (output / "best.txt").write_text("kept")
    (output / "a" / "relative").symlink_to("../best.txt")
    (output / "a" / "absolute").symlink_to(output / "best.txt")
    files = service.submit()["raw_scores"]["files"]
    assert (files["a/relative"], files["a/absolute"]) == ("kept", "kept")


def test_a_link_made_during_the_evaluation_is_not_seen(service, truth, meanwhile):
    service.register()
    output = write_output("wait_for_gate(); result['read'] = (OUTPUT / 'guess').read_text()")
    (output / "guess").write_text("honest")
    reply = meanwhile(service.submit)
    evaluators_waiting()
    (output / "guess").unlink()
    (output / "guess").symlink_to(truth / "a" / "predictions.json")
    Path("gate").touch()
    assert reply.result()["raw_scores"]["read"] == "honest"


def test_an_output_past_a_limit_or_with_a_pipe_is_refused(service, monkeypatch):
    service.register()
    output = write_output(1)
    os.mkfifo(output / "pipe")
    assert "'pipe' is neither" in service.submit(expect=400)["error"]
    (output / "pipe").unlink()
    with (output / "sparse").open("w") as file:
        file.truncate(outputs.MAX_BYTES + 1)
    assert "20 GiB" in service.submit(expect=413)["error"]
    (output / "sparse").unlink()
    output.joinpath(*"d" * 65).mkdir(parents=True)
    assert "64 levels" in service.submit(expect=400)["error"]
    monkeypatch.setattr(outputs, "MAX_FILES", 3)
    assert "3 files" in service.submit(expect=413)["error"]
    assert service.best()["total_attempts"] == 0


def test_inline_predictions_become_files_in_a_folder_that_is_removed(service):
    make_package(entry("a"), entry("split/b"))
    service.register(out_dir=None)
    service.submit(expect=500)
    predictions = {"a": LISTING + "Path('used').write_text(str(OUTPUT))", "split/b": [1], "é": None}
    body = {"eval_token": TOKEN, "predictions": predictions}
    reply = service.send("POST", "/evaluate", json=body)
    assert reply["attempt"] == 1
    assert reply["raw_scores"]["files"]["split/b/predictions.json"] == "[1]"
    assert reply["raw_scores"]["files"]["é/predictions.json"] == "null"
    assert not Path(Path("used").read_text()).parent.exists()


def test_inline_names_cannot_leave_the_folder(service, temp):
    make_package(entry("a"), entry("../../known"))
    service.register()
    names = ["", ".", "..", "../../x", "../../known", str(temp / "x"), "a/b", "a\0"]
    for name in (*names, "\ud800", "x" * 256):
        body = {"eval_token": TOKEN, "predictions": {"a": 1, name: 1}}
        assert "instance's name" in service.send("POST", "/evaluate", 400, json=body)["error"]
    assert service.best()["total_attempts"] == 0
    assert not list(temp.iterdir())


@pytest.mark.slow
def test_the_body_has_a_limit_whether_or_not_it_is_declared(service):
    service.register()
    body = b'{"eval_token": "%s", "predictions": {"a": 1}}' % TOKEN.encode()
    full = body.ljust(16 * 2**20)
    assert "16 MiB" in service.send("POST", "/evaluate", 413, content=full + b" ")["error"]
    service.send("POST", "/evaluate", 413, content=iter([full, b" "]))
    assert service.send("POST", "/evaluate", content=full)["attempt"] == 1


def test_the_attempt_cap_counts_failures_and_those_under_way(trace_db, meanwhile):
    with in_background(trace_db, max_attempts=3) as service:
        service.register()
        service.submit(expect=400)
        assert service.submit("1/0", 500)["attempts_remaining"] == 2
        replies = [meanwhile(service.submit, "wait_for_gate()") for _ in range(2)]
        evaluators_waiting(2)
        assert service.submit(1, 429)["error_code"] == "attempt_limit"
        Path("gate").touch()
        assert sorted(reply.result()["attempt"] for reply in replies) == [2, 3]
        service.submit(1, 429)
        assert (service.best()["attempts_remaining"], len(log_rows())) == (0, 3)


@pytest.fixture
def temp(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return tmp_path / "temp"


@pytest.mark.slow
def test_a_stop_during_the_copy_ends_it_and_leaves_nothing(trace_db, temp, meanwhile, monkeypatch):
    output = write_output(1)
    for number in range(50):
        (output / str(number)).touch()
    copy_file, begun, still_there = outputs._Walk._copy_file, [], []

    def slowly(*args):
        begun.append(copy_file(*args))
        time.sleep(0.5)
        still_there.append(args[-1].exists())

    monkeypatch.setattr(outputs._Walk, "_copy_file", slowly)
    with scoring_server(trace_db=trace_db) as server:
        service = Client(server.url, server.control_token)
        service.register()
        reply = meanwhile(service.submit, expect=503)
        wait_until(lambda: begun)
    assert "no attempt was used" in reply.result()["error"]
    service.http.close()
    assert len(still_there) == len(begun) < 50
    assert all(still_there)
    assert not list(temp.iterdir())


def test_a_folder_that_the_evaluator_made_read_only_is_removed(service, temp):
    service.register()
    service.submit("(OUTPUT / 'a').chmod(0o555)")
    assert not list(temp.iterdir())


def test_files_that_are_saved_or_removed_during_the_copy_spoil_nothing(service, monkeypatch):
    service.register()
    output = write_output(LISTING)
    (output / "saved").write_text("old")
    (output / "removed").touch()
    copy_file = outputs._Walk._copy_file

    def just_after_a_change(*args):
        name = args[-1].name
        if name == "saved":
            Path("draft").write_text("new and longer")
            Path("draft").replace(output / name)
        elif name == "removed":
            (output / name).unlink()
        copy_file(*args)

    monkeypatch.setattr(outputs._Walk, "_copy_file", just_after_a_change)
    files = service.submit()["raw_scores"]["files"]
    assert files == {"a/predictions.json": json.dumps(LISTING), "saved": "new and longer"}
