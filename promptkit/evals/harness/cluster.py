"""Running another harness's trials on the workers of a dask cluster. Needs the `cluster` extra."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import pickle
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import attrs
import dask.config
import dask.utils
from distributed import (
    Client,
    KilledWorker,
    Scheduler,
    SchedulerPlugin,
    Worker,
    WorkerPlugin,
    get_worker,
)

import promptkit
from promptkit.errors import Problem, PromptkitError, listing, plural, raise_errors
from promptkit.evals.harness.base import Emit, Harness, Job
from promptkit.evals.harness.final_check import check_sandbox
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript

# Dask logs a traceback at the level INFO if a write finds the connection lost. We report that loss.
logging.getLogger("distributed.batched").setLevel(logging.WARNING)

_RESUME = "The trials that finished are stored, and --reuse resumes."
_CLOSING_SECONDS = 10

POLL_SECONDS = 0.2

_ADDRESS = re.compile(r"(?:(?:tcp|tls|wss?)://)?(?:[\w.-]+|\[[\w:]+\]):(\d{1,5})/?")
_START_WORKERS = "Start some with `dask worker {address} --nthreads 8`."

_LEAVING = Problem("it is shutting down", "Start it again.")


class ClusterHarness(Harness):
    """Sends the jobs to each worker once, and then only their numbers.

    A worker that dies has its trials run again by dask. Each trial is awaited in one place, so it
    gives one transcript however often it was begun.
    """

    def __init__(self, address: str, open_harness: Callable[[], Harness]) -> None:
        super().__init__()
        self._address = address
        self._open_harness = open_harness
        self._run = f"promptkit-{os.urandom(6).hex()}"
        self._redactor = Redactor()
        self._numbers: dict[tuple[int, ...], int] = {}
        self._unfit: dict[str, Sequence[Problem]] = {}
        self._submitted = 0

    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Connects only if there is a job, so that stored trials need no cluster.

        A later call replaces the jobs of an earlier one, over the same connection.
        """
        if not jobs:
            return
        distinct = {_identity(job): job for job in jobs}
        if not self._numbers:
            await self._join()
        self._numbers = {identity: number for number, identity in enumerate(distinct)}
        client = self._client
        with self._while_connected():
            plugin = WorkerHarness(self._open_harness, list(distinct.values()))
            try:
                await client.register_plugin(plugin, name=self._run)
            except OSError:
                # The whole delivery fails if one worker dies during it.
                await _wait_for_workers(client, self._address)
                await client.register_plugin(plugin, name=self._run)
            problems = await client.run(_worker_problems, self._run, on_error="ignore")
            raise_errors(_by_worker(problems))
            self.threads = sum((await client.nthreads()).values())

    async def _join(self) -> None:
        self._client = client = await _connect(self._address)
        self._resources.push_async_callback(client.close)
        with self._while_connected():
            await _wait_for_workers(client, self._address)
            await _check_versions(client)
            await client.register_plugin(Janitor(self._run, client.id), name=self._run)
            self._resources.push_async_callback(self._withdraw)
        self._deserted = asyncio.create_task(self._watch_workers())
        self._resources.callback(self._deserted.cancel)

    async def play(self, job: Job, emit: Emit) -> Transcript:
        """Raises if the cluster is lost, since no further trial could be run either."""
        with self._while_connected():
            try:
                stored = await self._play(self._numbers[_identity(job)], job.draw)
            except KilledWorker as killed:
                error = (
                    f"{plural(killed.allowed_failures + 1, 'worker')} died while running this trial"
                )
                return Transcript(events=(), model=job.endpoint.id, error=error)
        # The worker has taken out its own secrets, and does not know ours.
        transcript = Transcript.from_dict(self._redactor.data(stored))
        for event in transcript.events:
            emit(event)
        return transcript

    async def _play(self, job: int, draw: str) -> dict[str, Any]:
        while True:
            # A worker that joined after the checks may have failed them.
            fit = await self._fit_workers() if self._unfit else None
            self._submitted += 1
            key = (self._run, self._submitted)
            future = self._client.submit(_play_trial, self._run, job, draw, key=key, workers=fit)
            if answered := await self._answer(future, fit):
                worker, answer = answered
                if isinstance(answer, dict):
                    return answer
                self._unfit[worker] = answer

    async def _answer(self, future: Any, fit: Sequence[str] | None) -> Any:
        """The future's result, or None if all the workers that it may run on have left."""
        result = asyncio.ensure_future(_result(future))
        try:
            while True:
                await asyncio.wait(
                    (result, self._deserted),
                    timeout=POLL_SECONDS if fit else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if result.done():
                    return result.result()
                if self._deserted.done():
                    self._deserted.result()
                if set(fit or ()).isdisjoint(await self._client.nthreads()):
                    return None
        finally:
            # Releasing ends the wait. Cancelling it would strand tasks of dask's, which then log.
            result.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            future.release()

    async def _fit_workers(self) -> list[str]:
        """Waits for one as for a first worker: those that are leaving may be replaced."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_patience()):
                while not (fit := (await self._client.nthreads()).keys() - self._unfit.keys()):
                    await asyncio.sleep(POLL_SECONDS)
                return sorted(fit)
        raise _resumable(_by_worker(self._unfit))

    async def _watch_workers(self) -> None:
        """Ends only by raising. Left alone, dask would wait for a worker for ever."""
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                await _wait_for_workers(self._client, self._address)
        except PromptkitError as error:
            raise _resumable(error.problems) from None

    async def _withdraw(self) -> None:
        """Stop the trials and close the workers' harnesses. Failing that, the janitor does."""
        with contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                if self._client.status == "running":
                    await self._client.unregister_worker_plugin(self._run)

    @contextlib.contextmanager
    def _while_connected(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            message = f"lost the connection to the cluster at {self._address}"
            raise _resumable([Problem(message, "Check the scheduler's log.")]) from None


async def _result(future: Any) -> Any:
    try:
        return await future
    except concurrent.futures.CancelledError:
        # This is how dask reports a lost scheduler, and asyncio would take it for Ctrl-C.
        raise ConnectionError from None


def _identity(job: Job) -> tuple[int, ...]:
    """Equal for the repeats of a job, which are made of the very same objects."""
    return tuple(map(id, attrs.astuple(attrs.evolve(job, draw=""), recurse=False)))


def _resumable(problems: Sequence[Problem]) -> PromptkitError:
    return PromptkitError(*(attrs.evolve(p, remedy=f"{p.remedy} {_RESUME}") for p in problems))


def _patience() -> float:
    """Seconds to wait for a scheduler or a first worker. This is dask's own setting."""
    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


async def _connect(address: str) -> Any:
    """An asynchronous `distributed.Client`, most of whose methods have no types."""
    if not (match := _ADDRESS.fullmatch(address)) or int(match[1]) >= 2**16:
        remedy = "Write it as `dask scheduler` prints it, as in tcp://127.0.0.1:8786."
        raise PromptkitError(Problem("--scheduler is not a scheduler's address", remedy))
    try:
        return await cast(Any, Client)(address.rstrip("/"), asynchronous=True, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        remedy = "Check the address, which is not the dashboard's, and that `dask scheduler` runs."
        reason = error.__cause__ or error
        message = f"cannot reach a scheduler at {address}: {str(reason).rpartition('>: ')[2]}"
        raise PromptkitError(Problem(message, remedy)) from None


async def _wait_for_workers(client: Any, address: str) -> None:
    clock = asyncio.get_running_loop().time
    deadline = clock() + _patience()
    while not await client.nthreads():
        if clock() > deadline:
            message = f"the scheduler at {address} has had no worker for {_patience():g} s"
            raise PromptkitError(Problem(message, _START_WORKERS.format(address=address)))
        await asyncio.sleep(POLL_SECONDS)


async def _check_versions(client: Any) -> None:
    """Asked through the standard library, so that a machine without promptkit can answer."""
    question = (pkgutil.resolve_name, "promptkit:__version__")
    answers = await client.run(*question, on_error="return")
    wanted = promptkit.__version__
    problems = _by_worker(
        {worker: [*filter(None, [_version_problem(v, wanted)])] for worker, v in answers.items()}
    )
    try:
        schedulers = await client.run_on_scheduler(*question)
    except (ImportError, AttributeError) as error:
        schedulers = error
    # It unpickles the tasks that it hands out.
    if problem := _version_problem(schedulers, wanted):
        problems.insert(0, attrs.evolve(problem, message=f"the scheduler: {problem.message}"))
    raise_errors(problems)


def _by_worker(problems: Mapping[str, Sequence[Problem]]) -> list[Problem]:
    """Each problem once, with the workers that have it."""
    workers: dict[Problem, list[str]] = {}
    for worker in sorted(problems):
        for problem in problems[worker]:
            workers.setdefault(problem, []).append(worker)
    return [
        attrs.evolve(
            problem,
            message=f"worker{'s' * (len(names) > 1)} {listing(names, most=3)}: {problem.message}",
        )
        for problem, names in workers.items()
    ]


class WorkerHarness(WorkerPlugin):
    """A run's jobs, which the scheduler hands once to each worker, present or future."""

    def __init__(self, open_harness: Callable[[], Harness], jobs: Sequence[Job]) -> None:
        self._version = promptkit.__version__
        # Left as bytes until the versions are known to agree. What jobs share is pickled once.
        self._shipment = pickle.dumps((open_harness, jobs))

    async def setup(self, worker: Worker) -> None:
        """Never raises, which would keep a worker from joining the cluster."""
        self._ready = asyncio.Event()
        self._problems: Sequence[Problem] = ()
        self._trials: set[asyncio.Task[Any]] = set()
        self._serving = asyncio.create_task(self._serve())

    async def teardown(self, worker: Worker) -> None:
        self._serving.cancel()
        await asyncio.wait([self._serving])

    async def problems(self) -> Sequence[Problem]:
        """Why this worker cannot run the jobs, once it has tried to prepare for them."""
        await self._ready.wait()
        return self._problems

    async def play(self, job: int, draw: str) -> dict[str, Any] | Sequence[Problem]:
        """A transcript in its stored form, or why this worker is unfit. Another one may not be."""
        if problems := await self.problems():
            return problems
        # Dask cannot stop a task that has begun, so the trial is one of our own.
        drawn = attrs.evolve(self._jobs[job], draw=draw)
        trial = asyncio.create_task(self._harness.play(drawn, lambda _: None))
        self._trials.add(trial)
        trial.add_done_callback(self._trials.discard)
        await asyncio.wait([trial])
        return self._problems if trial.cancelled() else trial.result().to_dict()

    async def _serve(self) -> None:
        try:
            if problem := _version_problem(promptkit.__version__, self._version):
                raise PromptkitError(problem)
            open_harness, self._jobs = pickle.loads(self._shipment)
            async with open_harness() as harness:
                self._harness: Harness = harness
                await check_sandbox(self._jobs)
                await harness.check_users(self._jobs)
                await harness.prepare(self._jobs)
                self._ready.set()
                try:
                    await asyncio.Future()
                finally:
                    await self._stop_trials()
        except PromptkitError as error:
            self._problems = error.problems
        except Exception as error:  # noqa: BLE001 - else only the worker's log would say so
            message = Redactor().text(f"{type(error).__name__}: {error}")
            self._problems = [Problem(message, "Check its installation.")]
        finally:
            self._problems = self._problems or [_LEAVING]
            self._ready.set()

    async def _stop_trials(self) -> None:
        self._problems = [_LEAVING]
        for trial in self._trials:
            trial.cancel()
        await asyncio.gather(*self._trials, return_exceptions=True)


class Janitor(SchedulerPlugin):
    """Ends a run on the workers when its caller is gone, even if that was killed."""

    def __init__(self, run: str, client: str) -> None:
        self._run = run
        self._client = client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self._run)
            if self._run in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self._run)


async def _worker_problems(run: str, dask_worker: Worker) -> Sequence[Problem]:
    """A worker that is only now joining has none so far."""
    plugin = cast(WorkerHarness | None, dask_worker.plugins.get(run))
    return await plugin.problems() if plugin else ()


async def _play_trial(run: str, job: int, draw: str) -> tuple[str, object]:
    """This worker's address, and its answer."""
    worker = get_worker()
    plugin = cast(WorkerHarness | None, worker.plugins.get(run))
    return worker.address, await plugin.play(job, draw) if plugin else [_LEAVING]


def _version_problem(found: object, wanted: str) -> Problem | None:
    """`found` is a version, or the error that came of asking for it."""
    if found == wanted:
        return None
    has = f"has promptkit {found}" if isinstance(found, str) else "cannot import promptkit"
    remedy = f"Install promptkit {wanted} there, with its `evals` and `cluster` extras."
    return Problem(f"it {has}, and this is {wanted}", remedy)
