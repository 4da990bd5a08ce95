"""Small designs and their records, invented for tests."""

import copy
import hashlib
import json
from pathlib import Path

from synth_ai.paired.matches import Matcher
from synth_ai.paired.protocol import Protocol
from synth_ai.paired.records import blank_record
from synth_ai.paired.report import build_report
from tests.support import FIXTURES

CASES = FIXTURES / "paired"
MEMORY = b"What earlier sessions learnt.\n"


def sha(content):
    return hashlib.sha256(content).hexdigest()


def load(case, name):
    return json.loads((CASES / case / name).read_bytes())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().split(b"\n") if line.strip()]


def spec(task_ids=("a", "b"), **changes):
    tasks = [
        {"id": name, "prompt": "Do it.", "acceptance_criteria": "Done.", "dataset_sha256": sha(b"")}
        for name in task_ids
    ]
    return {
        "id": "trial",
        "data_class": "real_protocol",
        "model": {"provider": "p", "name": "m", "version": "1", "parameters": {"top_p": 1.0}},
        "environment_sha256": sha(b"environment"),
        "knowledge_sha256": sha(MEMORY),
        "repeats": 2,
        "seed": 7,
        "tasks": tasks,
        **changes,
    }


def filled(protocol, passes=lambda slot: True):
    """A sound record for each slot."""
    records = []
    for position, slot in enumerate(protocol.order, start=1):
        record = copy.deepcopy(blank_record(protocol, slot))
        record |= {"run_id": f"r{position:05}", "source": "real_external", "wall_ms": position}
        record["isolation"] |= {"workspace_id": f"w{position}", "reset_verified": True}
        record["acceptance"] |= {
            "status": "passed" if passes(slot) else "failed",
            "evidence_sha256": sha(b"evidence"),
        }
        records.append(record)
    return records


def design(**changes):
    protocol = Protocol(spec(**changes))
    return protocol, filled(protocol)


def report_of(protocol, records):
    matcher = Matcher(protocol)
    for record in records:
        matcher.add(record)
    return build_report(matcher.finish())


def places(value, place=()):
    """The way to every value inside this one."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*place, step)
            yield from places(item, (*place, step))


def with_value(document, place, value):
    """A copy with that value there. `...` removes it."""
    changed = parent = copy.deepcopy(document)
    for step in place[:-1]:
        parent = parent[step]
    if value is ...:
        del parent[place[-1]]
    else:
        parent[place[-1]] = value
    return changed
