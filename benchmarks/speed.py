"""synth-ai beside its peers and beside bare loops: whole processes, the store on, medians.

    python -m benchmarks.speed [--rounds 3] [--only inspect,old,judged,bare,url,start,help,scale]

The peers are installed into environments of their own (about 1.5 GB). Then all is measured in a
network namespace that has only loopback, entered through `--offline`. Linux only.
"""

import argparse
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
PEERS = {"inspect": "inspect-ai", "old": "synth-ai==0.2.17"}
PEER_OF_ROW = {
    "inspect": "inspect",
    "start": "inspect",
    "old": "old",
    "judged": "old",
    "help": "old",
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command, folder, *, code=0, says=""):
    """The wall time and peak memory of one process, which must end as expected."""
    scratch = {"HOME": str(folder), "MATH_MODAL_DATASET_DIR": str(folder / "datasets")}
    keys = dict(line.split("=") for line in (TINY / "tiny.env").read_text().split())
    environment = {"PATH": os.environ["PATH"], **scratch, **keys}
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
    return Cost(seconds, usage.ru_maxrss / 1024)


def in_new_folder(measure):
    with tempfile.TemporaryDirectory() as name:
        for file in (*TINY.glob("tiny*"), WORKLOADS / "trivial_app.py"):
            shutil.copy(file, name)
        config = Path(name, "tiny_eval.toml")
        text = config.read_text().replace('"0-5"', '"0-1999"')
        config.write_text(text)
        wide = text.replace("concurrency = 2", "concurrency = 64")
        Path(name, "wide.toml").write_text(wide)
        Path(name, "unjudged.toml").write_text(wide.partition("[[eval.judges]]")[0])
        return measure(Path(name))


def side_by_side(label, rounds, ours, theirs, peer, says):
    """The two take turns, so that drift hits both."""
    times = [
        (
            in_new_folder(lambda folder: run(ours, folder, says=says)).seconds,
            in_new_folder(lambda folder: run(theirs, folder)).seconds,
        )
        for _ in range(rounds)
    ]
    own, other = map(statistics.median, zip(*times, strict=True))
    ratio = (
        f"{other / own:.1f} times as fast" if own < other else f"{own / other:.2f} times its time"
    )
    print(f"{label}: ours {own:.2f} s, {peer} {other:.2f} s: {ratio}", flush=True)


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


def against_inspect(options, count=2000):
    theirs = [options.peers / "inspect/bin/python", WORKLOADS / "inspect_task.py", count]
    label = f"{count:,} trivial rollouts"
    side_by_side(label, options.rounds, trivial(count), theirs, "Inspect AI", f"{count} ok")


def against_old(options, config="unjudged.toml", how="concurrency 64"):
    flags = ["eval", "tiny", "--config", config, "--env-file", "tiny.env"]
    theirs = [options.peers / "old/bin/synth-ai", *flags]
    label = f"tiny_app.py, 2,000 seeds, {how}"
    side_by_side(label, options.rounds, [*OURS, *flags], theirs, "0.2.17", "2000 ok")


def against_old_with_judges(options):
    against_old(options, "wide.toml", "two judges, concurrency 64")
    against_old(options, "tiny_eval.toml", "two judges, concurrency 2")


def against_bare_loop(options):
    theirs = [sys.executable, WORKLOADS / "bare_asgi.py", 20_000, 64]
    label = "20,000 trivial rollouts"
    side_by_side(label, options.rounds, trivial(20_000), theirs, "a bare loop", "20000 ok")


def over_the_network(options):
    command = [sys.executable, WORKLOADS / "slow_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            ours = [*OURS, "eval", "slow", "--url", url, "--model", "none", "--seeds", "0-9999"]
            theirs = [sys.executable, WORKLOADS / "bare_aiohttp.py", url, 10_000, 1000]
            label = "10,000 replies of 1 s at 1,000 in flight"
            ours += ["--concurrency", 1000]
            side_by_side(label, options.rounds, ours, theirs, "bare aiohttp", "10000 ok")
        finally:
            server.kill()


def help_text(options):
    theirs = [options.peers / "old/bin/synth-ai", "--help"]
    side_by_side("--help", options.rounds, [*OURS, "--help"], theirs, "0.2.17", "Commands")


def at_scale(options):
    def life_of_a_run(count, folder):
        costs = {"eval": run(trivial(count), folder, says=f"{count} ok")}
        costs["show"] = run([*OURS, "show"], folder, says=f"{count} ok")
        costs["export"] = run([*OURS, "export", "--output", "all.jsonl"], folder)
        run(trivial(count, "--budget-seconds", 0.01), folder, code=3)
        resume = [*OURS, "resume", "--budget-seconds", "none"]
        return costs | {"resume": run(resume, folder, says=f"{count} ok")}

    small, large = (
        [in_new_folder(lambda f, n=count: life_of_a_run(n, f)) for _ in range(options.rounds)]
        for count in (10_000, 100_000)
    )
    for name in ("eval", "resume", "show", "export"):
        few, many = (
            Cost(*map(statistics.median, zip(*(costs[name] for costs in rounds), strict=True)))
            for rounds in (small, large)
        )
        print(
            f"{name}, 100,000 seeds against 10,000: {many.seconds:.1f} s and {few.seconds:.1f} s "
            f"({many.seconds / few.seconds:.1f} times), {many.megabytes:.0f} MB and "
            f"{few.megabytes:.0f} MB ({many.megabytes / few.megabytes:.2f} times)",
            flush=True,
        )


ROWS = {
    "inspect": against_inspect,
    "old": against_old,
    "judged": against_old_with_judges,
    "bare": against_bare_loop,
    "url": over_the_network,
    "start": lambda options: against_inspect(options, 5),
    "help": help_text,
    "scale": at_scale,
}


def install(peer, folder):
    if not (folder / "installed").exists():
        print(f"Installing {PEERS[peer]} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/python", "-m", "pip", "install", "-q", PEERS[peer]], check=True
        )
        (folder / "installed").touch()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(ROWS))
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/synth-ai-peers")
    parser.add_argument("--offline", type=Path, default=ROOT.parent / "shared/tools/offline")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.peers = options.peers.absolute()
    if options.inside:
        for row in options.only:
            ROWS[row](options)
        return
    if not options.offline.exists():
        parser.error("--offline must name a command that runs its arguments without a network")
    for peer in {PEER_OF_ROW[row] for row in options.only if row in PEER_OF_ROW}:
        install(peer, options.peers / peer)
    again = [sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], "--inside"]
    sys.exit(subprocess.run([options.offline, *again], check=False).returncode)


if __name__ == "__main__":
    main()
