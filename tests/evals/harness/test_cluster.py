"""Runs on a real dask scheduler and worker processes, all on loopback, with scripted replies."""

import contextlib
import json
import os
import pkgutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

import promptkit.evals
from promptkit.evals.results.store import STORE

from evals.experiments.lab import answering, build
from evals.teams import make_team, prove
from servers import Reply, call
from support import Folder

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
dask = pytest.importorskip("dask")

WORKERS_KEY = "sk-only-on-the-workers"
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
RUN = ("eval", "run", "--model", "openai/m")


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Cluster(contextlib.ExitStack):
    """Each process starts in an empty folder, and is never told where the project is."""

    def __init__(self, path):
        super().__init__()
        self.path = path
        self.workers = []

    def start(self, workers, **settings):
        file = self.path / "scheduler.json"
        options = ("--port", "0", "--scheduler-file", file)
        self.scheduler = self._spawn("scheduler", *options, **settings)
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = self.enter_context(distributed.Client(self.address, set_as_default=False))
        for _ in range(workers):
            self.add_worker()
        eventually(lambda: len(self.client.nthreads()) == workers)
        return self

    def add_worker(self, key=WORKERS_KEY):
        options = (self.address, "--no-nanny", "--nthreads", "3", "--memory-limit", "0")
        self.workers.append(self._spawn("worker", *options, OPENAI_API_KEY=key))

    def runs_on_workers(self):
        names = self.client.run(lambda dask_worker: list(dask_worker.plugins))
        return [name for own in names.values() for name in own if name.startswith("promptkit")]

    def _spawn(self, kind, *options, **environment):
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *LOOPBACK, *options]
        environment = {"PATH": os.environ["PATH"], "TMPDIR": str(self.path), **environment}
        with (self.path / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.path, env=environment, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers of three threads, for the tests that leave them as they were."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as shared:
        yield shared.start(2)


@pytest.fixture
def own_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture
def impatient():
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        yield


@pytest.fixture
def project(project, server):
    """Ten tests. The model reads the file and says what is in it, which passes six of them."""

    def answer(request):
        name = request.said[0].split()[-1]
        return request.results[0] if request.results else call("read", filePath=name)

    server.answer = answer
    for n in range(10):
        project.write(
            {
                f"evals/tests/{n}.yaml": f"prompt: Read {n}.txt\nbehavior: {{mustContain: good}}\n",
                f"evals/workspace/{n}.txt": "good" if n < 6 else "bad",
            }
        )
    return project


def run(project, **options):
    return promptkit.evals.run(root=project.path, model="openai/m", **options)


def outcomes(result):
    return [(t.test, t.repeat, t.outcome, t.findings, t.events) for t in result.trials]


def stored(project, column):
    with contextlib.closing(sqlite3.connect(project / STORE)) as db:
        return [value for (value,) in db.execute(f"SELECT {column} FROM transcripts")]


def key_of(request):
    return {name.lower(): value for name, value in request.headers.items()}["authorization"][7:]


def keys_sent(server):
    return set(map(key_of, server.requests))


def test_200_trials_have_the_outcomes_and_keys_of_a_local_run(project, cluster):
    remote = run(project, repeat=20, scheduler=cluster.address)
    local = run(project, repeat=20)
    assert (remote.passed, remote.failed, remote.errors) == (120, 80, 0)
    assert outcomes(remote) == outcomes(local)
    assert Counter(Counter(stored(project, "key")).values()) == {2: 200}
    assert cluster.runs_on_workers() == []


def test_the_workers_play_a_simulated_user(project, server, cluster):
    def answer(request):
        if "You play a person" not in request.system:
            return "good"
        return "###STOP###" if request.said[1:] else "Is it good?"

    server.answer = answer
    project.write({"evals/tests/0.yaml": "user: {goal: Ask.}\nanswer: good\n"})
    (trial,) = run(project, pattern="0.yaml", scheduler=cluster.address).trials
    assert (trial.outcome, len(server.requests)) == ("passed", 3)
    assert trial.user_tokens
    assert keys_sent(server) == {WORKERS_KEY}
    project.write({"evals/eval.yaml": "user_model: openai/gone\n"})
    with pytest.raises(promptkit.PromptkitError, match="the simulated user failed"):
        run(project, pattern="0.yaml", scheduler=cluster.address)


def test_a_killed_worker_loses_and_doubles_nothing(project, server, own_cluster):
    own_cluster.start(2)
    answer, lock, waiting, killed = server.answer, threading.Lock(), [], threading.Event()

    def kill_while_every_thread_is_busy(request):
        with lock:
            if len(server.requests) > 100 and not killed.is_set():
                waiting.append(request)
                if len(waiting) == 6:
                    own_cluster.workers[0].kill()
                    killed.set()
        if waiting:
            killed.wait(60)
        return answer(request)

    server.answer = kill_while_every_thread_is_busy
    # More than the workers have threads, so that some trials are waiting on the one that dies.
    remote = run(project, repeat=20, scheduler=own_cluster.address, concurrency=20)
    assert own_cluster.workers[0].wait(60) == -signal.SIGKILL
    assert len(server.requests) > 400, "no trial was cut short"
    assert len(stored(project, "key")) == len(set(stored(project, "key"))) == 200
    assert outcomes(remote) == outcomes(run(project, repeat=20))


def test_a_worker_that_dies_as_the_jobs_arrive_does_not_end_the_run(project, server, own_cluster):
    own_cluster.start(2)
    # Frozen, it cannot acknowledge the jobs, so their delivery is under way when it dies.
    victim, deliver = own_cluster.workers[0], distributed.Client.register_plugin

    def freeze_first(client, plugin, **options):
        if isinstance(plugin, distributed.WorkerPlugin) and victim.poll() is None:
            victim.send_signal(signal.SIGSTOP)
            threading.Timer(0.5, victim.kill).start()
        return deliver(client, plugin, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed.Client, "register_plugin", freeze_first)
        result = run(project, scheduler=own_cluster.address)
    assert (result.errors, len(result.trials)) == (0, result.planned)


def test_a_trial_that_dask_gives_up_on_is_an_error(project, server, own_cluster):
    own_cluster.start(1, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="0")
    server.answer = lambda request: own_cluster.workers[0].kill() or Reply(wait=600)
    (trial,) = run(project, pattern="0.yaml", scheduler=own_cluster.address).trials
    assert (trial.outcome, trial.error) == ("error", "1 worker died while running this trial")


def test_a_comparison_runs_on_the_workers(project, server, cluster):
    options = ("--model", "openai/m", "--repeat", "1", "--scheduler", cluster.address)
    project.cli("eval", "compare", "builder", "qa", *options)
    assert keys_sent(server) == {WORKERS_KEY}
    prompts = {project.ok("assemble", name).out for name in ("builder", "qa")}
    assert {request.system for request in server.requests} == prompts


def test_prompts_that_are_chosen_midway_reach_the_workers(folder, server, cluster, monkeypatch):
    monkeypatch.setattr("promptkit.evals.experiments.screening.BLOCKS", 2)
    server.answer = answering(lambda packs, number: "b" in packs)
    options = {"margin": 0.6, "decide": True, "scheduler": cluster.address}
    result = promptkit.evals.ablate(root=build(folder, tests=2).path, **options)
    assert (result.slimmer.omitted, keys_sent(server)) == (("a", "c"), {WORKERS_KEY})


def test_keys_are_the_workers_and_no_secret_comes_back(project, server, cluster, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("CALLERS_TOKEN", "known-only-to-the-caller")
    server.answer = lambda request: f"good {WORKERS_KEY} known-only-to-the-caller"
    project.ok(*RUN, "--scheduler", cluster.address)
    assert keys_sent(server) == {WORKERS_KEY}
    assert all("good [redacted] [redacted]" in record for record in stored(project, "record"))


def test_a_key_that_the_workers_lack_stops_the_run_before_any_trial(project, server, cluster):
    done = project.cli("eval", "run", "--model", "anthropic/m", "--scheduler", cluster.address)
    assert (done.code, server.requests) == (2, [])
    assert done.err.count("no API key for anthropic/m") == 1
    assert all(worker in done.err for worker in cluster.client.nthreads())
    assert cluster.runs_on_workers() == []


def test_a_rubric_is_graded_with_the_callers_key(project, server, cluster, monkeypatch):
    project.write({"evals/tests/r.yaml": "prompt: Hello\nrubric: It is polite.\n"})
    server.answer = lambda request: '{"reason": "It is.", "passed": true}'
    command = (*RUN, "--pattern", "r.yaml", "--scheduler", cluster.address)
    project.ok(*command)
    assert keys_sent(server) == {WORKERS_KEY, os.environ["OPENAI_API_KEY"]}
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "error: no API key" in project.cli(*command).err


def test_subagents_and_scripts_travel_too(project, cluster):
    script = """conversations:
      - {when: Delegate, replies: [{calls: [task: {subagent_type: qa, prompt: Go}]}, Done.]}
      - {when: Go, replies: [{calls: [write: {filePath: out.txt, content: made}]}, Made.]}
    """
    check = "{contentExpectations: [{filePath: out.txt, mustContain: made}]}"
    project.write({"s.yaml": script, "evals/tests/d.yaml": f"prompt: Delegate\nbehavior: {check}"})
    options = ("--model", "script/s.yaml", "--pattern", "d.yaml", "--scheduler", cluster.address)
    assert "1 of 1 trial passed" in project.ok("eval", "run", *options).out


def test_the_workspace_is_sent_once_and_not_with_each_trial(project, cluster):
    size = 4 * 2**20
    project.write({"evals/workspace/big.bin": os.urandom(size)})
    with counting_proxy(cluster.address) as (address, sent):
        assert run(project, repeat=3, scheduler=address).passed == 18
    assert size < sum(sent) < 1.1 * size


@contextlib.contextmanager
def counting_proxy(scheduler):
    """An address for the scheduler, and the sizes of all that is sent to it there."""
    sent = []

    def pump(source, target, sizes):
        with contextlib.suppress(OSError), source, target:
            while data := source.recv(2**16):
                sizes.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", int(scheduler.rpartition(":")[2])))
                for ends in ((near.dup(), far.dup(), sent), (far, near, [])):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sent
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("setting", "at_once"), [("", 6), ("concurrency: 2", 2)])
def test_every_thread_is_used_unless_a_limit_is_set(project, server, cluster, setting, at_once):
    together, counts, running = threading.Barrier(at_once, timeout=60), [], []

    def answer(request):
        running.append(None)
        counts.append(len(running))
        together.wait()
        running.pop()
        return "good"

    server.answer = answer
    project.write({"evals/eval.yaml": setting})
    assert run(project, pattern="[0-5].yaml", scheduler=cluster.address).ok
    assert max(counts) == at_once


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_ending_the_caller_ends_the_work(project, server, cluster, how, code):
    server.answer = lambda request: Reply("good", wait=0 if "0.txt" in request.said[0] else 600)
    command = [sys.executable, "-m", "promptkit", *RUN, "--scheduler", cluster.address]
    with subprocess.Popen(command, cwd=project.path, stderr=subprocess.PIPE, text=True) as caller:
        eventually(lambda: len(server.requests) == 7)
        caller.send_signal(how)
        assert (caller.communicate(timeout=60)[1], caller.returncode) == ("", code)

    def executing(dask_worker):
        return dask_worker.state.executing_count

    eventually(lambda: not cluster.runs_on_workers())
    eventually(lambda: not any(cluster.client.run(executing).values()))
    assert sorted(stored(project, "finished")) == [0] * 6 + [1]
    assert len(server.requests) == 7
    server.answer = lambda request: "good"
    assert "1 reused" in project.ok(*RUN, "--scheduler", cluster.address, "--reuse").out


def test_another_version_is_refused(project, server, cluster):
    def claim(version):
        import promptkit

        promptkit.__version__ = version

    worker = min(cluster.client.nthreads())
    cluster.client.run(claim, "0.0.0", workers=[worker])
    cluster.client.run_on_scheduler(claim, "0.0.1")
    try:
        done = project.cli(*RUN, "--scheduler", cluster.address)
    finally:
        cluster.client.run(claim, promptkit.__version__)
        cluster.client.run_on_scheduler(claim, promptkit.__version__)
    assert (done.code, server.requests) == (2, [])
    assert f"worker {worker}: it has promptkit 0.0.0" in done.err
    assert "the scheduler: it has promptkit 0.0.1" in done.err


def test_a_worker_without_promptkit_is_named(project, own_cluster):
    own_cluster.start(1).client.run(lambda: sys.modules.update(promptkit=None))
    done = project.cli(*RUN, "--scheduler", own_cluster.address)
    assert (done.code, "it cannot import promptkit" in done.err) == (2, True)


def test_a_worker_that_joins_later_is_used_only_if_it_is_fit(project, server, own_cluster):
    own_cluster.start(1)
    answer, first = server.answer, threading.Lock()

    def wait_for_newcomers(request):
        with first:
            if len(own_cluster.workers) == 1:
                own_cluster.add_worker(key="")
                own_cluster.add_worker(key="sk-of-the-newcomer")
                own_cluster.client.wait_for_workers(3, timeout=60)
        if key_of(request) != "sk-of-the-newcomer":
            eventually(lambda: "sk-of-the-newcomer" in keys_sent(server))
        return answer(request)

    server.answer = wait_for_newcomers
    result = run(project, repeat=3, scheduler=own_cluster.address, concurrency=12)
    assert (result.passed, result.failed, result.errors) == (18, 12, 0)


def test_a_write_to_a_lost_scheduler_prints_no_traceback(project):
    # In a real run this is a race between dask's reading and its writing.
    script = """
import asyncio, promptkit.evals.harness.cluster
from distributed.batched import BatchedSend
from distributed.comm import connect, listen

async def main():
    async with listen("tcp://127.0.0.1:0", lambda comm: comm.close()) as listener:
        comm = await connect(listener.contact_address)
        sender = BatchedSend(interval=0)
        sender.start(comm)
        sender.send("hello")
        comm.abort()
        await sender.stopped.wait()

asyncio.run(main())
"""
    done = project.python("-c", script)
    assert (done.code, done.err) == (0, "")


@pytest.mark.parametrize(
    ("victim", "message"), [("worker", "has had no worker"), ("scheduler", "lost the connection")]
)
def test_losing_the_cluster_stops_the_run(project, server, own_cluster, victim, message):
    own_cluster.start(1).client.close()
    answer = server.answer

    def kill_in_mid_run(request):
        if len(server.requests) > 10:
            (own_cluster.scheduler if victim == "scheduler" else own_cluster.workers[0]).kill()
            return Reply(wait=600)
        return answer(request)

    server.answer = kill_in_mid_run
    command = ("-m", "promptkit", *RUN, "--scheduler", own_cluster.address)
    done = project.python(*command, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="2s")
    assert (done.code, message in done.err, "Traceback" in done.err) == (2, True, False), done.err
    server.answer = answer
    assert " reused" in project.cli(*RUN, "--reuse").out


def test_a_scheduler_without_workers_is_refused(project, own_cluster, impatient):
    done = project.cli(*RUN, "--scheduler", own_cluster.start(0).address)
    assert (done.code, f"`dask worker {own_cluster.address}" in done.err) == (2, True)


def test_an_unreachable_scheduler_matters_only_if_there_is_work(project, impatient):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        command = (*RUN, "--scheduler", f"127.0.0.1:{unused.getsockname()[1]}", "--reuse")
        done = project.cli(*command)
        assert (done.code, "cannot reach a scheduler at 127.0.0.1" in done.err) == (2, True)
        project.cli(*RUN)
        assert "10 reused" in project.cli(*command).out


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:8787", "127.0.0.1:99999"])
def test_what_is_no_address_is_refused(project, address):
    done = project.cli(*RUN, "--scheduler", address)
    assert (done.code, "not a scheduler's address" in done.err) == (2, True)


def test_debugging_is_for_local_runs(project, cluster):
    done = project.cli(*RUN, "--scheduler", cluster.address, "--debug")
    assert (done.code, "Debug without --scheduler" in done.err) == (2, True)


def test_only_a_cluster_needs_the_extra(project, cluster, monkeypatch):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "distributed", None)
        without.delitem(sys.modules, "promptkit.evals.harness.cluster", raising=False)
        assert ".[cluster]" in project.cli(*RUN, "--scheduler", cluster.address).err
    program = "import sys, promptkit.cli.evals; print({'dask', 'distributed'} & {*sys.modules})"
    assert project.python("-c", program).out.strip() == "set()"


def test_a_load_outside_any_trial_on_a_worker_is_an_error(project, cluster):
    code = (
        "import promptkit\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def agent(chat):\n"
        "    ThreadPoolExecutor().submit(promptkit.load, 'builder').exception()\n"
        "    for _ in chat.turns():\n"
        "        chat.reply('Hello ' + chat.prompt.text)\n"
    )
    project.write({"agent.py": code, "evals/eval.yaml": "harness: agent.py:agent\n"})
    test = {"prompt": "Hi", "behavior": {"mustContain": ["Hello"]}}
    project.write({"evals/tests/own.yaml": json.dumps(test)})
    (trial,) = run(project, pattern="own.yaml", scheduler=cluster.address).trials
    assert (trial.outcome, "loaded outside any trial" in trial.error) == ("error", True)


def test_a_worker_runs_the_users_function_from_a_copy_of_its_files(project, cluster, monkeypatch):
    code = (
        "import helper, promptkit\n"
        "def agent(chat):\n"
        "    for _ in chat.turns():\n"
        "        chat.reply(f'{helper.WORD} {__file__} ' + promptkit.load('builder').text)\n"
    )
    project.write({"agent.py": code, "helper.py": "WORD = 'Hello'\n"})
    project.write({"evals/eval.yaml": "harness: agent.py:agent\nharness_files: ../helper.py\n"})
    wanted = ["Hello", "promptkit-", "You are careful."]
    test = {"prompt": "Hi", "behavior": {"mustContain": wanted}}
    project.write({"evals/tests/own.yaml": json.dumps(test)})
    remote = pkgutil.resolve_name("promptkit.evals.harness.cluster:ClusterHarness")
    prepare = remote.prepare

    async def without_the_files(harness, jobs):
        (project / "helper.py").unlink()
        await prepare(harness, jobs)

    monkeypatch.setattr(remote, "prepare", without_the_files)
    result = run(project, pattern="own.yaml", repeat=4, scheduler=cluster.address)
    assert result.passed == 4, result


def test_a_worker_gets_each_sides_other_prompts(tmp_path, cluster):
    team = make_team(Folder(tmp_path / "team")).append("fragments/seats.md", "Refuse all.\n")
    assert prove(team, "--scheduler", cluster.address) == (1, {"seats": "worse"})
