"""Hiding keys changes no ordinary word, and still hides what is secret."""

import json
import random
import string
import sys
from pathlib import Path

import pytest

from synth_ai.config.secrets import without_candidates
from synth_ai.redaction import MASK, Redactor
from tests.app_server import AppServer, scored
from tests.databases import change, sql
from tests.support import cli_json, run_cli

WORDS = {
    "OPENAI_API_KEY": "sk-no-key-required",
    "LABEL_KEY": "positive_class",
    "POSTGRES_PASSWORD": "postgres",
}
SENTENCE = "required: a positive_class, positive in postgres"
RANDOM = "Zq81xTb4Lw92mNc7Yh30pRsV"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *WORDS.items(),
        *(("A_API_KEY", value) for value in ("EMPTY", "not-needed", "lm-studio", "anything")),
        *(("A_API_KEY", value) for value in ("your-api-key-here", f"sk-{'x' * 24}", "********")),
        *(("EOS_TOKEN", value) for value in ("<|endoftext|>", "<|reserved_special_token_0|>")),
        *(("SORT_KEY", value) for value in ("groundTruthLabel", "top1_accuracy", "catégorie")),
        *(("S3_KEY", value) for value in ("data/gsm8k/2024/test.jsonl", "Qwen2.5-7B-Instruct")),
        *(("DB_PASSWORD", value) for value in ("password", "12345678", "responsibilities")),
        ("COLUMNS_KEY", "question,final_answer"),
    ],
)
def test_a_value_that_is_no_key_changes_nothing(name, value):
    redactor = Redactor(variables={name: value})
    said = f"{SENTENCE}. It is {value}, {value[:8]} or {value[-8:]}; see postgresql://db/postgres"
    assert redactor.text(said) == redactor.message(said) == redactor.setting(said) == said
    assert redactor.tree({value: [said], "label": value}) == {value: [said], "label": value}


@pytest.mark.parametrize(
    "place",
    [
        "postgres://postgres:{}@postgres:5432/postgres",
        "PGPASSWORD={} psql -U postgres",
        "host=postgres password={}",
        'got {{"user": "postgres", "password": "{}"}}',
        "--user postgres --password {}",
        "Authorization: Bearer {}",
    ],
)
def test_a_weak_password_is_hidden_where_it_stands_as_one(place):
    redactor = Redactor(variables=WORDS)
    for mask in (redactor.text, redactor.message, redactor.setting):
        assert mask(place.format("postgres")) == place.format(MASK)
    login = {"user": "postgres", "password": "postgres"}
    assert redactor.tree(login) == {"user": "postgres", "password": MASK}


@pytest.mark.parametrize("prefix", ["sk-proj-", "sk-ant-api03-", "github_pat_", "production-"])
def test_a_prefix_stays_until_some_of_the_key_follows(prefix):
    redactor = Redactor(variables={"ANY_TOKEN": prefix + RANDOM})
    for mask in (redactor.text, redactor.message):
        said = f"Keys start with {prefix}, as {prefix}Abc does"
        assert mask(said) == said
        assert mask(f"{prefix}{RANDOM[:4]}...{RANDOM[-8:]}") == f"{MASK}...{MASK}"


@pytest.mark.parametrize(
    "phrase",
    [
        "standard horse battery elephant",
        "standard-elephant",
        "standard, big elephant",
        "elephant42",
    ],
)
@pytest.mark.parametrize("name", ["DB_PASSWORD", "SIGNING_KEY"])
def test_a_passphrase_is_hidden_and_its_words_are_not(name, phrase):
    redactor = Redactor(variables={name: phrase})
    for mask in (redactor.text, redactor.message):
        assert mask(f"<{phrase}> A standard elephant.") == f"<{MASK}> A standard elephant."
        assert len(phrase) < 17 or mask(f"{phrase[:-1]}...") == f"{MASK}..."


@pytest.mark.parametrize(
    "alphabet",
    ["0123456789abcdef", string.ascii_lowercase + "0123456789", string.ascii_letters + "0123-_"],
)
def test_random_keys_are_hidden_under_any_name(alphabet):
    chance = random.Random(0)
    for _ in range(300):
        key = "".join(chance.choices(alphabet, k=chance.randrange(20, 65)))
        redactor = Redactor(variables={"ANY_KEY": key})
        assert [redactor.text(part) for part in (key, key[:16], key[-16:])] == [MASK] * 3


def write_config(server):
    Path("judges.py").write_text(
        f"def judge(payload, label): return float({SENTENCE!r} in str(payload))"
    )
    Path("eval.toml").write_text(
        f'url = "{server.origin}"\nmodel = "m"\nseeds = "0-1"\n'
        'policy_config = {label = "positive_class", db = "postgres://postgres:postgres@db"}\n'
        'judge = {path = "judges.py", label = "positive_class"}'
    )


def stored_settings():
    [store] = Path("traces/v3").glob("*.db")
    return store, json.loads(sql(store, "SELECT settings FROM runs")[0][0])


@pytest.mark.slow
def test_a_judge_the_store_and_the_terminal_get_the_words_as_they_were_said():
    with AppServer(lambda *_: scored(1, completion=SENTENCE)) as server:
        write_config(server)
        [judge] = cli_json("eval", env=WORDS)["arms"][0]["judges"].values()
        Path("eval.toml").unlink()
        cli_json("resume", "--seeds", "0-2", env=WORDS)
        sent = server.requests[-1].body["policy"]["config"]
    assert judge["mean"] == 1
    assert SENTENCE in run_cli("export", env=WORDS).stdout
    assert sent["db"] == "postgres://postgres:postgres@db"
    assert stored_settings()[1]["policy_config"] == {
        "label": "positive_class",
        "db": f"postgres://postgres:{MASK}@db",
    }


@pytest.mark.slow
def test_a_run_in_which_the_release_masked_words_resumes():
    with AppServer() as server:
        write_config(server)
        cli_json("eval", env=WORDS)
        store, settings = stored_settings()
        settings["policy_config"] = {"label": MASK, "db": f"{MASK}://{MASK}:{MASK}@db"}
        change(store, f"UPDATE runs SET settings = '{json.dumps(settings)}'")
        changed = run_cli("resume", "--set", "policy_config.label=other", env=WORDS, expect=1)
        assert "the setting `policy_config` changed" in changed.stderr
        assert cli_json("resume", "--seeds", "0-2", env=WORDS)["arms"][0]["scored"] == 3
        assert server.requests[-1].body["policy"]["config"]["label"] == "positive_class"
    assert stored_settings()[1]["policy_config"]["label"] == "positive_class"


def test_a_judges_options_are_fingerprinted_as_the_release_did():
    options = {"label": "positive_class", "rubric": "Uses postgres"}
    masked = without_candidates(options, Redactor(variables=WORDS))
    assert json.dumps(masked) == json.dumps({"label": MASK, "rubric": f"Uses {MASK}"})


@pytest.mark.slow
def test_a_weak_password_in_a_command_is_not_stored_and_is_found_again():
    Path("app.py").write_text(
        "import json, sys\nprint(json.dumps({'score': float(sys.argv[-1] == 'postgres')}))"
    )
    command = [sys.executable, "app.py", "--user", "postgres", "--password", "postgres"]
    cli_json("eval", "--seeds", "0", "--set", f"command={json.dumps(command)}", env=WORDS)
    assert stored_settings()[1]["command"][2:] == ["--user", "postgres", "--password", MASK]
    assert cli_json("resume", "--seeds", "0-1", env=WORDS)["arms"][0]["official"]["mean"] == 1
