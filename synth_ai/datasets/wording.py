"""How a row is put to the model: by a template or as it is, and after which system message."""

import functools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from synth_ai.datasets.options import holds_lettered, mentions_all, with_options
from synth_ai.datasets.rows import Dataset, Row, excerpt
from synth_ai.errors import ConfigError, DataError
from synth_ai.task.proxy import inject_system_hint
from synth_ai.textfiles import MIB, read_text
from synth_ai.tomlfiles import find_path

if TYPE_CHECKING:
    from synth_ai.datasets.templates import Template

log = logging.getLogger(__name__)

KEYS = ("template", "system")
MAX_BYTES = MIB

_PLACEHOLDER = re.compile(r"\{\{ ?[\w.]+ ?\}\}")
_TEXT_SUFFIXES = (".txt", ".md", ".j2", ".jinja", ".jinja2", ".tmpl", ".prompt")


def as_written_out(key: str, written: Any, config_file: Path | None) -> str:
    """The text of a `template` or a `system`, read from its file if it names one.

    Runs store this, so a resume needs the file no more.
    """
    written = os.fspath(written) if isinstance(written, os.PathLike) else written
    if not isinstance(written, str):
        raise ConfigError(f"`{key}` must be text, or the name of a file.")
    if not written or "\n" in written or "\0" in written or _has_fields(written):
        return written
    path = Path(written)
    if len(written) < 256 and not (written.startswith("~") and " " in written):
        path = find_path(written, config_file)
    is_a_name = " " not in written and ("/" in written or written.lower().endswith(_TEXT_SUFFIXES))
    if is_a_name or os.path.isfile(path):
        text = read_text(path, max_bytes=MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")
        if not text.strip():
            raise ConfigError(f"{path} is empty.")
        if key == "template" and not _has_fields(text):
            raise ConfigError(f"{path} names no field. Write one as {{{{ question }}}}.")
        lines = text.split("\n")
        filled = [number for number, line in enumerate(lines) if line.strip()]
        return "\n".join(lines[filled[0] : filled[-1] + 1])
    if key == "template":
        raise ConfigError(
            f"The template {excerpt(written)} is no file, and names no field. Write a field in "
            "double braces, as in {{ question }}."
        )
    return written


def _has_fields(text: str) -> bool:
    return "{{" in text or "{%" in text


@dataclass(frozen=True)
class Wording:
    template: str | None = None
    system: str | None = None

    def for_arm(self, env_config: Mapping[str, Any]) -> Self:
        """An arm's own come in its `env_config`, as text. An empty one turns ours off."""
        own = {key: str(env_config[key]) for key in KEYS if env_config.get(key) is not None}
        return type(self)(**vars(self) | own) if own else self

    def prompt(self, row: Row) -> str:
        """Raises ValueError if the template does not fit the row."""
        if not self.template:
            if not row.prompt:
                raise ValueError("the row has no prompt, and so needs a template")
            return row.prompt
        text = _compiled(self.template).render(row)
        if row.options and not holds_lettered(text, row.options):
            return with_options(text, row.options)
        return text

    def chat(self, row: Row) -> list[dict[str, Any]]:
        is_own = row.messages and not self.template
        messages = row.chat() if is_own else [{"role": "user", "content": self.prompt(row)}]
        return list(inject_system_hint({"messages": messages}, self.system)["messages"])


def check_templates(dataset: Dataset, wordings: Sequence[Wording], answer_field: str) -> None:
    """Raises unless every template makes a prompt of every row."""
    if any(_PLACEHOLDER.search(each.system or "") for each in wordings):
        log.warning("The system message is sent as it is. Only a template fills in {{ fields }}.")
    for source in dict.fromkeys(filter(None, (each.template for each in wordings))):
        try:
            template = _compiled(source)
        except ValueError as error:
            raise ConfigError(f"The template {excerpt(source)}: {error}.") from None
        prompts, wording = set(), Wording(source)
        for row in dataset.rows:
            try:
                prompts.add(hash(wording.prompt(row)))
            except ValueError as error:
                raise DataError(
                    f"{dataset.path}, {row.place}: in the template {excerpt(source)}, {error}."
                ) from None
        if len(prompts) == 1 < len({row.identity for row in dataset.rows}):
            raise ConfigError(
                f"The template {excerpt(source)} makes the same prompt of every row. Write a "
                "field in double braces, as in {{ question }}."
            )
        offering = [row for row in dataset.rows if row.options]
        if offering and all(_lists_otherwise(template.render(row), row) for row in offering):
            log.warning(
                "The template lists the options in another way than `A. ...`, so they follow it "
                "once more, and the grader reads a letter. Write {{ lettered_options }}, or pass "
                "--choices-field none."
            )
        if answer_field.casefold() in map(str.casefold, template.names):
            log.warning("The template uses `%s`, so the model may see the answer.", answer_field)


def _lists_otherwise(prompt: str, row: Row) -> bool:
    options = row.options or {}
    return mentions_all(prompt, options) and not holds_lettered(prompt, options)


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> "Template":
    from synth_ai.datasets.templates import Template  # Jinja is slow to import.

    return Template(source)
