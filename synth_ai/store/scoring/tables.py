"""The scoring service's runs, their attempts, and the time that their clocks are read against."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Table, Text, UniqueConstraint

from synth_ai.store.tables import AnyText, JsonText, metadata

# One row: for how many seconds a service has been up on this database. Clocks are read against
# it, so time while the service is down reaches none of them, and one write keeps all current.
uptime = Table(
    "scoring_uptime",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("seconds", Double, nullable=False),
)

runs = Table(
    "scoring_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("task_name", AnyText, nullable=False),
    Column("batch_name", AnyText, nullable=False),
    Column("registered_at", Double, nullable=False),
    # The uptime at which a forced registration took this run's name. NULL for a current run.
    Column("replaced_at_uptime", Double),
    Column("package_dir", AnyText, nullable=False),
    Column("instances", JsonText, nullable=False),
    Column("timeout", Double),
    Column("out_dir", AnyText),
    Column("token_hash", Text, unique=True),
    Column("consecutive_failures", Integer, nullable=False),
    Column("should_skip", Boolean, nullable=False),
    Column("total_attempts", Integer, nullable=False),
    Column("best_attempt", Integer),
    # Whether out_dir's log is this run's, and how many attempts it is known to hold. NULL means
    # that the file there may still be another run's.
    Column("owns_log", Boolean, nullable=False),
    Column("logged_attempts", Integer),
    Column("started_at", Double),
    Column("paused_at", Double),
    Column("elapsed_before", Double, nullable=False),
    Column("running_since_uptime", Double),
)

attempts = Table(
    "scoring_attempts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run_id", Text, ForeignKey(runs.c.id), nullable=False),
    Column("number", Integer, nullable=False),
    Column("finished_at", Double, nullable=False),
    Column("elapsed_seconds", Double, nullable=False),
    Column("late", Boolean, nullable=False),
    Column("aggregate", Double),
    Column("improvements", JsonText),
    Column("raw_scores", JsonText),
    Column("failed_instances", JsonText, nullable=False),
    Column("warnings", JsonText, nullable=False),
    Column("error", AnyText),
    Column("traceback", AnyText),
    UniqueConstraint("run_id", "number"),
)
