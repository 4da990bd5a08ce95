from pathlib import Path

from tests.sandbox.driving import need_bubblewrap
from tests.support import cli_json

APP = """
from synth_ai import task_app

@task_app("boxed", tasks=[0])
async def boxed(task, policy, episode):
    done = await episode.exec(["sh", "-c", f"ulimit -d; cat {__file__}"])
    return done.stdout == "65536\\n" and done.returncode == 1
"""


def test_the_runs_sandbox_holds_in_a_worker(ray_folder):
    need_bubblewrap()
    Path("app.py").write_text(APP)
    flags = ("--ray", "local", "--workers", 1, "--set", "sandbox.memory_mb=64")
    assert cli_json("eval", "app.py", *flags)["arms"][0]["official"]["mean"] == 1
