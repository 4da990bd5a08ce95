"""Keys, URLs and waits."""

import random
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synth_ai.errors import ConfigError
from synth_ai.inference.backoff import backoff_seconds, is_retryable_status, parse_retry_after
from synth_ai.inference.errors import ModelError
from synth_ai.inference.servers import endpoint, grant, key_for, origin, resolve_url


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("HTTPS://API.OpenAI.com:443", "openai"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("http://served.test:8000/other", "served"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com:8443/v1", None),
        ("https://api.openai.com.other.test/v1", None),
        ("https://api.openai.com@other.test/v1", None),
        ("https://other.test\\@api.openai.com/v1", None),
        ("https://other.test/api.openai.com", None),
        ("http://served.test:8001/v1", None),
        ("", None),
    ],
)
def test_a_key_belongs_to_one_origin(url, key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("GROQ_API_KEY", "groq\n")
    monkeypatch.setenv("INFERENCE_URL", "http://served.test:8000/v1")
    monkeypatch.setenv("INFERENCE_API_KEY", "served")
    assert key_for(url) == key


def test_a_grant_ties_a_variable_to_the_operators_url(monkeypatch):
    assert grant("http://a.test/v1", None) == {}
    monkeypatch.setenv("INFERENCE_API_KEY", "general")
    monkeypatch.setenv("MINE", "mine")
    assert grant("http://a.test/v1", None) == {"http://a.test": "general"}
    assert grant(None, None) == {}

    granted = grant("http://a.test/v1", "MINE")
    assert key_for("http://a.test:80/x", granted) == "mine"
    assert key_for("http://b.test/v1", granted) is None
    assert key_for("http://a.test/v1") is None


def test_a_grant_that_cannot_be_made_says_why(monkeypatch):
    with pytest.raises(ConfigError, match="MINE, which is not set"):
        grant("http://a.test", "MINE")
    with pytest.raises(ConfigError, match="not the key itself") as raised:
        grant("http://a.test", "sk-4f9a1c7e2b8d6053")
    assert "4f9a" not in str(raised.value)
    monkeypatch.setenv("MINE", "mine")
    with pytest.raises(ConfigError, match="needs an inference_url"):
        grant(None, "MINE")


@given(st.text())
def test_any_text_has_an_origin_or_none(text):
    assert origin(f"http://{text}") == "" or origin(f"http://{text}").startswith("http://")


@pytest.mark.parametrize(
    ("given_path", "base"),
    [
        ("", "/v1"),
        ("/v1/", "/v1"),
        ("/v1/chat", "/v1"),
        ("/v1/completions", "/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/proxy", "/proxy/v1"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/deployments/x/chat/completions", "/deployments/x"),
    ],
)
def test_endpoints(given_path, base):
    url = f"http://h:1{given_path}?version=2"
    assert endpoint(url) == f"http://h:1{base}/chat/completions?version=2"
    assert endpoint(url, chat=False) == f"http://h:1{base}/completions?version=2"


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://h", "http://", "http://h:port"])
def test_a_bad_url_says_how_to_write_one(url):
    with pytest.raises(ModelError, match="Write it like"):
        endpoint(url)


def test_the_fallback_order_of_urls(monkeypatch):
    with pytest.raises(ModelError, match="--inference-url"):
        resolve_url(None)
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert resolve_url("") == "https://api.openai.com/v1"
    monkeypatch.setenv("INFERENCE_URL", "http://served.test")
    assert resolve_url(None) == "http://served.test"
    assert resolve_url("http://given.test") == "http://given.test"


def test_retryable_statuses():
    assert [status for status in range(200, 504) if is_retryable_status(status)] == [
        *(408, 429),
        *range(500, 504),
    ]


def test_retry_after_in_both_forms():
    assert parse_retry_after("2") == 2
    assert 900 < parse_retry_after(formatdate(time.time() + 1000, usegmt=True)) <= 1000
    assert parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT") == 0
    assert {parse_retry_after(header) for header in (None, "", "soon", "nan", "inf")} == {None}


@given(st.integers(1, 10**6), st.none() | st.floats(0, 1e9))
def test_a_wait_is_bounded_and_honours_the_server(failures, retry_after):
    asked = min(retry_after or 0, 600)
    assert max(0.25, asked) <= backoff_seconds(failures, retry_after) <= max(15, asked) + 15


def test_waits_are_jittered_without_touching_the_apps_generator():
    state = random.getstate()
    waits = {backoff_seconds(1) for _ in range(20)}
    assert len(waits) == 20
    assert max(waits) <= 0.5 <= backoff_seconds(2)
    assert random.getstate() == state
