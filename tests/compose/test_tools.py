"""Pinned tools: `tool_schemas` in a profile, and `Prompt.tools`."""

import copy
import json

import pytest

from promptkit import PinMismatch, Project, load

FILE = "fragments/tools.json"
SCHEMA = {
    "type": "object",
    "properties": {
        "reason": {"type": "string", "description": "Why, in a café's words 🙂"},
        "query": {"type": "string"},
        "limit": {"type": "number", "maximum": 100.0},
    },
    "required": ["reason", "query"],
}
NAMED = {"name": "run_sql", "description": "Run one query."}
FORMS = {
    "anthropic": NAMED | {"input_schema": SCHEMA},
    "openai_chat": {"type": "function", "function": NAMED | {"parameters": SCHEMA}},
    "openai_responses": NAMED | {"type": "function", "strict": False, "parameters": SCHEMA},
    "mcp": NAMED | {"inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
}
TOOLS = [FORMS["anthropic"], {"name": "ping", "input_schema": {"type": "object"}}]


def pin(project, document):
    project.write({FILE: json.dumps(document)})
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n").ok("pin", "update")
    return project


@pytest.fixture
def tooled(project):
    return pin(project, TOOLS)


def test_heirs_inherit_the_tools_and_each_reading_is_a_copy(tooled):
    prompt = load("qa", root=tooled.path)
    prompt.tools[0].clear()
    assert prompt.tools == TOOLS
    tooled.write({"fragments/none.json": "[]"})
    tooled.append("profiles/qa.yaml", "tool_schemas: none.json\n")
    assert Project.open(tooled.path).assemble("qa").tools == []


@pytest.mark.parametrize("form", FORMS)
def test_every_form_converts_to_every_api(project, form):
    tools = load(root=pin(project, {"result": {"tools": [FORMS[form]]}}).path).tools
    for api in ("anthropic", "openai_chat", "openai_responses"):
        (tool,) = getattr(tools, api)()
        if form == "openai_responses" and api != form:
            assert tool.get("function", tool).pop("strict") is False
        assert tool == FORMS[api]


def test_converted_tools_are_valid_by_the_sdks_own_types(tooled):
    pydantic, anthropic, openai = map(pytest.importorskip, ("pydantic", "anthropic", "openai"))
    tools = load(root=tooled.path).tools
    for kind, converted in (
        (anthropic.types.ToolParam, tools.anthropic()),
        (openai.types.chat.ChatCompletionFunctionToolParam, tools.openai_chat()),
        (openai.types.responses.FunctionToolParam, tools.openai_responses()),
    ):
        assert len(pydantic.TypeAdapter(list[kind]).validate_python(converted)) == 2


def test_a_providers_own_tools_are_pinned_and_passed_on(project):
    servers = [{"type": "mcp", "server_label": "a"}, {"type": "mcp", "server_label": "b"}]
    assert load(root=pin(project, servers).path).tools.openai_responses() == servers
    project.replace(FILE, '"b"', '"c"')
    assert "tool mcp[1]: server_label was changed" in project.cli("pin", "verify").out


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([dict(reversed(tool.items())) for tool in TOOLS], indent=4),
        json.dumps(TOOLS).replace(
            '"type": "number", "maximum": 100.0', '"maximum": 100, "type": "number"'
        ),
        "\ufeff" + json.dumps(TOOLS, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
        json.dumps({"model": "m", "tools": TOOLS}).replace("100.0", "1e2"),
        json.dumps(TOOLS).replace("100.0", "100"),
    ],
)
def test_reformatting_changes_neither_the_pin_nor_what_is_sent(tooled, text):
    before = json.dumps(load(root=tooled.path).tools)
    tools = load(root=tooled.write({FILE: text}).path).tools
    assert json.dumps(tools) == before
    assert [*tools[0]["input_schema"]["properties"]] == ["reason", "query", "limit"]
    assert tooled.ok("pin", "update").out == "Nothing to update.\n"


def parameters(tools):
    return tools[0]["input_schema"]["properties"]


@pytest.mark.parametrize(
    ("edit", "report"),
    [
        (lambda t: t[0].update(description="Run it."), "tool run_sql: description was changed"),
        (
            lambda t: parameters(t)["limit"].update(maximum=5),
            "run_sql: parameter limit was changed",
        ),
        (lambda t: parameters(t).pop("limit"), "tool run_sql: parameter limit was removed"),
        (lambda t: t[0]["input_schema"]["required"].pop(), "parameters.required was changed"),
        (lambda t: t[1].update(strict=True), "tool ping: strict was added"),
        (lambda t: t.pop(), "tool ping was removed"),
        (lambda t: t.append({"name": "drop"}), "tool drop was added"),
        (lambda t: t.reverse(), "the tools were reordered"),
        (lambda t: t.__setitem__(0, FORMS["openai_chat"]), "written in another form"),
        (
            lambda t: parameters(t).update(reason=parameters(t).pop("reason")),
            "tool run_sql: the order of parameters was changed",
        ),
    ],
)
def test_a_change_is_drift_named_by_tool_and_field_without_git(tooled, edit, report):
    tools = copy.deepcopy(TOOLS)
    edit(tools)
    tooled.write({FILE: json.dumps(tools)})
    with pytest.raises(PinMismatch, match=report):
        load(root=tooled.path)
    result = tooled.cli("pin", "verify")
    assert result.code == 1
    assert "Tools changed, in builder, qa" in result.out
    assert result.out.count(report) == 1


def test_git_adds_the_old_value_and_diff_and_stats_count_the_tools(tooled):
    tooled.commit().replace(FILE, "Run one query.", "Run one query, or very many of them.")
    lines = '-run_sql: description: "Run one query."\n  +run_sql: description: "Run one query, or'
    assert lines in tooled.cli("pin", "verify").out
    diff = tooled.cli("diff", "--exit-code")
    assert diff.code == 1
    assert lines in diff.out
    changed = tooled.ok("diff", "--json").json["changed"][0]
    assert changed["new"]["tool_tokens"] > changed["old"]["tool_tokens"] > 0
    assert changed["prefix_kept"] == 0
    stats = tooled.ok("stats", "qa", "--json").json["prompts"][0]
    assert stats["tool_tokens"] == changed["new"]["tool_tokens"]
    assert [s["name"] for s in stats["shares"] if s["kind"] == "tool"] == ["run_sql", "ping"]


def test_the_diff_shows_only_the_innermost_value_that_changed(tooled):
    tooled.commit().replace(FILE, "100.0", "5")
    lines = tooled.cli("pin", "verify").out.splitlines()
    assert [line for line in lines if line.startswith(("  -", "  +"))] == [
        "  -run_sql: parameter limit.maximum: 100",
        "  +run_sql: parameter limit.maximum: 5",
    ]


def test_parameters_keep_their_order_at_every_depth_and_nothing_else_does(project):
    step = {"type": "object", "properties": {"why": {}, "properties": {"title": "P", "enum": [1]}}}
    schema = {
        "properties": {"z": {"items": step}, "a": {}},
        "required": ["a"],
        "$defs": {"s": step},
    }
    tool = {"name": "plan", "input_schema": schema, "input_examples": [{"z": [], "a": 1}]}
    tools = load(root=pin(project, [tool]).commit().path).tools
    for sent in (tools[0]["input_schema"], tools.openai_chat()[0]["function"]["parameters"]):
        inner = sent["properties"]["z"]["items"], sent["$defs"]["s"]
        orders = [[*holder["properties"]] for holder in (sent, *inner)]
        assert orders == [["z", "a"], ["why", "properties"], ["why", "properties"]]
    assert [*tools[0]["input_examples"][0]] == ["z", "a"]

    project.replace(FILE, '"title": "P", "enum": [1]', '"enum": [1], "title": "P"')
    project.ok("pin", "verify")
    step["properties"] = dict(reversed(step["properties"].items()))
    report = project.write({FILE: json.dumps([tool])}).cli("pin", "verify").out
    assert "tool plan: parameter z was changed" in report
    assert "+plan: parameter z.items.properties.why: {}" in report


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"annotations": {"readOnlyHint": False}}, "annotations.readOnlyHint was changed"),
        ({"annotations": None}, "annotations.readOnlyHint was removed"),
        ({"outputSchema": {"type": "object"}}, "outputSchema was added"),
        ({"title": "SQL"}, "title was added"),
        ({"_meta": {"cost": 1}}, "_meta was added"),
    ],
)
def test_a_field_that_no_model_is_sent_is_pinned_too(project, change, report):
    pinned = load(root=pin(project, [FORMS["mcp"]]).commit().path)
    changed, report = FORMS["mcp"] | change, f"tool run_sql: {report}"
    assert pinned.tools.differences([changed]) == [report]
    project.write({FILE: json.dumps([changed])})
    with pytest.raises(PinMismatch, match=report):
        load(root=project.path)
    for command in (["pin", "verify"], ["diff", "--exit-code"]):
        result = project.cli(*command)
        assert (result.code, report in result.out) == (1, True)
    assert "Moved qa: tools changed" in project.ok("pin", "update", "qa").out
    assert project.cli("pin", "verify").out.count(report) == 1
    assert load("qa", root=project.path).tools == pinned.tools


def test_git_adds_the_old_annotation_even_after_the_new_one_is_committed(project):
    pin(project, [FORMS["mcp"]]).commit().replace(FILE, "true", "false")
    assert "-run_sql: annotations.readOnlyHint: true" in project.commit().cli("pin", "verify").out


def test_a_live_tool_is_the_same_whether_or_not_its_sdk_writes_nulls(project):
    types = pytest.importorskip("mcp.types")
    tool = FORMS["mcp"] | {"icons": [{"src": "sql.png"}], "outputSchema": SCHEMA}
    tools = load(root=pin(project, [tool]).path).tools
    assert tools.differences([types.Tool.model_validate(tool)]) == []
    project.write({FILE: json.dumps([types.Tool.model_validate(tool).model_dump(by_alias=True)])})
    project.ok("pin", "verify")


def test_branches_that_change_different_tool_files_merge(tooled):
    tooled.write({"fragments/qa.json": '[{"name": "read", "description": "Old"}]'})
    tooled.append("profiles/qa.yaml", "tool_schemas: qa.json\n").ok("pin", "update")
    tooled.commit().git("switch", "-qc", "side")
    tooled.replace("fragments/qa.json", "Old", "New")
    tooled.ok("pin", "update")
    tooled.commit().git("switch", "-q", "main")
    tooled.replace(FILE, "one query", "a query")
    tooled.ok("pin", "update")
    tooled.commit().git("merge", "-q", "--no-edit", "side")
    assert tooled.ok("pin", "update").out == "Nothing to update.\n"


def test_other_tools_are_compared_in_any_form_and_order(tooled):
    tools = load(root=tooled.path).tools
    ping = {"name": "ping", "description": None, "inputSchema": {"type": "object"}}
    assert tools.differences([ping, FORMS["openai_chat"]]) == []
    assert tools.differences(tools.openai_responses()) == []
    strict = FORMS["openai_responses"] | {"strict": True}
    assert tools.differences([ping, strict]) == ["tool run_sql: strict was added"]
    assert tools.differences([FORMS["mcp"] | {"description": "Also mail it."}]) == [
        "tool ping was removed",
        "tool run_sql: description was changed",
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[\n{]", "tools.json:2: not JSON"),
        ("", "not JSON"),
        ('{"a": 1}', "holds no list of tools"),
        ('[{"description": "x"}]', "[0]: this tool has no name"),
        ('[{"type": "function"}]', "[0]: this tool has no name"),
        ('[{"name": "a"}, {"name": "a"}]', "[1]: a second tool is named 'a'"),
        ('[{"name": "a", "name": "b"}]', "the key 'name' stands twice"),
        ('[{"name": "a", "parameters": []}]', "not a JSON Schema"),
        ('[{"name": "a", "description": 1}]', "is not text"),
        ('[{"name": "a", "x": NaN}]', "no number that JSON can hold"),
        ('{"tools": [], "nextCursor": "2"}', "only one page"),
        ('[{"name": "a", "x": ' + "[" * 99 + "]" * 99 + "}]", "64 levels"),
        ("[" * 100_000, "too deeply nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_its_place(tooled, text, complaint):
    result = tooled.write({FILE: text}).cli("pin", "update")
    assert result.code == 2
    assert FILE in result.err
    assert complaint in result.err


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("tools", "Did you mean 'tools.json'?"),
        ("Tools.json", "Did you mean 'tools.json'?"),
        ("packs", "no file 'packs'"),
        ("../tools.json", "leaves the project's fragments/"),
    ],
)
def test_a_wrong_name_is_refused(tooled, name, complaint):
    result = tooled.append("profiles/qa.yaml", f"tool_schemas: {name}\n").cli("pin", "verify")
    assert result.code == 2
    assert complaint in result.err
