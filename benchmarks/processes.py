"""What a second child process buys a CPU-bound app, and what a child costs each rollout.

Run it with two idle cores.
"""

import sys
import tempfile

from benchmarks.ray_scaling import FEW, MANY, ROLLOUTS, WORK_SECONDS, run, steps_per_second

LEAST_SPEEDUP = 1.7


def speedup(folder, store):
    steps = int(steps_per_second() * WORK_SECONDS / ROLLOUTS)
    print(f"{WORK_SECONDS} s of CPU work in {ROLLOUTS} rollouts")
    one, two = (run(folder, store, ROLLOUTS, steps, "--processes", count)[0] for count in (1, 2))
    print(
        f"  --processes 1: {one:.1f} s; --processes 2: {two:.1f} s; {one / two:.2f} times as fast"
    )
    return one / two


def cost(folder, store, count):
    flags = ("--processes", count, "--concurrency", 64)
    few, many = (run(folder, store, rollouts, 0, *flags)[0] for rollouts in (FEW, MANY))
    each = 1000 * (many - few) / (MANY - FEW)
    print(f"  --processes {count}: {few:.1f} s for {FEW}, then {each:.2f} ms for each")


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store.db"
        ratio = speedup(folder, store)
        print("Empty rollouts")
        for count in (0, 1):
            cost(folder, store, count)
    if ratio < LEAST_SPEEDUP:
        sys.exit(f"Two processes were only {ratio:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
