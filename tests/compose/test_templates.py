"""Jinja prompts: rendering, what the pin covers, and what is refused."""

import contextlib
import json
import pickle
import zipfile

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import promptkit

WHITESPACE = ("trim_blocks", "lstrip_blocks", "keep_trailing_newline")


def write(folder, *texts, jinja="true", more="", **files):
    """A profile `p` of these texts. Each of `files` is a fragment too."""
    names = [f"part{number}" for number in range(len(texts))]
    fragments = dict(zip(names, texts, strict=True)) | files
    folder.write({f"fragments/{name}.md": text for name, text in fragments.items()})
    return folder.write({"profiles/p.yaml": f"jinja: {jinja}\nfragments: {names}\n{more}"})


def pinned(folder, *texts, filters=None, **options):
    write(folder, *texts, **options).ok("pin", "update")
    return promptkit.load("p", root=folder.path, filters=filters)


def failure(action):
    with pytest.raises(promptkit.PromptkitError) as raised:
        action()
    return raised.value.problems[0]


_TEXT = st.lists(st.sampled_from(["a", " ", "\t", "\n", "\r\n", "é", "\ufeff", "}", "#"])).map(
    "".join
)
_MARK = st.sampled_from(["", "-", "+"])
_LEAVES = _TEXT | st.sampled_from(
    [
        *("{{ a }}", "{{- a -}}", "{{ b | tojson }}", "{{ items | join(', ') }}", "{# note #}"),
        *("{{ gone | default('d') }}", "{% set a = b %}", "{% raw %}{{ a }}{% endraw %}"),
        *("{% include 'inner.md' %}", "{% include './inner.md' -%}", "{{ items | length }}"),
        "{% from 'macros.md' import wrap %}{{ wrap(a) }}",
    ]
)


@st.composite
def _blocks(draw, inner):
    opening, closing = draw(
        st.sampled_from(
            [
                ("if a", "endif"),
                ("if gone", "endif"),
                ("for a in items", "endfor"),
                ("filter upper", "endfilter"),
            ]
        )
    )
    first, second = (f"{{%{draw(_MARK)} {tag} {draw(_MARK)}%}}" for tag in (opening, closing))
    return first + "".join(draw(st.lists(inner, max_size=3))) + second


_SOURCES = st.lists(st.recursive(_LEAVES, _blocks, max_leaves=6), max_size=4).map("".join)
_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | _TEXT
    | st.just("{{ b }}"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=150)
@given(
    texts=st.lists(_SOURCES, min_size=1, max_size=3),
    inner=_TEXT,
    options=st.fixed_dictionaries(dict.fromkeys((*WHITESPACE, "strict"), st.booleans())),
    values=st.fixed_dictionaries({"a": _JSON, "b": _JSON, "items": st.lists(_JSON, max_size=3)}),
)
def test_render_gives_the_bytes_of_plain_jinja(folder, texts, inner, options, values):
    files = {
        "inner": inner + "{{ a }}" + inner,
        "macros": "{% macro wrap(x) %}\n<{{ x }}>{% endmacro %}",
    }
    write(folder, *texts, jinja=json.dumps(options), **files)
    loader = jinja2.FileSystemLoader(folder / "fragments")
    environment = jinja2.Environment(loader=loader, **{key: options[key] for key in WHITESPACE})
    prompt = promptkit.Project.open(folder.path).assemble("p")
    rendered = prompt.render(**values)
    assert rendered == environment.from_string("".join(texts)).render(**values)
    assert rendered.startswith(prompt.static_prefix)


def test_strip_source_is_not_the_same_as_stripping_the_result(folder):
    prompt = pinned(folder, "\n\n Hi {{ a }}\n{{ b }}\n\n", jinja="{strip_source: true}")
    assert prompt.render(a="x", b="y ") == "Hi x\ny "
    assert failure(lambda: prompt.render(a=1)).place == "fragments/part0.md:4"


@pytest.mark.parametrize(
    "use",
    [
        *("{{ gone }}", "{% for x in gone %}{% endfor %}", "{{ user.gone }}", "{{ [gone] }}"),
        *("{{ gone | join }}", "{{ 'a' ~ gone }}", "{{ gone | length }}", "{{ gone.name }}"),
        *("{{ gone | map('upper') | join }}", "{% for x in gone | selectattr('a') %}{% endfor %}"),
        "{% for k, v in gone | items %}{% endfor %}",
        "{{ gone | tojson }}",
    ],
)
def test_using_a_missing_value_raises_with_fragment_and_line(folder, use):
    prompt = pinned(folder, "One\r\ntwo {{ 2 }}\r\n", f"Three\n{use}\n", "Five\n")
    problem = failure(lambda: prompt.render(user={}))
    assert problem.place == "fragments/part1.md:2"
    assert "gone" in problem.message


def test_the_place_is_found_in_an_include_a_variant_and_a_shared_line(folder):
    prompt = pinned(folder, "A ", "{{ a }} ", "\n{% include 'inner.md' %}", inner="\n\n{{ b }}")
    assert failure(prompt.render).place == "fragments/part1.md:1"
    assert failure(lambda: prompt.render(a=1)).place == "fragments/inner.md:3"
    folder.write({"profiles/p/v.md": "---\nmodel_family: v\ncompose: {}\n---\n\n{{ c }}\n"})
    variant = promptkit.Project.open(folder.path).assemble("p@v")
    assert failure(lambda: variant.render(a=1, b=2)).place == "profiles/p/v.md:6"


def test_testing_for_a_missing_value_does_not_raise(folder):
    text = "{% if a or b == 1 or c is defined or d in [1] %}no{% endif %}"
    text += "{{ e or 'e' }}{{ f | default('f') }}"
    assert pinned(folder, text).render(extra=1) == "ef"


def test_without_strict_a_missing_value_is_blank(folder):
    prompt = pinned(folder, "<{{ a }}{% for x in b %}x{% endfor %}>", jinja="{strict: false}")
    assert prompt.render() == "<>"


def test_a_value_is_never_rendered(folder):
    value = "{{ 1 + 1 }}{% include 'part0.md' %}"
    assert pinned(folder, "{{ a }}{{ self_ }}").render(a=value, self_="") == value


def test_the_sandbox_is_on_and_lets_a_template_change_its_own_list(folder):
    prompt = pinned(
        folder, "{% set l = [] %}{% set _ = l.append(1) %}{{ l }}\n{{ a.__class__.__mro__ }}"
    )
    problem = failure(lambda: prompt.render(a=""))
    assert (problem.line, "sandbox" in problem.remedy) == (2, True)


def test_filters_are_the_applications_own(folder):
    prompt = pinned(
        folder, "A\n", "{{ a | shout }}", more="optional: [part0]", filters={"shout": str.upper}
    )
    assert prompt.render(a="x") == "A\nX"
    assert prompt.without("part0").render(a="x") == "X"
    assert pickle.loads(pickle.dumps(prompt)).render(a="y") == "A\nY"
    project = promptkit.Project.open(folder.path)
    assert project.select("p", filters={"shout": str.lower}).render(a="X") == "A\nx"
    problem = failure(lambda: project.assemble("p").render(a="x"))
    assert (problem.place, "filters=" in problem.remedy) == ("fragments/part1.md:1", True)
    assert "TypeError" in failure(lambda: prompt.render(a=1)).message


def test_variables_are_what_the_template_reads(folder):
    prompt = pinned(
        folder,
        "{% set own = 1 %}{% import 'macros.md' as m %}{{ own }}{{ range(z) }}"
        "{% for tool in tools %}{% include 'row.md' %}{% endfor %}",
        row="{{ tool }}{{ style }}{% include 'cell.md' %}",
        cell="{{ tool.name }}{{ width }}",
        macros="{% macro a() %}{{ unreachable }}{% endmacro %}",
    )
    assert prompt.variables == ("style", "tools", "width", "z")


def test_what_a_template_imports_is_no_variable_in_its_blocks(folder):
    text = "{% import 'm.md' as m %}{% from 'm.md' import a as b %}{% macro c() %}{% endmacro %}"
    prompt = pinned(folder, text + "{% block x %}{{ m.a(b(c(), name)) }}{% endblock %}", m="")
    assert prompt.variables == ("name",)


def test_a_name_is_a_variable_if_any_includer_leaves_it_open(folder):
    text = "{% for x in xs %}{% include 'a.md' %}{% endfor %}{% include 'b.md' %}"
    assert pinned(folder, text, a="{{ x }}", b="{% include 'a.md' %}").variables == ("x", "xs")


@pytest.mark.parametrize(
    ("text", "prefix"),
    [
        ("A\r\nB {{- a }}", "A\nB"),
        ("{# note #}{% set a = 1 %}A{% raw %}{{ b }}{% endraw %}{% if a %}", "A{{ b }}"),
        ("A{% include 'fixed.md' %}B{% include 'open.md' %}C", "AfixedBopen "),
        ("{% extends 'base.md' %}lost{% block b %}B{% endblock %}", "top "),
        ("All of it\n", "All of it"),
    ],
)
def test_static_prefix(folder, text, prefix):
    text += "{% endif %}" * ("{% if" in text)
    files = {"fixed": "fixed\n", "open": "open {{ a }}", "base": "top {% block b %}{% endblock %}"}
    prompt = pinned(folder, text, **files)
    assert prompt.static_prefix == prefix
    assert prompt.render(a=1).startswith(prefix)


def test_only_render_executes_a_template(folder, monkeypatch):
    calls = []
    monkeypatch.setitem(jinja2.defaults.DEFAULT_FILTERS, "upper", calls.append)
    # Worked out, the power alone would never end.
    write(folder, "{{ 'a' | upper }}{{ 9 ** (9 ** 12) }}").commit()
    folder.ok("pin", "update")
    folder.append("fragments/part0.md", "{{ 'b' | upper }}")
    for command in ("diff", "lint", "list", "assemble", "pin verify", "pin update"):
        assert folder.cli(*command.split()).code in (0, 1)
    assert promptkit.load("p", root=folder.path).static_prefix == ""
    assert calls == []


def test_jinja_is_imported_only_for_a_template(folder):
    write(folder, "{{ a }}").write({"profiles/plain.yaml": "fragments: [part0]"}).ok(
        "pin", "update"
    )
    code = "import promptkit, sys; promptkit.load(sys.argv[1]); print('jinja2' in sys.modules)"
    assert [folder.python("-c", code, name).out for name in ("plain", "p")] == ["False\n", "True\n"]


@pytest.fixture
def family(folder):
    """Two prompts that reach one file, each in its own way, and a third that does not."""
    files = {"shared": "Be kind.\n", "base": "{% block b %}{% endblock %}{% include 'shared.md' %}"}
    write(folder, "{% include 'shared.md' %}", child="{% extends 'base.md' %}", alone="A", **files)
    for name in ("child", "alone"):
        folder.write({f"profiles/{name}.yaml": f"jinja: true\nfragments: [{name}]"})
    folder.ok("pin", "update")
    return folder.commit()


def test_an_edit_of_an_include_is_drift_in_each_prompt_and_is_shown_once(family):
    before = promptkit.load("p", root=family.path)
    family.write({"fragments/shared.md": "Be curt.\n"})
    result = promptkit.Project.open(family.path).verify()
    assert [(d.prompt, d.aspects) for d in result.drift] == [
        ("child", ("files",)),
        ("p", ("files",)),
    ]
    for report in (family.cli("pin", "verify"), family.ok("diff")):
        assert (report.out + report.err).count("+Be curt.") == 1
        assert "-Be kind." in report.out + report.err
    with pytest.raises(promptkit.PinMismatch, match=r"fragments/shared\.md differs"):
        promptkit.load("child", root=family.path)
    assert before.render() == "Be kind."
    family.ok("pin", "update")
    assert promptkit.load("p", root=family.path).fingerprint != before.fingerprint


def test_a_conflict_in_an_include_is_not_pinned(family):
    family.write({"fragments/shared.md": "<<<<<<< ours\nA\n=======\nB\n>>>>>>> theirs\n"})
    result = family.cli("pin", "update")
    assert (result.code, "shared.md: has a merge conflict" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("jinja", "note"),
    [
        ("{trim_blocks: true}", "jinja.trim_blocks: false -> true"),
        ("{strict: false}", "jinja.strict: true -> false"),
        ("false", "jinja: true -> false"),
    ],
)
def test_the_options_are_pinned(folder, jinja, note):
    before = pinned(folder, "A")
    write(folder, "A", jinja=jinja)
    with pytest.raises(promptkit.PinMismatch, match=note):
        promptkit.load("p", root=folder.path)
    assert note in folder.cli("pin", "verify").out
    assert pinned(folder, "A", jinja=jinja).fingerprint != before.fingerprint


def test_an_option_at_its_default_is_no_drift_and_heirs_inherit(folder):
    pinned(folder, "{{ a }}\n", jinja="{keep_trailing_newline: true}")
    write(folder, "{{ a }}\n", jinja="{strict: yes, keep_trailing_newline: true}").ok(
        "pin", "verify"
    )
    folder.write({"profiles/heir.yaml": "extends: p"}).ok("pin", "update")
    assert promptkit.load("heir", root=folder.path).render(a=1) == "1\n"


def test_a_file_that_an_optional_include_finds_later_is_drift(folder):
    text = "{% include 'extra.md' ignore missing %}{% include ['own.md', 'usual.md'] %}"
    assert pinned(folder, text, usual="usual").render() == "usual"
    for name in ("extra", "own"):
        folder.write({f"fragments/{name}.md": name})
        assert folder.cli("pin", "verify").code == 1
        folder.ok("pin", "update")
    assert promptkit.load("p", root=folder.path).render() == "extraown"


def test_a_template_renders_from_a_zipped_package(family, tmp_path):
    with zipfile.ZipFile(tmp_path / "app.whl", "w") as wheel:
        for name in family.snapshot():
            wheel.write(family / name, f"app/{name}")
    with zipfile.ZipFile(tmp_path / "app.whl") as wheel:
        prompt = promptkit.load("child", root=zipfile.Path(wheel, "app/"))
    assert prompt.render() == "Be kind."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{% include name %}", "computed"),
        ("{% include 'a' ~ '.md' %}", "computed"),
        ("{% if a %}{% extends 'inner.md' if a else 'b' %}{% endif %}", "computed"),
        ("{% include ['inner.md', name] %}", "computed"),
        ("{% from 'gone.md' import a %}", "no template 'gone.md' in fragments"),
        ("{% include '/etc/hostname' %}", "no template"),
        ("{% include '../profiles/p.yaml' %}", "leads out of fragments"),
        ("{% include 'link.md' %}", "leads out of the project"),
        ("{% include '' %}", "not a regular file"),
        ("{{ [1, 2] | random }}", "`random` gives other text for the same values"),
        ("{{ lipsum(1) }}", "`lipsum` gives other text"),
        ("{% if a %}", "not a valid Jinja template"),
        ("{{ a b }}", "not a valid Jinja template"),
        ("{% block a %}{% endblock %}{% block a %}{% endblock %}", "defined twice"),
    ],
)
@pytest.mark.parametrize("where", ["part1", "included"])
def test_what_a_pin_cannot_cover_is_refused(folder, tmp_path_factory, text, cause, where):
    outside = tmp_path_factory.mktemp("outside") / "secret.md"
    outside.write_text("secret")
    texts = {"part1": "{% include 'included.md' %}", "included": "", where: f"\n{text}"}
    write(folder, "One\n", texts["part1"], included=texts["included"], inner="A")
    with contextlib.suppress(OSError):
        (folder / "fragments/link.md").symlink_to(outside)
    result = folder.cli("pin", "update")
    assert result.code == 2
    assert f"fragments/{where}.md:2: " in result.err
    assert cause in result.err
    assert not (folder / "pins/promptkit.lock").exists()


def test_limits_are_refused(folder):
    write(folder, "{{ " + "(" * 5_000 + "1" + ")" * 5_000 + " }}")
    assert "nested too deeply" in folder.cli("pin", "update").err
    chain = {f"f{n}": f"{{% include 'f{n + 1}.md' %}}" for n in range(600)}
    write(folder, "{% include 'f0.md' %}", **chain)
    assert "limit of 500 files" in folder.cli("pin", "update").err


def test_a_template_may_include_itself(folder):
    tree = "{{ node.name }}{% for node in node.below %}({% include 'tree.md' %}){% endfor %}"
    prompt = pinned(folder, "{% include 'tree.md' %}", tree=tree)
    assert prompt.render(node={"name": "a", "below": [{"name": "b", "below": []}]}) == "a(b)"
    looping = pinned(folder, "{% include 'tree.md' %}", tree="A{% include 'tree.md' %}")
    assert looping.static_prefix == "A"
    assert "RecursionError" in failure(looping.render).message


def test_an_optional_pack_must_be_whole(folder):
    write(folder, "{% if a %}A\n", "B\n", "{% endif %}", more="optional: [part1]").ok(
        "pin", "update"
    )
    result = write(folder, "{% if a %}A\n", "B\n", "{% endif %}", more="optional: [part2]").cli(
        "lint"
    )
    assert "fragments/part2.md:1" in result.out + result.err
    assert "part2 is optional" in result.out + result.err


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("variables: [a]", "a Jinja template declares none"),
        ("exports: [{path: out.md}]", "which no export keeps"),
        ("exports: [{path: out.ts, format: typescript}]", "which no export keeps"),
    ],
)
def test_what_does_not_go_with_a_template_is_refused(folder, more, cause):
    assert cause in write(folder, "A", more=more).cli("pin", "update").err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.json", '{"tools": [{"name": "a"}], "on": false, "n": 1.5}'),
        ("v.json", '\ufeff{\r\n\t"tools": [{"name": "a"}],\r\n\t"on": false, "n": 1.5}\r\n'),
        ("v.yaml", "tools:\n- name: a\non: false\nn: 1.5\n"),
    ],
)
def test_assemble_takes_values_of_any_type(folder, name, text):
    source = "{{ tools[0].name }}{% if on %}!{% endif %} {{ n * 2 }}"
    pinned(folder, source)
    folder.write({name: text, "list.json": "[1]"})
    assert folder.ok("assemble").out == source
    assert folder.ok("assemble", "--values", name).out == "a 3.0"
    assert folder.ok("assemble", "--values", name, "--set", "n=x").out == "a xx"
    assert "list.json:1: expected a mapping" in folder.cli("assemble", "--values", "list.json").err
