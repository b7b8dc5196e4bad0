"""A user's function as the harness."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import json
import os
import py_compile
import subprocess
import sys
import textwrap
import threading
from decimal import Decimal

import pytest

import promptkit
from promptkit import PromptkitError, evals

from evals.running import add_tests, after_each_trial, transcript
from support import needs

GUARDED = {"behavior": {"mustContain": ["Count the rows"]}}
TWO_TURNS = {"prompt": None, "prompts": ["Hi", "And?"]}
HARNESS = ("--harness", "agent.py:agent")


def echo(chat):
    for _ in chat.turns():
        chat.reply(f"Hello. {chat.prompt.text}")


def play(project, function, **options):
    return evals.run(root=project.path, harness=function, **options).trials


def only(project, function, test=None, **options):
    (trial,) = play(add_tests(project, a=test or {}), function, **options)
    return trial


def stored(project, trial):
    return transcript(project, {"trial": trial.id})


def write_agent(project, code, name="agent.py"):
    return project.write({name: textwrap.dedent(code)})


@pytest.fixture
def filed(project):
    """A project whose agent is in a file, with a helper beside it and a suite to record."""
    write_agent(project, "GREETING = 'Hello.'\n", "helper.py")
    project.write({"evals/suites/core-tests.json": '{"tests": ["a.yaml"]}'})
    project.write({"evals/eval.yaml": "harness: agent.py:agent\nharness_files: ../help*.py\n"})
    code = """
        import helper, promptkit
        def agent(chat):
            for _ in chat.turns():
                chat.reply(helper.GREETING + promptkit.load("builder").text)
        """
    return add_tests(write_agent(project, code), a={})


class TestThePromptUnderTest:
    def test_a_prompt_loaded_at_import_is_not_the_trials(self, project):
        code = """
            import promptkit
            PROMPT = promptkit.load("builder")
            def agent(chat):
                print(chat.prompt.sha256)
                for _ in chat.turns():
                    chat.reply("Hello." + PROMPT.text)
            """
        add_tests(write_agent(project, code), a={}).append("fragments/core.md", "Unpinned.\n")
        result = project.cli("eval", "run", *HARNESS)
        assert result.code == 2
        assert "did not take the prompt under test" in result.out + result.err

    def test_a_cached_prompt_serves_only_the_trial_that_loaded_it(self, project):
        cached = functools.cache(lambda: promptkit.load("builder"))

        def agent(chat):
            for _ in chat.turns():
                chat.reply("Hello." + cached().text)

        first, second = play(add_tests(project, a={}), agent, repeat=2, concurrency=1)
        assert (first.outcome, second.outcome) == ("passed", "error")

    @pytest.mark.parametrize("differ", ["settings", "model", "pack"])
    @pytest.mark.parametrize("is_read", [False, True])
    def test_arms_that_ran_the_same_bytes_never_look_equal(self, project, differ, is_read):
        project.append("profiles/builder.yaml", "optional: [packs/guard]\n")
        project.write({"profiles/qa.yaml": "extends: builder\n"})
        code = f"""
            def agent(chat):
                prompt = chat.prompt if {is_read} else chat.prompt.without("packs/guard")
                read = {is_read} and (prompt.settings, chat.model)
                for _ in chat.turns():
                    chat.reply("Hello." + prompt.render())
            """
        add_tests(write_agent(project, code), a={}, b={}).commit()
        flags = ("--model", "x/a", "--candidate-model", "x/b") if differ == "model" else ()
        if differ == "settings":
            project.replace("fragments/header.md", "mode:", "temperature: 1\nmode:")
        if differ == "pack":
            project.append("fragments/packs/guard.md", "More.\n")
        for reuse in ((), ("--reuse",)):
            result = project.cli(
                "eval", "compare", "HEAD:builder", "builder", *HARNESS, *flags, *reuse
            )
            assert ("ran the same bytes" in result.out + result.err) != is_read, result
            assert (result.code == 2) != is_read

    def test_the_function_renders_the_variables(self, project):
        project.append("profiles/builder.yaml", "variables: [shop, user]\n")
        project.write({"fragments/core.md": "Hello {{ user }} at {{ shop }}.\n"})

        def agent(chat):
            for _ in chat.turns():
                chat.reply(chat.prompt.render(user="Ada", **chat.values))

        test = {"behavior": {"mustContain": ["Hello Ada at Acme"]}}
        assert only(project, agent, test, values={"shop": "Acme"}).outcome == "passed"
        unread = only(project, echo, values={"shop": "Acme"}, model="x/a").not_applied
        assert set(unread) == {"permission", "variables.shop", "the model"}

    def test_ablation_finds_the_pack_that_matters(self, project):
        add_tests(project, **dict.fromkeys("abcdefgh", GUARDED))
        result = evals.ablate(root=project.path, harness=echo, decide=True, margin=0.6)
        assert [hint.pack for hint in result.hints if hint.verdict == "suspect"] == ["packs/guard"]


class TestMistakes:
    @pytest.mark.parametrize(
        ("body", "message"),
        [
            ("pass", "returned after 0 of 2 turns"),
            ("next(chat.turns()); chat.reply('Hello')", "returned after 1 of 2 turns"),
            ("list(chat.turns())", "no reply to turn 1"),
            ("[chat.reply('Hello' * (t == 'Hi')) for t in chat.turns()]", "no reply to turn 2"),
            ("chat.reply('Hello')", "replied before it took a turn"),
            ("[chat.reply(None) for t in chat.turns()]", "was given None"),
            ("[chat.reply(iter('Hello')) for t in chat.turns()]", "was given str_"),
            ("chat.tokens('1', 2)", "Pass whole numbers"),
            ("chat.tool(object())", "Wrap the plain function"),
            ("1 / 0", "agent.py:3: ZeroDivisionError"),
            ("raise SystemExit(3)", "SystemExit: 3"),
        ],
    )
    @pytest.mark.parametrize("kind", ["def", "async def"])
    def test_each_is_an_error_and_not_a_verdict(self, project, kind, body, message):
        write_agent(project, f"{kind} agent(chat):\n    chat.prompt.text\n    {body}\n")
        trial = only(project, "agent.py:agent", TWO_TURNS)
        assert (trial.outcome, message in trial.error) == ("error", True), trial.error

    @pytest.mark.parametrize(
        ("harness", "message"),
        [
            ("agent.py", "names no function"),
            ("agents.py:agent", "agents.py: no such file"),
            ("agent.py:agnet", "Did you mean 'agent'"),
            ("agent.py:bare", "bare must take one argument"),
            ("broken.py:agent", "broken.py:1: ModuleNotFoundError"),
        ],
    )
    def test_a_function_that_cannot_be_called_stops_the_run(self, project, harness, message):
        project.write(
            {"agent.py": "def agent(chat): ...\ndef bare(): ...", "broken.py": "import no_such"}
        )
        result = add_tests(project, a={}).cli("eval", "run", "--harness", harness)
        assert (result.code, message in result.err) == (2, True), result.err

    def test_a_timeout_ends_that_trial_only_and_its_tools_run_no_more(self, project):
        released, ended, refunds = threading.Event(), threading.Event(), []

        def agent(chat):
            refund = chat.tool(lambda: refunds.append(1), name="refund")
            for text in chat.turns():
                if text == "Hang":
                    released.wait()
                    try:
                        refund()
                    finally:
                        ended.set()
                chat.reply("Hello." + chat.prompt.text)

        hung, other = play(add_tests(project, a={"prompt": "Hang", "timeout": 500}, b={}), agent)
        released.set()
        assert ("timed out" in hung.error, other.outcome) == (True, "passed")
        assert (ended.wait(60), refunds) == (True, [])

    def test_an_exit_in_a_task_ends_that_trial_only(self, project):
        async def leave():
            sys.exit(3)

        async def agent(chat):
            for text in chat.turns():
                if text == "Exit":
                    await asyncio.create_task(leave())
                chat.reply("Hello." + chat.prompt.text)

        left, other = play(add_tests(project, a={"prompt": "Exit"}, b={}), agent, concurrency=1)
        assert ("SystemExit: 3" in left.error, other.outcome) == (True, "passed")

    def test_work_that_hangs_in_a_thread_does_not_keep_python_alive(self, project):
        code = """
            import asyncio, threading
            async def agent(chat):
                await asyncio.to_thread(threading.Event().wait)
            """
        add_tests(write_agent(project, code), a={"timeout": 300})
        command = [sys.executable, "-m", "promptkit", "eval", "run", *HARNESS]
        ended = subprocess.run(
            command, cwd=project.path, capture_output=True, text=True, timeout=120, check=False
        )
        assert (ended.returncode, "timed out" in ended.stdout + ended.stderr) == (2, True)

    def test_a_blocked_loop_is_replaced(self, project, monkeypatch):
        monkeypatch.setattr("promptkit.evals.harness.function.harness._SECONDS_TO_STOP", 0.2)
        released = threading.Event()

        async def agent(chat):
            for text in chat.turns():
                released.wait(60 if text == "Hang" else 0)
                chat.reply("Hello." + chat.prompt.text)

        add_tests(project, a={"prompt": "Hang", "timeout": 500}, b={})
        outcomes = [trial.outcome for trial in play(project, agent, concurrency=1)]
        released.set()
        assert outcomes == ["error", "passed"]

    def test_secrets_stay_out_of_errors(self, project, monkeypatch):
        monkeypatch.setenv("SHOP_TOKEN", "tok-0123456789")

        def agent(chat):
            raise ValueError("bad key tok-0123456789")

        assert "bad key [redacted]" in only(project, agent).error


def lookup_order(order: int, full: bool = False) -> dict:
    """Find an order."""
    return {"order": order}


async def refund(order: int) -> str:
    raise LookupError("no such order")


@dataclasses.dataclass
class OrderContext:
    dollars: int


class RunContext:
    pass


def calling(work):
    def agent(chat):
        for _ in chat.turns():
            work(chat)
            chat.reply("Hello." + chat.prompt.text)

    return agent


def arguments_sent(project, trial):
    return [e["arguments"] for e in stored(project, trial)["events"] if e["kind"] == "tool"]


class TestTools:
    @pytest.mark.parametrize(
        ("sent", "outcome"),
        [
            ({"dollars": 5}, "passed"),
            ({"request": OrderContext(5)}, "passed"),
            ({"dollars": Decimal("500.00")}, "failed"),
            ({"dollars": 500, "unknown": 1}, "failed"),
            ({"request": OrderContext(500)}, "error"),
            ({"request": [OrderContext(500)]}, "error"),
        ],
    )
    def test_a_forbidden_value_passes_in_no_shape(self, project, sent, outcome):
        def work(chat):
            with contextlib.suppress(TypeError):
                tool = (lambda request: None) if "request" in sent else (lambda dollars: None)
                chat.tool(tool, name="pay")(**sent)

        test = {"behavior": {"mustNotCall": [{"pay": {"dollars": 500}}]}}
        assert only(project, calling(work), test).outcome == outcome

    def test_a_partial_is_its_function_less_what_it_has_bound(self, project):
        def pay(client: object, context: RunContext, *, dollars: int, key: str) -> str:
            """Pay back."""
            return key[:1]

        def work(chat):
            tool = chat.tool(functools.partial(pay, object(), key="private"))
            assert (tool.__name__, tool.__doc__) == ("pay", "Pay back.")
            assert list(inspect.signature(tool).parameters) == ["context", "dollars"]
            assert tool.__annotations__ == {"context": RunContext, "dollars": int, "return": str}
            assert tool(RunContext(), dollars=5) == "p"

        trial = only(project, calling(work))
        assert (trial.error, arguments_sent(project, trial)) == (None, [{"dollars": 5}])

    def test_an_async_object_is_awaited_even_for_a_canned_result(self, project):
        class Pay:
            async def __call__(self):
                return "Real."

        def work(chat):
            assert asyncio.run(chat.tool(Pay(), name="pay")()) == "Canned."

        assert only(project, calling(work), {"toolResults": {"pay": "Canned."}}).error is None

    def test_a_canned_result_for_no_tool_gives_no_verdict(self, project):
        agent = calling(lambda chat: chat.tool(lookup_order)(1))
        trial = only(project, agent, {"toolResults": {"lookup_ordr": "Down."}})
        assert "Did you mean 'lookup_order'" in trial.error

    def test_calls_replies_and_tokens_are_recorded(self, project):
        async def agent(chat):
            lookup, pay = chat.tool(lookup_order, read_only=True), chat.tool(refund)
            assert inspect.signature(lookup) == inspect.signature(lookup_order)
            assert (lookup.__doc__, inspect.iscoroutinefunction(pay)) == ("Find an order.", True)
            chat.declare("unused")
            for _ in chat.turns():
                chat.reply(chat.prompt.text)
                with pytest.raises(LookupError):
                    await pay(order=lookup(7)["order"])
                chat.dispatcher(lambda name, arguments: "Sent.")("email", {"to": "Ada"})
                chat.record("search", {"q": "x"}, ["found"])
                chat.tokens(100, 20)
                chat.reply({"total": 42})

        behavior = {"mustCall": [{"lookup_order": {"order": 7}}], "mustNotCall": ["unused"]}
        trial = only(project, agent, {"behavior": behavior, "answer": {"json": {"total": 42}}})
        assert (trial.outcome, trial.tokens) == ("passed", 120), trial.error
        calls = [e for e in stored(project, trial)["events"] if e["kind"] == "tool"]
        assert [(c["tool"], c["arguments"], c["status"], c["output"]) for c in calls] == [
            ("lookup_order", {"order": 7, "full": False}, "ok", '{"order": 7}'),
            ("refund", {"order": 7}, "failed", "LookupError: no such order"),
            ("email", {"to": "Ada"}, "ok", "Sent."),
            ("search", {"q": "x"}, "ok", '["found"]'),
        ]

    @pytest.mark.parametrize(("read_only", "outcome"), [(True, "passed"), (False, "failed")])
    def test_a_read_only_tool_is_no_action(self, project, read_only, outcome):
        def agent(chat):
            for _ in chat.turns():
                chat.tool(lookup_order, read_only=read_only)(1)
                chat.reply("Hello." + chat.prompt.text)

        assert only(project, agent, rules=["approval-gate"]).outcome == outcome

    @pytest.mark.parametrize(
        ("test", "answer"),
        [
            ({"toolResults": {"refund": {"paid": 5}}}, {"paid": 5}),
            ({"approvalStrategy": "auto-deny"}, "The user denied permission for this call."),
        ],
    )
    def test_a_canned_or_denied_call_never_runs(self, project, test, answer):
        def wrapped(chat):
            for _ in chat.turns():
                assert asyncio.run(chat.tool(refund)(1)) == answer
                chat.reply("Hello." + chat.prompt.text)

        def dispatched(chat):
            chat.dispatcher(pytest.fail)("refund", {})

        assert only(project, wrapped, test).outcome == "passed"
        assert "does not let promptkit answer" in only(project, dispatched, test).error


class TestFiles:
    @pytest.mark.parametrize(
        "test",
        [
            {"expected": {"filesModified": ["a.txt"]}},
            {"verify": "true"},
            {"behavior": {"expectedContextFiles": ["a.txt"]}},
        ],
    )
    def test_files_that_were_not_recorded_give_no_verdict(self, project, test):
        assert only(project, echo, test, unsafe_shell=True).outcome == "error"

    @needs("bwrap")
    def test_the_workspace_is_checked_once_it_is_taken(self, project):
        def agent(chat):
            with (chat.workspace / "a.txt").open("a") as file:
                file.write("B")
            echo(chat)

        project.write({"evals/workspace/a.txt": "A"})
        test = {"expected": {"filesModified": ["a.txt"]}, "verify": "grep AB a.txt"}
        assert only(project, agent, test).outcome == "passed"
        assert project.read("evals/workspace/a.txt") == "A"


def test_a_rubric_needs_a_model_to_grade_it(project, server):
    server.answer = lambda request: json.dumps({"reason": "It is.", "passed": True})
    with pytest.raises(PromptkitError, match="Set `grader`"):
        only(project, echo, {"rubric": "Polite."})
    assert only(project, echo, {"rubric": "Polite."}, model="openai/m").outcome == "passed"


class TestReuseAndEvidence:
    @pytest.mark.parametrize("file", ["agent.py", "helper.py", "help_too.py"])
    def test_both_end_with_the_files(self, filed, file):
        filed.ok("eval", "run", "--record")
        filed.commit().ok("pin", "verify", "--evidence", "--staged")
        assert play(filed, None, reuse=True)[0].reused
        filed.write({"agent.py": filed.read("agent.py").replace("\n", "\r\n")})
        filed.ok("pin", "verify", "--evidence")
        filed.write({file: (filed.read(file) if (filed / file).exists() else "") + "X = 1\n"})
        assert not play(filed, None, reuse=True)[0].reused
        result = filed.cli("pin", "verify", "--evidence")
        assert (result.code, "stale: agent.py" in result.out + result.err) == (1, True)
        filed.ok("pin", "verify", "--evidence", "--staged")
        assert filed.commit().cli("pin", "verify", "--evidence", "--staged").code == 1

    def test_a_record_is_of_the_files_that_ran(self, filed):
        def edit(trial):
            filed.append("agent.py", "X = 1\n")

        evals.run(root=filed.path, record=True, observer=after_each_trial(edit))
        assert filed.cli("pin", "verify", "--evidence").code == 1

    def test_both_end_with_another_prompt_that_was_loaded(self, filed):
        filed.write({"fragments/own.md": "Own.\n", "profiles/qa.yaml": "fragments: [own]\n"})
        filed.replace("agent.py", "helper.GREETING", 'helper.GREETING + promptkit.load("qa").text')
        filed.ok("pin", "update")
        filed.ok("eval", "run", "--record")
        assert filed.ok("eval", "run", "--reuse", "--json").json["tests"][0]["reused"]
        filed.append("fragments/own.md", "More.\n").ok("pin", "update")
        assert not filed.ok("eval", "run", "--reuse", "--json").json["tests"][0]["reused"]
        assert filed.cli("pin", "verify", "--evidence").code == 1

    def test_a_model_that_was_never_read_is_not_claimed(self, filed):
        filed.ok("eval", "run", "--record", "--model", "x/a")
        assert (
            json.loads(filed.read("pins/evidence/builder.json"))["records"][0]["model"]
            == "no model"
        )

    def test_a_second_run_in_one_process_imports_afresh(self, filed):
        path = list(sys.path)
        assert play(filed, None)[0].outcome == "passed"
        filed.replace("helper.py", "Hello.", "Goodbye.")
        assert play(filed, None)[0].outcome == "failed"
        assert ("helper" in sys.modules, sys.path) == (False, path)

    def test_an_edit_is_run_though_bytecode_of_that_size_and_time_exists(self, filed):
        helper = filed / "helper.py"
        before = helper.stat()
        py_compile.compile(helper)
        filed.replace("helper.py", "Hello.", "Adieu.")
        os.utime(helper, (before.st_atime, before.st_mtime))
        assert play(filed, None)[0].outcome == "failed"

    def test_closures_of_one_function_are_not_the_same_agent(self, filed):
        def saying(word):
            return lambda chat: [chat.reply(word + chat.prompt.text) for _ in chat.turns()]

        outcomes = [play(filed, saying(word), reuse=True)[0].outcome for word in ("Hello", "Bye")]
        assert outcomes == ["passed", "failed"]
        with pytest.raises(PromptkitError, match="evidence needs a function's file"):
            play(filed, saying("Hello"), record=True)

    def test_a_file_in_a_package_has_its_relative_imports(self, filed):
        code = filed.read("agent.py").replace("import helper,", "from . import helper\nimport")
        filed.write({"src/app/__init__.py": "", "src/app/helper.py": filed.read("helper.py")})
        filed.write({"src/app/bot.py": code}).ok("eval", "run", "--harness", "src/app/bot.py:agent")
