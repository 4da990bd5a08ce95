"""No key, nor a part of one, reaches what is stored or shown, or a server that it is not for."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai import SynthError, evaluate, task_app
from synth_ai.redaction import MASK, Redactor
from tests.app_server import AppServer, scored
from tests.model_server import ModelServer, Reply, refusal
from tests.support import run_cli

IN_CONFIG, IN_URL, IN_ENV = "cfgKqZ7wXv93LmPtR5aB", "urlT4nHy82JcWdE6sQzF", "envG9bVx31MkYuN7rDpA"


def assert_no_key_in(text):
    for key in (IN_CONFIG, IN_URL, IN_ENV):
        assert not [key[n : n + 8] for n in range(len(key) - 7) if key[n : n + 8] in text]


@pytest.mark.slow
def test_keys_that_a_server_echoes_are_nowhere_and_resume_finds_them_again(tmp_path):
    def echo(seed, tries):
        request = server.requests[-1]
        heard = json.dumps([request.path, request.headers, request.body])
        if seed == 1 and tries == 1:
            return refusal(401, f"{heard} starts {IN_ENV[:15]}")
        if seed == 2 and tries == 1:
            return refusal(400, f"{heard} has {IN_CONFIG[5:14]}")
        return scored(1, completion=heard)

    Path("judges.py").write_text(
        "import os\ndef judge(payload, api_key):\n"
        "    print(api_key, os.environ['ENVIRONMENT_API_KEY'])\n"
        "    if payload['seed']: raise ValueError(api_key)\n"
        "    return {'score': 1, 'reason': api_key}\n"
    )
    Path("keys.env").write_text(f"ENVIRONMENT_API_KEY={IN_ENV}")
    with AppServer(echo, metadata=lambda seed: {"note": IN_CONFIG}) as server:
        Path("eval.toml").write_text(
            f'url = "{server.origin}?api_key={IN_URL}"\nmodel = "m"\nenv_file = "keys.env"\n'
            f'policy_config.api_key = "{IN_CONFIG}"\n'
            f'judge = {{path = "judges.py", api_key = "{IN_CONFIG}"}}'
        )
        results = [run_cli("eval", "--dry-run"), run_cli("eval", "--verbose", expect=3)]
        results += [run_cli("show", "--seed", 2, "--json"), run_cli("resume"), run_cli("export")]
        last = server.requests[-1]
        assert (IN_URL in last.path, last.headers["x-api-key"]) == (True, IN_ENV)
        assert last.body["policy"]["config"]["api_key"] == IN_CONFIG
        Path("eval.toml").unlink()
        assert "held a key" in run_cli("resume", expect=1).stderr
    assert MASK in results[-1].stdout
    assert_no_key_in("".join(result.stdout + result.stderr for result in results))
    for file in (tmp_path / "traces/v3").iterdir():
        assert_no_key_in(file.read_bytes().decode("latin-1"))


def test_the_apps_key_does_not_follow_a_redirect_to_another_origin(monkeypatch):
    monkeypatch.setenv("ENVIRONMENT_API_KEY", IN_ENV)
    with AppServer() as other:
        moved = Reply([], 307, {"Location": f"{other.origin}/rollout"})
        with AppServer(lambda *_: moved) as server:
            evaluate(url=server.origin, model="m", seeds=0)
    assert server.requests[-1].headers["x-api-key"] == IN_ENV
    assert_no_key_in(str(other.requests[0].headers))


@task_app("asks", tasks=[0])
async def asks(task, policy):
    assert_no_key_in(str(policy.config))
    return bool(await policy.chat("Hi"))


@pytest.mark.parametrize("run_key", [{"api_key_env": "MINE"}, {}])
def test_each_model_server_gets_its_own_key_and_no_other(monkeypatch, run_key):
    monkeypatch.setenv("MINE" if run_key else "INFERENCE_API_KEY", IN_ENV)
    monkeypatch.setenv("THEIRS", IN_URL)
    monkeypatch.setenv("OPENAI_API_KEY", IN_CONFIG)
    with ModelServer() as own, ModelServer() as named, ModelServer() as keyless:
        arms = {
            "own": {},
            "named": {"inference_url": named.url, "api_key_env": "THEIRS"},
            "keyless": {"inference_url": keyless.url},
        }
        evaluate(asks, model="m", inference_url=own.url, arms=arms, **run_key)
    sent = [server.requests[0].headers.get("authorization") for server in (own, named, keyless)]
    assert sent == [f"Bearer {IN_ENV}", f"Bearer {IN_URL}", None]


def test_a_missing_key_variable_is_named_before_the_run():
    with pytest.raises(SynthError, match="NOT_SET"):
        evaluate(asks, model="m", inference_url="http://127.0.0.1:9/v1", api_key_env="NOT_SET")


def test_a_short_key_or_a_common_run_of_digits_mangles_no_reply():
    redactor = Redactor(["test", "test-key-0123456789abcdef"])
    assert redactor.text("a test of 12345678") == "a test of 12345678"


@pytest.mark.slow
@given(st.text(), st.text(), st.integers(0, 12), st.integers(8, 20))
def test_no_long_piece_of_a_key_survives(before, after, start, length):
    piece = IN_ENV[start : start + length]
    assert_no_key_in(Redactor([IN_ENV]).message(before + piece + after))
    if len(piece) >= 15 or start == 0:
        assert_no_key_in(Redactor([IN_ENV]).text(before + piece + after))
