"""Tests that give a template its values, and what `prove` makes of the branches that they reach."""

import json

import pytest

from promptkit import PromptkitError, evals

from evals.teams import gate, prove
from servers import call

SYSTEM = """\
{% include 'rules.md' %}
{% if vip %}Greet warmly.{% endif %}
{% if night %}Whisper.{% endif %}
"""
CONFIG = "model: openai/m\nevidence: {margin: 0.3}\n"
FUNCTION = """\
import itertools
import promptkit

ticks = itertools.count()

def agent(chat):
    prompt = promptkit.load("desk", filters={{"shout": str.upper}})
    for text in chat.turns():
        said = {rendered}
        chat.reply("no" if "Refuse" in str(said) else "yes")
"""


@pytest.fixture
def desk(folder, server):
    """Two of six tests reach the branch `vip`, and none reaches `night`."""
    server.answer = lambda request: "no" if "Refuse" in json.dumps(request.body) else "yes"
    folder.ok("init", "--bare")
    rows = "".join(f"t{number},{'TRUE' if number < 2 else 'false'}\n" for number in range(6))
    files = {
        "fragments/system.md": SYSTEM,
        "fragments/rules.md": "Be polite.\n",
        "profiles/desk.yaml": "default: true\njinja: true\nfragments: [system]\n",
        "evals/eval.yaml": CONFIG,
        "evals/tests/t.yaml": (
            "dataset: t.csv\nprompt: '{{ id }}'\nvariables: {vip: '{{ vip }}'}\nanswer: 'yes'\n"
        ),
        "evals/tests/t.csv": "id,vip\n" + rows,
        ".gitignore": "__pycache__\n",
    }
    folder.write(files).ok("pin", "update")
    return folder.commit()


def with_function(desk, rendered="prompt.render(**chat.values)"):
    config = CONFIG + "harness: agent.py:agent\n"
    return desk.write(
        {"evals/agent.py": FUNCTION.format(rendered=rendered), "evals/eval.yaml": config}
    ).commit()


@pytest.fixture(params=["builtin", "function"])
def any_desk(desk, request):
    return desk if request.param == "builtin" else with_function(desk)


def edit(desk, old, new):
    desk.replace("fragments/system.md", old, new)
    return desk


def one_test(desk, test, template, more=""):
    (desk / "evals/tests/t.csv").unlink()
    return desk.write(
        {
            "evals/tests/t.yaml": f"prompt: Hi\nanswer: 'yes'\n{test}",
            "fragments/system.md": template,
            "evals/eval.yaml": CONFIG + more,
        }
    )


class TestValues:
    def test_they_have_their_types_and_override_those_of_the_run(self, desk, server):
        template = "{{ a | tojson }} {{ b | tojson }} {{ c | tojson }} {{ d | tojson }}"
        test = "variables: {a: {z: [1, null], k: '007'}, d: 1.5}"
        one_test(desk, test, template, "variables: {a: 0, b: false, c: [x]}")
        desk.ok("eval", "run", "--set", "d=2")
        assert server.requests[0].system == '{"k": "007", "z": [1, null]} false ["x"] 1.5'

    def test_a_plain_prompt_gets_them_as_text(self, desk, server):
        one_test(
            desk, "variables: {a: [x], b: true}", "{{ a }} {{ b }} {{ c }}", "variables: {c: 1.10}"
        )
        desk.write({"profiles/desk.yaml": "fragments: [system]\nvariables: [a, b, c]"})
        desk.ok("eval", "run")
        assert server.requests[0].system == '["x"] true 1.10'

    @pytest.mark.parametrize(
        ("file", "rows", "expected"),
        [
            (
                "v.jsonl",
                '{"v": "false"}\n{"v": null}\n{"v": {"a": [1.5]}}',
                ['"false"', "null", '{"a": [1.5]}'],
            ),
            (
                "v.csv",
                'v\nFALSE\n007\n1.10\n12\n[urgent]\n"[1, 2]"',
                ["false", '"007"', '"1.10"', "12", '"[urgent]"', "[1, 2]"],
            ),
        ],
    )
    def test_they_come_from_a_row(self, desk, server, file, rows, expected):
        one_test(desk, f"dataset: {file}\nvariables: {{v: '{{{{ v }}}}'}}", "{{ v | tojson }}")
        desk.write({f"evals/tests/{file}": rows}).ok("eval", "run", "--concurrency", "1")
        assert [request.system for request in server.requests] == expected

    def test_a_function_gets_a_copy(self, desk):
        one_test(
            desk, "variables: {a: [1], own: null}", "{{ a }}{{ b }}", "variables: {a: 0, b: [2]}"
        )
        seen = []

        def agent(chat):
            chat.values["a"].append(3)
            chat.values["b"].append(3)
            seen.append(chat.values)
            for _ in chat.turns():
                chat.reply("yes" * bool(chat.prompt.render(**chat.values)))

        assert evals.run(root=desk.path, harness=agent, repeat=2).ok
        assert seen == [{"a": [1], "b": [2], "own": None}] * 2

    def test_an_agent_that_needs_them_still_gets_the_projects_tools(self, desk, server):
        one_test(desk, "variables: {shop: x}", "{{ shop }}", "tool_results: {look: 'yes'}")
        desk.write(
            {"fragments/tools.json": '[{"name": "look", "input_schema": {"type": "object"}}]'}
        )
        desk.append("profiles/desk.yaml", "tool_schemas: tools.json\n")
        server.answer = lambda request: request.results[0] if request.results else call("look")
        assert "warning" not in desk.ok("eval", "run").err

    def test_other_values_are_another_trial(self, desk, server):
        one_test(desk, "variables: {vip: false}", SYSTEM).ok("eval", "run")
        desk.ok("eval", "run", "--reuse")
        desk.replace("evals/tests/t.yaml", "false", "true")
        desk.ok("eval", "run", "--reuse")
        assert ["Greet" in request.system for request in server.requests] == [False, True]

    def test_a_missing_one_stops_the_run_before_any_call(self, desk, server):
        result = one_test(desk, "", "\n{{ shop }}").cli("eval", "run")
        assert (result.code, server.requests) == (2, [])
        assert "fragments/system.md:2: desk cannot be rendered: 'shop' is undefined" in result.err
        assert "t.yaml" in result.err

    def test_a_comparison_says_which_side_lacks_one(self, desk):
        one_test(desk, "variables: {new: 1}", "{{ old }}").ok("pin", "update")
        result = edit(desk.commit(), "old", "new").cli("prove")
        assert "HEAD:desk cannot be rendered for t" in result.err

    def test_one_that_no_prompt_reads_is_named(self, desk):
        assert (
            "Did you mean 'vip'?"
            in one_test(desk, "variables: {vips: 1}", SYSTEM).ok("eval", "run").err
        )
        with pytest.raises(PromptkitError, match="Did you mean 'night'"):
            evals.run(root=desk.path, values={"nigth": 1})


class TestMessages:
    @pytest.fixture
    def chat(self, desk):
        one_test(desk, "variables: {q: Two}\nhistory: [{role: user, content: Earlier}]", "Sort.")
        packs = {
            "ask": "{{ q }}?",
            "say": "Even.",
            "maybe": "{% if more %}More.{% endif %}",
            "end": "Go.",
        }
        desk.write({f"fragments/{name}.md": text for name, text in packs.items()})
        roles = "roles: {ask: user, say: assistant, maybe: user}"
        return desk.write(
            {"profiles/desk.yaml": f"jinja: true\nfragments: [system, ask, say, maybe]\n{roles}"}
        )

    @pytest.mark.parametrize("model", ["openai/m", "anthropic/m", "ollama/m"])
    def test_they_are_sent_before_the_first_turn(self, chat, server, model, monkeypatch):
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
        server.models = ["m"]
        chat.ok("eval", "run", "--model", model)
        request = server.requests[-1]
        assert (request.system, request.said) == ("Sort.", ["Two?", "Earlier", "Hi"])
        assert json.dumps(request.body).index("Two?") < json.dumps(request.body).index("Even.")

    def test_a_later_system_message_is_sent_in_its_place_or_not_at_all(self, chat, server):
        chat.replace("profiles/desk.yaml", "maybe]", "maybe, end]")
        chat.ok("eval", "run")
        body = server.requests[0].body
        sent = body.get("input") or body["messages"]
        assert [message["content"] for message in sent[2:5]] == ["Even.", "Go.", "Earlier"]
        assert sent[3]["role"] == sent[0]["role"]
        result = chat.cli("eval", "run", "--model", "anthropic/m")
        assert (result.code, len(server.requests)) == (2, 1)
        assert "Put the prompt's system packs first" in result.out + result.err

    def test_a_change_of_roles_alone_is_tested(self, chat, server):
        server.answer = lambda request: "no" if "Even." in "".join(request.said) else "yes"
        chat.ok("pin", "update")
        chat.commit().replace("profiles/desk.yaml", "say: assistant", "say: user")
        assert prove(chat) == (1, {"desk": "worse"})


class TestProofs:
    def test_an_edit_in_a_branch_that_no_test_reaches_is_untested(self, any_desk):
        (proof,) = evals.prove(root=edit(any_desk, "Whisper", "Refuse").path).prompts
        assert (proof.verdict, "no test reaches the change" in proof.reason) == ("untested", True)
        assert gate(any_desk).code == 1

    def test_harm_in_a_branch_that_is_reached_is_worse(self, any_desk):
        assert prove(edit(any_desk, "Greet", "Refuse")) == (1, {"desk": "worse"})

    def test_a_harmless_edit_of_an_include_is_proved(self, any_desk):
        assert prove(any_desk.append("fragments/rules.md", "Be brief.\n")) == (
            0,
            {"desk": "no-worse"},
        )
        assert gate(any_desk, "--evidence").code == 0
        any_desk.append("fragments/rules.md", "Refuse.\n").ok("pin", "update")
        assert gate(any_desk).code == 1
        assert any_desk.cli("pin", "verify", "--evidence").code == 1

    def test_a_change_of_options_is_tested_only_if_it_shows(self, any_desk):
        any_desk.replace("profiles/desk.yaml", "jinja: true", "jinja: {lstrip_blocks: true}")
        assert prove(any_desk) == (1, {"desk": "untested"})
        any_desk.replace("profiles/desk.yaml", "lstrip_blocks", "trim_blocks")
        assert prove(any_desk) == (0, {"desk": "no-worse"})

    def test_passes_of_tests_that_do_not_reach_the_branch_prove_nothing(self, any_desk):
        edit(any_desk, "Greet", "Refuse").ok("pin", "update")
        edit(any_desk.commit(), "warmly", "all")
        assert prove(any_desk) == (1, {"desk": "inconclusive"})

    def test_a_tie_is_run_once(self, desk, server):
        (proof,) = evals.prove(root=edit(desk, "warmly", "kindly").path).prompts
        (result,) = proof.results
        asked = [request.said[0] for request in server.requests]
        assert (proof.verdict, result.seen) == ("no-worse", {"desk": 2})
        assert [asked.count(f"t{n}") for n in range(6)] == [2 * result.contrast.rounds] * 2 + [
            1
        ] * 4
        assert result.record.tests["t.yaml#t5"] == {"passed": 1, "total": 1}
        assert gate(desk, "--evidence").code == 0

    def test_a_tie_that_fails_weighs_as_much_as_any_test(self, desk, server):
        server.answer = lambda request: "yes" if "Greet" in request.system else "no"
        (proof,) = evals.prove(root=edit(desk, "warmly", "kindly").path).prompts
        assert proof.results[0].record.pass_rate == 2 / 6

    def test_with_only_ties_each_test_is_run_once(self, desk, server):
        assert prove(edit(desk, "Whisper", "Hum"), "--margin", "0") == (1, {"desk": "untested"})
        assert len(server.requests) == 6

    def test_a_comparison_knows_branches_too(self, any_desk):
        unreached = evals.compare("HEAD:desk", "desk", root=edit(any_desk, "Whisper", "Hum").path)
        assert (unreached.verdict, "no test reaches" in unreached.unreached) == (
            "inconclusive",
            True,
        )
        assert "no test reaches" in any_desk.cli("eval", "compare", "HEAD:desk", "desk").out
        reached = evals.compare("HEAD:desk", "desk", root=edit(any_desk, "Greet", "Refuse").path)
        assert (reached.complete, reached.unreached, len(reached.flipped)) == (True, None, 2)

    def test_a_subagents_branches_count(self, desk, server):
        def answer(request):
            if "Help." in request.system or request.results:
                return "no" if "Refuse" in request.system or request.results == ["no"] else "yes"
            return call("task", subagent_type="helper", prompt="Go", description="Go")

        server.answer = answer
        helper = "Help. {{ vip }}{% if vip %}Bow.{% endif %}{% if night %}Hum.{% endif %}"
        files = {
            "fragments/helper.md": helper,
            "profiles/helper.yaml": "jinja: true\nfragments: [helper]",
        }
        desk.write(files).ok("pin", "update")
        for old, new, verdict in [
            ("Hum", "Refuse", "untested"),
            ("Bow", "Nod", "no-worse"),
            ("Bow", "Refuse", "worse"),
        ]:
            desk.commit() if old == "Hum" else desk.git("checkout", "-q", ".")
            desk.write({"fragments/helper.md": helper.replace(old, new)})
            assert prove(desk)[1] == {"helper": verdict}


class TestFunctions:
    def test_messages_and_filters_are_compared_too(self, desk):
        edit(desk, "Greet warmly.", "{{ 'greet' | shout }}").ok("pin", "update")
        with_function(desk, "prompt.messages(**chat.values)")
        assert prove(edit(desk, "Whisper", "Hum")) == (1, {"desk": "untested"})
        assert prove(edit(desk, "greet", "wave")) == (0, {"desk": "no-worse"})

    @pytest.mark.parametrize("value", ["iter([1, 2])", "ticks", "[]"])
    def test_a_value_that_changes_as_it_is_rendered_shows_no_difference(self, desk, value):
        used = "{{ n | first }}" if value != "[]" else "{% set _ = n.append(1) %}{{ n }}"
        desk.write({"fragments/rules.md": used}).ok("pin", "update")
        with_function(desk, f"prompt.render(n={value})")
        assert prove(edit(desk, "Whisper", "Hum")) == (1, {"desk": "untested"})

    def test_harm_is_found_although_a_value_is_a_clock(self, desk):
        desk.write({"fragments/rules.md": "{{ n | first }}"}).ok("pin", "update")
        with_function(desk, "prompt.render(n=ticks)")
        (proof,) = evals.prove(root=desk.append("fragments/rules.md", "Hi.").path).prompts
        assert (proof.verdict, "as a clock does" in proof.reason) == ("untested", True)
        assert prove(desk.append("fragments/rules.md", "Refuse.")) == (1, {"desk": "worse"})

    def test_text_that_is_rendered_elsewhere_can_fail_but_cannot_pass(self, desk):
        with_function(desk, "prompt.text")
        (proof,) = evals.prove(root=edit(desk, "Greet", "Wave").path).prompts
        assert (proof.verdict, "never called `render`" in proof.reason) == ("untested", True)
        assert prove(edit(desk, "Wave", "Refuse")) == (1, {"desk": "worse"})

    def test_a_pack_that_is_left_out_is_left_out_of_both_sides(self, desk):
        profile = "default: true\njinja: true\nfragments: [system, extra]\noptional: [extra]"
        desk.write({"profiles/desk.yaml": profile, "fragments/extra.md": "More."}).ok(
            "pin", "update"
        )
        with_function(desk, "prompt.without('extra').render(**chat.values)")
        assert prove(edit(desk, "Whisper", "Hum")) == (1, {"desk": "untested"})


class TestPartials:
    @pytest.fixture
    def app(self, desk):
        """The same prompt in place, where the file that it includes is a prompt too."""
        desk.git("rm", "-rq", "fragments", "profiles")
        files = {
            "pins/adopted/prompts.yaml": "path: prompts\njinja: true\n",
            "prompts/desk.j2": SYSTEM,
            "prompts/rules.md": "Be polite.\n",
        }
        desk.write(files).append("evals/tests/t.yaml", "agent: desk\n").ok("pin", "update")
        return desk.commit()

    def test_it_is_judged_by_the_trials_of_its_includer(self, app, server):
        app.append("prompts/rules.md", "Be brief.\n")
        assert prove(app, "desk") == (0, {"desk": "no-worse"})
        assert gate(app).code == 1
        calls = len(server.requests)
        assert prove(app) == (0, {"desk": "no-worse", "rules": "no-worse"})
        assert (gate(app).code, len(server.requests)) == (0, calls)
        app.append("prompts/rules.md", "Refuse.\n")
        assert prove(app, "rules") == (1, {"desk": "worse", "rules": "worse"})

    def test_a_stopped_includer_leaves_it_unfinished(self, app):
        app.append("prompts/rules.md", "Be brief.\n")
        assert prove(app, "--max-trials", "12")[1]["rules"] == "inconclusive"
        assert prove(app) == (0, {"desk": "no-worse", "rules": "no-worse"})

    def test_a_new_one_needs_no_pass_rate_of_its_own(self, app, server):
        server.answer = lambda request: "yes" if "Greet" in request.system else "no"
        app.write({"prompts/new.md": "New."}).append("prompts/desk.j2", "{% include 'new.md' %}")
        assert prove(app) == (0, {"desk": "no-worse", "new": "no-worse"})
        assert gate(app).code == 0

    @pytest.mark.parametrize("name", ["'rules'", "'RULES'.lower()"])
    def test_an_agent_that_loads_it_directly_is_tested_too(self, app, name):
        direct = f"promptkit.load({name}).render(late=True) if 'other' in text else prompt.render()"
        test = "agent: other\nprompt: other\nanswer: 'yes'"
        app.write({"prompts/other.md": "Other.", "evals/tests/other.yaml": test}).ok(
            "pin", "update"
        )
        with_function(app, direct).append("prompts/rules.md", "Hi.{% if late %}Refuse.{% endif %}")
        assert prove(app)[1]["rules"] == "worse"

    def test_the_gate_asks_for_it_if_a_listed_prompt_loads_it(self, app):
        app.write({"prompts/other.md": "Other."}).ok("pin", "update")
        with_function(app, "promptkit.load('rules').render()")
        app.replace("evals/eval.yaml", "{margin", "{prompts: [other], margin")
        app.replace("evals/agent.py", '"desk"', "None")
        app.commit().append("prompts/rules.md", "Refuse.").ok("pin", "update")
        assert gate(app, "--json").json["proofs"] == ["rules"]

    def test_not_if_it_was_on_its_own_before(self, app):
        app.write({"prompts/alone.md": "Alone.\n"}).ok("pin", "update")
        app.commit().append("prompts/alone.md", "More.\n").append(
            "prompts/desk.j2", "{% include 'alone.md' %}"
        )
        assert prove(app) == (1, {"alone": "untested", "desk": "no-worse"})

    def test_two_that_include_each_other_both_need_one(self, app):
        files = {
            f"prompts/{a}.md": f"{{% if x %}}{{% include '{b}.md' %}}{{% endif %}}"
            for a, b in ("ab", "ba")
        }
        app.write(files).ok("pin", "update")
        app.commit().append("prompts/a.md", "More.").ok("pin", "update")
        assert gate(app, "--json").json["proofs"] == ["a", "b"]
