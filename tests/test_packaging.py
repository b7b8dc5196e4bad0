"""promptkit works once installed, and a user's project works inside their wheel."""

import re
import shutil
import zipfile

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

import promptkit

from evals.teams import make_team
from support import CHECKOUT, Folder, needs_network

RECIPE = (CHECKOUT / "docs/production.md").read_text("utf-8")
PRINT_PROMPT = "import sys, myagent.prompts as p; sys.stdout.buffer.write(p.SYSTEM.encode())"


def build(builder, source, destination):
    (artifact,) = builder(str(source)).build(directory=str(destination), versions=["standard"])
    return artifact


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, as a release would be."""
    place = tmp_path_factory.mktemp("dist")
    sdist = build(SdistBuilder, CHECKOUT, place)
    assert Folder(place).python("-m", "tarfile", "-e", sdist, "source").code == 0
    return build(WheelBuilder, next((place / "source").iterdir()), place)


def test_the_wheel_carries_the_example_and_its_types(wheel, folder, example, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    assert (tmp_path / "site/promptkit/py.typed").exists()
    fresh = Folder(tmp_path / "fresh")
    assert fresh.python("-m", "promptkit", "init", PYTHONPATH=str(tmp_path / "site")).code == 0
    assert {name: data for name, (data, _) in fresh.snapshot().items()} == {
        name: data for name, (data, _) in example.snapshot().items()
    }


@needs_network
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_works(source, wheel, folder, tmp_path):
    if source == "git":
        copy = shutil.copytree(CHECKOUT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
        wheel = f"git+{Folder(copy).commit().path.as_uri()}"
    assert folder.python("-m", "venv", tmp_path / "venv").code == 0
    installed = folder.run(tmp_path / "venv/bin/pip", "install", wheel)
    assert installed.code == 0, installed.err
    program = tmp_path / "venv/bin/promptkit"
    assert folder.run(program, "init").code == 0
    expected = promptkit.load("data-qa", root=CHECKOUT).text
    assert folder.run(program, "assemble", "data-qa").out == expected
    assert folder.run(program, "pin", "verify").code == 0

    team = make_team(Folder(tmp_path / "team")).append("fragments/seats.md", "Go.\n")
    gate = (program, "pin", "verify", "--against", "main")
    team.ok("pin", "update")
    assert team.run(*gate).code == 1
    team.ok("prove")
    assert team.run(*gate, "--evidence", "--markdown", "summary.md").code == 0


@pytest.fixture
def myagent(folder):
    """The package that docs/production.md describes."""
    folder.write(dict(re.findall(r'(?s)```\w+ title="(.+?)"\n(.*?)```', RECIPE)))
    folder.write({"myagent/__init__.py": ""}).ok("init", "myagent")
    return folder


@pytest.mark.parametrize("form", ["unpacked", "zipped", "namespace"])
def test_the_documented_recipe_ships_a_project_in_a_wheel(myagent, tmp_path, form):
    expected = myagent.ok("assemble", "data-qa").data
    if form == "namespace":
        (myagent / "myagent/__init__.py").unlink()
    site = build(WheelBuilder, myagent.path, tmp_path / "dist")
    if form != "zipped":
        shutil.unpack_archive(site, site := tmp_path / "site", "zip")

    elsewhere = Folder(tmp_path / "elsewhere")
    assert elsewhere.python("-c", PRINT_PROMPT, PYTHONPATH=str(site)).data == expected
    if form != "zipped":
        Folder(site).append("myagent/fragments/core.md", "x")
        assert "PinMismatch" in elsewhere.python("-c", PRINT_PROMPT, PYTHONPATH=str(site)).err


@needs_network
def test_the_documented_recipe_works_with_setuptools(myagent, tmp_path):
    (package_data,) = re.findall(r"(?s)```toml\n(.*?)```", RECIPE)
    expected = myagent.ok("assemble", "data-qa").data
    myagent.write({"pyproject.toml": f'[project]\nname = "myagent"\nversion = "1"\n{package_data}'})
    installed = myagent.python("-m", "pip", "install", "--target", tmp_path / "site", ".")
    assert installed.code == 0, installed.err
    elsewhere = Folder(tmp_path / "elsewhere")
    assert elsewhere.python("-c", PRINT_PROMPT, PYTHONPATH=str(tmp_path / "site")).data == expected
