"""Suites of small apps, against a scripted model whose truth is known."""

from pathlib import Path

from tests.model_server import refusal
from tests.support import cli_json

APP = """
from synth_ai import task_app

@task_app("{name}", tasks=[{{"n": n}} for n in range(30)])
async def app(task, policy):
    return (await policy.chat(f"{name} {{task['n']}}")).text == "right"
"""


class Model:
    """Right on the seeds under `skill[eval, model]`, by default 24 for `large` and else 15."""

    def __init__(self):
        self.skill, self.refuses = {}, set()

    def __call__(self, request):
        (name, seed), model = request.prompt.split(), request.body["model"]
        if name in self.refuses:
            return refusal(400)
        skill = self.skill.get((name, model), 24 if model == "large" else 15)
        return "right" if int(seed) < skill else "wrong"


def write(url, names=("a", "b"), more='model = ["small", "large"]'):
    for name in names:
        Path(name).mkdir(exist_ok=True)
        Path(name, f"{name}_app.py").write_text(APP.format(name=name))
        Path(name, "eval.toml").write_text(f'[eval]\napp_id = "{name}_app.py"\nseeds = "all"\n')
    evals = [f"{name}/eval.toml" for name in names]
    shared = f'inference_url = "{url}"\nconcurrency = 4\n{more}\n'
    Path("suite.toml").write_text(f'[suite]\nname = "nightly"\nevals = {evals}\n{shared}')


def night(*flags, expect=0):
    gated = ("--baseline", "last", "--fail-on-regression")
    return cli_json("suite", "suite.toml", *gated, *flags, expect=expect)


def cells(summary):
    return {
        (row["name"], cell["column"]): cell for row in summary["evals"] for cell in row["cells"]
    }


def failed(summary):
    gates = {key: cell["gates"] for key, cell in cells(summary).items()}
    return [key for key, own in gates.items() if not all(gate["passed"] for gate in own)]
