"""What a second Ray worker buys, and what the single driver pays for each rollout.

Run it with two idle cores, in a network namespace that has only loopback. With
SYNTH_TEST_POSTGRES_URL set, the driver's cost is measured on PostgreSQL too.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import busy_app
from tests.databases import new_database, sql
from tests.ray.namespace import WHY, has_only_loopback, quiet_environment
from tests.support import COMMAND

WORK_SECONDS, ROLLOUTS, LEAST_SPEEDUP = 60, 240, 1.6
FEW, MANY = 100, 10_000


def steps_per_second():
    def rate():
        began = time.process_time()
        busy_app.burn(2_000_000)
        return 2_000_000 / (time.process_time() - began)

    return max(rate() for _ in range(5))


def cpu_seconds(process_id):
    """Of this process alone, without its children. None once it is gone."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return None


def children(process_id):
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{process_id}/task").glob("*/children")
        return [int(child) for each in lists for child in each.read_text().split()]
    return []


def run(folder, store, rollouts, steps, *flags):
    """The command's seconds, the run's own, and the CPU seconds of the driver and its gateway."""
    command = [*COMMAND, "eval", busy_app.__file__, "--json", "--trace-db", store]
    command += ["--seeds", f"0-{rollouts - 1}", *map(str, flags)]
    env = {**os.environ, **quiet_environment(folder), "BUSY_STEPS": str(steps)}
    cpu, began = {}, time.perf_counter()
    with (
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=log) as driver,
    ):
        while driver.poll() is None:
            for each in (driver.pid, *children(driver.pid)):
                cpu[each] = cpu_seconds(each) or cpu.get(each, 0)
            time.sleep(0.05)
        whole = time.perf_counter() - began
        output.seek(0), log.seek(0)
        assert driver.returncode == 0, log.read().decode()[-2000:]
        summary = json.load(output)
    assert summary["arms"][0]["scored"] == rollouts
    [(own,)] = sql(store, f"SELECT elapsed_s FROM runs WHERE id = '{summary['run_id']}'")
    return whole, own, cpu.pop(driver.pid), max(cpu.values(), default=0)


def speedup(folder, store):
    steps = int(steps_per_second() * WORK_SECONDS / ROLLOUTS)
    print(f"{WORK_SECONDS} s of CPU work in {ROLLOUTS} rollouts")
    times = []
    for workers in (1, 2):
        whole, own, *_ = run(folder, store, ROLLOUTS, steps, "--ray", "local", "--workers", workers)
        times.append((whole, own))
        print(f"  --workers {workers}: {whole:.1f} s for the command, {own:.1f} s for its rollouts")
    whole, own = (one / two for one, two in zip(*times, strict=True))
    print(
        f"  speed-up: {whole:.2f} for the command (target {LEAST_SPEEDUP}), {own:.2f} without start"
    )
    return whole


def driver_cost(folder, name, store):
    flags = ("--ray", "local", "--workers", 1, "--concurrency", 64)
    few, many = (run(folder, store, count, 0, *flags) for count in (FEW, MANY))
    driver, gateway = (1000 * (many[i] - few[i]) / (MANY - FEW) for i in (2, 3))
    print(
        f"  {name}: {driver:.2f} ms in the driver, {gateway:.2f} ms in its gateway; "
        f"{MANY / many[1]:,.0f} rollouts a second with everything on this machine"
    )


def main():
    if not has_only_loopback():
        sys.exit(f"This {WHY}")
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp") as folder:
        file = f"{folder}/store.db"
        ratio = speedup(folder, file)
        print(f"CPU time for each of {MANY:,} empty rollouts")
        driver_cost(folder, "SQLite", file)
        if server := os.environ.get("SYNTH_TEST_POSTGRES_URL"):
            with new_database(server) as url:
                driver_cost(folder, "PostgreSQL", url)
    if ratio < LEAST_SPEEDUP:
        sys.exit(f"Two workers were only {ratio:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
