import pytest

from tests.model_server import ModelServer
from tests.suites.nights import Model


@pytest.fixture
def server():
    with ModelServer(model := Model()) as server:
        server.model = model
        yield server
