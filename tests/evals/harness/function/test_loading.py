"""Each trial loads its own side's prompt, and a load that belongs to no trial is never a pass."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

import promptkit
from promptkit import Project, PromptkitError, evals

from evals.running import add_tests, transcript
from support import Folder

GUARDED = {"behavior": {"mustContain": ["Count the rows"]}}
OUTSIDE = "builder is under test, and was loaded outside any trial"


def load():
    return promptkit.load("builder").text


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.path)


@pytest.fixture
def edited(project):
    """Two tests that the committed prompt passes, and the edited one fails."""
    add_tests(project, a=GUARDED, b=GUARDED).commit()
    project.replace("fragments/packs/guard.md", "Count the rows", "Guess")
    return project


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as running:
        yield running


def compared(function, **options):
    return evals.compare("HEAD:builder", "builder", harness=function, repeat=1, **options)


def errors_in(project):
    """Of each stored trial. A trial without one gives an empty text."""
    trials = project.ok("eval", "show", "--json").json["trials"]
    return [transcript(project, {"trial": t["id"]})["error"] or "" for t in trials]


def after(work):
    """An agent that does the work, and then passes with its own prompt."""

    def agent(chat):
        work(chat)
        for _ in chat.turns():
            chat.reply("Hello." + chat.prompt.text)

    return agent


def swallowed(pool, work):
    return lambda _: pool.submit(work).exception()


class AfterEachTrial(evals.Observer):
    def __init__(self, callback):
        self.finished = callback


class Worker:
    """A thread that serves a queue, in the context of whoever first gives it work."""

    def __init__(self):
        self._work, self._starting, self._thread = queue.Queue(), threading.Lock(), None

    def __call__(self, work):
        with self._starting:
            if not self._thread:
                context = contextvars.copy_context()
                self._thread = threading.Thread(target=context.run, args=[self._serve], daemon=True)
                self._thread.start()
        self._work.put((work, answer := Future()))
        return answer.result(60)

    def _serve(self):
        while True:
            work, answer = self._work.get()
            try:
                answer.set_result(work())
            except PromptkitError:
                answer.set_result("Count the rows")


class TestInsideATrial:
    @pytest.mark.parametrize(
        "where", ["here", "select", "assemble", "copied", "passed", "tool", "generator"]
    )
    def test_concurrent_sides_each_load_their_own(self, edited, pool, where):
        all_running = threading.Barrier(4, timeout=60)

        def pieces():
            yield load()

        def agent(chat):
            all_running.wait()
            ways = {
                "here": load,
                "select": lambda: Project.open().select().text,
                "assemble": lambda: Project.open().assemble().text,
                "copied": lambda: pool.submit(contextvars.copy_context().run, load).result(),
                "passed": lambda: pool.submit(getattr, chat.prompt, "text").result(),
                "tool": lambda: pool.submit(chat.tool(load)).result(),
                "generator": lambda: pool.submit("".join, chat.tool(pieces)()).result(),
            }
            for _ in chat.turns():
                chat.reply(ways[where]())

        result = compared(agent)
        assert (result.complete, result.difference) == (True, -1)

    @pytest.mark.parametrize("where", ["task", "thread"])
    def test_so_do_their_tasks(self, edited, where):
        all_running = asyncio.Barrier(4)

        async def in_task():
            return load()

        async def agent(chat):
            await all_running.wait()
            async for _ in chat.turns():
                work = in_task() if where == "task" else asyncio.to_thread(load)
                chat.reply(await asyncio.create_task(work))

        result = compared(agent)
        assert (result.complete, result.difference) == (True, -1)

    def test_threads_are_not_patched(self, project):
        def methods():
            return threading.Thread.start, ThreadPoolExecutor.submit

        add_tests(project, a={})
        seen = []
        assert evals.run(harness=after(lambda _: seen.append(methods()))).ok
        assert seen == [methods()]

    def test_a_cached_prompt_of_the_other_side_is_an_error(self, edited):
        cached = functools.cache(lambda: promptkit.load("builder"))
        compared(after(lambda _: cached().text), concurrency=1)
        errors = sorted(errors_in(edited))
        assert errors[:2] == ["", ""]
        assert ["another side's trial" in error for error in errors[2:]] == [True, True]

    def test_a_prompt_from_the_import_is_an_error_on_the_side_that_has_another(self, edited):
        code = (
            "import promptkit\n"
            "PROMPT = promptkit.load('builder')\n"
            "def agent(chat):\n"
            "    len(chat.prompt.text)\n"
            "    for _ in chat.turns():\n"
            "        chat.reply(PROMPT.render())\n"
        )
        edited.write({"agent.py": code})
        result = compared("agent.py:agent")
        assert (result.baseline.errors, result.candidate.errors) == (2, 0)
        assert "the text that it loaded at import" in max(errors_in(edited))

    def test_a_forked_worker_is_refused_the_prompt(self, project):
        code = (
            "import concurrent.futures, multiprocessing, promptkit\n"
            "def agent(chat):\n"
            "    forking = multiprocessing.get_context('fork')\n"
            "    with concurrent.futures.ProcessPoolExecutor(1, forking) as pool:\n"
            "        pool.submit(promptkit.load, 'builder').result()\n"
        )
        add_tests(project.write({"agent.py": code}), a={})
        result = project.python("-m", "promptkit", "eval", "run", "--harness", "agent.py:agent")
        assert (result.code, "loaded in a forked process" in result.out) == (2, True), result

    def test_a_load_after_a_timeout_spoils_no_other_trial(self, project):
        released, ended = threading.Event(), threading.Event()

        def agent(chat):
            for text in chat.turns():
                if text == "Hang":
                    released.wait(60)
                    with contextlib.suppress(asyncio.CancelledError):
                        load()
                    ended.set()
                released.set()
                ended.wait(60)
                chat.reply("Hello." + load())

        add_tests(project, a={"prompt": "Hang", "timeout": 200}, b={})
        trials = evals.run(harness=agent, concurrency=1).trials
        assert [trial.outcome for trial in trials] == ["error", "passed"]


class TestOutsideAnyTrial:
    @pytest.mark.parametrize(
        "way",
        [
            load,
            promptkit.load,
            lambda: promptkit.load("builder@default"),
            lambda: Project.open().select("builder"),
            lambda: Project.open().assemble("builder"),
        ],
    )
    def test_the_load_raises_and_ends_the_run_though_it_is_swallowed(self, project, pool, way):
        add_tests(project, a={}, b={})
        raised = []
        agent = after(lambda _: raised.append(str(pool.submit(way).exception())))
        result = evals.run(harness=agent, concurrency=1)
        assert ([trial.error for trial in result.trials], result.stopped) == (raised, OUTSIDE)
        assert all(remedy in raised[0] for remedy in ("chat.prompt", "contextvars.copy_context"))
        assert pool.submit(way).result()

    def test_a_comparison_tells_it_once_and_names_no_model_that_was_not_asked_for(self, edited):
        code = (
            "import concurrent.futures, promptkit\n"
            "def agent(chat):\n"
            "    concurrent.futures.ThreadPoolExecutor().submit(promptkit.load).exception()\n"
        )
        options = ("--harness", "agent.py:agent", "--model", "ollama/m", "--decide")
        edited.write({"agent.py": code})
        result = edited.cli("eval", "compare", "HEAD:builder", "builder", *options)
        assert (result.code, result.err.count(OUTSIDE), "ollama" in result.out) == (2, 1, False)

    def test_each_sides_profile_is_under_test(self, project, pool):
        add_tests(project, a={})
        agent = after(swallowed(pool, lambda: promptkit.load("qa")))
        evals.compare("builder", "qa", harness=agent, repeat=1, concurrency=1)
        assert "qa is under test" in errors_in(project)[0]

    def test_every_run_that_is_open_is_told(self, project, pool):
        add_tests(project, a={})
        inner = []
        stray = after(swallowed(pool, load))
        outer = evals.run(harness=after(lambda _: inner.append(evals.run(harness=stray))))
        assert [result.trials[0].outcome for result in (outer, *inner)] == ["error", "error"]

    def test_a_callback_may_not_load_it_until_the_run_has_ended(self, project):
        add_tests(project, a={})
        with pytest.raises(PromptkitError, match=OUTSIDE):
            evals.run(harness=after(id), observer=AfterEachTrial(lambda _: load()))
        assert "Count the rows" in load()

    def test_a_load_between_trials_spoils_the_later_ones(self, project):
        def refresh(_):
            with contextlib.suppress(PromptkitError):
                load()

        add_tests(project, a={}, b={})
        calls = []
        first, second = evals.run(
            harness=after(calls.append), observer=AfterEachTrial(refresh), concurrency=1
        ).trials
        assert (first.outcome, OUTSIDE in second.error, len(calls)) == ("passed", True, 1)

    @pytest.mark.parametrize("submit", ["submit(", "submit(AT_IMPORT.run, "])
    def test_a_pool_that_was_made_at_import_belongs_to_no_trial(self, project, submit):
        code = (
            "import concurrent.futures, contextvars, promptkit\n"
            "POOL = concurrent.futures.ThreadPoolExecutor()\n"
            "AT_IMPORT = contextvars.copy_context()\n"
            "def agent(chat):\n"
            f"    POOL.{submit}promptkit.load).exception()\n"
            "    for _ in chat.turns():\n"
            "        chat.reply('Hello.' + chat.prompt.text)\n"
        )
        add_tests(project.write({"agent.py": code}), a={})
        result = project.cli("eval", "run", "--harness", "agent.py:agent")
        assert (result.code, OUTSIDE in result.out + result.err) == (2, True)

    @pytest.mark.parametrize(("place", "is_other"), [("other", True), ("site-packages/app", False)])
    def test_another_project_loads_unless_it_may_be_an_installed_copy(
        self, project, pool, tmp_path, place, is_other
    ):
        other = shutil.copytree(project.path, tmp_path / place)
        add_tests(project, a={})
        agent = after(lambda _: pool.submit(promptkit.load, "builder", root=other).result())
        assert evals.run(harness=agent).ok == is_other

    def test_another_projects_pins_are_still_checked(self, project, pool, tmp_path):
        other = Folder(shutil.copytree(project.path, tmp_path / "other"))
        other.append("fragments/core.md", "More.\n")
        add_tests(project, a={})
        raised = []
        loading = functools.partial(promptkit.load, root=other.path)
        assert evals.run(
            harness=after(lambda _: raised.append(pool.submit(loading).exception()))
        ).ok
        assert isinstance(raised[0], promptkit.PinMismatch)

    @pytest.mark.parametrize("when", ["thread", "import"])
    def test_another_prompt_loads_and_counts_for_reuse(self, project, when):
        code = (
            "import concurrent.futures, promptkit\n"
            f"if {when == 'import'}: promptkit.load('qa')\n"
            "def agent(chat):\n"
            "    pool = concurrent.futures.ThreadPoolExecutor()\n"
            f"    if {when == 'thread'}: pool.submit(promptkit.load, 'qa').result()\n"
            "    for _ in chat.turns():\n"
            "        chat.reply('Hello.' + chat.prompt.text)\n"
        )

        def is_reused():
            project.ok("pin", "update")
            (trial,) = evals.run(harness="agent.py:agent", reuse=True).trials
            assert trial.outcome == "passed"
            return trial.reused

        project.write({"fragments/own.md": "Own.\n", "profiles/qa.yaml": "fragments: [own]\n"})
        add_tests(project.write({"agent.py": code}), a={})
        assert [is_reused(), is_reused()] == [False, True]
        project.append("fragments/own.md", "More.\n")
        assert not is_reused()

    def test_another_prompt_that_fails_its_pin_is_an_error(self, project, pool):
        project.write({"fragments/own.md": "Own.\n", "profiles/qa.yaml": "fragments: [own]\n"})
        add_tests(project, a={})
        (trial,) = evals.run(harness=after(swallowed(pool, lambda: promptkit.load("qa")))).trials
        assert "qa is not pinned as it is" in trial.error


class TestAWorkerThatKeptAContext:
    def test_of_an_earlier_trial(self, edited):
        worker = Worker()
        assert not compared(after(lambda _: worker(load)), concurrency=1).complete
        first, second = sorted(errors_in(edited))
        assert (first, OUTSIDE in second) == ("", True)
        assert worker(lambda: Project.open().assemble().text) == Project.open().assemble().text

    def test_of_another_side_that_is_under_way(self, edited):
        """Only the trial that surely got its own side's prompt from it has a verdict."""
        worker, all_running = Worker(), threading.Barrier(4, timeout=60)

        def work(_):
            all_running.wait()
            worker(load)
            all_running.wait()

        compared(after(work))
        assert sum("outlived its trial" in error for error in errors_in(edited)) == 3

    def test_a_task_is_such_a_worker_too(self, edited):
        all_running, work, workers = asyncio.Barrier(4), asyncio.Queue(), []

        async def serve():
            while True:
                (await work.get()).set_result(load())

        async def agent(chat):
            await all_running.wait()
            workers[:] = workers or [asyncio.create_task(serve())]
            work.put_nowait(answer := asyncio.Future())
            await answer
            await all_running.wait()
            after(id)(chat)

        compared(agent)
        assert sum("outlived its trial" in error for error in errors_in(edited)) == 3

    def test_it_may_be_handed_the_prompt(self, edited):
        worker = Worker()

        def agent(chat):
            for _ in chat.turns():
                chat.reply(worker(lambda: chat.prompt.text))

        result = compared(agent)
        assert (result.complete, result.difference) == (True, -1)
