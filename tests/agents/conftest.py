"""Agent frameworks may contact their makers, so they run where there is only loopback."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.ray.namespace import WHY, has_only_loopback
from tests.support import ROOT, need

PAGES = [ROOT / "docs/getting-started.md", ROOT / "docs/existing-agents.md"]
FILE = re.compile(r"^```\w+\n((?:#|//) (\S+\.\w+)\n(?s:.*?))^```", re.MULTILINE)


@pytest.fixture(autouse=True)
def agents_of_the_docs(isolated):
    need(has_only_loopback(), WHY)
    for module in ("openai", "anthropic", "pydantic_ai", "agents"):
        need(importlib.util.find_spec(module), f"needs the package that provides `{module}`")
    modules = os.environ.get("SYNTH_TEST_NODE_MODULES")
    need(modules and shutil.which("node"), "needs Node, and `openai` in SYNTH_TEST_NODE_MODULES")
    Path("node_modules").symlink_to(modules)
    for text, name in FILE.findall("".join(page.read_text(encoding="utf-8") for page in PAGES)):
        Path(name).write_text(text, encoding="utf-8")
