"""What a whole process costs: its time and its peak memory. Linux only."""

import compileall
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "benchmarks" / "workloads"
TINY = ROOT / "tests" / "fixtures" / "task-app"
OURS = [sys.executable, "-m", "synth_ai"]
RELEASE = "c47a49a"  # 1.1.0
MISSED = []


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def run(command, folder, *, tree=None, code=0, says=""):
    """What one process costs, which must end as expected. `tree` holds the `synth_ai` to run."""
    scratch = {"HOME": str(folder), "MATH_MODAL_DATASET_DIR": str(folder / "datasets")}
    keys = dict(line.split("=") for line in (TINY / "tiny.env").read_text().split())
    environment = {"PATH": os.environ["PATH"], **scratch, **keys}
    if tree:
        environment["PYTHONPATH"] = str(tree)
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(max(output.tell() - 200_000, 0))
        text = output.read().decode(errors="replace")
    if process.returncode != code or says not in text:
        sys.exit(f"{command} ended with {process.returncode}:\n{text[-2000:]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def in_new_folder(measure, *args, **options):
    with tempfile.TemporaryDirectory() as name:
        for file in (*TINY.glob("tiny*"), *WORKLOADS.glob("*_app.py")):
            shutil.copy(file, name)
        config = Path(name, "tiny_eval.toml")
        text = config.read_text().replace('"0-5"', '"0-1999"')
        config.write_text(text)
        wide = text.replace("concurrency = 2", "concurrency = 64")
        Path(name, "wide.toml").write_text(wide)
        Path(name, "unjudged.toml").write_text(wide.partition("[[eval.judges]]")[0])
        return measure(*args, Path(name), **options)


def trivial(count, *more):
    return [
        *OURS,
        "eval",
        "trivial_app.py",
        "--seeds",
        f"0-{count - 1}",
        "--concurrency",
        64,
        *more,
    ]


def two_trees(commit, scratch):
    """This tree's package and the commit's, on one disk and both compiled."""
    now, then = scratch / "a", scratch / "b"
    shutil.copytree(ROOT / "synth_ai", now / "synth_ai")
    archive = subprocess.run(
        ["git", "archive", "--prefix=b/", commit, "synth_ai"], cwd=ROOT, stdout=subprocess.PIPE
    )
    if archive.returncode:
        sys.exit(f"--against: could not read synth_ai/ at {commit}")
    subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
    for tree in (now, then):
        compileall.compile_dir(tree, quiet=1, force=True)
        which = [sys.executable, "-c", "import synth_ai; print(synth_ai.__file__)"]
        run(which, scratch, tree=tree, says=str(tree))
    return now, then


def calling(app, url, count, concurrency):
    flags = ["--model", "instant", "--inference-url", url, "--concurrency", concurrency]
    return [*OURS, "eval", app, "--seeds", f"0-{count - 1}", *flags]


@contextlib.contextmanager
def serving(workload, *flags):
    """The URL of one of the workloads' servers, which has a process of its own."""
    command = [sys.executable, WORKLOADS / workload, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def held(figure, text, *, least=None, most=None):
    """`text`, with its target if it has one. A miss is noted in MISSED."""
    if least is None and most is None:
        return text
    is_met = figure >= least if most is None else figure <= most
    if not is_met:
        MISSED.append(text)
    return f"{text} (target {least or most:g}{'' if is_met else ', MISSED'})"
