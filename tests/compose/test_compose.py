"""Profiles, packs and edits assemble to exactly the bytes that they name."""

import pickle

import attrs
import pytest

import promptkit
from promptkit import Project, PromptkitError, UnknownPrompt


@pytest.fixture
def letters(folder):
    """A project whose fragments a to e, and the pack p of x and y, hold their own names."""
    names = [*"abcde", "p/x", "p/y"]
    folder.write({f"fragments/{name}.md": name[-1] for name in names})
    return folder.write({"profiles/base.yaml": "fragments: [a, b, p, c]\n"})


def assemble(folder, profile, **files):
    folder.write({f"profiles/{name}.yaml": text for name, text in files.items()})
    folder.write({"profiles/child.yaml": profile})
    return Project.open(folder.path).assemble("child")


def test_nothing_is_added_trimmed_or_converted(folder):
    texts = ["\ufeffone\r\n\r\n", "  {{ two }} {% x %}\t", "\n\nthrée\u2028\r"]
    folder.write({f"fragments/{index}.txt": text for index, text in enumerate(texts)})
    folder.write({"profiles/p.yaml": "fragments: [0, 1, 2]"})
    assert folder.ok("assemble", "p").data == "".join(texts).encode()


def test_a_folder_is_joined_in_code_point_order(folder):
    names = ["10.md", "2.md", "B.txt", "a-b.md", "a.MD", "é.md"]
    folder.write({f"fragments/pack/{name}": f"{name} " for name in reversed(names)})
    folder.write({f"fragments/pack/{name}": "no" for name in (".#a.md", "a.md~", "sub/x.md")})
    assert assemble(folder, "fragments: [pack/]").text.split() == names


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ("", "abxyc"),
        ("omit: [b, p]", "ac"),
        ("omit: [b.md]", "axyc"),
        ("omit: [p/x]", "abyc"),
        ("replace: {p: d}", "abdc"),
        ("replace: {p/y: d}", "abxdc"),
        ("replace: {a: b, b: a}", "baxyc"),
        ("replace: {a: b, b: d}", "bdxyc"),
        ("replace: {a: p/x, p: d}", "xbdc"),
        ("insert: [{fragment: d}]", "abxycd"),
        ("insert: [d]", "abxycd"),
        ("insert: [{fragment: d, before: a}]", "dabxyc"),
        ("insert: [{fragment: d, after: p}]", "abxydc"),
        ("insert: [{fragment: d, after: p/x}]", "abxdyc"),
        ("insert: [{fragment: d, after: a}, {fragment: e, after: a}]", "adebxyc"),
        ("insert: [{fragment: a, after: d}]\nreplace: {b: d}\nomit: [a]", "daxyc"),
        ("fragments: [e, p/x, p/y]\nomit: [p]", "e"),
    ],
)
def test_edits(letters, edits, expected):
    assert assemble(letters, f"extends: base\n{edits}").text == expected


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [
        ("extends: base\nomit: [d]", "child.yaml:2: omit[0]: 'd' is not in the list"),
        ("extends: base\nreplace: {d: e}", "'d' is not in the list"),
        ("extends: base\nreplace: {a: d, d: e}", "'d' is not in the list"),
        ("extends: base\nomit: [a]\ninsert: [{fragment: d, after: a}]", "'a' is not in the list"),
        (
            "extends: base\ninsert: [{fragment: d, after: a, before: b}]",
            "both `after` and `before`",
        ),
        ("extends: base\ninsert: [p/x]", "'p/x' is used twice"),
        ("extends: base\nomit: [a, b, c, p]", "no fragment left"),
        ("extends: bass", "Did you mean 'base'?"),
        ("extends: child", "a cycle: child -> child"),
        ("fragments: [a, a.md]", "'a' is used twice"),
        ("fragments: [A]", "letter case\n  Write 'a'."),
        ("fragments: [P/x]", "letter case\n  Write 'p/x'."),
        ("fragments: [fragments/a]", "Leave out fragments/"),
        ("fragments: [a]\nheader: p", "names a folder"),
        ("fragments: [a]\ndefault: true\nopt_in: X", "cannot be opt-in"),
        ("fragments: [a]\nopt_in: true", "not the name of an environment variable"),
        ("fragments: [a]\nvariables: [a.b]", "not a variable name"),
    ],
)
def test_a_wrong_profile_is_refused(letters, profile, complaint):
    with pytest.raises(PromptkitError) as raised:
        assemble(letters, profile)
    assert complaint in str(raised.value)


def test_a_name_that_fits_two_files_needs_its_extension(letters):
    letters.write({"fragments/a.txt": "A"})
    with pytest.raises(PromptkitError, match=r"could mean a\.md or a\.txt"):
        assemble(letters, "fragments: [a]")
    prompt = assemble(letters, "fragments: [a.txt, a.md]")
    assert (prompt.text, [part.name for part in prompt.parts]) == ("Aa", ["a.txt", "a.md"])


@pytest.mark.parametrize("edit", ["omit: [p/y]", "replace: {p: d}", "fragments: [a]\nrequire: [a]"])
def test_no_descendant_may_lose_a_required_fragment(letters, edit):
    with pytest.raises(PromptkitError, match=r"child lacks 'p/y', which .*base\.yaml:2 requires"):
        assemble(
            letters,
            f"extends: middle\n{edit}",
            base="fragments: [a, p]\nrequire: [p]",
            middle="extends: base",
        )


def test_the_budget_is_in_bytes_inherited_and_exact(letters):
    letters.write({"fragments/d.md": "é", "profiles/base.yaml": "fragments: [a]\nmax_bytes: 3"})
    assert assemble(letters, "extends: base\ninsert: [d]").size == 3
    letters.write({"fragments/d.md": "€"})
    result = letters.cli("pin", "update")
    assert result.code == 1
    assert "child is 4 bytes, 1 over its budget" in result.err


def test_what_is_and_is_not_inherited(project):
    project.append("profiles/builder.yaml", "description: B\nrecommended_models: [a/b]\n")
    project.append("profiles/builder.yaml", "variables: [today]\n")
    project.write({"profiles/builder/v.md": "---\nmodel_family: v\n---\nV"})
    listed = {entry["name"]: entry for entry in project.ok("list", "--json").json["prompts"]}
    assert list(listed) == ["builder", "builder@v", "qa"]
    assert (listed["qa"]["description"], listed["qa"]["default"]) == ("", False)
    qa = Project.open(project.path).assemble("qa")
    assert (qa.variables, qa.recommended_models) == (("today",), ("a/b",))
    assert qa.settings["mode"] == "primary"


def test_the_default_profile(project):
    assert promptkit.load(root=project.path).name == "builder"
    project.append("profiles/qa.yaml", "default: true\n")
    assert "qa.yaml:3: default: builder is the default too" in project.cli("pin", "verify").err
    for name in ("qa", "builder"):
        project.replace(f"profiles/{name}.yaml", "default: true", "")
    with pytest.raises(UnknownPrompt, match="no profile is the default"):
        promptkit.load(root=project.path)
    (project / "profiles/qa.yaml").unlink()
    assert promptkit.load(root=project.path).name == "builder"


def test_the_header_is_never_part_of_the_prompt(project):
    text = project.ok("assemble").out
    assert text.startswith("You are careful.")
    assert project.ok("assemble", "--with-header").out == project.read("fragments/header.md") + text


def test_settings_are_yaml_1_2_in_order_and_a_copy(project):
    block = "z: no\non: 2024-01-02\nb: [010, 1e3, 1_0, 1:30, ~, True]\nx: &x {k: 1}\ny: {<<: *x}\n"
    project.write({"fragments/header.md": f"---\n{block}---\n"})
    prompt = Project.open(project.path).assemble()
    prompt.settings["b"].clear()
    assert list(prompt.settings.items()) == [
        ("z", "no"),
        ("on", "2024-01-02"),
        ("b", [10, 1000.0, "1_0", "1:30", None, True]),
        ("x", {"k": 1}),
        ("y", {"k": 1}),
    ]


def test_a_header_that_is_not_yaml_is_pinned_as_bytes(project):
    header = "---\nglobs: **/*\n---\n"
    project.write({"fragments/header.md": header}).ok("pin", "update")
    prompt = promptkit.load(root=project.path)
    assert prompt.header == header
    with pytest.raises(PromptkitError, match=r'(?s)header\.md:2.*globs: "\*\*/\*"'):
        _ = prompt.settings
    project.replace("fragments/header.md", "**/*", "*.py")
    assert project.cli("pin", "verify").code == 1


def test_a_header_without_a_final_newline_does_not_run_into_the_prompt(project):
    project.write({"fragments/header.md": "---\na: 1\n---"})
    assert project.ok("assemble", "--with-header").out.startswith("---\na: 1\n---\nYou")


def test_only_declared_variables_are_rendered_in_one_pass(letters):
    letters.write({"fragments/a.md": r"{{ x }} {{self}} {{ other }} {x} ${x}"})
    prompt = assemble(letters, "fragments: [a]\nvariables: [x, self]")
    assert prompt.render(x=r"{{ self }}\1", self=2) == r"{{ self }}\1 2 {{ other }} {x} ${x}"
    with pytest.raises(PromptkitError) as raised:
        prompt.render(x=1, other=2)
    assert [problem.message for problem in raised.value.problems] == [
        "child declares no variable 'other'",
        "child needs a value for 'self'",
    ]
    assert letters.ok("assemble", "child").out == prompt.text
    assert letters.ok("assemble", "child", "--set", "x=a=b", "--set", "self=").out[:5] == "a=b  "
    assert letters.cli("assemble", "child", "--set", "x").code == 2


def test_prompts_are_frozen_values_and_travel_between_processes(project):
    prompt = promptkit.load(root=project.path)
    assert {prompt, pickle.loads(pickle.dumps(prompt))} == {promptkit.load(root=project.path)}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        prompt.text = ""
    with pytest.raises(UnknownPrompt) as raised:
        promptkit.load("nope", root=project.path)
    assert pickle.loads(pickle.dumps(raised.value)).problems == raised.value.problems
