"""Errors that a user can act on. The command line prints their message with no traceback."""


class SynthError(Exception):
    """The base of every error whose message is written for the user."""


class ConfigError(SynthError):
    """A setting, flag or config file is wrong."""


class DataError(SynthError):
    """An input file, or a value in one, cannot be used."""


class AppError(SynthError):
    """The task app cannot be found, loaded or reached."""


class StoreError(SynthError):
    """The trace database cannot be opened, read or written, or lacks what was asked for."""


class Busy(StoreError):
    """Another process holds a lock in the database."""

    def __init__(self, lock: str, database: str) -> None:
        super().__init__(f"Another process is working on {lock} in {database}.")
