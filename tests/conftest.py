import compileall
import gc
import os
import signal
import sysconfig

import pytest
from hypothesis import HealthCheck, settings

from servers import ModelServer
from support import ALTIMATE_PACKS, CHECKOUT, CORPUS, SMALL_PROJECT, Folder, altimate_fragments

settings.register_profile(
    "promptkit",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("promptkit")

# Started as a background job, pytest and its children would ignore the Ctrl-C that tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]

# Where Python is told not to keep bytecode, every process that a test starts would compile anew.
compileall.compile_dir(CHECKOUT / "promptkit", quiet=2)
# numpy's idle threads spin when it is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The SDKs leave so many objects behind that frequent collections cost seconds.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """No test sees the developer's promptkit settings, git settings or API keys."""
    for name in list(os.environ):
        is_setting = name.startswith(("PROMPTKIT_", "GIT_")) and "_TEST_" not in name
        if is_setting or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


@pytest.fixture
def server(isolated_environment, monkeypatch, tmp_path):
    """A loopback model server, at which both SDKs point. Set its `answer`."""
    # It speaks plain HTTP, so no client need parse the system's certificates.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with ModelServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", running.url.removesuffix("/v1"))
        for provider in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{provider}_API_KEY", f"sk-test-{provider.lower()}-0123456789")
        yield running


@pytest.fixture
def folder(tmp_path):
    """An empty folder."""
    return Folder(tmp_path / "work")


@pytest.fixture
def project(folder):
    """A small pinned project, with the profiles `builder` and `qa`."""
    folder.ok("init", "--bare")
    folder.write(SMALL_PROJECT).ok("pin", "update")
    return folder


@pytest.fixture
def example(folder):
    """What `promptkit init` writes."""
    folder.ok("init")
    return folder


@pytest.fixture
def altimate(folder):
    """A production prompt with a published sha256, pinned."""
    if not CORPUS.is_dir():
        pytest.skip("needs the corpus of real prompts")
    kept = ("core", "packs/legacy-skills-catalogue", "core-training")
    omitted = ", ".join(name for name in ALTIMATE_PACKS if name not in kept)
    folder.ok("init", "--bare")
    folder.write({f"fragments/{name}.txt": data for name, data in altimate_fragments().items()})
    folder.write(
        {
            "profiles/builder.yaml": f"default: true\nfragments: [{', '.join(ALTIMATE_PACKS)}]\n",
            "profiles/data-qa.yaml": f"extends: builder\nopt_in: DATA_QA\nomit: [{omitted}]\n",
        }
    ).ok("pin", "update")
    return folder
