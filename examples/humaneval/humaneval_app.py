"""HumanEval (Chen et al. 2021, MIT licence): write a function, which is then tested in the sandbox.

Needs `pip install human-eval`, for its data, and bubblewrap.
"""

import re
import secrets

from human_eval.data import read_problems

from synth_ai import task_app

ASK = "Complete this function. Reply with the whole function in a Python code block.\n\n```python\n"
BASELINES = {
    "reference": lambda task: task["canonical_solution"],
    "empty": lambda task: "    pass\n",
}
# The solution is a module, so that what it has under `if __name__ == "__main__"` does not run.
CHECK = """\
mark = input()
from solution import *
{test}
check({entry_point})
print(mark)
"""


def code_in(reply, entry_point):
    """The block that defines the function, else the first block, else all of the reply."""
    blocks = re.findall(r"```[^\n`]*\n(.*?)(?:```|\Z)", reply, re.DOTALL) or [reply]
    return next((block for block in blocks if f"def {entry_point}" in block), blocks[0])


@task_app("humaneval", tasks=list(read_problems().values()))
async def humaneval(task, policy, episode):
    """Write a Python function that passes hidden tests."""
    if policy.model in BASELINES:
        code = BASELINES[policy.model](task)
    else:
        reply = await policy.chat(f"{ASK}{task['prompt']}```")
        code = code_in(reply.text, task["entry_point"])
    # The prompt brings imports and helpers. A body continues it, and a whole function replaces it.
    files = {"solution.py": f"{task['prompt']}\n{code}", "check.py": CHECK.format(**task)}
    # Exit code 0 is not enough: a solution can call `exit()` before any test has run.
    mark = secrets.token_hex(8)
    done = await episode.exec(["python3", "check.py"], files=files, stdin=mark, timeout=10)
    return {"score": mark in done.stdout, "metrics": {"timed_out": done.timed_out}}
