"""What lets a process that has lost its connection to a server find out where it stood."""

from sqlalchemy import Column, Table, Text

from synth_ai.store.columns import Int64, metadata

# A row for each process that writes.
writers = Table(
    "synth_ai_writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_write", Int64, nullable=False),
)

# Who took each lock last. A holder that ends properly removes its row.
holders = Table(
    "synth_ai_locks",
    metadata,
    Column("key", Int64, primary_key=True, autoincrement=False),
    Column("writer", Text, nullable=False),
)
