"""`adopt FILE:KEY` takes the string that YAML, TOML or JSON gives the application."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.authoring.adoption.data_strings import read_string

from support import texts

YAML = """\
base: &base
  system: |+
    One
      {{ two }}

  user: >-
    Folded
    line
other: &other {system: Other, extra: Extra}
agent:
  <<: [*base, *other]
  user: "Own\\tone"
  steps: [a, {text: b}]
  gpt-4.1: Dotted
  404: Number
  secret: !ENV KEY
  flag: no
a.b: Flat
a: {b: Nested}
twice: {a: one, a: two, b: Once}
again: {a: one}
again: {a: two}
loop: &loop [*loop]
"""


def adopted(folder, file, text, key):
    folder.write({file: text}).ok("adopt", f"{file}:{key}", "--name", "p")
    return promptkit.load("p", root=folder.path).text


@pytest.mark.parametrize("saved", [YAML, "\ufeff" + YAML.replace("\n", "\r\n")], ids=["LF", "CRLF"])
@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("agent.system", "One\n  {{ two }}\n\n"),
        ("base.user", "Folded line"),
        ("agent.user", "Own\tone"),
        ("agent.extra", "Extra"),
        ("agent.steps.0", "a"),
        ("agent.steps[1].text", "b"),
        ("agent.gpt-4.1", "Dotted"),
        ("agent.404", "Number"),
        ('"a.b"', "Flat"),
        ('"a"."b"', "Nested"),
        ("twice.b", "Once"),
    ],
)
def test_yaml(folder, saved, key, text):
    assert adopted(folder, "c.yml", saved, key) == text


@pytest.mark.parametrize(
    ("file", "saved", "key"),
    [
        ("c.toml", '\ufeff[[a]]\r\nb = """\r\nOne\r\nT\\\r\n  wo \\U0001F600"""\r\n', "a[0].b"),
        ("c.JSON", '\ufeff[{"a/b": "One\\nTwo \\ud83d\\ude00"}]\r\n', "[0].a/b"),
    ],
)
def test_toml_and_json(folder, file, saved, key):
    assert adopted(folder, file, saved, key) == "One\nTwo \U0001f600"


@given(texts, st.sampled_from([None, "|", ">", "'", '"']))
def test_any_string_is_read_as_its_library_reads_it(text, style):
    saved = yaml.dump({"a": text}, default_style=style, allow_unicode=True)
    assert read_string(saved.encode(), "a", "c.yaml") == yaml.safe_load(saved)["a"]
    assert read_string(json.dumps({"a": text}).encode(), "a", "c.json") == text


@pytest.mark.parametrize(
    ("file", "text", "key", "said"),
    [
        ("c.yaml", YAML, "agent.sistem", "Did you mean 'agent.system'?"),
        ("c.yaml", YAML, "base", "Choose from: base.system, base.user."),
        ("c.yaml", YAML, "agent.flag", "agent.flag is not a string"),
        ("c.yaml", YAML, "agent.secret", "agent.secret is not a string"),
        ("c.yaml", YAML, "a.b", "names several values"),
        ("c.yaml", YAML, "twice.a", "is written twice"),
        ("c.yaml", YAML, "again.a", "is written twice"),
        ("c.yaml", "a: b\nc: {{ d }}\n", "a", "c.yaml:2: not valid YAML"),
        ("c.yaml", "a: ''", "a", "a is empty"),
        ("c.json", '{"a": "b", "a": "c"}', "a", "is written twice"),
        ("c.json", '{"a": "\\ud83d"}', "a", "half of a surrogate pair"),
        ("c.json", '{"a": "b",\n}', "a", "not valid JSON"),
        ("c.toml", 'a = "b"\na = "c"', "a", "not valid TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_one_string_is_refused(folder, file, text, key, said):
    result = folder.write({file: text}).cli("adopt", f"{file}:{key}", "--name", "p")
    assert result.code == 2
    assert said in result.err


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["d/c.yaml", "--name=p", "--jinja"], 2),
        (["d/c.yaml", "--name=p"], 0),
        (["d"], 2),
        (["d/c.yaml"], 0),
    ],
)
def test_without_a_key_the_long_strings_are_listed(folder, arguments, code):
    result = folder.write({"d/c.yaml": YAML}).cli("adopt", *arguments)
    assert result.code == code
    assert "long strings at base.system, agent.system\n" in result.err


def test_a_string_is_a_template(folder):
    folder.write({"c.yaml": YAML})
    assert "with --name" in folder.cli("adopt", "c.yaml:agent.system", "--jinja").err
    folder.ok("adopt", "c.yaml:agent.system", "--name=p", "--jinja")
    assert promptkit.load("p", root=folder.path).render(two=2) == "One\n  2\n"
