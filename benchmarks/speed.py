"""synth-ai beside its peers and beside bare loops: whole processes, the store on, medians.

    python -m benchmarks.speed [--rounds 3] [--only inspect,old,judged,bare,url,start,help,scale]

The peers are installed into environments of their own (about 1.5 GB). Then all is measured in a
network namespace that has only loopback, entered through `--offline`. Linux only.

    python -m benchmarks.speed --against COMMIT

runs each row's own commands in this tree and in that commit instead, with no peer, and exits with 1
if any takes over 5% more wall time here.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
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
SLOWEST_ALLOWED = 1.05
# Against a commit, a short command is repeated for this long, since one run of it is mostly noise.
SECONDS_PER_ROUND = 6


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class Race(NamedTuple):
    label: str
    ours: list
    says: str
    peer: str
    theirs: list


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
        for file in (*TINY.glob("tiny*"), WORKLOADS / "trivial_app.py"):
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


def against_inspect(options, count=2000):
    count = options.sized(count)
    theirs = [options.peers / "inspect/bin/python", WORKLOADS / "inspect_task.py", count]
    yield Race(f"{count:,} trivial rollouts", trivial(count), f"{count} ok", "Inspect AI", theirs)


def against_old(options, config="unjudged.toml", how="concurrency 64"):
    count = options.sized(2000)
    flags = ["eval", "tiny", "--config", config, "--env-file", "tiny.env"]
    if options.shrink > 1:
        flags += ["--limit", count]
    theirs = [options.peers / "old/bin/synth-ai", *flags]
    label = f"tiny_app.py, {count:,} seeds, {how}"
    yield Race(label, [*OURS, *flags], f"{count} ok", "0.2.17", theirs)


def against_old_with_judges(options):
    yield from against_old(options, "wide.toml", "two judges, concurrency 64")
    yield from against_old(options, "tiny_eval.toml", "two judges, concurrency 2")


def against_bare_loop(options):
    count = options.sized(20_000)
    theirs = [sys.executable, WORKLOADS / "bare_asgi.py", count, 64]
    yield Race(f"{count:,} trivial rollouts", trivial(count), f"{count} ok", "a bare loop", theirs)


def over_the_network(options):
    count = options.sized(10_000)
    command = [sys.executable, WORKLOADS / "slow_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            ours = [*OURS, "eval", "slow", "--url", url, "--model", "none"]
            ours += ["--seeds", f"0-{count - 1}", "--concurrency", 1000]
            theirs = [sys.executable, WORKLOADS / "bare_aiohttp.py", url, count, 1000]
            label = f"{count:,} replies of 1 s at 1,000 in flight"
            yield Race(label, ours, f"{count} ok", "bare aiohttp", theirs)
        finally:
            server.kill()


def help_text(options):
    theirs = [options.peers / "old/bin/synth-ai", "--help"]
    yield Race("--help", [*OURS, "--help"], "Commands", "0.2.17", theirs)


RACES = {
    "inspect": against_inspect,
    "old": against_old,
    "judged": against_old_with_judges,
    "bare": against_bare_loop,
    "url": over_the_network,
    "start": partial(against_inspect, count=5),
    "help": help_text,
}
ROWS = [*RACES, "scale"]


def side_by_side(race, rounds):
    """The two take turns, so that drift hits both."""
    costs = [
        (in_new_folder(run, race.ours, says=race.says), in_new_folder(run, race.theirs))
        for _ in range(rounds)
    ]
    own, other = (median(side).seconds for side in zip(*costs, strict=True))
    ratio = (
        f"{other / own:.1f} times as fast" if own < other else f"{own / other:.2f} times its time"
    )
    print(f"{race.label}: ours {own:.2f} s, {race.peer} {other:.2f} s: {ratio}", flush=True)


def life_of_a_run(count, folder, tree=None):
    step = partial(run, folder=folder, tree=tree)
    costs = {"eval": step(trivial(count), says=f"{count} ok")}
    costs["show"] = step([*OURS, "show"], says=f"{count} ok")
    costs["export"] = step([*OURS, "export", "--output", "all.jsonl"])
    step(trivial(count, "--budget-seconds", 0.01), code=3)
    resume = [*OURS, "resume", "--budget-seconds", "none"]
    return costs | {"resume": step(resume, says=f"{count} ok")}


def at_scale(options):
    small, large = (
        [in_new_folder(life_of_a_run, count) for _ in range(options.rounds)]
        for count in (10_000, 100_000)
    )
    for name in ("eval", "resume", "show", "export"):
        few, many = (median(costs[name] for costs in rounds) for rounds in (small, large))
        print(
            f"{name}, 100,000 seeds against 10,000: {many.seconds:.1f} s and {few.seconds:.1f} s "
            f"({many.seconds / few.seconds:.1f} times), {many.megabytes:.0f} MB and "
            f"{few.megabytes:.0f} MB ({many.megabytes / few.megabytes:.2f} times)",
            flush=True,
        )


def against_peers(options):
    for row in options.only:
        if row == "scale":
            at_scale(options)
        else:
            for race in RACES[row](options):
                side_by_side(race, options.rounds)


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


def own_commands(options):
    """For each row, a function from a folder and a tree to its commands' costs, by label."""

    def of_race(race, folder, tree):
        return {race.label: run(race.ours, folder, tree=tree, says=race.says)}

    def of_scale(count, folder, tree):
        costs = life_of_a_run(count, folder, tree)
        return {f"{name}, {count:,} seeds": cost for name, cost in costs.items()}

    for row in options.only:
        if row == "scale":
            yield partial(of_scale, options.sized(100_000))
        else:
            yield from (partial(of_race, race) for race in RACES[row](options))


def in_turns(measure, trees, options):
    """Each tree's results. Which of the two goes first alternates."""
    results, order = {tree: [] for tree in trees}, list(trees)
    until = time.monotonic() + options.rounds * SECONDS_PER_ROUND / options.shrink
    while len(results[order[0]]) < options.rounds or time.monotonic() < until:
        for tree in order:
            results[tree].append(in_new_folder(measure, tree=tree))
        order.reverse()
    return results.values()


def against_commit(options):
    slower = []
    with tempfile.TemporaryDirectory() as scratch:
        trees = two_trees(options.against, Path(scratch))
        for measure in own_commands(options):
            here, there = in_turns(measure, trees, options)
            for label in here[0]:
                now, then = (median(costs[label] for costs in side) for side in (here, there))
                print(
                    f"{label}: {now.seconds:.3f} s, {options.against} {then.seconds:.3f} s: "
                    f"wall {now.seconds / then.seconds:.3f}, "
                    f"CPU {now.cpu_seconds / then.cpu_seconds:.3f} (medians of {len(here)})",
                    flush=True,
                )
                if now.seconds > then.seconds * SLOWEST_ALLOWED:
                    slower.append(label)
    if slower:
        sys.exit(f"Over {SLOWEST_ALLOWED - 1:.0%} slower: {'; '.join(slower)}")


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
    parser.add_argument("--only", type=lambda text: text.split(","), default=ROWS)
    parser.add_argument("--against", metavar="COMMIT", help="an earlier commit, in place of peers")
    parser.add_argument(
        "--shrink", type=int, default=1, metavar="N", help="divide the sizes by N, to try --against"
    )
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/synth-ai-peers")
    parser.add_argument("--offline", type=Path, default=ROOT.parent / "shared/tools/offline")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.peers = options.peers.absolute()
    options.sized = lambda count: max(count // options.shrink, 1)
    if not set(options.only) <= set(ROWS):
        parser.error(f"--only takes some of {','.join(ROWS)}")
    if min(options.rounds, options.shrink) < 1:
        parser.error("--rounds and --shrink must be at least 1")
    if options.against:
        against_commit(options)
        return
    if options.shrink > 1:
        parser.error("--shrink needs --against")
    if options.inside:
        against_peers(options)
        return
    if not options.offline.exists():
        parser.error("--offline must name a command that runs its arguments without a network")
    for peer in {PEER_OF_ROW[row] for row in options.only if row in PEER_OF_ROW}:
        install(peer, options.peers / peer)
    again = [sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], "--inside"]
    sys.exit(subprocess.run([options.offline, *again], check=False).returncode)


if __name__ == "__main__":
    main()
