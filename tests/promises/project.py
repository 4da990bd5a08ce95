"""A user's folder, whose configs between them set every TOML key."""

import contextlib
import tomllib
from pathlib import Path

from tests.support import free_port, run_cli, started, strict_json, wait_for_port

APP = """\
from synth_ai import task_app

@task_app("app", tasks=[{"n": n, "parity": n % 2} for n in range(12)])
async def app(task, policy, episode):
    if task["n"] == episode.config.get("fails"):
        raise ValueError("no luck")
    episode.step("Hello", "Hi", 1)
    return {"score": policy.model == "good" or task["n"] % 4 == 0, "metrics": {"n": task["n"]}}
"""
FILES = {
    "app.py": APP,
    "judges.py": "def judge(payload):\n    return payload['seed'] % 2\n\nodd = judge\n",
    "sums.csv": "q,a,kind\n<bos>1+1,2,easy\n",
    "quiz.csv": "Prime?,4,7,2\n",
    "keys.env": "MODEL_KEY=not-a-real-key\nENVIRONMENT_API_KEY=nor-is-this-one\n",
}
_OF_AN_ARM = """
inference_url = "{url}/v1"
api_key_env = "MODEL_KEY"
env_name = "world"
policy_name = "agent"
env_config = { level = 1 }
policy = { style = "terse" }
policy_config = { depth = 2 }
temperature = 0.5
top_p = 0.9
top_k = 5
min_p = 0.1
max_tokens = 7
reasoning_effort = "low"
system_hint = "Be brief."
tool_choice = "auto"
max_turns = 3
max_llm_calls = 4
roles.user = { model = "sim", inference_url = "{url}/v1", api_key_env = "MODEL_KEY" }
"""
_OF_A_RUN = f"""
app_id = "app.py"
name = "everything"
env_file = ["keys.env"]
trace_db = "traces/v3/synth_ai.db"
seeds = "0-9"
split = "test"
metadata = {{ parity = "0" }}
metadata_sql = "SELECT seed FROM tasks"
limit = 2
sample = 3
sample_seed = 1
repeats = 2
ops = ["agent", "env"]
return_trace = false
trace_format = "full"
concurrency = 3
timeout = 9
retries = 1
outage_seconds = 5
replay = "arms"
replay_only = true
record_calls = true
gateway = "127.0.0.1:0"
max_per_minute = 600
max_error_rate = 0.5
budget_tokens = 1000
budget_usd = 2
budget_seconds = 30
score = "odd"
corrected = true
score_range = [0, 1]
lower_is_better = true
cluster_by = "n"
group_by = "parity"
fail_under = 0.1
fail_on_regression = true
margin = 0.2
prices.a = {{ input = 1, output = 2, cached_input = 0.5 }}
processes = 2
sandbox = {{ kind = "none", memory_mb = 512, network = true, read = ["/usr"] }}
ray = {{ address = "off", cpus = 2, gpus = 1, exclude = ["*.bin"] }}
judges = [{{ name = "odd", path = "judges.py", callable = "odd", judge_timeout = 5 }}]
{_OF_AN_ARM}
[eval.arms.a]
model = "a"
{_OF_AN_ARM}
[eval.arms.b]
model = "b"
"""
_DATASET = """
app_id = "dataset"
model = "m"
inference_url = "{url}/v1"
[eval.dataset]
path = "sums.csv"
name = "sums"
grader = "number"
rel_tol = 0.1
text_field = "q"
answer_field = "a"
cluster_field = "kind"
pre_rendered = true
temperature = 0.5
top_p = 0.9
top_k = 5
min_p = 0.1
max_tokens = 7
extra_body = { mirostat = 1 }
seed = 3
omit = ["top_k"]
"""
_PUBLISHED = """
app_id = "dataset"
model = "m"
inference_url = "{url}/v1"
[eval.dataset]
path = "quiz.csv"
columns = ["q", "x", "y", "answer"]
choices_field = ["x", "y"]
answer_form = "index1"
template = "Q: {{ q }}"
system = "Be brief."
scorer_version = 101
"""
_JUDGES = """
app_id = "app.py"
model = "m"
env_file = ["keys.env"]
env = { env_name = "world" }
task_app_url = "{url}"
baseline = "arms:bad"
stop_when_decided = true
ray = { address = "off" }
workers = 2
judge.a = { name = "first", path = "judges.py", callable = "odd", judge_timeout = 5 }
judge.b = { module = "judges", function = "odd", api_key_env = "MODEL_KEY" }
grid.top_k = [1]
judge.c = { builtin = "exact", expected = "n" }
"""
# `{url}` stands for the address of the served app. A dry run calls no model.
CONFIGS = {
    "run": _OF_A_RUN,
    "dataset": _DATASET,
    "published": _PUBLISHED,
    "judges": _JUDGES,
    "url": 'env_file = ["keys.env"]\nmodel = "m"\nurl = "{url}"\narms.a.url = "{url}"',
    "command": 'model = "m"\ncommand = ["true"]\narms.a.command = ["false"]',
}
SUITE = """
[suite]
name = "all"
evals = ["one.toml"]
trace_db = "suites.db"
budget_seconds = 600
budget_tokens = 1000
budget_usd = 1
model = "good"
seeds = "0-1"
"""
_OF_A_MODEL_JUDGE = """
prompt = "Is it kind?"
expected = "n"
model = "judge"
inference_url = "{url}"
temperature = 0.5
max_tokens = 70
retries = 0
stream = false
extra_body = { mirostat = 1 }
"""
MODEL_JUDGES = f"""
[eval]
app_id = "app.py"
model = ["bad", "good"]
seeds = "0"
[eval.judge.fair]
builtin = "llm"
scale = [1, 5]
may_abstain = true
{_OF_A_MODEL_JUDGE}
[eval.judge.liked]
builtin = "pairwise"
{_OF_A_MODEL_JUDGE}
"""
FILTER = """
[filter]
db = "traces/v3/synth_ai.db"
output = "kept.jsonl"
splits = ["train"]
task_ids = []
models = ["good"]
min_official_score = 1
max_official_score = 1
min_judge_scores = { odd = 1 }
max_judge_scores = { odd = 1 }
min_created_at = "2020-01-01"
max_created_at = "2999-01-01"
limit = 3
offset = 1
shuffle = true
shuffle_seed = 1
"""
# It fills every part of a summary.
ARMS = (
    *("app.py", "--name", "arms", "--model", "bad", "--model", "good", "--seeds", "all"),
    *("--repeats", 2, "--group-by", "parity", "--fail-under", 0.1, "--retries", 0),
    *("--set", "env_config.fails=3", "--max-error-rate", 0.5, "--set", "judge.odd.path=judges.py"),
)


def write_files():
    for name, text in FILES.items():
        Path(name).write_text(text)


@contextlib.contextmanager
def served():
    port = free_port()
    with started("serve", "app.py", "--port", port, "--env-file", "keys.env"):
        wait_for_port(port)
        yield f"http://127.0.0.1:{port}"


def dry_run(config, url):
    """The table as written, and the settings that the command made of it without complaint."""
    text = "[eval]\n" + CONFIGS[config].replace("{url}", url)
    Path("config.toml").write_text(text)
    result = run_cli("eval", "--config", "config.toml", "--dry-run", "--json")
    assert "ignored" not in result.stderr, result.stderr
    return tomllib.loads(text)["eval"], strict_json(result.stdout)["settings"]
