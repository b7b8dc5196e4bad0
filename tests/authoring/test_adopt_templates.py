"""`adopt --jinja` pins templates as their application renders them, and the reports know them."""

import jinja2
import pytest

import promptkit
from promptkit.authoring import adopt, lint, stats

TEMPLATES = {
    "app/prompts/main.prompt": (
        "---\na: b\n---\n  {% for t in tools %}\n{% include 'parts/tool' %}\n  {% endfor %}\n"
    ),
    "app/prompts/parts/tool": "- {{ t }}\r\n",
    "app/prompts/__init__.py": "",
    "app/prompts/old.j2~": "An editor left this.",
    "app/prompts/.hidden": "",
}
OPTIONS = ("--jinja-option", "trim_blocks", "--jinja-option=lstrip_blocks")
STATIC = "Some advice on the work at hand.\n" * 70


def render(folder, name, **values):
    return promptkit.load(name, root=folder.path).render(**values)


def codes(folder, *paths):
    found = lint(*(folder / path for path in paths), root=folder.path)
    return [(each.code, each.place.rpartition("/")[2]) for each in found]


def test_a_folder_renders_as_in_its_application(folder):
    result = folder.write(TEMPLATES).ok("adopt", "app/prompts", *OPTIONS)
    loader = jinja2.FileSystemLoader(folder / "app/prompts")
    theirs = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True)
    assert render(folder, "main", tools="ab") == theirs.get_template("main.prompt").render(
        tools="ab"
    )
    assert "trim_blocks=true, lstrip_blocks=true, keep_trailing_newline=false" in result.err
    assert 'promptkit.load("main").render(...)  # reads tools' in result.err.splitlines()[-1]
    before = folder.snapshot()
    for again in (OPTIONS, ()):
        assert "Nothing new" in folder.ok("adopt", "app/prompts", *again).err
    assert "are named from app/prompts" in folder.ok("adopt", "app/prompts/parts", *OPTIONS).err
    assert folder.snapshot() == before
    folder.write({"app/prompts/new.xml": "{{ a }}"}).ok("pin", "update")
    assert render(folder, "new", a=1) == "1"


def test_what_cannot_be_pinned_is_listed(folder):
    bad = {
        "syntax.j2": ("a\n{% if %}", ":2: not a valid Jinja template"),
        "computed.j2": ("{% include name %}", ":1: the template's name is computed"),
        "missing.j2": ("\n\n{% include 'none' %}", ":3: no template 'none'"),
        "user.j2": ("{% include 'syntax.j2' %}", ": uses t/syntax.j2:2: not a valid"),
        "logo.png": (b"\x89PNG", ":1: not UTF-8"),
        "wide.txt": ("text".encode("utf-16-le"), ": is not text"),
    }
    folder.write({f"t/{name}": text for name, (text, _) in bad.items()} | {"t/good.j2": "Hello"})
    result = folder.ok("adopt", "t", "--jinja")
    for name, (_, reason) in bad.items():
        assert f"Skipped t/{name}{reason}" in result.out
    assert "Verified 1 prompt" in folder.ok("pin", "verify").out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--jinja-option", "trim_block"], "Did you mean 'trim_blocks'?"),
        (["--jinja-option", "strict=maybe"], "Write true or false"),
        (["--jinja-option", "strict="], "Write true or false"),
        (["--jinja-option", "root"], "Write root=PATH"),
        (["--jinja-option", "root=nowhere"], "is no folder"),
        (["--jinja", "--share"], "--jinja does not go with --share"),
        (["--jinja", "--each"], "--jinja does not go with --each"),
        (["--jinja", "--format-string"], "--jinja does not go with --format-string"),
        ([], "adopt their folder with --jinja"),
    ],
)
def test_a_refusal_writes_nothing(folder, arguments, said):
    before = folder.write(TEMPLATES).snapshot()
    result = folder.cli("adopt", "app/prompts", *arguments)
    assert (result.code, folder.snapshot()) == (2, before)
    assert said in result.err


def test_other_options_need_an_edit_of_the_record(folder):
    folder.write(TEMPLATES).ok("adopt", "app/prompts", *OPTIONS)
    assert "has other Jinja options" in folder.cli("adopt", "app/prompts", "--jinja").err
    (folder / "pins/adopted/app-prompts.yaml").unlink()
    assert "without these Jinja options" in folder.ok("adopt", "app/prompts", "--jinja").err
    assert folder.cli("pin", "verify").code == 1


@pytest.mark.parametrize("first", ["app", "app/prompts"])
def test_a_folder_that_was_plain_becomes_templates_and_no_pin_moves(folder, first):
    folder.write(TEMPLATES | {"app/prompts/old.md": "{{ a }}", "app/prompts/bad.md": "{% a"})
    assert "seems to be a Jinja template" in folder.ok("adopt", first).err
    (record,) = (folder / "pins/adopted").iterdir()
    record.write_text(f"# Ours\n{record.read_text()}exclude: '*.bak'\n")
    said = folder.ok("adopt", "app/prompts", *OPTIONS).err
    assert "the pins of app/prompts/bad.md, app/prompts/old.md were made without" in said
    assert all(kept in record.read_text() for kept in ("# Ours", "*.bak"))
    assert render(folder, "main", tools="a").endswith("- a")
    assert folder.cli("pin", "verify").code == 1
    folder.ok("pin", "update")
    assert render(folder, "old", a=1) == "1"


def test_an_inner_folder_may_have_its_own_options_and_root(folder):
    folder.write({"t/a.j2": "a", "t/in/b.j2": "{% include 'c.j2' %}{{ x }}", "t/in/c.j2": "c"})
    folder.ok("adopt", "t", "--jinja")
    folder.ok("adopt", "t/in", "--jinja-option=root=t/in", "--jinja-option=strict=false")
    folder.ok("pin", "update")
    assert render(folder, "b") == "c"
    assert "warning" not in folder.write({"r.md": "Rules"}).ok("adopt", ".").err


def test_a_template_becomes_no_export(folder):
    folder.write({"t/a.md": "{{ a }}"}).ok("adopt", "t", "--jinja")
    assert "is a Jinja template, which no export keeps" in folder.ok("adopt", "--share", "t").err
    assert "Add --jinja" in folder.cli("adopt", "t/a.md", "--name=p").err
    assert render(folder, "a", a=1) == "1"


@pytest.mark.parametrize("name", [None, "main"])
def test_one_file_keeps_its_includes(folder, name):
    folder.write(TEMPLATES).commit()
    result = adopt(folder / "app/prompts/main.prompt", name=name, jinja=True, root=folder.path)
    assert result.export is None
    assert render(folder, "main", tools="a") == "---\na: b\n---\n  \n- a\n  "
    assert codes(folder) == []
    assert "unset" in folder.git("check-attr", "text", "app/prompts/parts/tool")
    folder.append("app/prompts/parts/tool", "More")
    assert folder.cli("pin", "verify").code == 1


def test_git_converts_the_python_and_not_the_templates(folder):
    folder.write(TEMPLATES).commit().ok("adopt", "app/prompts", "--jinja")
    answers = folder.git("check-attr", "text", *TEMPLATES, "app/prompts/parts/new.prompt")
    kept = [line.endswith("unset") for line in answers.splitlines()]
    assert kept == [True, True, False, False, False, True]


def test_a_root_is_given_from_the_current_folder(folder):
    folder.write({"app/t/a.j2": "{% include 't/b.j2' %}", "app/t/b.j2": "b"})
    type(folder)(folder / "app").ok("adopt", "t", "--root", "..", "--jinja-option", "root=.")
    assert render(folder, "a") == "b"


def test_a_syntax_error_names_the_original(folder):
    result = folder.write({"p.j2": "a\n{% if a %}"}).cli("adopt", "p.j2", "--name=p", "--jinja")
    assert "p.j2:2: not a valid Jinja template" in result.err


def test_constants_are_templates_with_their_variants(folder):
    folder.write({"p.py": 'A = "{{ a|upper }}"\nB = "---\\n{{ a }}"'})
    assert "adopt it with --jinja" in folder.ok("adopt", "p.py:A", "--name=p", "--dry-run").err
    folder.ok("adopt", "p.py:A", "p.py:B", "--name=p", "--jinja")
    assert (render(folder, "p", a="x"), render(folder, "p@b", a="x")) == ("X", "---\nx")


def test_lint_takes_no_template_for_a_file_of_a_host(folder):
    twice = "Say this in both of the branches, in full.\n\n"
    text = "---\nname: {{ a }}: b\n---\n[a](b.md) @c.md\n\n" + twice * 2
    folder.write({"t/one/SKILL.md": text, "t/AGENTS.md": text}).ok("adopt", "t", "--jinja")
    assert codes(folder) == codes(folder, "t") == codes(folder, "t/AGENTS.md") == []


def test_lint_checks_what_is_included(folder):
    folder.write({"t/a.j2": "{% include '.b' %}", "t/.b": "\n\u200b\u202e"})
    folder.ok("adopt", "t", "--jinja")
    assert codes(folder) == codes(folder, "t") == [("hidden-character", ".b:2")]


PROFILE = {
    "fragments/main.md": "One\n{% include 'part.md' %}\n",
    "fragments/part.md": "Two\n",
    "profiles/p.yaml": "jinja: true\nfragments: [main]\n",
}


def test_a_fragment_that_is_only_included_is_used_and_checked(folder):
    assert codes(folder.write(PROFILE)) == []
    assert codes(folder.append("fragments/part.md", "\u200b")) == [
        ("hidden-character", "part.md:2")
    ]


@pytest.mark.parametrize(
    ("main", "part", "line"),
    [
        (f"One\n{{{{ a.b|upper }}}}\n{STATIC}", "", 2),
        (f"{{% set b = 1 %}}\n\n{{% if a %}}x{{% endif %}}\n{STATIC}", "", 3),
        ("\n{% include 'part.md' %}\n", f"\n\n{{{{ a }}}}{STATIC}", 2),
        (f"{{% raw %}}{{{{ a }}}}{{% endraw %}}{{{{ '}}' }}}}{STATIC}{{{{ a }}}}\n", "", None),
        (f"{{% if a %}}{STATIC}{{% endif %}}\n", "", None),
    ],
)
def test_an_early_variable_is_found_as_jinja_reads_it(folder, main, part, line):
    folder.write(PROFILE | {"fragments/main.md": main, "fragments/part.md": part})
    found = [place for code, place in codes(folder) if code == "early-variable"]
    assert found == ([f"main.md:{line}"] if line else [])


def test_a_template_has_no_unused_variables(folder):
    base = {"profiles/base.yaml": "variables: [a]\nfragments: [a]\n", "fragments/a.md": "{{ a }}\n"}
    folder.write(PROFILE | base).append("profiles/p.yaml", "extends: base\n")
    assert codes(folder) == []


def test_counts_and_diffs_have_what_is_included(folder):
    folder.write(PROFILE).ok("pin", "update")
    (counted,) = stats(root=folder.path).prompts
    assert [share.name for share in counted.shares] == ["main", "fragments/part.md"]
    assert (counted.size, counted.tokens, counted.tool_tokens) == (32, 8, 0)
    folder.commit().append("fragments/part.md", "Three, four\n")
    (changed,) = folder.ok("diff", "--json").json["changed"]
    assert changed["new"]["tokens"] - changed["old"]["tokens"] == 3
    assert changed["fragments"] == ["fragments/part.md"]
