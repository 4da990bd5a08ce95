"""synth-ai beside its peers and beside bare loops: whole processes, the store on, medians.

    python -m benchmarks.speed [--rounds 3] [--only ROW,ROW]

The rows are model, inspect, old, judged, bare, url, one-object, start, help, images, disk, scale
and million, which runs only when named. It exits with 1 if a target is missed.

The peers are installed into environments of their own (about 1.5 GB). Then all is measured in a
network namespace that has only loopback, entered through `--offline`. Linux only.

    python -m benchmarks.speed --against COMMIT

runs each row's own commands in this tree and in that commit instead, with no peer, and exits with 1
if any takes over 5% more wall time here.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.growth import at_a_million, at_scale, life_of_a_run, on_disk, with_images
from benchmarks.measuring import (
    MISSED,
    OURS,
    RELEASE,
    ROOT,
    WORKLOADS,
    calling,
    held,
    in_new_folder,
    median,
    run,
    serving,
    trivial,
    two_trees,
)

PEERS = {"inspect": "inspect-ai openai", "pydantic": "pydantic-evals", "old": "synth-ai==0.2.17"}
PEER_OF_ROW = {
    "model": "inspect",
    "bare": "pydantic",
    "inspect": "inspect",
    "start": "inspect",
    "old": "old",
    "judged": "old",
    "help": "old",
}
SLOWEST_ALLOWED = 1.05
# Against a commit, a short command is repeated for this long, since one run of it is mostly noise.
SECONDS_PER_ROUND = 6


class Peer(NamedTuple):
    name: str
    command: list
    times_as_fast: float | None = None  # Ours must be at least, or else take at most ...
    times_its_time: float | None = None
    tree: Path | None = None


class Race(NamedTuple):
    label: str
    ours: list
    says: str
    peers: list[Peer]


def python_of(options, peer, workload, *arguments):
    return [options.peers / peer / "bin/python", WORKLOADS / workload, *arguments]


def with_a_model(options):
    count = options.sized(2000)
    with serving("instant_model.py") as url:
        ours = calling("one_call_app.py", url, count, 64)
        peers = [
            Peer(
                "Inspect AI", python_of(options, "inspect", "inspect_one_call.py", url, count), 14
            ),
            Peer("the bare SDK", python_of(options, "inspect", "bare_openai.py", url, count, 64)),
            Peer(RELEASE, ours, times_its_time=1, tree=options.trees[1]),
        ]
        yield Race(f"{count:,} rollouts with one streamed call", ours, f"{count} ok", peers)


def against_inspect(options, count=2000, target=8):
    count = options.sized(count)
    peer = Peer("Inspect AI", python_of(options, "inspect", "inspect_task.py", count), target)
    yield Race(f"{count:,} trivial rollouts", trivial(count), f"{count} ok", [peer])


def against_old(options, config="unjudged.toml", how="concurrency 64", target=10):
    count = options.sized(2000)
    flags = ["eval", "tiny", "--config", config, "--env-file", "tiny.env"]
    if options.shrink > 1:
        flags += ["--limit", count]
    peer = Peer("0.2.17", [options.peers / "old/bin/synth-ai", *flags], target)
    yield Race(f"tiny_app.py, {count:,} seeds, {how}", [*OURS, *flags], f"{count} ok", [peer])


def against_old_with_judges(options):
    yield from against_old(options, "wide.toml", "two judges, concurrency 64", None)
    yield from against_old(options, "tiny_eval.toml", "two judges, concurrency 2", None)


def against_bare_loop(options):
    count = options.sized(20_000)
    bare = [sys.executable, WORKLOADS / "bare_asgi.py", count, 64]
    peers = [
        Peer("a bare loop", bare, times_its_time=1.4),
        Peer("pydantic-evals", python_of(options, "pydantic", "pydantic_task.py", count)),
        Peer(RELEASE, trivial(count), tree=options.trees[1]),
    ]
    yield Race(f"{count:,} trivial rollouts", trivial(count), f"{count} ok", peers)


def over_the_network(options, flags=(), how="", target=1.3):
    count = options.sized(10_000)
    with serving("slow_server.py", *flags) as url:
        ours = [*OURS, "eval", "slow", "--url", url, "--model", "none"]
        ours += ["--seeds", f"0-{count - 1}", "--concurrency", 1000]
        bare = [sys.executable, WORKLOADS / "bare_aiohttp.py", url, count, 1000]
        label = f"{count:,} replies of 1 s at 1,000 in flight{how}"
        yield Race(label, ours, f"{count} ok", [Peer("bare aiohttp", bare, times_its_time=target)])


def help_text(options):
    peer = Peer("0.2.17", [options.peers / "old/bin/synth-ai", "--help"])
    yield Race("--help", [*OURS, "--help"], "Commands", [peer])


RACES = {
    "model": with_a_model,
    "inspect": against_inspect,
    "old": against_old,
    "judged": against_old_with_judges,
    "bare": against_bare_loop,
    "url": over_the_network,
    "one-object": partial(
        over_the_network, flags=["--one-object"], how=", one object at /task_info", target=1.15
    ),
    "start": partial(against_inspect, count=5, target=2),
    "help": help_text,
}
SIZES = {"images": with_images, "disk": on_disk, "scale": at_scale, "million": at_a_million}
ROWS = [*RACES, *SIZES]


def side_by_side(race, options):
    """They take turns, so that drift hits all."""
    costs = [
        [
            in_new_folder(run, race.ours, says=race.says, tree=options.trees[0]),
            *(in_new_folder(run, peer.command, tree=peer.tree) for peer in race.peers),
        ]
        for _ in range(options.rounds)
    ]
    own, *others = (median(side).seconds for side in zip(*costs, strict=True))
    print(f"{race.label}: {own:.2f} s")
    for peer, other in zip(race.peers, others, strict=True):
        if peer.times_as_fast or own < other / 2:
            said = held(other / own, f"{other / own:.1f} times as fast", least=peer.times_as_fast)
        else:
            said = held(own / other, f"{own / other:.2f} times its time", most=peer.times_its_time)
        print(f"  {peer.name}, {other:.2f} s: {said}", flush=True)


def against_peers(options):
    for row in options.only:
        if row in SIZES:
            SIZES[row](options)
        else:
            for race in RACES[row](options):
                side_by_side(race, options)
    if MISSED:
        sys.exit(f"Missed: {'; '.join(MISSED)}")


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
        elif row in RACES:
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
    for measure in own_commands(options):
        here, there = in_turns(measure, options.trees, options)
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
            [folder / "bin/python", "-m", "pip", "install", "-q", *PEERS[peer].split()], check=True
        )
        (folder / "installed").touch()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", type=lambda text: text.split(","), default=ROWS[:-1])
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
    if options.shrink > 1 and not options.against:
        parser.error("--shrink needs --against")
    if options.against or options.inside:
        with tempfile.TemporaryDirectory() as scratch:
            options.trees = two_trees(options.against or RELEASE, Path(scratch))
            (against_commit if options.against else against_peers)(options)
        return
    if not options.offline.exists():
        parser.error("--offline must name a command that runs its arguments without a network")
    for peer in {PEER_OF_ROW[row] for row in options.only if row in PEER_OF_ROW}:
        install(peer, options.peers / peer)
    again = [sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], "--inside"]
    sys.exit(subprocess.run([options.offline, *again], check=False).returncode)


if __name__ == "__main__":
    main()
