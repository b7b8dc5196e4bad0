"""The lockfile also pins which prompt is chosen, and a missing file never changes the choice."""

import json
import shutil

import pytest

from promptkit import PinMismatch, Project, PromptkitError, load

from support import CHECKOUT, Folder

LOCK = "pins/promptkit.lock"
LLAMA = "---\nmodel_family: llama\ncompose: {}\n---\nOne tool at a time.\n"


@pytest.fixture
def family(project):
    project.write({"profiles/builder/llama.md": LLAMA, "profiles/qa.yaml": "fragments: [core]\n"})
    project.ok("pin", "update")
    return project


def as_version_1(project):
    document = json.loads(project.read(LOCK))
    kept = ("sha256", "size", "settings_sha256", "parts", "variables")
    prompts = {name: {key: pin[key] for key in kept} for name, pin in document["prompts"].items()}
    project.write({LOCK: json.dumps({"version": 1, "exports": {}, "prompts": prompts})})


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("file", "model"), [("builder/llama.md", "ollama/llama3"), ("builder.yaml", None)]
)
def test_a_missing_file_gives_no_other_prompt(family, version, file, model):
    if version == 1:
        as_version_1(family)
    assert load(model=model, root=family.path).profile == "builder"
    (family / "profiles" / file).unlink()
    with pytest.raises(PinMismatch, match="is missing, so another prompt would take its place"):
        load(model=model, root=family.path)
    assert load("qa", root=family.path).name == "qa"


def test_a_missing_default_is_named_where_nothing_replaces_it(family):
    family.append("profiles/qa.yaml", "opt_in: QA\n").ok("pin", "update")
    (family / "profiles/builder.yaml").unlink()
    with pytest.raises(PromptkitError, match="the pinned default, builder, is missing"):
        load(root=family.path)


def test_moving_the_default_is_drift(family, monkeypatch):
    family.replace("profiles/builder.yaml", "default: true\n", "")
    family.append("profiles/qa.yaml", "default: true\n")
    result = family.cli("pin", "verify")
    assert result.code == 1
    assert "Selection changed, in qa\n  default: false -> true" in result.out
    with pytest.raises(PinMismatch, match="qa is the default now, but builder is pinned"):
        load(root=family.path)
    assert family.cli("assemble", "--locked").code == 1
    assert [p["pin"] for p in family.ok("list", "--json").json["prompts"]] == [
        "changed",
        "pinned",
        "changed",
    ]
    with monkeypatch.context() as patch:
        patch.setenv("PROMPTKIT_UNPINNED", "1")
        with pytest.warns(UserWarning, match="qa is the default now"):
            assert load(root=family.path).name == "qa"
    family.ok("pin", "update", "qa")
    with pytest.raises(PinMismatch):
        load(root=family.path)
    family.ok("pin", "update")
    assert load(root=family.path).name == "qa"


def test_dropping_an_opt_in_offers_nothing_until_it_is_approved(family):
    family.append("profiles/qa.yaml", "opt_in: QA\n").ok("pin", "update")
    family.replace("profiles/qa.yaml", "opt_in: QA\n", "")
    project = Project.open(family.path)
    assert [(d.prompt, d.aspects) for d in project.verify().drift] == [("qa", ("selection",))]
    with pytest.raises(PinMismatch, match="pinned as opt-in through QA"):
        project.select("qa")
    assert project.select("qa", enable=["qa"]).name == "qa"
    project.update_pins()
    assert project.select("qa").name == "qa"


@pytest.mark.parametrize(
    ("new", "model"),
    [
        ("model_family: qwen", "ollama/llama3"),
        ("model_family: qwen", "ollama/qwen3"),
        ("model_family: llama\nrecommended_models: [openai/gpt-5]", "openai/gpt-5"),
    ],
)
def test_giving_a_model_another_variant_is_drift(family, new, model):
    family.replace("profiles/builder/llama.md", "model_family: llama", new)
    assert family.cli("pin", "verify").code == 1
    with pytest.raises(PinMismatch, match="but is pinned to pick"):
        load(model=model, root=family.path)
    assert load(model="other/model", root=family.path).name == "builder"


def stored(version, tmp_path):
    return Folder(shutil.copytree(CHECKOUT / f"tests/fixtures/project-v{version}", tmp_path / "p"))


def test_an_update_writes_version_1_in_the_current_format_and_moves_no_pin(tmp_path):
    project = stored(1, tmp_path)
    assert "Moved" not in project.ok("pin", "update").out
    assert json.loads(project.read(LOCK))["version"] == 3
    project.ok("pin", "verify", "--evidence")


def test_moving_one_pin_of_version_1_moves_no_other(family):
    as_version_1(family)
    family.append("fragments/core.md", "More.\n").ok("pin", "update", "qa")
    drift = Project.open(family.path).verify().drift
    assert [(d.prompt, d.aspects) for d in drift] == [
        ("builder", ("text",)),
        ("builder@llama", ("text",)),
    ]


def test_moving_one_pin_of_version_1_keeps_a_missing_variant_missing(family):
    as_version_1(family)
    (family / "profiles/builder/llama.md").unlink()
    family.append("fragments/packs/guard.md", "More.\n").ok("pin", "update", "builder")
    with pytest.raises(PinMismatch, match="builder@llama is missing"):
        load(model="ollama/llama3", root=family.path)


def test_an_upgrade_says_once_that_older_releases_are_locked_out(family):
    as_version_1(family)
    for expected in (True, False):
        said = family.append("fragments/core.md", "More.\n").ok("pin", "update").err
        assert ("which older releases refuse" in said) is expected


def test_lowering_the_version_does_not_switch_off_the_check_of_selection(family):
    family.replace(LOCK, '"version": 3', '"version": 1')
    family.replace("profiles/builder/llama.md", "family: llama", "family: qwen")
    result = family.cli("pin", "verify")
    assert (result.code, "it says version 1, but" in result.err) == (2, True)
    with pytest.raises(PromptkitError, match="it says version 1, but"):
        load(model="ollama/llama3", root=family.path)


def test_version_2_verifies_and_an_update_moves_no_prompt(tmp_path):
    project = stored(2, tmp_path)
    assert project.ok("pin", "verify").out == "Verified 3 prompts and 2 exports.\n"
    update = Project.open(project.path).update_pins()
    assert (update.moved, update.written) == ((), (LOCK,))


def test_a_pin_of_something_unknown_is_refused(family):
    family.replace(LOCK, '"default": true,', '"default": true, "signed_by": "x",')
    with pytest.raises(
        PromptkitError, match=r"prompts\.builder\.signed_by: pins something unknown"
    ):
        load(root=family.path)
    assert family.cli("pin", "update", "--force").code == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"default": true,', '"default": true, "size": 1,'),
        ('"prompts": {', '"prompts": {"builder": {},'),
    ],
)
def test_load_refuses_a_pin_that_a_merge_doubled(family, old, new):
    family.replace(LOCK, old, new)
    with pytest.raises(PromptkitError, match="stands twice"):
        load(root=family.path)
