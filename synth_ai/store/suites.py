"""The record of a suite: which runs belong together. Its figures all come from those runs."""

import dataclasses
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from synth_ai.errors import StoreError
from synth_ai.store import tables
from synth_ai.store.database import Database
from synth_ai.store.record import typed_from
from synth_ai.store.runs import LATEST

_suites = tables.suites


def _new_id() -> str:
    return secrets.token_hex(6)


@dataclass
class Part:
    """One eval of a suite."""

    name: str
    config: str
    run_id: str = field(default_factory=_new_id)  # Chosen beforehand, so that no kill loses it.
    baseline: str | None = None  # A run's id.
    is_rolling: bool = False  # It was asked for as `last`, and so may be missing.
    fail_on_regression: bool = False
    problem: str | None = None  # Why it was not started, or did not go on.


@dataclass
class Suite:
    name: str
    file: str
    folder: str
    flags: dict[str, Any]  # Without keys.
    parts: list[Part]
    meaning: dict[str, str]  # A hash of each shared setting that its results depend on.
    baseline: str | None = None  # A suite's id.
    has_regressed: bool | None = None  # Kept once it is known, since its baseline may be deleted.
    is_accepted: bool = False
    id: str = field(default_factory=_new_id)
    created_at: float = field(default_factory=time.time)

    @property
    def lock_name(self) -> str:
        return f"suite {self.id}"


def save_suite(connection: Connection, suite: Suite) -> None:
    body = dataclasses.asdict(suite)
    row = {key: body.pop(key) for key in ("id", "name", "created_at")}
    connection.execute(delete(_suites).where(_suites.c.id == suite.id))
    connection.execute(insert(_suites).values(**row, body=body))


async def list_suites(database: Database, name: str | None = None) -> list[Suite]:
    """The newest first."""
    return await database.read(_newest, name) if database.version else []


async def find_suite(database: Database, reference: str) -> Suite:
    """The one with this id or its start, the newest of this name, or `latest`."""
    stored = await list_suites(database)
    found = [suite for suite in stored if reference in (LATEST, suite.id, suite.name)][:1]
    found = found or [suite for suite in stored if reference and suite.id.startswith(reference)]
    if len(found) > 1:
        raise StoreError(f"`{reference}` fits several suites. Give more of the id.")
    if not found:
        what = "suite yet" if reference == LATEST else f"suite `{reference}`"
        raise StoreError(f"{database.name} holds no {what}.")
    return found[0]


def _newest(connection: Connection, name: str | None) -> list[Suite]:
    query = select(_suites).order_by(_suites.c.created_at.desc())
    rows = connection.execute(query if name is None else query.where(_suites.c.name == name))
    return [
        typed_from(
            Suite,
            {**row, **row["body"], "parts": [typed_from(Part, p) for p in row["body"]["parts"]]},
        )
        for row in rows.mappings()
    ]
