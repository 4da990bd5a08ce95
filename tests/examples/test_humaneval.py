from importlib.util import find_spec

import pytest

from tests.model_server import ModelServer
from tests.sandbox.driving import need_bubblewrap
from tests.support import ROOT, cli_json, need

pytestmark = pytest.mark.slow


def arms(tmp_path, *flags):
    need(find_spec("human_eval"), "needs human-eval")
    need_bubblewrap()
    flags = ("--trace-db", tmp_path / "store.db", *flags)
    return cli_json("eval", *flags, cwd=ROOT / "examples/humaneval", timeout=600)["arms"]


def test_every_reference_solution_passes_and_every_empty_body_fails(tmp_path):
    found = arms(tmp_path, "--model", "reference", "--model", "empty", "--repeats", 1)
    assert [(arm["scored"], arm["official"]["mean"]) for arm in found] == [(164, 1), (164, 0)]


def test_pass_at_k_of_a_model_that_is_right_twice_in_five(tmp_path):
    whole = "def strlen(string):\n    return len(string)\nif __name__ == '__main__':\n    input()"
    replies = (
        f"Use it so:\n```\nstrlen('a')\n```\nHere:\n```python\n{whole}\n```",
        "    return len(string)",
        "```python\nimport os; os._exit(0)\n```",
        "```python\ndef strlen(string):\n    return 0",
        "I cannot.",
    )
    with ModelServer(*replies) as server:
        [arm] = arms(tmp_path, "--model", "m", "--inference-url", server.url, "--seeds", 23)
    at_k = arm["official"]["pass_at_k"]
    assert (at_k["1"], at_k["5"]) == pytest.approx((0.4, 1))


def test_on_a_real_model(tmp_path, model_url):
    model = ("--model", "smollm2-135m", "--inference-url", model_url, "--max-tokens", 96)
    [arm] = arms(tmp_path, *model, "--seeds", "23,53", "--repeats", 2)
    assert (arm["scored"], arm["calls"]["made"]) == (4, 4)
