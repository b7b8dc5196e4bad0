"""Variants: what they assemble to, which one a model picks, and how they are validated."""

import pytest

import promptkit
from promptkit import PinMismatch, PromptkitError

from support import CORPUS, needs_corpus


def variant(family="llama", keys="", body="Body.\n", models="a/b"):
    return f"---\nmodel_family: {family}\nrecommended_models: [{models}]\n{keys}---\n{body}"


def pinned(project, **variants):
    project.write({f"profiles/builder/{name}.md": text for name, text in variants.items()})
    project.ok("pin", "update")
    return project


def test_a_body_is_every_byte_after_the_frontmatter(project):
    body = "\r\n  Whole.\r\n---\r\n\r\n"
    pinned(project, llama="\ufeff" + variant(body="").replace("\n", "\r\n") + body)
    assert promptkit.load("builder@llama", root=project.path).text == body


@pytest.mark.parametrize(
    ("compose", "parts"),
    [
        ("", ["core", "packs/guard", "packs/finish"]),
        ("{omit: [packs/guard]}", ["core", "packs/finish"]),
        ("{fragments: [packs/finish, core]}", ["packs/finish", "core"]),
    ],
)
def test_an_overlay_is_the_edited_profile_and_then_the_body(project, compose, parts):
    pinned(project, llama=variant(keys=f"compose: {compose}\n"))
    prompt = promptkit.load("builder", variant="llama", root=project.path)
    assert [part.name for part in prompt.parts] == [*parts, "builder@llama"]


def test_an_overlay_may_not_lose_a_required_fragment(project):
    project.append("profiles/builder.yaml", "require: [core]\n")
    project.write({"profiles/builder/llama.md": variant(keys="compose: {omit: [core]}\n")})
    result = project.cli("variant", "validate")
    assert (result.code, "llama.md:4: compose: builder@llama lacks 'core'" in result.out) == (
        1,
        True,
    )


def test_each_variant_has_its_own_pin(project):
    pinned(project, llama=variant()).commit().append("profiles/builder/llama.md", "More.\n")
    promptkit.load("builder", root=project.path)
    with pytest.raises(PinMismatch):
        promptkit.load("builder@llama", root=project.path)
    assert "+More." in project.cli("pin", "verify").out


def test_settings_replace_whole_keys_and_leave_out_promptkits_own(project):
    keys = "status: stable\nmode: null\npermission: {b: 'no', a: '1e3'}\nsteps: 3\n"
    pinned(project, llama=variant(keys=keys))
    assert project.ok("assemble", "builder@llama", "--with-header").out == (
        "---\npermission:\n  b: 'no'\n  a: \"1e3\"\nsteps: 3\n---\nBody.\n"
    )


def test_some_files_are_not_variants_and_default_is_an_error(project):
    pinned(project, README="x", TEMPLATE="x", navigation="x", _draft="x")
    assert project.ok("pin", "verify").out == "Verified 2 prompts.\n"
    project.write({"profiles/builder/default.md": variant()})
    assert "default.md cannot be a variant" in project.cli("pin", "verify").err


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("ollama/qwen2.5", "llama"),
        ("x/gpt-shared", "default"),
        ("openrouter/meta/LLaMA-3", "llama"),
        ("openai/gpt-4o", "gpt"),
        ("openai/gpt-5-mini", "five"),
        ("gpt/other", "default"),
    ],
)
def test_a_model_picks_a_variant_and_the_choice_is_visible(project, model, expected):
    project.append("profiles/builder.yaml", "recommended_models: [x/gpt-shared]\n")
    pinned(
        project,
        llama=variant(models="ollama/qwen2.5"),
        gpt=variant("gpt", models="x/gpt-shared"),
        five=variant("GPT-5"),
    )
    prompt = promptkit.load("builder", model=model, root=project.path)
    assert prompt.variant == expected
    assert project.ok("assemble", "--model", model).err.startswith(f"Using {prompt.name} for")


@pytest.mark.parametrize("model", ["a/b", "ollama/llama3"])
def test_a_tie_between_variants_is_an_error(project, model):
    pinned(project, one=variant(), two=variant("Llama"))
    with pytest.raises(PromptkitError, match="one and two tie"):
        promptkit.load("builder", model=model, root=project.path)


def test_a_variant_is_chosen_one_way_only(example):
    assert example.cli("assemble", "--variant", "gpt", "--model", "x/y").code == 2
    assert "Did you mean 'llama'?" in example.cli("assemble", "--variant", "lama").err


def test_the_example_has_four_overlays_that_differ(example):
    entries = example.ok("variant", "list", "builder", "--json").json["variants"]
    assert len({entry["sha256"] for entry in entries}) == 5
    assert {entry["model_family"]: entry["status"] for entry in entries[1:]} == dict.fromkeys(
        ("gemini", "gpt", "grok", "llama"), "needs-testing"
    )
    assert "ollama/llama3.2, ollama/qwen2.5" in example.ok("variant", "list").out


class TestNew:
    def test_it_starts_as_an_overlay_that_changes_nothing(self, project):
        project.ok("variant", "new", "builder", "1.10")
        assert project.ok("assemble", "builder@1.10").out == project.ok("assemble").out
        assert project.ok("variant", "list", "--json").json["variants"][1]["model_family"] == "1.10"

    @pytest.mark.parametrize(
        "template",
        [
            '<!-- Copy me -->\n\n---\nmodel_family: "name"  # here\nsteps: 3\n---\nTips.\n',
            "Tips.\n",
        ],
    )
    def test_it_uses_the_profiles_template(self, project, template):
        project.write({"profiles/builder/TEMPLATE.md": template})
        project.ok("variant", "new", "builder", "qwen")
        assert (
            project.ok("assemble", "--model", "x/qwen3").out
            == project.ok("assemble").out + "Tips.\n"
        )

    @pytest.mark.parametrize("name", ["llama", "LLAMA", "default", "README", "../x", "a@b", "_x"])
    def test_it_refuses_a_taken_or_unusable_name(self, example, name):
        before = example.snapshot()
        assert example.cli("variant", "new", "builder", name).code == 2
        assert example.snapshot() == before


class TestValidate:
    def problems(self, folder, text, name="v.md"):
        result = folder.write({name: text}).cli("variant", "validate", name, "--json")
        (file,) = result.json["files"]
        assert result.code == (0 if file["ok"] else 1)
        return [
            (p["line"], p["severity"], f"{p['message']} {p['remedy']}") for p in file["problems"]
        ]

    @pytest.mark.parametrize(
        ("text", "line", "words"),
        [
            ("Just text.\n", 1, "no frontmatter"),
            ("---\nmodel_family: x\nBody", 1, "never closed"),
            ("<!-- note -->\n\n" + variant(), 3, "above the frontmatter"),
            (variant().replace("\n", "\r"), 1, "lone CR"),
            (variant().encode("utf-16"), 1, "not UTF-8"),
            (variant(keys="model_family: y\n"), 4, "duplicate key"),
            (variant(family="[x]"), 2, "expected text"),
            (variant(family=""), 2, "has no `model_family`"),
            (variant(keys="compose: [a]\n"), 4, "expected a mapping"),
            (variant(keys="compose: {omitt: [a]}\n"), 4, "Did you mean 'omit'?"),
            (variant(keys="status: stabel\n"), 4, "Did you mean 'stable'?"),
            (variant(models="gpt-4o"), 3, "not `provider/model`"),
            (variant(keys="compse: {}\n"), 4, "Did you mean 'compose'?"),
            (variant(keys="omit: [a]\n"), 4, "under `compose:`"),
            (variant(body=" \n"), 5, "the prompt is empty"),
            (variant(keys="description: Use it: often\n"), 4, 'description: "Use it: often"'),
            (variant(keys="tools: *\n"), 4, 'tools: "*"'),
            (variant(keys="globs: *py\n"), 4, 'globs: "*py"'),
            (variant(keys="globs: [*.ts, a, **/*.js]\n"), 4, 'globs: ["*.ts", a, "**/*.js"]'),
            (variant(keys="permission: {*: ask}\n"), 4, 'permission: {"*": ask}'),
            (variant(keys="permission:\n  *: ask\n"), 5, 'Quote the key: "*": ask'),
            (variant(keys="permission:\n  **/*.env: deny\n"), 5, '"**/*.env": deny'),
            (variant(keys="permission:\n  *env:\n    a: b\n"), 5, '"*env":'),
            (variant(keys='note: "a "b" c"\n'), 4, r'note: "a \"b\" c"'),
        ],
    )
    def test_errors(self, folder, text, line, words):
        ((found_line, severity, found),) = self.problems(folder, text)
        assert (found_line, severity) == (line, "error")
        assert words in found

    def test_every_problem_comes_at_once(self, folder):
        keys = "a: b: c\ntools: *\nstatus: new\npermissions: {x: ask}\ntemprature: 1\n"
        found = self.problems(folder, variant(keys=keys, models="", body=""), "default.md")
        assert [(line, severity) for line, severity, _ in found] == [
            *[(1, "error"), (3, "warning"), (4, "error"), (5, "error"), (6, "error")],
            *[(7, "warning"), (8, "warning"), (10, "error")],
        ]
        assert "Write `permission:`" in found[5][2]

    @pytest.mark.parametrize(
        "keys",
        [
            "# Für später\nstatus: 'Stable'\nmaintainer: no\ntested_with:\nlast_tested: 1.10\n",
            "last_tested: 31.01.2030\ntested_with: [a/b]\non: push\n",
        ],
    )
    def test_frontmatter_as_people_save_it(self, folder, keys):
        text = "\ufeff" + variant("no", keys).replace("\n", "\r\n")
        assert self.problems(folder, text) == []

    def test_a_folder_is_searched_and_nothing_to_check_is_an_error(self, folder):
        folder.write({"a/b/one.md": variant(), "a/two.md": "bad", "a/README.md": "", "c/x.txt": ""})
        assert (
            "Checked 2 variants: 1 error, 0 warnings." in folder.cli("variant", "validate", "a").out
        )
        assert [folder.cli("variant", "validate", path).code for path in ("c", "d")] == [2, 2]

    @pytest.mark.parametrize("path", ["profiles", "profiles/qa", "profiles/qa/x.md"])
    def test_a_variant_in_a_project_is_checked_against_its_profile(self, project, path):
        project.write({"profiles/qa/x.md": variant(keys="compose: {omit: [gone]}\n")})
        result = project.cli("variant", "validate", path)
        assert (result.code, "'gone' is not in the list" in result.out) == (1, True)

    def test_variants_without_their_profile(self, example):
        (example / "profiles/builder").rename(example / "profiles/bilder")
        assert "Did you mean 'builder'?" in example.cli("variant", "validate").out

    @needs_corpus
    def test_nine_real_variants_have_no_error(self, folder):
        result = folder.ok("variant", "validate", CORPUS / "oac/.opencode/prompts")
        assert "Checked 9 variants: 0 errors" in result.out
