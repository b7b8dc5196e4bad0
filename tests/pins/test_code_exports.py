"""The json and typescript exports."""

import json

import pytest

from promptkit import load

from support import needs

TEXT = (
    '`${x}` \\ "*/ \u2028 \ufeff \u202e \x00 🙂\r\nexport const TOOLS = 1;\n{{ é }}{{user}} {{ x }}'
)
EXPORTS = "exports: [{path: p.json, format: json}, {path: p.ts, format: typescript}]\n"
CONSUMER = """
import * as p from "./p";
const failure = (values: any) => { try { p.render(values); } catch (e) { return String(e); } };
const mode: "primary" = p.SETTINGS.mode;
// @ts-expect-error: a variable is missing
const incomplete = () => p.render({ user: "" });
console.log(JSON.stringify({
  sha256: p.SHA256, fingerprint: p.FINGERPRINT, text: p.TEXT,
  settings: p.SETTINGS, variables: p.VARIABLES, tools: p.TOOLS,
  rendered: p.render({ user: "$& {{ é }}", é: 7 }),
  failures: [failure({ user: "" }), failure({ user: "", é: "", x: "" })],
}));
"""


@pytest.fixture
def exported(project):
    project.append(
        "profiles/qa.yaml", "insert: [odd]\nvariables: [é, user]\ntool_schemas: t.json\n"
    )
    tools = [{"name": "t", "input_schema": {"properties": {"query": {"description": TEXT}}}}]
    project.write({"fragments/odd.md": TEXT, "fragments/t.json": json.dumps(tools)})
    project.append("profiles/qa.yaml", EXPORTS).ok("pin", "update")
    return project


def test_json_holds_the_prompt(exported):
    prompt = load("qa", root=exported.path)
    keys = ("text", "sha256", "fingerprint", "settings", "tools")
    expected = {key: getattr(prompt, key) for key in keys} | {"variables": ["user", "é"]}
    assert json.loads(exported.read("p.json")) == expected
    assert "\u202e" not in exported.read("p.json") + exported.read("p.ts")


@needs("tsc")
@needs("node")
def test_typescript_compiles_strictly_and_renders_as_python_does(exported):
    exported.replace("fragments/t.json", '"query"', '"__proto__"')
    exported.write({"main.ts": CONSUMER}).ok("pin", "update")
    compiled = exported.run(
        "tsc", "--strict", "--target", "es2020", "--module", "commonjs", "main.ts"
    )
    assert compiled.code == 0, compiled.out
    assert exported.run("node", "main.js").json == json.loads(exported.read("p.json")) | {
        "rendered": load("qa", root=exported.path).render(user="$& {{ é }}", é=7),
        "failures": [
            "Error: the prompt needs a value for 'é'",
            "Error: the prompt declares no variable 'x'",
        ],
    }


def test_a_change_of_tools_makes_them_stale(exported):
    exported.replace("fragments/t.json", '"t"', '"u"')
    assert exported.cli("pin", "verify").out.count("is out of date") == 2


@pytest.mark.parametrize("file", ["p.json", "p.ts"])
def test_a_hand_edit_is_kept_and_traced(exported, file):
    exported.replace(file, "You are careful", "You are quick")
    result = exported.cli("pin", "update")
    assert result.code == 1
    assert "fragments/core.md" in result.err
    assert "You are quick" in exported.read(file)


@pytest.mark.parametrize("file", ["p.json", "p.ts"])
def test_a_switched_variant_is_known_by_its_pin_and_an_edit_of_it_is_kept(exported, file):
    exported.write({"profiles/qa/v.md": "---\nmodel_family: v\ncompose: {}\n---\nMore.\n"})
    exported.ok("pin", "update")
    exported.ok("variant", "use", "qa", "v")
    exported.append("profiles/qa/v.md", "Edited since.\n")
    assert exported.cli("pin", "verify").out.count("the variant v is switched in") == 2
    exported.replace(file, "primary", "all")
    assert exported.cli("variant", "use", "qa", "default").code == 1


def test_a_setting_that_json_cannot_hold_is_refused(exported):
    exported.replace("fragments/header.md", "mode: primary", "steps: .inf")
    assert "JSON cannot hold" in exported.cli("pin", "update").err
