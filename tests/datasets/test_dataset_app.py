"""The built-in app `dataset`, through `evaluate`, `eval` and `serve`."""

from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from synth_ai.datasets.settings import load_dataset_app
from tests.app_server import AppServer
from tests.bench.driving import ROWS, adds, number_in, write_rows
from tests.model_server import ModelServer, refusal, says
from tests.support import cli_json, free_port, run_cli, started, wait_for_port

GEMMA = "<bos><|turn>user\n6 + 6<turn|>\n<|turn>model\n"


def run(server, table, rows=ROWS[:1], **settings):
    dataset = {"path": write_rows(rows), **table}
    return evaluate(dataset=dataset, model="m", inference_url=server.url, seeds="all", **settings)


def sampling_of(request):
    fixed = ("model", "messages", "prompt", "stream", "stream_options")
    return {name: value for name, value in request.body.items() if name not in fixed}


@pytest.mark.parametrize(
    ("task", "grader", "temperature", "top_p", "max_tokens"),
    [
        ("aime", ("integer", 0), 0.6, 0.95, 40960),
        ("teleqna", ("integer", 0), 0.7, 0.8, 1024),
        ("telemath", ("number", 0.01), 0.6, 0.95, 40960),
        ("telemath_nothink", ("number", 0.01), 0.7, 0.8, 16384),
        ("telemath_gemma4", ("number", 0.01), 0.6, 0.95, 40960),
    ],
)
def test_presets(task, grader, temperature, top_p, max_tokens):
    path = write_rows([{"prompt": GEMMA, "answer": 12}])
    _, table = load_dataset_app({"path": path, "task": task}, None)
    names = ("grader", "rel_tol", "temperature", "top_p", "max_tokens", "top_k", "min_p")
    assert [table[name] for name in names] == [*grader, temperature, top_p, max_tokens, 20, 0]
    assert table["pre_rendered"] == (task == "telemath_gemma4")


def test_the_run_beats_the_table_and_the_table_its_preset():
    Path("mine.toml").write_text(
        "temperature = 1\ntop_p = 0.5\ntop_k = 3\nmin_p = 0.1\nmax_output_tokens = 9\n"
        "extra_body.chat_template_kwargs.enable_thinking = false\n"
    )
    with ModelServer() as server:
        run(server, {"task": "mine.toml", "top_p": 0.25, "omit": "top-k, min_p"}, temperature=0)
        run(server, {})
    assert sampling_of(server.requests[0]) == {
        "temperature": 0,
        "top_p": 0.25,
        "max_tokens": 9,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    assert sampling_of(server.requests[1]) == {}


def test_a_pre_rendered_prompt_goes_as_it_is_and_its_open_thinking_must_end():
    rows = [{"prompt": GEMMA, "answer": 12}, {"prompt": f"{GEMMA}<think>\n", "answer": 12}]
    with ModelServer("12") as server:
        (arm,) = run(server, {"task": "telemath_gemma4"}, rows).arms
    first = server.requests[0]
    assert (first.path, first.prompt) == ("/v1/completions", GEMMA)
    assert first.body["skip_special_tokens"] is False
    assert (arm.official.mean, arm.metrics["unanswered"].mean) == (0.5, 0.5)


@pytest.mark.parametrize(
    "marker", ["<|im_start|>", "<|turn>", "<｜User｜>", "<bos>", "<s>", "<start_of_turn>", "[INST]"]
)
def test_template_markers(marker):
    path = write_rows([{"prompt": f"{marker}Hi", "answer": 1}, {"prompt": "a <| b", "answer": 1}])
    with pytest.raises(SynthError, match=r"line 2: the prompt holds no chat template.*\]\. This"):
        load_dataset_app({"path": path, "pre_rendered": True}, None)


@pytest.mark.parametrize(
    ("reply", "figures"),
    [
        (says("<think>perhaps 12", finish="length"), (0, 1, 1)),
        (says(reasoning="perhaps 12", finish="length"), (0, 1, 1)),
        (says("It is just 12"), (1, 1, 0)),  # `stop`, but at the cap.
        (says("It is 12"), (1, 0, 0)),
    ],
)
def test_unfinished_thinking_is_no_answer_and_truncated(reply, figures):
    with ModelServer(reply) as server:
        (arm,) = run(server, {"max_tokens": 4}, [{"prompt": "?", "answer": "6*2\n#### 12"}]).arms
    shares = (arm.metrics[name].mean for name in ("truncated", "unanswered"))
    assert (arm.official.mean, *shares) == figures


@pytest.mark.parametrize(
    ("golds", "grader"),
    [(["1,200", "-0.5", "7.2e-05"], "number"), (["A", "c"], "choice"), (["yes", "no", 3], "text")],
)
def test_with_no_grader_the_answers_choose_one(golds, grader):
    path = write_rows([{"prompt": f"Q{gold}", "answer": gold} for gold in golds])
    assert load_dataset_app({"path": path}, None)[1]["grader"] == grader


@pytest.mark.parametrize(
    ("table", "rows", "message"),
    [
        ({}, [*ROWS, {**ROWS[0], "id": "x", "answer": "n/a"}], "line 7: .* fails against itself"),
        ({}, ROWS + ROWS[:1], "line 7: the id 'q0' is also on line 1"),
        ({"task": "amie"}, ROWS, "Did you mean `aime`"),
        ({"task": "gone.toml"}, ROWS, "Cannot read"),
        ({"omit": "topk"}, ROWS, "Did you mean `top_k`"),
        ({"temperature": "hot"}, ROWS, "`temperature`"),
        ({"path": ""}, ROWS, "Pass --dataset"),
    ],
)
def test_a_fault_is_named_before_any_request(table, rows, message):
    with ModelServer() as server, pytest.raises(SynthError, match=message):
        run(server, table, rows)
    assert not server.requests


def test_a_refused_parameter_comes_with_the_way_out():
    with ModelServer(refusal(422, "Unexpected fields: {'min_p', 'top_k'}")) as server:
        (arm,) = run(server, {"task": "aime"}).arms
    assert "--omit top_k,min_p" in arm.failures[0].message


def test_resume_notices_an_edit_to_any_field():
    with ModelServer(refusal(400)) as server:
        run_id = run(server, {}).run_id
        write_rows([{**ROWS[0], "cluster": "other"}])
        with pytest.raises(SynthError, match="the dataset changed"):
            evaluate(resume=run_id)


@pytest.mark.slow
def test_a_local_run_and_a_served_one_pair_by_qid(monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", "a-key-for-this-test")
    lines = [f"{row['id']};{row['prompt']};{row['answer']};{row['cluster']}" for row in ROWS]
    Path("data").mkdir()
    Path("data/sums.csv").write_text("\r\n".join(["ID;Text;Gold;Level", *lines[::-1]]))
    Path("data/sums.toml").write_text(
        '[eval.dataset]\npath = "sums.csv"\ntext_field = "text"\nanswer_field = "gold"\n'
    )
    port = free_port()
    with (
        ModelServer(lambda r: "0" if number_in(r) == 1 and "top_k" in r.body else adds) as server,
        started("serve", "--dataset", write_rows(), "--task", "aime", "--port", port),
    ):
        common = ("--model", "m", "--inference-url", server.url, "--seeds", "all")
        local = cli_json("eval", "--config", "data/sums.toml", "--group-by", "Level", *common)
        wait_for_port(port)
        served = cli_json(
            "eval", "--url", f"http://127.0.0.1:{port}", "--baseline", local["run_id"], *common
        )
        easy = cli_json("eval", "--dataset", "sums.jsonl", "--metadata", "cluster=easy", *common)
    assert {name: group["n"] for name, group in local["arms"][0]["groups"].items()} == {
        "easy": 3,
        "hard": 3,
    }
    (comparison,) = served["comparisons"]
    assert (comparison["pairs"], comparison["flips"]["worse_seeds"]) == (6, [1])
    assert easy["arms"][0]["scored"] == 3


def test_the_flags_fit_no_other_app():
    assert "built-in app" in run_cli("eval", "mine.py", "--grader", "exact", expect=2).stderr


def test_a_table_that_a_served_app_cannot_see_is_warned_of(caplog):
    with ModelServer(adds) as model:
        run(model, {"grader": "exact"})
    assert "has no effect" not in caplog.text
    with AppServer() as app:
        evaluate(dataset={"grader": "exact"}, url=app.origin, model="m", seeds=0)
    assert "[eval.dataset] has no effect" in caplog.text
