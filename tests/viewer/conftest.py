import importlib.util
import shutil
from types import SimpleNamespace

import pytest

from tests.model_server import ModelServer
from tests.support import need
from tests.viewer.driving import viewing
from tests.viewer.samples import run_markup, run_sums

_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """The runs `weak`, `strong` and `markup`. `elsewhere` hosts the image that `markup` names."""
    folder = tmp_path_factory.mktemp("viewer")
    path = folder / "store.db"
    with ModelServer() as elsewhere, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        weak, strong = run_sums(path, "weak"), run_sums(path, "strong")
        markup = run_markup(path, f"{elsewhere.origin}/pixel.png")
        patch.undo()
        yield SimpleNamespace(
            path=path, weak=weak, strong=strong, markup=markup, elsewhere=elsewhere
        )


@pytest.fixture(scope="session")
def viewer(store):
    with viewing(store.path) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """For one module at a time, since Playwright keeps an event loop running on this thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    need(program, "needs `chromium` on PATH")
    need(importlib.util.find_spec("playwright"), "needs the `playwright` package")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)
