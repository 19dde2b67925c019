import pytest

from tests.faults.scene import Scene
from tests.workers.processes import marked_processes, private_network


@pytest.fixture
def scene(tmp_path):
    yield Scene(tmp_path)
    for process in marked_processes(tmp_path):  # only a failed test leaves any
        process.kill()


@pytest.fixture
def network():
    with private_network() as prefix:
        yield prefix
