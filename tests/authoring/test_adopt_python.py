"""A constant is read as Python would, without running its file, or it is refused."""

import runpy
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.authoring import adopt

from support import Folder


@pytest.mark.parametrize(
    "source",
    [
        'S = """\\\n---\na: 1\n---\n# A\n\\tB \\N{BULLET}\n"""',
        '\ufeffS: str = (\r\n  "a\\r\\n"\r\n  r"\\d" """\r\nb"""\r\n)',
        b'# coding: latin-1\nS = "\xe9"',
        'A = "a"\nS: str\nT = S = A + f"{A}{{b}}"\ndef f():\n  S = 1',
        'import textwrap\nS = textwrap.dedent("""\n  a\n    b\n""").lstrip("\\n")',
        'from inspect import cleandoc as c\nS = c("""a\n   b\n""").strip()',
    ],
)
def test_the_prompt_is_what_python_makes_of_the_constant(folder, source):
    before = folder.write({"app/p.py": source}).snapshot()["app/p.py"]
    result = folder.ok("adopt", "app/p.py:S", "--name", "n")
    assert promptkit.load("n", root=folder.path).text == runpy.run_path(folder / "app/p.py")["S"]
    assert 'use promptkit.load("n").text' in result.err
    assert "delete" not in result.out
    assert folder.snapshot()["app/p.py"] == before


def test_the_file_is_not_run_and_a_class_may_hold_the_constant(folder):
    folder.write({"p.py": 'open("ran", "w")\nA = "a"\nclass P:\n  B = "b"\n  S = A + B\n  A = "c"'})
    folder.ok("adopt", "p.py:P.S", "--name", "n")
    assert (folder.ok("assemble").out, (folder / "ran").exists()) == ("ab", False)
    folder.append("p.py", '\nP.S = "other"\n')
    assert "p.py:7: S is set again" in folder.cli("adopt", "p.py:P.S", "--name", "m").err


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ('SS = "a"', "Did you mean 'SS'?"),
        ('S = "a"\nS += "b"', "p.py:2: S is set again"),
        ('S = "a"\nif x:\n  S = "b"', "p.py:3: S is set again"),
        ('S = "a"\ndef f():\n  global S\n  S = "b"', "S is set again"),
        ('if x:\n  S = "a"', "not set by a plain"),
        ("from other import S", "not set by a plain"),
        ('S = f"Today is {today()}"', "`today()` is not text"),
        ('def dedent(x): pass\nS = dedent(" a")', "is not text"),
        ('S = b"a"', "is not text"),
        ('S = ""', "S is empty"),
        ('S = "\\ud800"', "surrogates"),
        ("S = T\nT = S", "cannot be read as Python"),
        ('S = "a', "p.py:1: not valid Python"),
    ],
)
def test_what_only_a_run_could_tell_is_refused(folder, source, complaint):
    before = folder.write({"p.py": source}).snapshot()
    result = folder.cli("adopt", "p.py:S", "--name", "n")
    assert (result.code, complaint in result.err, folder.snapshot()) == (2, True, before), (
        result.err
    )


PIECES = [
    "{a}",
    "{b!s}",
    "{{",
    "}}",
    "{{{{a}}}}",
    "{{{{ c }}}}",
    "a",
    " ",
    "\n# H\n",
    "{a:>3}",
    "{",
]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), st.text() | st.just("{{ b }}"))
def test_render_equals_format_or_the_string_is_refused(template, value):
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(path).write({"p.py": f"S = {template!r}"})
        try:
            adopt(folder / "p.py:S", name="n", format_string=True, root=path)
        except promptkit.PromptkitError:
            assert list(folder.snapshot()) == ["p.py"]
            return
        prompt = promptkit.load(root=path)
    values = {name: {"a": value, "b": 1.5}[name] for name in prompt.variables}
    assert prompt.render(**values) == template.format(**values)


def test_fields_become_variables_only_when_asked(folder):
    folder.write({"p.py": "S = 'Hi {user}. Reply {{\"to\": {{{user}}}}}'"})
    assert "{user} stayed text" in folder.ok("adopt", "p.py:S", "--name", "plain").err
    folder.ok("adopt", "p.py:S", "--name", "n", "--format-string")
    assert folder.ok("assemble", "n", "--set", "user=Al").out == 'Hi Al. Reply {"to": {Al}}'


@pytest.mark.parametrize("field", ["{}", "{0}", "{a.b}", "{a[0]}", "{a!r}", "{a:>5}", "{a:{b}}"])
def test_a_field_that_render_cannot_match_is_named(folder, field):
    folder.write({"p.py": f"S = {field!r}"})
    assert f"does with {field}" in folder.cli("adopt", "p.py:S", "--name=n", "--format-string").err


@pytest.mark.parametrize(
    ("file", "text", "warning"),
    [
        ("p.py", 'A = "a"\nSYSTEM = "long"\n', "Adopt a constant in it, as p.py:SYSTEM."),
        ("p.md", '# Prompts\nSYSTEM = """Be brief."""\n', "the pin would cover the code"),
        ("p.md", "A\n{%- if admin %}B{% endif %}\n", "p.md:2: has Jinja marks"),
        ("p.md", 'Write this:\n\n```python\nS = "a"\n```\nAnd {{ ref }} or 5 {% 3.\n', None),
    ],
)
@pytest.mark.parametrize("option", ["--dry-run", "--each", "--name=n"])
def test_what_the_pin_would_not_cover_is_said(folder, file, text, warning, option):
    said = folder.write({file: text}).ok("adopt", file, option).err
    assert warning in said if warning else "warning" not in said
