"""A driver and an agent for a running service, and packages made to order."""

import contextlib
import json
import textwrap
from pathlib import Path

import httpx

from synth_ai import scoring_server
from tests.support import FIXTURES, free_port, started, strict_json, wait_for_port, wait_until

ROOT = FIXTURES / "scoring"
TASK = "secret-paper"
TOKEN = "agent-token-1"
CONTROL = "X-NatureBench-Control-Token"

# The submission says what to do: a number is the score, and a string is code to run first.
OBEDIENT = """
import json, os, sys, time
from pathlib import Path

OUTPUT = Path(os.environ["OUTPUT_DIR"])

def wait_for_gate():
    Path(f"evaluating-{os.getpid()}").touch()
    while not Path("gate").exists():
        time.sleep(0.01)

def run_evaluation():
    order = json.loads((OUTPUT / "a" / "predictions.json").read_text())
    scope = {**globals(), "result": {"a": {"score": 1 if isinstance(order, str) else order}}}
    if isinstance(order, str):
        exec(order, scope)
    return scope["result"]
"""


def entry(name="a", sota=1, **metric):
    usual = {"name": "score", "is_primary": True, "metric_direction": "higher_is_better"}
    return {"dataset_name": name, "metrics": [{**usual, "sota_score": sota, **metric}]}


def make_package(*entries, evaluator=OBEDIENT, name=TASK):
    folder = Path("tasks", name).absolute()
    (folder / "evaluation").mkdir(parents=True, exist_ok=True)
    metadata = {"performance_entries": list(entries) or [entry()]}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    (folder / "evaluation" / "evaluator.py").write_text(textwrap.dedent(evaluator))
    return folder


def write_output(value, out_dir="out"):
    folder = Path(out_dir, "workspace", "output").absolute()
    (folder / "a").mkdir(parents=True, exist_ok=True)
    (folder / "a" / "predictions.json").write_text(json.dumps(value))
    return folder


def log_rows(out_dir="out", name="submissions.jsonl"):
    return [strict_json(line) for line in Path(out_dir, name).read_text().splitlines()]


def evaluators_waiting(count=1):
    def pids():
        found = [int(path.name.split("-")[1]) for path in Path().glob("evaluating-*")]
        return found if len(found) >= count else None

    return wait_until(pids, "the evaluators to start")


class Client:
    def __init__(self, url, control_token):
        self.url = url
        self.control = {CONTROL: control_token}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.Client(base_url=url, timeout=300, limits=limits, verify=False)

    def send(self, method, path, expect=200, **request):
        if "json" in request:
            request["content"] = json.dumps(request.pop("json"))
        reply = self.http.request(method, path, **request)
        assert reply.status_code == expect, reply.text
        assert reply.headers["content-type"] == "application/json; charset=utf-8"
        return strict_json(reply.text)

    def operate(self, route, expect=200, **fields):
        body = {"task_name": TASK, **fields}
        return self.send("POST", f"/{route}", expect, json=body, headers=self.control)

    def register(self, expect=200, **fields):
        if "data_dir" not in fields:
            package = Path("tasks", TASK).absolute()
            fields["data_dir"] = str(package if package.exists() else make_package())
        usual = {"out_dir": str(Path("out").absolute()), "eval_token": TOKEN}
        return self.operate("register", expect, **{**usual, **fields})

    def submit(self, order=None, expect=200, token=TOKEN):
        """Inline, or with no order from the agent's folder."""
        inline = {} if order is None else {"predictions": {"a": order}}
        return self.send("POST", "/evaluate", expect, json={"eval_token": token, **inline})

    def best(self, expect=200, token=TOKEN):
        return self.send("GET", "/best_score", expect, params={"eval_token": token})

    def time(self, expect=200, token=TOKEN):
        return self.send("GET", "/time_remaining", expect, params={"eval_token": token})


@contextlib.contextmanager
def in_background(trace_db, **settings):
    with scoring_server(trace_db=trace_db, **settings) as server:
        client = Client(server.url, server.control_token)
        with client.http:
            yield client


@contextlib.contextmanager
def in_a_process(trace_db, *flags, env=None):
    """The real command, writing to `service.log`. It gets a kill -9 on leaving."""
    port = free_port()
    flags = ("--port", port, "--trace-db", trace_db, "--control-token-file", "token", *flags)
    with (
        Path("service.log").open("a") as output,
        started("scoring", "serve", *flags, env=env, output=output) as process,
    ):
        wait_for_port(port)
        client = Client(f"http://127.0.0.1:{port}", Path("token").read_text())
        client.process = process
        with client.http:
            yield client
