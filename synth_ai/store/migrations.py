"""The schema's version, and the steps from each version to the next."""

from collections.abc import Callable

from sqlalchemy import Column, Connection, Integer, Table, delete, insert, inspect, select

from synth_ai.errors import StoreError
from synth_ai.store.remarks import remark_on_stored_replies
from synth_ai.store.scoring import tables as scoring_tables  # noqa: F401 (they register)
from synth_ai.store.tables import Int64, calls, draws, image_uses, images, labels, metadata, suites
from synth_ai.store.traces import tables as trace_tables  # noqa: F401

schema_version = Table("synth_ai_schema", metadata, Column("version", Integer, nullable=False))


def _add_missing_tables(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        metadata.create_all(connection)
        return
    # Only a SQLite file can be 0.2.17's. On a server, a table of the same name is someone else's.
    if taken := sorted(metadata.tables.keys() & set(inspect(connection).get_table_names())):
        raise StoreError(
            f"The database has a table `{taken[0]}` that synth-ai did not make, and was left "
            "untouched. Give --trace-db a database of its own."
        )
    metadata.create_all(connection)
    for table in (table for table in metadata.tables.values() if "run_id" in table.c):
        _distrust_statistics(connection, table)


def _distrust_statistics(connection: Connection, table: Table) -> None:
    """They say that a run which they have not seen has one row, and joins on it go quadratic."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"ALTER TABLE {table.name} ALTER run_id SET STATISTICS 0")


def _add_kept_figures(connection: Connection) -> None:
    connection.exec_driver_sql(
        "CREATE TABLE run_kept_figures (run_id TEXT NOT NULL, stamp TEXT NOT NULL, "
        "body TEXT NOT NULL, PRIMARY KEY (run_id, stamp))"
    )


def _add_calls_labels_and_suites(connection: Connection) -> None:
    big = Int64.compile(connection.dialect)
    for table, column in (
        ("run_slots", f"cached_tokens {big}"),
        ("run_slots", "remarks TEXT"),
        ("run_attempts", f"cached_tokens {big}"),
        ("run_attempts", "log INTEGER"),
        ("run_scores", "details TEXT"),
    ):
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column}")
    for new in (calls, draws, labels, image_uses):
        new.create(connection)
        _distrust_statistics(connection, new)
    suites.create(connection)
    images.create(connection)
    remark_on_stored_replies(connection)


# Step N takes a database from version N to N + 1. Version 0 is empty or was written by 0.2.17.
STEPS: list[Callable[[Connection], None]] = [
    _add_missing_tables,
    _add_kept_figures,
    _add_calls_labels_and_suites,
]


def current_version() -> int:
    return len(STEPS)


def stored_version(connection: Connection) -> int:
    if not inspect(connection).has_table(schema_version.name):
        return 0
    return connection.scalar(select(schema_version.c.version)) or 0


def migrate(connection: Connection) -> None:
    """Bring the schema up to date inside the caller's transaction: all steps or none."""
    version = stored_version(connection)
    if version >= current_version():
        return
    # The first step builds today's tables, so a version 0 database needs no other.
    for step in STEPS[version:] if version else STEPS[:1]:
        step(connection)
    connection.execute(delete(schema_version))
    connection.execute(insert(schema_version).values(version=current_version()))
