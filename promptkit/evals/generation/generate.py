"""`evals.generate`: asking a model for cases. Mistakes are found before any paid call."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from promptkit.cases.config import CONFIG_KEYS, DEFAULT_MAX_TOKENS
from promptkit.compose.layout import EVAL_CONFIG, EVALS, NoProject, find_root, named_root
from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.blocking import run_to_end
from promptkit.evals.generation.criteria import objections, reply_schema, shape_of
from promptkit.evals.generation.drafts import OutputFolder, as_draft, proposals
from promptkit.evals.generation.repository import Context, Excerpt, Repository
from promptkit.evals.models.chat import Model, ModelError, Reply, Request
from promptkit.evals.models.endpoints import Endpoint, resolve_model
from promptkit.evals.models.pool import Models
from promptkit.evals.models.prices import cost_of, has_price
from promptkit.evals.results.runs import Spent
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import ModelCall
from promptkit.files.fields import Field
from promptkit.files.text import shortened
from promptkit.files.tree import read_text, show_path
from promptkit.registry.builtin import BuiltinPromptRegistry
from promptkit.registry.seeds import GenerationBlock, Seed, read_generation

_BATCH = 5
_ATTEMPTS = 3
_REASON_CHARACTERS = 400

_MOST_RECALLED = 30
_RECALLED_CHARACTERS = 160

_ROLE = """\
You write test cases that show whether an AI agent can use a repository's documentation. \
The agent gets the repository and a case's `input.prompt`. Its work is then scored against \
the case's `annotations`, which it never sees."""

_SCORABLE = """\
Give each case at least one of these annotations:

- `expected_files`: the documents that the agent must read.
- `expected_mentions`: words or short phrases that every correct answer contains.
- `rubric`: what a good answer does, in a sentence that a grader can apply."""

_FORMAT = """\
Reply with JSON alone: an object whose `cases` is a list. Each case is an object with `input`, \
which holds `prompt`, and `annotations`. Use only paths that are listed above."""


@attrs.frozen
class Rejection:
    """Something that the model offered and that was not kept."""

    prompt: str | None
    """None if it had none, or if this is about a whole reply."""
    reason: str

    def __str__(self) -> str:
        return f'"{self.prompt}": {self.reason}' if self.prompt else self.reason


@attrs.frozen(kw_only=True)
class SeedReport:
    """What became of one seed."""

    category: str
    prompt: str
    """The builtin's reference, the prompt file, or `inline`."""
    count: int
    existing: int
    """How many of `count` were in the output folder before."""
    written: tuple[str, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    requests: int = 0

    @property
    def missing(self) -> int:
        return self.count - self.existing - len(self.written)


@attrs.frozen(kw_only=True)
class Generation:
    """The outcome of `generate`. Paths are as the user would type them."""

    dry_run: bool
    model: str | None
    repo: str
    output: str
    documents: tuple[str, ...]
    """The files from which the model may be shown excerpts, in that order."""
    seeds: tuple[SeedReport, ...]
    warnings: tuple[Problem, ...]
    spent: Spent = attrs.field(factory=Spent)

    @property
    def missing(self) -> int:
        """How many cases the output folder still lacks."""
        return sum(seed.missing for seed in self.seeds)

    @property
    def most_requests(self) -> int:
        """The most that it can take to ask for those cases."""
        return sum(_most_requests(seed.missing) for seed in self.seeds)

    @property
    def ok(self) -> bool:
        """False after a shortfall."""
        return self.dry_run or not self.missing


def _most_requests(missing: int) -> int:
    """The bound on requests for a seed that lacks this many cases."""
    return _ATTEMPTS * math.ceil(missing / _BATCH)


@attrs.frozen(kw_only=True)
class Generator:
    """Fills a dataset from one model. Each case is written as soon as it is accepted."""

    endpoint: Endpoint
    max_tokens: int
    repository: Repository
    context: Context
    dataset: OutputFolder
    redactor: Redactor
    on_progress: Callable[[], None]
    calls: list[ModelCall] = attrs.field(factory=list)

    async def fill(self, orders: Iterable[tuple[Seed, SeedReport]]) -> tuple[SeedReport, ...]:
        async with Models() as models:
            await models.check(self.endpoint)
            self.dataset.create()
            self.on_progress()
            try:
                return tuple([await self._fill(models[self.endpoint], *order) for order in orders])
            except ModelError as error:
                if not self.dataset.added:
                    raise
                message = f"stopped after writing {plural(self.dataset.added, 'case')}"
                kept = Problem(message, "Run it again for the rest.", severity="warning")
                raise ModelError(*error.problems, kept) from None

    async def _fill(self, model: Model, seed: Seed, report: SeedReport) -> SeedReport:
        allowed, fruitless = _most_requests(report.missing), 0
        rejected: list[Rejection] = []
        while report.missing and report.requests < allowed and fruitless < _ATTEMPTS:
            reply = await model.complete(self._request(seed, report, rejected))
            self.calls.append(reply.as_call())
            outcomes = list(self._take(reply, seed, report.missing))
            written = [name for name in outcomes if isinstance(name, str)]
            rejected = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
            fruitless = 0 if written else fruitless + 1
            report = attrs.evolve(
                report,
                written=(*report.written, *written),
                rejected=(*report.rejected, *rejected),
                requests=report.requests + 1,
            )
        return report

    def _request(self, seed: Seed, report: SeedReport, rejected: list[Rejection]) -> Request:
        # Each request stands alone, so that retries do not grow past a small model's context.
        count = min(report.missing, _BATCH)
        page = self.repository.page(report.existing // _BATCH + report.requests)
        paths = self.repository.listing(page)
        taken = self.dataset.prompts(seed.category)
        message = _describe_repository(self.context, paths, page)
        message += "\n\n".join(_task(seed, count, taken, [*map(str, rejected)]))
        role = _ROLE if shape_of(seed) else f"{_ROLE}\n\n{_SCORABLE}"
        return Request(
            self.redactor.text(f"{role}\n\n{seed.text}"),
            [self.redactor.text(message)],
            self.max_tokens,
            # Anthropic refuses a schema that bounds a list.
            schema=reply_schema(seed, count, paths, bounded=self.endpoint.api != "anthropic"),
        )

    def _take(self, reply: Reply, seed: Seed, room: int) -> Iterator[str | Rejection]:
        """For each case in the reply until `room` is used up, its new name or its rejection."""
        # The cases before a cut are whole, and are checked like any other.
        offered = list(proposals(reply.text)) if reply.cut_off or not reply.incomplete else []
        for proposal in offered:
            yield (outcome := self._consider(proposal, seed))
            if isinstance(outcome, str) and (room := room - 1) == 0:
                return
        if reply.incomplete:
            yield Rejection(None, reply.incomplete.message)
        elif not offered:
            yield Rejection(None, "the reply holds no JSON list of cases")

    def _consider(self, proposal: object, seed: Seed) -> str | Rejection:
        try:
            draft = as_draft(proposal, self.redactor)
            if draft is None:
                return Rejection(None, "a case must have the objects `input` and `annotations`")
            reasons = objections(draft, seed, self.repository, self.context)
        except RecursionError:
            return Rejection(None, "a case is nested too deeply")
        if not reasons and (twin := self.dataset.twin_of(draft.prompt)):
            reasons = [f"it is a duplicate of {twin}"]
        if reasons:
            reason = _shortened("; ".join(reasons), _REASON_CHARACTERS)
            return Rejection(_shortened(draft.prompt) or None, reason)
        name = self.dataset.add(draft, seed, self.endpoint)
        self.on_progress()
        return name


def _describe_repository(context: Context, paths: Sequence[str], page: Sequence[Excerpt]) -> str:
    sections = {
        "Context": context.text and _fenced(context.text),
        "Documents in the repository": "\n".join(paths),
        "Excerpts": "\n\n".join(f"{path}:\n{_fenced(text)}" for path, text in page),
    }
    return "".join(f"# {title}\n\n{body}\n\n" for title, body in sections.items() if body)


def _shortened(text: str, most: int = _RECALLED_CHARACTERS) -> str:
    """`text` on one line of at most `most` characters."""
    return shortened(" ".join(text.split()), most)


def _task(seed: Seed, count: int, taken: Sequence[str], rejected: Sequence[str]) -> Iterator[str]:
    """The order for `count` cases, with the prompts to avoid and the last reply's mistakes."""
    yield "# Task"
    if taken:
        recent = map(_shortened, taken[-_MOST_RECALLED:])
        yield "\n- ".join(["These prompts exist already. Ask about other things:", *recent])
    if rejected:
        lead = "Part of your last reply was rejected. Avoid these mistakes:"
        yield "\n- ".join([lead, *rejected[:_MOST_RECALLED]])
    order = f"Write {plural(count, 'new case')} in the category {seed.category}."
    yield f"{order} {seed.description}".strip()
    yield _FORMAT


def _fenced(text: str) -> str:
    """A code block that nothing in `text` can close."""
    fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", text)), default=3)
    return f"{fence}\n{text}\n{fence}"


_PathLike = str | os.PathLike[str]


def generate(
    config: _PathLike | None = None,
    *,
    repo: _PathLike | None = None,
    output: _PathLike | None = None,
    model: str | None = None,
    base_url: str | None = None,
    dry_run: bool = False,
    registry: BuiltinPromptRegistry | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    root: _PathLike | None = None,
) -> Generation:
    """Have a model write the cases that `output` lacks for the seeds in `config`.

    `config` is the project's eval.yaml by default; with one, no project is needed. `output` is
    `generated/` beside it, and `repo` is `workspace/` beside it, else the current folder.
    `on_progress` is given the cases written and the cases wanted, first and after each one.

    No existing case is changed. A shortfall is in the result; a model that fails raises.
    """
    file = _shown(config or _project_config(root))
    document = Field.parse(read_text(file), str(file))
    # The block's reader makes a mistake outside it a warning, so an entry may be incomplete.
    given = CONFIG_KEYS["prices"].shape.read(document["prices"])
    prices = {name: price for name, price in given.items() if {"input", "output"} <= price.keys()}
    block = read_generation(document, file.parent, registry or BuiltinPromptRegistry.discover())
    redactor = Redactor([base_url or ""])
    context = Context(block.context, redactor)
    dataset = OutputFolder(_shown(output or file.parent / "generated"))
    workspace = file.parent / "workspace"
    repository = Repository(
        _shown(repo or (workspace if workspace.is_dir() else named_root(root) or Path.cwd())),
        named=context.paths,
        without=[dataset.folder, *_not_documentation(file, block)],
        redactor=redactor,
    )
    if any(map(shape_of, block.seeds)):
        repository.require_documents()
    model = model or _configured_model(document, base_url)
    endpoint = resolve_model(model, base_url, root=named_root(root)) if model else None
    plan = Generation(
        dry_run=dry_run,
        model=model,
        repo=str(repository.folder),
        output=str(dataset.folder),
        documents=tuple(repository.documents),
        seeds=tuple(
            SeedReport(category=seed.category, prompt=seed.source, count=seed.count, existing=share)
            for seed, share in zip(block.seeds, dataset.shares(block.seeds), strict=True)
        ),
        warnings=(
            *block.warnings,
            *repository.warnings,
            *_dangling_paths(context, repository),
            *dataset.warnings,
        ),
    )
    if dry_run or not plan.missing:
        return plan
    if endpoint is None:
        remedy = f"Pass --model, or set `model: PROVIDER/MODEL` in {file}."
        raise PromptkitError(Problem("no model to generate with", remedy))
    generator = Generator(
        endpoint=endpoint,
        max_tokens=document["max_tokens"].integer(least=1) or DEFAULT_MAX_TOKENS,
        repository=repository,
        context=context,
        dataset=dataset,
        redactor=redactor,
        on_progress=lambda: on_progress(dataset.added, plan.missing) if on_progress else None,
    )
    seeds = run_to_end(generator.fill(zip(block.seeds, plan.seeds, strict=True)))
    spent = Spent(
        tokens=sum(call.tokens for call in generator.calls),
        cost=cost_of(generator.calls, endpoint, prices),
        unpriced=() if has_price(endpoint, prices) else (endpoint.id,),
    )
    return attrs.evolve(plan, seeds=seeds, spent=spent)


def _shown(path: _PathLike) -> Path:
    return Path(show_path(Path(path).absolute()))


def _project_config(root: _PathLike | None) -> Path:
    try:
        return find_root(root) / EVAL_CONFIG
    except NoProject as error:
        remedy = "Name an eval.yaml with --config, which needs no project."
        raise NoProject(*(attrs.evolve(p, remedy=remedy) for p in error.problems)) from None


def _not_documentation(config: Path, block: GenerationBlock) -> Iterator[Path]:
    yield from (seed.file for seed in block.seeds if seed.file)
    # A trial never has this folder, so no case may expect a file of it.
    if (folder := config.resolve().parent).name == EVALS:
        yield folder


def _dangling_paths(context: Context, repository: Repository) -> Iterator[Problem]:
    for path, field in context.paths.items():
        if not repository.has(path):
            remedy = "Correct the path, or name the repository with --repo."
            yield field.problem(f"the repository has no {path}", remedy, "warning")


def _configured_model(document: Field, base_url: str | None) -> str | None:
    """The key may be another tool's, so a value that is not ours is passed over in silence."""
    model = document["model"].data()
    return model if isinstance(model, str) and (base_url or "/" in model) else None
