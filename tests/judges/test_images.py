"""A model judge sees a conversation's images, and a person is told of them."""

import base64
from pathlib import Path

import pytest

from synth_ai import evaluate, task_app
from tests.model_server import ModelServer, refusal, says
from tests.support import run_cli

URL = "data:image/png;base64," + base64.b64encode(bytes(30_000)).decode()
VERDICT = says('{"reason": "fine", "score": 1, "winner": "A"}')


@task_app("sees", tasks=[0])
async def sees(task, policy):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": URL}}]
    await policy.chat([{"role": "user", "content": parts}])
    return 1


def judged(judge, builtin="llm", model="a"):
    def answer(request):
        name = request.body["model"]
        return judge(request) if name == "judge" else says(f"A cat, says {name}")

    judges = [{"name": "good", "builtin": builtin, "model": "judge", "prompt": "Is it right?"}]
    with ModelServer(answer) as server:
        run = evaluate(sees, model=model, inference_url=server.url, judges=judges)
    return run, [each.body for each in server.requests if each.body["model"] == "judge"]


@pytest.mark.parametrize(("builtin", "model"), [("llm", "a"), ("pairwise", ["a", "b"])])
def test_an_image_is_attached_once_and_is_no_part_of_the_text(builtin, model):
    _, asked = judged(lambda _: VERDICT, builtin, model)
    name, image, text = asked[0]["messages"][1]["content"]
    assert (name["text"], image["image_url"]) == ("[image 1]", {"url": URL})
    assert "[image 1]" in text["text"] and "base64" not in text["text"]


def test_a_model_that_takes_no_images_grades_without_and_says_so(caplog):
    def only_text(request):
        is_text = isinstance(request.body["messages"][1]["content"], str)
        return VERDICT if is_text else refusal(400, "image_url is only supported by certain models")

    run, asked = judged(only_text)
    [row] = run.rollouts()
    assert (row["judge_scores"], len(asked), "response_format" in asked[1]) == (
        {"good": 1},
        2,
        True,
    )
    for said in (row["judge_reasons"]["good"], caplog.text):
        assert "refused the images, and graded without them" in said


def test_a_transcript_and_a_sheet_for_labels_mark_its_place():
    judged(lambda _: VERDICT)
    run_cli("labels", "sample", "--count", 1, "--output", "sample.csv")
    for text in (run_cli("show", "--seed", 0).stdout, Path("sample.csv").read_text()):
        assert "[image/png, 30 KB]" in text
