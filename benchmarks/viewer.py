"""The viewer's pages and the exports' memory, with runs of 100,000 rollouts in the store.

    python -m benchmarks.viewer [--rounds 3] [--only pages,exports] [--trace-db FILE]

All is measured twice: with the figures that a run keeps when it ends, and without them, as for a
run in progress. Each round starts a new viewer, so that nothing is in memory for a first visit.
Times are medians, from the request to the last byte. It exits with 1 if a target is missed.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.measuring import OURS, ROOT, run

ROLLOUTS = 100_000
PAGE_SECONDS, SEARCH_SECONDS = 1, 3
MOST_GROWTH = 1.3
FORMATS = ("jsonl", "chat", "csv", "junit", "markdown", "html")
KEPT, ANEW = BOTH = ("with kept figures", "without")
# Each page's name, address, and something that it must say.
PAGES = (
    ("A run", "/runs/plain", "of 100,000"),
    ("A run with a judge and 20 groups", "/runs/judged", "Spearman"),
    ("A run of two arms, with their comparison", "/runs/two-arms", "McNemar"),
    ("Two arms, 4 repeats, 2 judges, 3 metrics, 20 groups", "/runs/heavy", "safety"),
    ("Rollouts, page 1,000", "/runs/judged/rollouts?page=1000", "49,951 to 50,000"),
    ("Rollouts sorted by a judge", "/runs/judged/rollouts?sort=-style&page=1000", "49,951"),
    ("Rollouts of a group", "/runs/judged/rollouts?group_by=topic&group=t7", "of 5,000"),
    ("A search that one fits", "/runs/judged/rollouts?q=77777:+", ">77777<"),
    ("A search for a number that 40% hold", "/runs/judged/rollouts?q=7", " of 4"),
    ("A search for a word that nearly all hold", "/runs/judged/rollouts?q=LANTERN", " of 9"),
    ("A search for a key of every reply", "/runs/judged/rollouts?q=content", "No rollout fits"),
    ("A rollout", "/runs/judged/rollouts/77777?at=77778", "Seed 77777"),
    ("A comparison of two runs", "/compare?run=plain&run=judged", "Difference by topic"),
    ("The list, of 410,000 rollouts", "/", "two-arms"),
)


def prepare(store, what):
    # In a process of its own, since a child's peak memory starts from its parent's.
    command = [sys.executable, "-m", "benchmarks.workloads.large_run", store, str(what)]
    subprocess.run(command, cwd=ROOT, check=True)


def forget_figures(store):
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("DELETE FROM run_kept_figures")


def visit(address, says):
    started = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        page = reply.read().decode()
    seconds = time.perf_counter() - started
    if says not in page:
        sys.exit(f"{address} does not say {says!r}.")
    return seconds


def time_pages(store, rounds, mode):
    times = defaultdict(list)
    command = [*OURS, "view", "--port", "0", "--no-browser", "--trace-db", store]
    for _ in range(rounds):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as viewer:
            try:
                origin = viewer.stdout.readline().decode().strip().rstrip("/")
                visit(f"{origin}/icon.svg", "<svg")  # It has started.
                for name, path, says in PAGES:
                    times[name].append((visit(origin + path, says), visit(origin + path, says)))
            finally:
                viewer.terminate()
    missed = []
    for name, path, _ in PAGES:
        first, again = map(statistics.median, zip(*times[name], strict=True))
        print(f"{name}: {first:.2f} s at first, {again:.2f} s again", flush=True)
        is_held = path != "/" or mode == KEPT
        if is_held and first > (SEARCH_SECONDS if "?q=" in path else PAGE_SECONDS):
            missed.append(name)
    return missed


def weigh_exports(store, folder):
    missed = []
    for form in FORMATS:
        flags = ["--format", form, "--trace-db", store, "--output", "export"]
        few, many = (run([*OURS, "export", name, *flags], folder) for name in ("small", "judged"))
        growth = many.megabytes / few.megabytes
        print(
            f"{form}, 100,000 rollouts against 10,000: {many.seconds:.1f} s and "
            f"{few.seconds:.1f} s, {many.megabytes:.0f} MB and {few.megabytes:.0f} MB "
            f"({growth:.2f} times)",
            flush=True,
        )
        if growth > MOST_GROWTH:
            missed.append(form)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="pages,exports")
    parser.add_argument("--trace-db", type=Path, help="Keep the store here, and use it again.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = (options.trace_db or Path(folder, "store.db")).absolute()
        if not store.exists():
            prepare(store, ROLLOUTS)
        prepare(store, "keep")
        missed = []
        for mode in BOTH:
            print(f"\n{mode.capitalize()}:")
            if mode == ANEW:
                forget_figures(store)
            over = time_pages(store, options.rounds, mode) if "pages" in options.only else []
            over += weigh_exports(store, Path(folder)) if "exports" in options.only else []
            missed += [f"{name} ({mode})" for name in over]
    if missed:
        sys.exit(f"Over the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
