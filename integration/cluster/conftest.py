import os

import pytest
from harness import TINY, busybox, eventually, image, rangectl
from node import kubectl, pods


@pytest.fixture(scope="session", autouse=True)
def engine(tmp_path_factory):
    """In place of the other tests' engine, the cluster that with-cluster.sh has started."""
    assert os.environ["INSPECT_RANGES_HOST"] == "k8s:ranges", "run: make test-cluster"
    os.environ.update(INSPECT_LOG_DIR=str(tmp_path_factory.mktemp("logs")), INSPECT_DISPLAY="none")
    rangectl("images", "import", "-", TINY, input=image(TINY, busybox(), Cmd=["sleep", "1000000"]))
    yield
    rangectl("down", "--all")


@pytest.fixture
def leaves_nothing():
    yield
    try:
        assert not pods()
        eventually(lambda: not kubectl("get", "jobs", "--output=name"))
    finally:
        rangectl("down", "--all")
