"""Lanterns: light a row of lanterns with levers whose wiring you have to find out.

Each lever flips a hidden set of lanterns. There are too few pulls to get by on luck, so a player
has to experiment, remember and plan. Every seed makes a different puzzle, and each can be solved.
"""

import random
import re
from itertools import combinations

from synth_ai import task_app

# Difficulty: levers, lanterns, pulls allowed.
LEVELS = {"easy": (3, 4, 6), "medium": (5, 6, 8), "hard": (7, 8, 10)}

RULES = """\
You face a row of {lanterns} lanterns, shown as * when lit and . when dark, and {levers} levers \
numbered 1 to {levers}. Each lever flips the same hidden set of lanterns every time. Light all \
the lanterns within {pulls} pulls. End each reply with the lever that you pull, like this: PULL 1"""


def make_puzzle(seed):
    """Sets of lanterns are bit masks, so pulling a lever is an exclusive or."""
    rng = random.Random(f"lanterns-{seed}")
    difficulty = list(LEVELS)[seed % len(LEVELS)]
    levers, lanterns, pulls = LEVELS[difficulty]
    while True:
        wiring = rng.sample(range(1, 2**lanterns), levers)
        dark = rng.randrange(1, 2**lanterns)
        solution = shortest_solution(dict(enumerate(wiring)), dark)
        if solution and len(solution) >= 2:
            return {
                "difficulty": difficulty,
                "levers": levers,
                "lanterns": lanterns,
                "pulls": pulls,
                "shortest": len(solution),
                "hidden": {"wiring": wiring, "dark": dark},
            }


def shortest_solution(wiring, dark):
    """The fewest of these levers that together flip exactly the dark lanterns, or None."""
    for count in range(1, len(wiring) + 1):
        for levers in combinations(wiring, count):
            flipped = 0
            for lever in levers:
                flipped ^= wiring[lever]
            if flipped == dark:
                return levers
    return None


# A baseline knows what a model could: the dark lanterns, and what each pull so far has flipped.


def pull_at_random(levers, dark, seen, rng):
    return rng.randrange(levers)


def pull_greedily(levers, dark, seen, rng):
    """Takes the best gain that it knows of, and otherwise tries something new."""
    best = min(seen, key=lambda lever: (dark ^ seen[lever]).bit_count(), default=None)
    if best is not None and (dark ^ seen[best]).bit_count() < dark.bit_count():
        return best
    return rng.choice([lever for lever in range(levers) if lever not in seen] or range(levers))


def pull_with_a_plan(levers, dark, seen, rng):
    """Tries new levers until those that it knows can finish the job."""
    if plan := shortest_solution(seen, dark):
        return plan[0]
    return rng.choice([lever for lever in range(levers) if lever not in seen])


BASELINES = {"random": pull_at_random, "greedy": pull_greedily, "planner": pull_with_a_plan}


def read_pull(text, levers):
    """The lever that a reply ends on, counted from 0, or None."""
    named = re.findall(r"pull\W{0,4}(?:lever\W{0,4})?(\d{1,3})\b", text, re.IGNORECASE)
    return int(named[-1]) - 1 if named and 1 <= int(named[-1]) <= levers else None


@task_app("lanterns", tasks=make_puzzle, model="planner")
async def lanterns(task, policy, episode):
    """Light every lantern with levers whose wiring is hidden."""
    wiring, dark = task["hidden"]["wiring"], task["hidden"]["dark"]
    pulls = min(task["pulls"], int(policy.config.get("max_llm_calls") or task["pulls"]))
    baseline = BASELINES.get(policy.model)
    rng = random.Random(f"player-{episode.seed}-{episode.repeat}")
    messages = [{"role": "system", "content": RULES.format_map({**task, "pulls": pulls})}]
    seen, used, wasted, news = {}, 0, 0, ""

    while dark and used < pulls:
        row = " ".join("." if dark >> place & 1 else "*" for place in range(task["lanterns"]))
        observation = f"{news}Lanterns: {row}\nPulls left: {pulls - used}"
        if baseline:
            action = f"PULL {baseline(task['levers'], dark, seen, rng) + 1}"
        else:
            messages.append({"role": "user", "content": observation})
            reply = await policy.chat(messages)
            messages.append(reply.message)
            action = reply.text

        used += 1
        lever = read_pull(action, task["levers"])
        if lever is None:
            wasted += 1
            news = "That named no lever, and cost a pull.\n"
        else:
            dark ^= wiring[lever]
            seen[lever] = wiring[lever]
            news = f"You pulled lever {lever + 1}.\n"
        episode.step(observation, action, reward=not dark)

    return {"score": not dark, "metrics": {"pulls_used": used, "invalid_moves": wasted}}
