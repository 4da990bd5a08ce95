"""Runs agent.py on the pendulum task. Afterwards, try `synth-ai scoring results`."""

import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx

from synth_ai import scoring_server

HERE = Path(__file__).resolve().parent
PACKAGE = HERE / "tasks" / "pendulum"
RUN = {"task_name": "pendulum", "batch_name": "example"}


def main() -> None:
    out_dir = Path("results", "example", "pendulum").absolute()
    workspace = out_dir / "workspace"
    shutil.copytree(PACKAGE / "problem", workspace / "problem", dirs_exist_ok=True)
    token = secrets.token_urlsafe()

    with (
        scoring_server(max_attempts=10) as server,
        httpx.Client(base_url=server.url, headers=server.headers, trust_env=False) as operator,
    ):

        def post(route: str, **fields: Any) -> None:
            operator.post(route, json={**RUN, **fields}).raise_for_status()

        folders = {"data_dir": str(PACKAGE), "out_dir": str(out_dir)}
        post("/register", **folders, eval_token=token, timeout=600, force=True)
        post("/start_timer")
        # A real driver starts a container here, with only the workspace mounted.
        subprocess.run(
            [sys.executable, HERE / "agent.py"],
            cwd=workspace,
            env={**os.environ, "EVAL_SERVICE_URL": server.url, "EVAL_TOKEN": token},
            check=True,
        )
        post("/pause_timer")
        best = operator.get("/best_score", params=RUN).raise_for_status().json()
    print(f"best: attempt {best['best_attempt']}, {best['best_aggregate_improvement']:+.3f}")


if __name__ == "__main__":
    main()
