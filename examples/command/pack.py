"""Packs parcels into as few crates as it can. Reads a rollout request, and prints a reply."""

import json
import math
import random
import sys

CAPACITY = 100


def pack(weights):
    """Each parcel goes into the first crate that has room for it."""
    crates = []
    for weight in weights:
        crate = next((crate for crate in crates if sum(crate) + weight <= CAPACITY), None)
        if crate is None:
            crates.append(crate := [])
        crate.append(weight)
    return crates


def main():
    env = json.load(sys.stdin)["env"]
    draw = random.Random(env["seed"])
    weights = [draw.randint(10, 70) for _ in range(env["config"].get("parcels", 30))]
    crates = pack(sorted(weights, reverse=True) if "--heaviest-first" in sys.argv else weights)
    fewest_possible = math.ceil(sum(weights) / CAPACITY)
    reply = {
        "score": fewest_possible / len(crates),
        "metrics": {"crates": len(crates)},
        "prompt": f"Pack {weights} into crates of {CAPACITY}.",
        "completion": str(crates),
    }
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main()
