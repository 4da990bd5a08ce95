"""Defaults that both the command line's help and the machinery need."""

TRACE_DB = "traces/v3/synth_ai.db"
OFFICIAL = "official"  # The name of the score that the app itself gives.
DATASET_APP = "dataset"  # The id of the built-in app over a dataset file.
DEFAULT_ARM = "default"  # The name of the only arm of a run that names none.
