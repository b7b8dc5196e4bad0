import pytest

from evals.hosts.opencode.stage import StreamingHandler, isolate
from servers import ModelServer
from support import Folder


@pytest.fixture(autouse=True)
def home(isolated_environment, tmp_path, monkeypatch):
    """The user's home folder, which starts empty."""
    isolate(monkeypatch, tmp_path / "home")
    return Folder(tmp_path / "home")


@pytest.fixture
def server():
    with ModelServer(StreamingHandler) as running:
        yield running
