"""What happens before Ray is started: settings, the files to send, and the extras."""

import os
import re
import sqlite3
import subprocess
import sys
import threading
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from synth_ai import SynthError, evaluate
from synth_ai.config.layers import resolve_settings
from synth_ai.job import load_job
from synth_ai.workers.ray import bundle
from tests.support import free_port, need, run_cli

APP = "from synth_ai import task_app\n@task_app('a', tasks=range(2))\ndef a(task, policy): return 1"
KEY = "sk-live-4f9a1c77e2b0d35a"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def bundled(**given):
    config = Path("eval.toml") if Path("eval.toml").exists() else None
    settings = resolve_settings(config, {"app_id": "app.py", "ray": "head:6379", **given})
    bundle.write_bundle(load_job(settings, config), archive := Path(".bundle.zip"))
    with zipfile.ZipFile(archive) as opened:
        prefix = f"{bundle.ROOT}{Path.cwd()}/"
        return {name.removeprefix(prefix) for name in opened.namelist()} - {"", bundle.PROGRAMS}


def test_code_and_data_are_sent_and_nothing_else():
    sent = ["app.py", "pkg/env/rules.py", "data/rows.csv", "traces/notes.txt"]
    write(dict.fromkeys(sent, APP))
    write({"eval.toml": 'env_file = "named.txt"', "named.txt": f"MY_API_KEY={KEY}"})
    unsent = [".env", "prod.env", "deep/.env.local", "id.pem", ".git/config", "out/big.bin"]
    write(dict.fromkeys([*unsent, "tools/pyvenv.cfg", "tools/lib/x.py", "data/old.ckpt"], "A=1"))
    write({"notes.md": f"my key is {KEY}"})
    os.symlink(".env", "innocent.txt")
    os.symlink("..", "data/circle")
    evaluate("app.py", trace_db="some/old.results")
    with closing(sqlite3.connect("data/world.db")) as world:
        world.execute("CREATE TABLE rooms (name)")
    chosen = bundled(ray={"address": "head:6379", "exclude": ["./out/", "*.ckpt"]})
    assert chosen == {*sent, "data/world.db"}


def test_an_app_that_holds_a_key_is_not_sent():
    write({"app.py": f"{APP}\nKEY = '{KEY}'", ".env": f"MY_API_KEY={KEY}"})
    with pytest.raises(SynthError, match=r"app\.py holds a key"):
        bundled()


def test_a_name_that_cannot_be_packed_is_shown():
    write({"app.py": APP, "caf\udce9.txt": ""})
    with pytest.raises(SynthError, match=r"Cannot pack .*caf.* `exclude`"):
        bundled()


def test_a_folder_that_is_too_large_is_refused_unread():
    write({"app.py": APP, "weights/model.bin": ""})
    os.truncate("weights/model.bin", 2**36)
    with pytest.raises(SynthError, match=r"most of it in weights\. .* `exclude`"):
        bundled()


@pytest.mark.parametrize(
    ("ray", "message"),
    [
        ("http://head:8265", "not the dashboard's"),
        ("head", "HOST:PORT"),
        ("head:99999", "HOST:PORT"),
        ({"address": "local", "cpus": 1.5}, "ray.cpus.*whole number"),
        ({"address": "local", "gpus": -1}, "ray.gpus"),
        ({"address": "local", "gpu": 1}, "ray.gpu"),
    ],
)
def test_bad_settings(ray, message):
    with pytest.raises(SynthError, match=message):
        resolve_settings(None, {"ray": ray})


def test_an_unreachable_cluster():
    need(find_spec("ray"), "needs the `ray` extra")
    write({"app.py": APP})
    log = run_cli("eval", "app.py", "--ray", f"127.0.0.1:{free_port()}", expect=1).stderr
    assert re.search(r"Cannot reach a Ray cluster at 127.* `ray start --head`.* `--ray off`", log)


def test_a_port_that_is_not_rays():
    need(find_spec("ray"), "needs the `ray` extra")
    write({"app.py": APP})
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(SynthError, match="something else answers there"):
            evaluate("app.py", ray=f"127.0.0.1:{server.server_port}")


def run_main(prelude, *arguments):
    script = f"import sys\n{prelude}\nfrom synth_ai.cli import main\nmain()"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "extra"),
    [(["--ray", "local"], "ray"), (["--trace-db", "postgresql://u:p@127.0.0.1:1/d"], "postgres")],
)
def test_a_missing_extra_is_named(flags, extra):
    write({"app.py": APP})
    result = run_main("sys.modules.update(ray=None, asyncpg=None)", "eval", "app.py", *flags)
    assert result.returncode == 1
    assert f'pip install ".[{extra}]"' in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_no_module_and_no_plain_run_imports_ray_or_asyncpg():
    write({"app.py": APP, "eval.toml": "[eval.ray]\ncpus = 2"})
    prelude = """
import importlib, pkgutil

class Watch:
    def find_spec(self, name, *_):
        if name in ("ray", "asyncpg"):
            print("IMPORTED", name, file=sys.stderr)

sys.meta_path.insert(0, Watch())
import synth_ai
for module in pkgutil.walk_packages(synth_ai.__path__, "synth_ai."):
    if not module.name.endswith(("__main__", ".evaluator_host")):
        importlib.import_module(module.name)
"""
    result = run_main(prelude, "eval", "app.py")
    assert result.returncode == 0 and "IMPORTED" not in result.stderr, result.stderr
    assert "IMPORTED" in run_main(prelude, "runs", "--trace-db", "postgres://127.0.0.1:1/d").stderr
