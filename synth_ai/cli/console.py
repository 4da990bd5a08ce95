"""The streams of a command that runs users' code: results on stdout, all else on stderr."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TextIO, cast

import click

from synth_ai import jsontext
from synth_ai.apps.discovery import Choose
from synth_ai.cli.results import window_of
from synth_ai.config.settings import Settings
from synth_ai.redaction import Redactor, secrets_in
from synth_ai.report.plain import printable
from synth_ai.report.text.screen import Window


class _Masked:
    """A stream through which no key passes, whenever it entered the environment."""

    def __init__(self, stream: TextIO) -> None:
        self.keys: list[str] = []
        self._stream = stream
        self._variables = -1
        self._redactor = Redactor()

    def write(self, text: str) -> int:
        if len(os.environ) + len(self.keys) != self._variables:
            self._variables = len(os.environ) + len(self.keys)
            self._redactor = Redactor.from_environment(*self.keys)
        # A closed pipe or a full disk under the log must not cost the run.
        with contextlib.suppress(OSError):
            self._stream.write(self._redactor.text(text))
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Console:
    """While entered, whatever the app or its child processes print goes to stderr."""

    def __init__(
        self,
        *,
        as_json: bool,
        verbose: bool,
        part: str | None = None,
        error_file: Path | None = None,
    ) -> None:
        """`part` names the one key of a result's document that is to be printed."""
        self._part, self._error_file = part, error_file
        self.as_json = as_json
        self.verbose = verbose
        self._masked = _Masked(sys.stderr)
        self.log = cast(TextIO, self._masked)

    def __enter__(self) -> Self:
        # Never undone: the app's threads and exit handlers may print until the process ends.
        sys.stdout.flush()
        self._results = open(
            os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace"
        )
        os.dup2(2, 1)
        sys.stdout = sys.stderr = self.log
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._results.close()

    @property
    def chooser(self) -> Choose | None:
        return _ask if sys.stdin and sys.stdin.isatty() and self.log.isatty() else None

    @property
    def window(self) -> Window | None:
        return None if self.as_json else window_of(self._results, scrolls=False)

    @property
    def is_of_a_suite(self) -> bool:
        return self._error_file is not None

    def hide_keys_of(self, settings: Settings) -> None:
        self._masked.keys += secrets_in(settings.model_dump())

    def result(self, document: Any, lines: Iterable[str]) -> None:
        document = document[self._part] if self._part else document
        text = jsontext.dumps(document, indent=2) if self.as_json else "\n".join(lines)
        with contextlib.suppress(BrokenPipeError):
            print(text, file=self._results, flush=True)

    def say_error(self, error: Exception) -> None:
        self.say(f"Error: {error}")
        if self._error_file:
            safe = Redactor.from_environment(*self._masked.keys).text(str(error))
            self._error_file.write_text(safe, encoding="utf-8", errors="backslashreplace")

    def say(self, line: str) -> None:
        print(printable(line), file=self.log, flush=True)


def _ask(question: str, choices: list[str]) -> int:
    for number, choice in enumerate(choices, start=1):
        click.echo(printable(f"{number}. {choice}"), err=True)
    return (
        int(click.prompt(question, type=click.IntRange(1, len(choices)), default=1, err=True)) - 1
    )
