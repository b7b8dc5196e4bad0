"""Every setting reaches the model, or is named once and stored as not applied."""

import json

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from promptkit import evals
from promptkit.evals.harness.settings import Permissions

from evals.models.protocols import MODELS, choice, each_protocol, refusal, set_header
from evals.running import add_tests, run, trials
from servers import Reply, call, in_turn

EFFORT = {
    "responses": {"reasoning": {"effort": "low"}},
    "messages": {"output_config": {"effort": "low"}},
    "chat": {"reasoning_effort": "low"},
}
PARAMETERS = {
    "responses": ResponseCreateParamsBase,
    "messages": MessageCreateParamsBase,
    "chat": CompletionCreateParamsBase,
}


@pytest.mark.parametrize("protocol", MODELS)
@pytest.mark.parametrize(
    "setting", ["effort: low", "reasoningEffort: low", "options: {reasoningEffort: low}"]
)
def test_effort_is_sent_under_each_protocols_name(one, server, protocol, setting):
    (trial,) = trials(set_header(one, setting), model=MODELS[protocol])
    (request,) = server.requests
    assert (request.body | EFFORT[protocol], trial["not_applied"]) == (request.body, {})
    assert request.body.keys() <= PARAMETERS[protocol].__annotations__.keys()


@each_protocol
@pytest.mark.parametrize("key", ["steps", "maxSteps", "maxTurns"])
def test_after_its_steps_the_model_must_answer(one, server, model, key):
    server.answer = in_turn(call("list"), "Hello")
    assert run(set_header(one, f"{key}: 1"), model=model).code == 0
    may_call = [bool(r.tools) and "tool_choice" not in r.body for r in server.requests]
    assert may_call == [True, False]


@each_protocol
def test_a_refused_setting_is_left_out_named_once_and_stored(one, server, model):
    set_header(one, "temperature: 0.2\ntop_p: 0.9\nreasoningEffort: max")

    def answer(request):
        refused = [word for word in ("temperature", "effort") if word in json.dumps(request.body)]
        return refusal(400, f"{refused[0]}: not permitted") if refused else "Hello"

    server.answer = answer
    result = run(one, "--repeat=3", "--concurrency=1", model=model)
    assert (result.code, len(server.requests), server.requests[-1].body["top_p"]) == (0, 5, 0.9)
    assert (result.out + result.err).count("temperature: not permitted") == 1
    stored = json.loads(one.read("evals/results/latest.json"))["meta"]["not_applied"]
    assert stored == {
        "temperature": f"{model} refused it: temperature: not permitted",
        "reasoningEffort": f"{model} refused it: effort: not permitted",
    }
    reused = evals.run(root=one.path, model=model, repeat=3, reuse=True)
    assert (reused.not_applied, len(server.requests)) == (stored, 5)


def test_an_effort_that_is_refused_does_not_take_another_with_it(one, server):
    set_header(one, "effort: max").write(
        {"profiles/builder/low.md": "---\nmodel_family: m\neffort: low\n---\nHi\n"}
    )
    server.answer = lambda r: refusal(400, "bad effort") if "max'" in str(r.body) else "Hello"
    result = one.cli("eval", "compare", "builder", "builder@low", "--model=openai/m", "--repeat=2")
    efforts = [r.body.get("reasoning") for r in server.requests if r.system.endswith("Hi\n")]
    assert efforts == [{"effort": "low"}] * 2
    assert (result.out + result.err).count("bad effort") == 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("name: a\ndescription: b\nmode: primary\ncolor: red\nmodel: inherit", {}),
        ("permissionMode: plan\nhooks: {}", {"permissionMode": "no such", "hooks": "no such"}),
        ("permissions: {bash: deny}", {"permissions": "write `permission`"}),
        ("model: haiku", {"model": "the run is on openai/m"}),
        ("temperature: warm\nmaxTurns: 0", {"temperature": "a number", "maxTurns": "at least 1"}),
        ("steps: 5\nmaxTurns: 9", {"maxTurns": "`steps` is set too"}),
        ("options: {textVerbosity: low}", {"options.textVerbosity": "no such"}),
        ("tools: Read, WebFetch", {"tools.webfetch": "no such tool"}),
    ],
)
def test_what_the_harness_does_not_apply_is_named(one, server, settings, named):
    (trial,) = trials(set_header(one, settings))
    assert trial["not_applied"].keys() == named.keys()
    assert all(why in trial["not_applied"][key] for key, why in named.items())


def test_a_subagents_settings_are_named_if_it_took_part(one, server):
    one.write({"fragments/h.md": "---\nskills: [a]\n---\n"})
    one.write({"profiles/helper.yaml": "header: h\nfragments: [core]"})
    assert trials(one)[0]["not_applied"] == {}
    delegating = in_turn(call("task", prompt="Go", subagent_type="helper"), "Hello")
    server.answer = lambda request: "Done" if request.said == ["Go"] else delegating(request)
    assert list(trials(one)[0]["not_applied"]) == ["skills (of helper)"]


def test_deepseek_ignores_temperature_while_it_thinks(one, server):
    server.answer = lambda _: Reply("Hello", reasoning="Hm")
    (trial,) = trials(
        set_header(one, "temperature: 0"), "--base-url", server.url, model="deepseek-v4"
    )
    assert list(trial["not_applied"]) == ["temperature"]


@pytest.mark.parametrize(
    ("words", "caps"),
    [
        ("max_tokens is too large", [32_000, 16_000, 8_000, 8_000]),
        ("This model's maximum context length is 9000", [32_000, 16_000, 8_000] * 2),
    ],
)
def test_a_cap_above_the_models_own_is_lowered_and_named(one, server, words, caps):
    server.answer = lambda r: refusal(400, words) if r.body["max_tokens"] > 8_192 else "Hello"
    done = trials(one, "--repeat=2", "--concurrency=1", model="xai/m")
    assert [request.body["max_tokens"] for request in server.requests] == caps
    assert all("lowered to 8,000" in trial["not_applied"]["max_tokens"] for trial in done)


@pytest.mark.parametrize(
    ("first", "then", "calls"), [("max_tokens: 4096", "", 1), ("", "max_tokens: 4096", 2)]
)
def test_a_trial_under_the_old_cap_stands_for_the_default_but_not_the_reverse(
    one, server, first, then, calls
):
    for config in (first, then):
        assert run(one.write({"evals/eval.yaml": config}), "--reuse").code == 0
    assert len(server.requests) == calls


def test_a_server_that_will_not_take_its_reasoning_back_is_not_sent_it(one, server):
    first = call("list")._replace(edit=lambda body: choice(body)["message"].update(reasoning="Hm"))
    no = refusal(400, "'messages.2': property 'reasoning' is unsupported")
    server.answer = lambda r: no if "Hm" in str(r.body) else in_turn(first, "Hello")(r)
    (trial,) = trials(one, model="xai/m")
    assert (trial["outcome"], list(trial["not_applied"])) == ("passed", ["earlier reasoning"])


@pytest.mark.parametrize("model", ["anthropic/m", "openrouter/anthropic/claude-sonnet-5.5"])
def test_claudes_prompt_and_growing_conversation_are_marked_for_caching(
    project, server, monkeypatch, model
):
    monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", "fake")
    server.models = [model.partition("/")[2]]
    server.answer = lambda r: "Hello" if r.tools else '{"reason": "It does.", "passed": true}'
    assert run(add_tests(project, one={"rubric": "It greets."}), model=model).code == 0
    marks = [("cache_control" in r.body, str(r.body).count("ephemeral")) for r in server.requests]
    assert marks == [(True, 2), (False, 1)]


@pytest.mark.parametrize(
    ("tools", "tool", "allowed", "denied"),
    [
        (
            "Read, Bash(git status:*), Bash(git diff *)",
            "bash",
            ["git status", "git status -s 2>/dev/null", "git status && git diff main"],
            [
                *("touch a", "git statusx", "git status; touch a", "git status > a"),
                *("git status $(touch a)", "git status `touch a`", "sudo git status"),
            ],
        ),
        ("Read Bash(npm run test:*)", "bash", ["npm run test:unit"], ["npm run build"]),
        ("Bash(npx:*)", "bash", ["npx tsc"], ["tsc", "npx tsc; rm a"]),
        (["Bash(./check.sh)"], "bash", ["./check.sh"], ["./check.sh --fix"]),
        ("Bash(ls:*), Bash", "bash", ["touch a"], []),
        ("Edit(docs/**/*.md)", "edit", ["docs/a.md", "docs/a/b.md"], ["a.md", "docs/a.py"]),
        ("Read(*.md)", "read", ["a.md", "docs/a.md"], ["a.py"]),
        (["Agent(qa", "builder)"], "task", ["qa", "builder"], ["other"]),
    ],
)
def test_a_scope_limits_a_tool(tools, tool, allowed, denied):
    permissions = Permissions({"tools": tools})
    assert [s for s in allowed + denied if permissions.action(tool, s) == "deny"] == denied


def test_a_disallowed_scope_leaves_the_rest_of_the_tool():
    permissions = Permissions(
        {"disallowedTools": "Bash(rm:*), Read(./.env)", "permission": "allow"}
    )
    uses = [("bash", "ls"), ("bash", "ls && rm a"), ("read", "a"), ("read", ".env")]
    assert [permissions.action(*use) for use in uses] == ["allow", "deny", "allow", "deny"]


def test_a_command_outside_the_scope_is_not_run(project, server):
    add_tests(project, one={"behavior": {"mustUseTools": ["bash"]}})
    server.answer = in_turn(call("bash", command="touch new.txt"), "Hello")
    assert run(set_header(project, "tools: Read, Bash(git status:*)")).code == 1
    assert server.requests[1].results == ["Your settings deny this call."]
