"""Optional packs: `optional` in a profile, `Prompt.without` and `assemble --without`."""

import hashlib

import pytest

from promptkit import PinMismatch, Project, PromptkitError, load


@pytest.fixture
def switched(project):
    project.append("profiles/builder.yaml", "optional: [packs/guard, packs/finish]\n")
    project.ok("pin", "update")
    return project


def test_without_gives_the_prompt_that_omitting_would(switched):
    whole, qa = (load(name, root=switched.path) for name in ("builder", "qa"))
    slim = whole.without("packs/guard")
    assert (slim.text, slim.size, slim.parts, slim.fingerprint) == (
        qa.text,
        qa.size,
        qa.parts,
        qa.fingerprint,
    )
    assert slim.sha256 == hashlib.sha256(qa.text.encode()).hexdigest() != whole.sha256
    assert (slim.name, slim.omitted, whole.omitted) == ("builder", ("packs/guard",), ())
    assert switched.ok("assemble", "--locked", "--without", "packs/guard").out == qa.text


def test_order_repeats_and_extensions_do_not_matter(switched):
    whole = load(root=switched.path)
    both = whole.without("packs/guard", "packs/finish")
    assert both.text == switched.read("fragments/core.md")
    assert whole.without("packs/finish.txt").without("packs/guard", "packs/finish") == both
    assert whole.without() == whole


@pytest.mark.parametrize("name", ["core", "packs", "packs/gaurd", "header", ""])
def test_any_other_name_raises(switched, name):
    with pytest.raises(PromptkitError, match="builder has no optional pack"):
        load(root=switched.path).without(name)
    result = switched.cli("assemble", "--without", name)
    assert (result.code, result.out) == (2, "")


def test_a_folder_is_one_switch_and_something_must_be_left(project):
    project.write({"profiles/all.yaml": "fragments: [core, packs]\noptional: [packs, core]\n"})
    prompt = Project.open(project.path).assemble("all")
    assert [part.name for part in prompt.without("packs").parts] == ["core"]
    with pytest.raises(PromptkitError, match="no fragment left"):
        prompt.without("packs", "core")


def test_heirs_and_variants_have_the_switches_that_still_apply(switched):
    switched.write(
        {
            "profiles/strict.yaml": "extends: builder\nrequire: [packs/finish]\n",
            "profiles/builder/over.md": "---\nmodel_family: a\ncompose: {}\n---\nMore.\n",
            "profiles/builder/whole.md": "---\nmodel_family: b\n---\nAll of it.\n",
        }
    )
    assemble = Project.open(switched.path).assemble
    assert assemble("qa").optional == ("packs/finish",)
    assert assemble("strict").optional == ("packs/guard",)
    assert assemble("builder@over").without("packs/finish").text.endswith("Then ask.\nMore.\n")
    assert assemble("builder@whole").optional == ()


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("optional: [packs/guard]", "is not part of qa"),
        ("optional: [core]\nrequire: [core]", "is required too"),
        ("optional: [cor]", "no fragment or folder 'cor'"),
    ],
)
def test_a_switch_that_cannot_work_is_an_error(project, lines, complaint):
    result = project.append("profiles/qa.yaml", lines).cli("pin", "update")
    assert result.code == 2
    assert "profiles/qa.yaml:3: optional[0]" in result.err
    assert complaint in result.err


def test_a_new_switch_is_drift(project):
    project.append("profiles/builder.yaml", "optional: [packs/guard]\n")
    with pytest.raises(PinMismatch, match="packs/guard became optional"):
        load(root=project.path)
    assert "Optional packs changed, in builder" in project.cli("pin", "verify").out


def test_moving_text_into_an_optional_pack_is_drift_though_the_whole_is_the_same(switched):
    before, line = load(root=switched.path), "You say what you did.\n"
    switched.replace("fragments/core.md", line, "")
    switched.write({"fragments/packs/guard.md": line + switched.read("fragments/packs/guard.md")})
    assert Project.open(switched.path).assemble().sha256 == before.sha256
    with pytest.raises(PinMismatch, match="the optional pack packs/guard covers other text"):
        load(root=switched.path)


def test_splitting_an_optional_pack_is_no_drift(switched):
    text = switched.read("fragments/packs/guard.md")
    (switched / "fragments/packs/guard.md").unlink()
    switched.write({"fragments/packs/guard/1.md": text[:9], "fragments/packs/guard/2.md": text[9:]})
    switched.ok("pin", "verify")
