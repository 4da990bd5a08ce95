import contextlib
import importlib.util
import tempfile
from pathlib import Path

import pytest

from tests.ray.namespace import WHY, has_only_loopback, quiet_environment
from tests.support import need


@pytest.fixture(scope="package")
def ray_folder():
    """Where Ray keeps its logs, sockets and uploads."""
    need(importlib.util.find_spec("ray"), "needs the `ray` extra")
    need(has_only_loopback(), WHY)
    with (
        tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in quiet_environment(folder).items():
            patch.setenv(name, value)
        yield Path(folder)


class TwoNodes:
    """A head and a second node, with one CPU each."""

    def __init__(self, folder):
        from ray.cluster_utils import Cluster

        self.folder = folder
        self._options = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
        with contextlib.chdir(folder):
            self._cluster = Cluster()
            self._cluster.add_node(include_dashboard=False, **self._options)
        self.address = self._cluster.address
        self.second = None

    def add_second(self):
        with contextlib.chdir(self.folder):
            self.second = self.second or self._cluster.add_node(**self._options)

    def kill_second(self):
        self._cluster.remove_node(self.second, allow_graceful=False)
        self.second = None

    def close(self):
        self._cluster.shutdown()


@pytest.fixture(scope="package")
def _nodes(ray_folder):
    with contextlib.closing(TwoNodes(ray_folder)) as nodes:
        nodes.add_second()
        yield nodes


@pytest.fixture
def cluster(_nodes):
    _nodes.add_second()
    return _nodes
