import gc
import importlib.util
import os
import shutil
import signal
import ssl
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.databases import new_database
from tests.support import FIXTURES, SHARED, need

MEMORY = "/dev/shm"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A new store often waits for the disk, so quick runs keep their folders in memory."""
    if config.option.basetemp or os.environ.get("SYNTH_TEST_ALL") or not os.path.isdir(MEMORY):
        return
    disk = os.statvfs(MEMORY)
    # A container's is often tiny, and runs no program.
    if disk.f_bavail * disk.f_frsize > 2**32 and not disk.f_flag & os.ST_NOEXEC:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests spend about a quarter of their time waiting, for a timeout or a retry."""
    if os.environ.keys() & {"SYNTH_TEST_ALL", "PYTEST_XDIST_AUTO_NUM_WORKERS"}:
        return None
    return os.cpu_count() + 1 if os.cpu_count() <= 4 else None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What loads now stays to the end, so the collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts in an empty folder, with no keys or proxies, and leaks no variable."""
    before = dict(os.environ)
    for name in before:
        if name.upper().endswith(("_API_KEY", "_API_KEY_ALIASES", "_PROXY", "INFERENCE_URL")):
            del os.environ[name]
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def tiny(tmp_path):
    """The working folder, holding the app, judges, env file and config written for 0.2.17."""
    for file in (FIXTURES / "task-app").glob("tiny*"):
        shutil.copyfile(file, tmp_path / file.name)
    return tmp_path


@pytest.fixture
def postgres_db():
    """The URL of a new, empty database on the server of SYNTH_TEST_POSTGRES_URL."""
    server = os.environ.get("SYNTH_TEST_POSTGRES_URL")
    need(server, "needs PostgreSQL: set SYNTH_TEST_POSTGRES_URL (`.ci/postgres start` prints one)")
    need(importlib.util.find_spec("asyncpg"), "needs the `postgres` extra")
    with new_database(server) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def trace_db(request, tmp_path):
    """A `--trace-db` value that names an empty store, of each kind in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_db")
    return str(tmp_path / "store.db")


@pytest.fixture
def shared_data():
    need((SHARED / "data").is_dir(), "needs the GSM8K and Banking77 files in ../shared/data")
    return SHARED / "data"


@pytest.fixture
def model_url():
    """A real OpenAI-compatible server that serves smollm2-135m."""
    url = os.environ.get("SYNTH_TEST_MODEL_URL")
    need(url, "needs a real model: set SYNTH_TEST_MODEL_URL to a server of smollm2-135m")
    return url


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context. Its own certificate, in `ca.pem`, is the only authority for it."""
    need(shutil.which("openssl"), "needs openssl, to make a certificate")
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
    )
    subprocess.run(["openssl", *options.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        need(os.environ.get("SYNTH_TEST_ALL"), "is slow: select it with -m slow")
