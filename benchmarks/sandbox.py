"""What the sandbox adds to a command. The two sides take turns, so that drift hits both.

Run it on an idle machine: each of a sandbox's processes would else wait its turn for a core.
"""

import os
import subprocess
import sys
import time
from statistics import median, quantiles

from synth_ai.task.episode import Episode

ROUNDS, MOST_ADDED_MS = 200, 30
COMMAND = ["python3", "-c", "pass"]


def plain():
    program = os.path.join(os.path.dirname(sys.executable), COMMAND[0])
    return subprocess.run([program, *COMMAND[1:]], capture_output=True)


def in_a_new_workspace():
    """With the making of the folder and its removal."""
    episode = Episode(0)
    try:
        return episode.exec_sync(COMMAND)
    finally:
        episode._start_over()


def main():
    episode = Episode(0)
    sides = {
        "plain": plain,
        "sandboxed": lambda: episode.exec_sync(COMMAND),
        "sandboxed, in a new workspace": in_a_new_workspace,
    }
    times = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, run in sides.items():
            began = time.perf_counter()
            assert run().returncode == 0
            times[name].append(1000 * (time.perf_counter() - began))
    added = {name: median(each) - median(times["plain"]) for name, each in times.items()}
    print(f"{' '.join(COMMAND)}, {ROUNDS} times")
    for name, each in times.items():
        spread = f"fastest {min(each):.1f}, p95 {quantiles(each, n=20)[-1]:.1f}"
        print(f"  {name}: median {median(each):.1f} ms ({added[name]:+.1f}); {spread}")
    if (most := max(added.values())) > MOST_ADDED_MS:
        sys.exit(f"The sandbox adds {most:.1f} ms, and the target is {MOST_ADDED_MS}.")


if __name__ == "__main__":
    main()
