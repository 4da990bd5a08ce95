"""The environment variables through which `serve` tells an app where to write traces."""

import functools
import os
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TypeVar

_Tracer = TypeVar("_Tracer")


def tracing_env_enabled(default: bool = False) -> bool:
    value = os.environ.get("TASKAPP_TRACING_ENABLED", "").strip().lower()
    if value in ("1", "true", "t", "yes", "y", "on"):
        return True
    return default and value not in ("0", "false", "f", "no", "n", "off")


def resolve_tracing_db_url() -> str:
    """The database that the environment names, else a new file that later calls also get."""
    if url := os.environ.get("TURSO_LOCAL_DB_URL"):
        return url
    if named := os.environ.get("SQLD_DB_PATH"):
        path = Path(named).expanduser().absolute()
        if path.is_dir():
            path = path / "dbs" / "default" / "data"
    elif named := os.environ.get("TASKAPP_TRACE_DB_PATH"):
        path = Path(named).expanduser().absolute()
    else:
        path = Path("traces", f"task_app_traces_{_now()}.db").absolute()
        os.environ["SQLD_DB_PATH"] = os.environ["TASKAPP_TRACE_DB_PATH"] = str(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return f"sqlite+aiosqlite:///{path}"


def build_tracer_factory(
    make_tracer: Callable[..., _Tracer], *, enabled: bool, db_url: str | None
) -> Callable[[], _Tracer] | None:
    if not enabled:
        return None
    return functools.partial(make_tracer, db_url=db_url) if db_url else make_tracer


def resolve_sft_output_dir() -> str | None:
    named = os.environ.get("TASKAPP_SFT_OUTPUT_DIR") or os.environ.get("SFT_OUTPUT_DIR")
    if not named:
        return None
    folder = Path(named).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def unique_sft_path(base_dir: str | Path, *, run_id: str) -> Path:
    # The id comes from a request, so it must not be able to name another folder.
    name = re.sub(r"[/\\\0]", "_", run_id)
    return Path(base_dir, f"{name}_{_now()}.jsonl")


def _now() -> str:
    return datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
