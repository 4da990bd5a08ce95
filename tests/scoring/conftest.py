import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.scoring.driving import in_background


@pytest.fixture
def service(trace_db):
    with in_background(trace_db) as client:
        yield client


@pytest.fixture
def meanwhile(tmp_path):
    """Starts a call on another thread. Any evaluator that waits is let go at the end."""
    with ThreadPoolExecutor(200) as pool:
        yield pool.submit
        Path(tmp_path, "gate").touch()


@pytest.fixture
def notices(caplog):
    """What the service tells the operator, even where the command line has claimed the logger."""
    logger = logging.getLogger("synth_ai.scoring")
    logger.addHandler(caplog.handler)
    logger.propagate = False
    yield caplog
    logger.propagate = True
    logger.removeHandler(caplog.handler)
