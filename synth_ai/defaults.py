"""Defaults that both the command line's help and the machinery need."""

TRACE_DB = "traces/v3/synth_ai.db"
OFFICIAL = "official"  # The name of the score that the app itself gives.
DATASET_APP = "dataset"  # The id of the built-in app over a dataset file.
INSPECT_APP = "inspect"  # Before the colon, in the name of an app that is an Inspect task.
OPENENV_APP = "openenv"  # Likewise, of an OpenEnv server.
IMPORTED = "imported"  # The kind of a run that another harness made.
FIRST_SCORER_VERSION = 100  # That of a stored [eval.dataset] which names none.
WRONG_WITH_GOLD = "wrong_with_gold"  # Its metric for a wrong reply in which the gold stands.
TIMINGS = ("ttft_ms", "tpot_ms", "e2el_ms")  # Its metrics in a `bench` run.
FINISHED = ("complete", "decided")  # The statuses of a run that has nothing left to do.
DEFAULT_ARM = "default"  # The name of the only arm of a run that names none.
PAIRWISE = "pairwise"
EVEN = 0.5  # What a pairwise judge gives a tie, and so the baseline against itself.
