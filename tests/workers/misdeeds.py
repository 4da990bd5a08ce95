"""An app and a judge that each do one thing on one seed, if the environment tells them to."""

from pathlib import Path

SEGFAULT = "ctypes.string_at(0)"
EXIT = "os._exit(0)"
REGEX = 're.match(r"(a+)+$", "a" * 40 + "b")'
SPIN = "while True: pass"

APP = """
import ctypes, os, re; from os import _exit
from synth_ai import task_app

@task_app("moody", tasks=range(6))
def moody(seed, policy):
    if policy.model:
        policy.chat_sync(f"seed {seed}")
    if seed == 1:
        exec(os.environ.get("IN_APP", ""))
    return {"score": 1, "info": os.getpid()}
"""
JUDGE = """
import ctypes, os, re

def judge(payload):
    if payload["seed"] == 4:
        exec(os.environ.get("IN_JUDGE", ""))
    return 1
"""
CONFIG = """
[eval]
app_id = "app.py"
seeds = "all"
timeout = 2
judge.j = { path = "judges.py", judge_timeout = 2 }
"""


def write_project():
    for name, text in (("app.py", APP), ("judges.py", JUDGE), ("eval.toml", CONFIG)):
        Path(name).write_text(text)
