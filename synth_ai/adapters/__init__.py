"""Running and reading what other projects publish: Inspect's tasks and logs, and OpenEnv."""
