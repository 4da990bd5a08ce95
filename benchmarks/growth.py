"""The rows of `benchmarks.speed` on size: how memory, the store and time grow with the work."""

from functools import partial

from benchmarks.measuring import (
    OURS,
    RELEASE,
    calling,
    held,
    in_new_folder,
    median,
    run,
    serving,
    trivial,
)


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


def at_a_million(options):
    """Once, between two runs of a tenth the size."""
    before, large, after = (
        in_new_folder(run, trivial(count), says=f"{count} ok")
        for count in (100_000, 1_000_000, 100_000)
    )
    small = median([before, after])
    each, memory = large.seconds / 10 / small.seconds, large.megabytes / small.megabytes
    print(
        f"A million rollouts against 100,000: {large.seconds:.0f} s and {small.seconds:.1f} s, "
        f"{large.megabytes:.0f} MB and {small.megabytes:.0f} MB: "
        f"{held(each, f'{each:.2f} times the time for each', most=1.2)}, "
        f"{held(memory, f'{memory:.2f} times the memory', most=1.5)}",
        flush=True,
    )


def with_its_store(command, count, folder, tree):
    """The cost of a run, and the bytes that it stored."""
    cost = run(command, folder, tree=tree, says=f"{count} ok")
    return cost, sum(file.stat().st_size for file in folder.glob("traces/v3/*"))


def with_images(options):
    with serving("instant_model.py") as url:
        for count, megabytes in ((40, 5), (80, 5), (2, 40)):
            command = calling("image_app.py", url, count, 1)
            command += ["--set", f"env_config.megabytes={megabytes}"]
            cost, stored = in_new_folder(with_its_store, command, count, tree=options.trees[0])
            size, most = stored / (count * megabytes * 10**6), 400 if megabytes == 5 else None
            print(
                f"{count} rollouts with an image of {megabytes} MB each: "
                f"{held(cost.megabytes, f'{cost.megabytes:.0f} MB of memory', most=most)}, "
                f"{held(size, f'a store of {size:.2f} times the images', most=1.3)}",
                flush=True,
            )


def on_disk(options, count=2000):
    with serving("instant_model.py") as url:
        command = calling("one_call_app.py", url, count, 64)
        now, then = (
            in_new_folder(with_its_store, command, count, tree=tree)[1] / count
            for tree in options.trees
        )
    print(
        f"A rollout with one short call: {now:,.0f} bytes on disk, {RELEASE} {then:,.0f}: "
        f"{held(now / then, f'{now / then:.2f} times as many', most=1)}",
        flush=True,
    )
