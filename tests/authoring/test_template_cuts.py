"""Cutting, renaming and absorbing leave a template whole, with its includes and its roles."""

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import meta

import promptkit
from promptkit.authoring.editing.outline import outline

ADVICE = " ".join(f"advice{number}" for number in range(40)) + ".\n"
INNER = "\n## Inner\n\nText.\n\n"


def fragments(folder, name="p"):
    return [part.text for part in promptkit.load(name, root=folder.path).parts]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("{% if a %}", "{% endif %}"),
        ("{%- for a in b -%}", "{% break %}{%-\nendfor\n\n-%}"),
        ("{#", "#}"),
        ("{% raw %}{% if", "{% endraw %}"),
        ("{{ '", "' }}"),
        ("{% set a %}", "{% endset %}"),
        ("{% set a, b = 1, 2 %}", "{{ b }}"),
        ("{% if b %}{% set a = 1 %}{% endif %}", "{% include 'other' %}"),
        ("{% macro a() %}{% endmacro %}", "{{ a() }}"),
        ("{% import 'other' as a %}", "{{ a.b }}"),
        ("{% from 'other' import b as a %}", "{{ a }}"),
        ("{% block a %}{% endblock %}", "{{ self.a() }}"),
        ("One\rline {% if a %}", "{% endif %}"),
    ],
)
def test_what_belongs_together_stays_in_one_fragment(folder, first, last, newline):
    sections = ["## One\n\nText.\n", f"\n## Two\n\n{first}\n{INNER}{last}\n", "\n## Three\n"]
    sections = [section.replace("\n", newline) for section in sections]
    folder.write({"p.md": "".join(sections)}).ok("adopt", "p.md", "--name", "p")
    assert fragments(folder) == sections


@pytest.mark.parametrize(
    ("first", "last", "count"),
    [
        ("{% extends 'base' %}", "", 1),
        ("{% if a %}", "is never closed", 3),
        ("A heading's {#anchor}", "", 3),
        ("${{ secrets.KEY }}", "{{ secrets.KEY }}", 3),
        ('{{"json": {', "}}}", 3),
        ("{% for a in b %}{% endfor %}", "{% for a in c %}{{ a }}{% endfor %}", 3),
    ],
)
def test_only_a_template_has_fewer_sections(first, last, count):
    blocks = outline(f"## One\n\n{first}\n{INNER}{last}\n\n## Three\n")
    assert sum(block.starts_section for block in blocks) == count


LINES = st.sampled_from(["\n", "## H\n", "Text\n", "{{ a }}\n", "{% set a = 1 %}\n", "{#\n\n#}"])
WRAPPERS = st.sampled_from(["{%% if b -%%}\n%s{%% endif %%}\n", "{%% raw %%}%s\n{%%- endraw %%}"])
TEMPLATES = st.recursive(
    LINES,
    lambda inner: (
        st.lists(inner).map("".join)
        | st.tuples(WRAPPERS, inner.filter(lambda t: "raw" not in t)).map(lambda p: p[0] % p[1])
    ),
)


@given(TEMPLATES)
def test_any_block_can_be_left_out(text):
    def reads(source):
        return meta.find_undeclared_variables(jinja2.Environment().parse(source))

    blocks = [block.text for block in outline(text)]
    for index in range(len(blocks)):
        assert reads("".join(blocks[:index] + blocks[index + 1 :])) <= reads(text)


def test_jinja_is_not_imported_for_plain_text(folder):
    folder.write({"p.md": "# A {b}\n\n## C\n"})
    code = "import sys, promptkit.authoring as a; a.adopt('p.md', name='p'); print(*sys.modules)"
    modules = folder.python("-c", code).out.split()
    assert "markdown_it" in modules
    assert "jinja2" not in modules


def test_a_chosen_cut_inside_a_block_is_refused(folder):
    folder.write({"p.md": "---\na: b\n---\nOne\n{% if a %}\nTwo\n{% endif %}\nThree\n"})
    result = folder.cli("adopt", "p.md", "--name", "p", "--at", 7)
    assert "cannot cut at line 7: Jinja needs it" in result.err
    folder.ok("adopt", "p.md", "--name", "p", "--at", 5, "--at", 8)
    assert fragments(folder)[1] == "{% if a %}\nTwo\n{% endif %}\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{{% if a %}}\n\n{ADVICE}\n{{% endif %}}\n",
        f"{{% if a %}}\n{ADVICE}{{% endif %}}\n",
        f"{{% if a %}}\nOWN\n## Title {{% endif %}}\n\n{ADVICE}",
    ],
)
def test_no_paragraph_is_shared_out_of_a_block(folder, text):
    folder.write({f"d/{n}.md": f"{n}\n{text.replace('OWN', n)}{n}\n" for n in "ab"})
    folder.ok("adopt", "--share", "d")
    for fragment in fragments(folder, "d-a"):
        jinja2.Environment().parse(fragment)


def test_a_paragraph_beside_a_block_is_shared(folder):
    folder.write({f"d/{n}.md": f"{{% if {n} %}}\n{{% endif %}}\n\n{ADVICE}" for n in "ab"})
    folder.ok("adopt", "--share", "d")
    assert fragments(folder, "d-a")[1] == fragments(folder, "d-b")[1] == f"\n{ADVICE}"


INCLUDED = {
    "fragments/rules.md": "## One\n\nText.\n\n## Two\n\nMore.\n",
    "fragments/main.md": "## A\n\n{% if a %}\n## B\n{% include 'rules.md' %}{% endif %}\n## C\n",
    "profiles/p.yaml": "jinja: true\nfragments: [main]\n",
    "profiles/plain.yaml": "fragments: [rules]\nexports: [{path: plain.md}]\n",
}


def test_an_included_fragment_keeps_its_name_and_its_bytes(folder):
    folder.write(INCLUDED).ok("pin", "update")
    assert "rules stays whole: p includes it" in folder.ok("split", "plain").err
    assert "p includes it by this name" in folder.cli("mv", "rules", "other").err
    folder.ok("split", "p")
    assert len(fragments(folder)) == 2
    folder.ok("pin", "verify")


def test_a_fragment_is_not_moved_to_where_a_template_would_find_it(folder):
    folder.write(INCLUDED | {"fragments/main.md": "{% include 'new.md' ignore missing %}"})
    assert "p would not keep its roles and includes" in folder.cli("mv", "rules", "new").err


@pytest.mark.parametrize("in_place", [False, True])
def test_an_included_fragment_is_shared_when_an_edit_is_absorbed(folder, in_place):
    folder.write(INCLUDED)
    if in_place:
        (folder / "profiles/p.yaml").unlink()
        record = "path: p.j2\njinja: {root: fragments}\n"
        folder.write({"p.j2": INCLUDED["fragments/main.md"], "pins/adopted/p.yaml": record})
    folder.ok("pin", "update")
    folder.replace("plain.md", "More.", "Less.")
    assert "shared with 1 other prompt: p" in folder.cli("absorb").err
    assert folder.ok("absorb", "--here", "--dry-run", "--json").json["prompts"] == ["plain"]
    assert {*folder.ok("absorb", "--everywhere", "--json").json["prompts"]} == {"p", "plain"}


ROLES = {
    "fragments/core.md": "Be careful.\n",
    "fragments/talk/ask.md": "## One\n\nAsk.\n\n## Two\n\nAgain.\n",
    "fragments/talk/say.md": "Sure.\n",
    "profiles/p.yaml": (
        "fragments: [core, talk]\nroles:\n  talk/say: assistant  # An example\n  talk: user\n"
    ),
    "profiles/heir.yaml": "extends: p\nroles: {talk/ask: assistant}\n",
}


@pytest.mark.parametrize(
    "command",
    [
        ("split", "p"),
        ("mv", "talk", "chat"),
        ("mv", "talk/say", "say"),
        ("mv", "talk/ask", "ask"),
        ("mv", "core", "talk/"),
    ],
)
def test_roles_follow_their_fragments(folder, command):
    def messages():
        return [promptkit.load(name, root=folder.path).messages() for name in ("p", "heir")]

    folder.write(ROLES).ok("pin", "update")
    before = messages()
    folder.ok(*command)
    assert messages() == before
    assert "# An example" in folder.read("profiles/p.yaml")
