import pytest

from evals.hosts.stage import EventStream, isolate
from servers import ModelServer
from support import Folder


@pytest.fixture(autouse=True)
def home(isolated_environment, tmp_path, monkeypatch):
    """The user's home folder, which starts empty."""
    folder = Folder(tmp_path / "home")
    isolate(monkeypatch, folder.path)
    return folder


@pytest.fixture
def server():
    with ModelServer(EventStream) as running:
        yield running
