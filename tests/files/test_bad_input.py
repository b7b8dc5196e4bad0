"""Bad files get a place and a remedy; files as people save them get the clean result."""

import os

import pytest

from promptkit import Project, PromptkitError

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)
ALIAS_TOWER = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


def problems(project):
    result = project.cli("pin", "verify", "--json")
    assert result.code == 2
    assert all(problem["remedy"] in result.err for problem in result.json["problems"])
    return result.json["problems"]


@pytest.mark.parametrize(
    ("profile", "line", "message", "remedy"),
    [
        ("fragments: [core\n", 1, "not valid YAML", "brackets"),
        ("fragments:\n\t- core\n", 2, "indented with a tab", "spaces"),
        ("extends: qa\ndescription: Note: hi", 2, "not valid YAML", 'description: "Note: hi"'),
        ("extends: qa\nomit: []\nomit: []\n", 3, "duplicate key 'omit', first on line 2", "Keep"),
        ("extends: qa\nomitt: []\n", 2, "unknown key", "Did you mean 'omit'?"),
        ("Extends: qa\n", 1, "unknown key", "Did you mean 'extends'?"),
        ("fragments: core\n", 1, "expected a list", "[core]"),
        ("extends: qa\nmax_bytes: 32 KB\n", 2, "expected a whole number", "digits"),
        ("extends:\xa0qa\nomit: []\n", 2, "no-break space", "plain"),
        ("```yaml\nextends: qa\n```\n", 1, "Markdown fence", "Remove"),
        ("- core\n", 1, "expected a mapping", "key: value"),
        ("", 1, "lists no fragments", "extends"),
        ("extends: qa\n---\nextends: qa\n", 2, "a second YAML document", "Remove"),
        ("extends: !!python/name:os.system ''\n", 1, "tag", "Quote"),
        ("extends: qa\n\0", 2, "control character", "Remove"),
        ("<<<<<<< HEAD\nextends: qa\n=======\n>>>>>>> b\n", 1, "merge-conflict", "Resolve"),
        ("fragments:\n  - core\n  - packs/gaurd\n", 3, "no fragment", "'packs/guard'?"),
        ("fragments: [../profiles/qa]", 1, "leaves the project", "Move"),
        ("fragments: [/etc/hostname]", 1, "leaves the project", "Move"),
        ("fragments: [packs\\guard]", 1, "backslash", "/"),
        pytest.param(ALIAS_BOMB, 11, "aliases expanded", "Remove", id="alias bomb"),
        pytest.param(ALIAS_TOWER, 64, "levels deep", "Flatten", id="alias tower"),
        pytest.param("a: " + "[" * 99 + "]" * 99, 1, "levels deep", "Flatten", id="deep"),
        pytest.param("a: " + "[" * 100_000, 1, "", "", id="deep enough to overflow a stack"),
        pytest.param("# " + "x" * 5_000_000, None, "over the limit", "Move", id="huge"),
    ],
)
def test_a_bad_profile(project, profile, line, message, remedy):
    (problem,) = problems(project.write({"profiles/bad.yaml": profile}))
    assert (problem["file"], problem["line"]) == ("profiles/bad.yaml", line)
    assert message in problem["message"]
    assert remedy in problem["remedy"]


def test_independent_problems_come_together_and_shared_ones_once(project):
    project.write(
        {
            "fragments/core.md": "fine\ncaf\xe9\n".encode("latin-1"),
            "profiles/a.yaml": "extends: b",
            "profiles/b.yaml": "extends: a",
            "profiles/c.yaml": "fragments: [x, y]",
        }
    )
    assert [(p["file"], p["line"], p["message"][:22]) for p in problems(project)] == [
        ("profiles/a.yaml", 1, "a cycle: a -> b -> a"),
        ("fragments/core.md", 2, "not UTF-8 text: byte 0"),
        ("profiles/c.yaml", 1, "no fragment or folder "),
        ("profiles/c.yaml", 1, "no fragment or folder "),
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_a_long_chain_of_extends_is_refused(project, step):
    chain = {f"profiles/p{n:04}.yaml": f"extends: p{n + step:04}" for n in range(1, 1200)}
    project.write(chain | {f"profiles/p{end:04}.yaml": "extends: qa" for end in (0, 1200)})
    assert "more than 64 profiles" in problems(project)[0]["message"]


@pytest.mark.parametrize("link", ["fragments/core.md", "fragments/packs", "profiles/qa.yaml"])
def test_a_link_may_lead_anywhere_in_the_project_but_not_out(project, link):
    for home, ok in ((project / "kept", True), (project.path.parent / "work-beside", False)):
        (project / link).resolve().rename(home)
        (project / link).unlink(missing_ok=True)
        (project / link).symlink_to(os.path.relpath(home, (project / link).parent))
        project.commit()
        for options in ([], ["--staged"]):
            result = project.cli("pin", "verify", *options)
            assert result.code == (0 if ok else 2)
        assert ok or "a link leads out of the project" in project.cli("pin", "verify").err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to("nowhere"), "broken link"),
        (lambda path: path.symlink_to(path.name), "cannot read"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.touch() or os.truncate(path, 2**30), "over the limit of 64 MiB"),
    ],
)
def test_a_fragment_that_is_no_ordinary_file(project, make, message):
    (project / "fragments/core.md").unlink()
    make(project / "fragments/core.md")
    (problem,) = problems(project)
    assert (problem["file"], message in problem["message"]) == ("fragments/core.md", True)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("mode: primary\n", "no frontmatter"),
        ("---\nmode: primary\n", "never closed"),
        ("\n---\nmode: primary\n---\n", "above the frontmatter"),
        ("---\nmode: primary\n---\n\nA rule.\n", "would reach no prompt"),
    ],
)
def test_a_header_that_is_not_one_block(project, header, message):
    with pytest.raises(PromptkitError, match=message):
        Project.open(project.write({"fragments/header.md": header}).path).assemble()


@pytest.mark.parametrize(
    "profile",
    [
        "\ufeffextends: builder\r\nomit:\r\n  - packs/guard\r\n",
        "---\n# Für Fragen\n\n'extends': \"builder\"  # parent\nomit: ['./packs/guard.md',]\n...\n",
        "---\nextends: builder\nomit:\n- packs/guard\n-\n---\n",
        "extends: builder\nomit: [packs/guard]\ninsert:\nheader:\ndescription: ''\nmax_bytes: ~",
        "extends: builder\nomit: [packs/guard]\ndefault: No\nmax_bytes: '900'",
        '{"extends": "builder", "omit": ["packs/guard"]}',
    ],
)
def test_a_profile_as_people_save_it(project, profile):
    (project / "profiles/qa.yaml").unlink()
    project.write({"profiles/qa.yml": profile}).ok("pin", "verify")


def test_a_header_as_people_save_it(project):
    header = project.read("fragments/header.md").replace("---\n", "--- \n") + "\n"
    project.write({"fragments/header.md": "\ufeff" + header.replace("\n", "\r\n")})
    project.ok("pin", "verify")
