"""Gymnasium's FrozenLake, on a new map for every seed. Needs `pip install gymnasium`.

The function is a plain `def`, as Gymnasium's calls are, so each rollout has a thread of its own.
"""

import random
import re

import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from synth_ai import task_app

MOVES = ["left", "down", "right", "up"]  # in the order of the environment's actions

RULES = """\
You are @ on a frozen lake. Reach the goal G. S and F are safe; H is a hole, which ends the game. \
End each reply with one move: left, down, right or up."""


def make_lake(seed):
    size = 3 + seed % 3
    rows = generate_random_map(size=size, seed=abs(seed))
    return {"size": size, "holes": "".join(rows).count("H"), "rows": rows}


def draw(rows, position):
    row, column = divmod(position, len(rows))
    cells = [list(line) for line in rows]
    cells[row][column] = "@"
    return "\n".join(" ".join(line) for line in cells)


@task_app("frozen-lake", tasks=make_lake, model="random")
def cross(task, policy, episode):
    """Cross a frozen lake without falling into a hole."""
    rng = random.Random(f"{episode.seed}-{episode.repeat}")
    slippery = episode.config.get("slippery", False)
    messages = [{"role": "system", "content": RULES}]
    reward, invalid_moves = 0, 0

    with gymnasium.make("FrozenLake-v1", desc=task["rows"], is_slippery=slippery) as env:
        position, _ = env.reset(seed=rng.getrandbits(32))
        for _ in range(int(policy.config.get("max_llm_calls") or 20)):
            observation = draw(task["rows"], position)
            if policy.model == "random":
                action = rng.choice(MOVES)
            else:
                messages.append({"role": "user", "content": observation})
                reply = policy.chat_sync(messages)
                messages.append(reply.message)
                action = reply.text

            named = re.findall(rf"\b(?:{'|'.join(MOVES)})\b", action.lower())
            ended = truncated = False
            if named:
                position, reward, ended, truncated, _ = env.step(MOVES.index(named[-1]))
            else:
                invalid_moves += 1
            episode.step(observation, action, reward)
            if ended or truncated:
                break

    return {"score": reward, "metrics": {"invalid_moves": invalid_moves}}
