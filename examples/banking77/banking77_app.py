"""Few-shot intent classification on Banking77 (Casanueva et al. 2020, CC BY 4.0).

BANKING77_DIR names the folder with train.csv and test.csv, from banking_data/ in
github.com/PolyAI-LDN/task-specific-datasets. BANKING77_INTENTS is a comma list, or `all`; the
default is five intents that even a tiny model can partly tell apart.
"""

import csv
import os
import re
from itertools import chain, zip_longest
from pathlib import Path

from synth_ai import SynthError, task_app

FIVE_INTENTS = "card_arrival,exchange_rate,change_pin,terminate_account,age_limit"


def read_queries(name):
    """Each intent's queries, in the file's order."""
    path = Path(os.environ.get("BANKING77_DIR", "data"), name).expanduser()
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [[cell.strip() for cell in row] for row in csv.reader(file, strict=True)]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise SynthError(
            f"Cannot read {path}: {error}. Set BANKING77_DIR to the folder that holds "
            "Banking77's train.csv and test.csv, as published."
        ) from None
    if not rows or [cell.lower() for cell in rows[0]] != ["text", "category"]:
        raise SynthError(
            f"{path} must start with the line text,category as the published one does."
        )
    queries = {}
    for number, row in enumerate(rows[1:], start=2):
        if len(row) == 2 and all(row):
            queries.setdefault(row[1], []).append(row[0])
        elif any(row):
            raise SynthError(f"{path}, row {number}: expected a text and a category.")
    return queries


def chosen_intents():
    chosen = os.environ.get("BANKING77_INTENTS", FIVE_INTENTS)
    intents = list(TEST) if chosen == "all" else [name.strip() for name in chosen.split(",")]
    if unknown := [name for name in intents if name not in TEST or name not in TRAIN]:
        raise SynthError(f"These intents are not in both train.csv and test.csv: {unknown}.")
    return intents


def in_turn(queries, limit=None):
    """(query, intent) pairs that take the intents in turn, so that any first few are balanced."""
    columns = [[(query, intent) for query in queries[intent][:limit]] for intent in INTENTS]
    return [pair for pair in chain.from_iterable(zip_longest(*columns)) if pair]


TRAIN, TEST = read_queries("train.csv"), read_queries("test.csv")
INTENTS = chosen_intents()
TASKS = [
    {"query": query, "intent": intent, "length": "short" if len(query.split()) <= 10 else "long"}
    for query, intent in in_turn(TEST)
]


@task_app("banking77", tasks={"test": TASKS})
async def classify(task, policy, episode):
    """Name the intent of a bank customer's query."""
    instructions = f"Classify the query. Reply with exactly one of: {', '.join(INTENTS)}."
    messages = [{"role": "system", "content": instructions}]
    for query, intent in in_turn(TRAIN, limit=int(episode.config.get("shots", 2))):
        messages += [{"role": "user", "content": query}, {"role": "assistant", "content": intent}]
    reply = await policy.chat([*messages, {"role": "user", "content": task["query"]}])

    # Two of the published names have a capital letter or a question mark.
    by_word = {intent.lower().rstrip("?"): intent for intent in INTENTS}
    named = {by_word[word] for word in re.findall(r"\w+", reply.text.lower()) if word in by_word}
    answer = named.pop() if len(named) == 1 else None
    return {"score": answer == task["intent"], "info": {"answer": answer}}
