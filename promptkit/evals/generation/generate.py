"""`evals.generate`: from eval.yaml to case folders. Mistakes are found before any paid call."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from promptkit.cases.config import DEFAULT_MAX_TOKENS
from promptkit.compose.layout import EVAL_CONFIG, EVALS, NoProject, find_root, named_root
from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.blocking import run_to_end
from promptkit.evals.generation.asking import Generation, Generator, SeedReport
from promptkit.evals.generation.criteria import shape_of
from promptkit.evals.generation.drafts import OutputFolder
from promptkit.evals.generation.repository import Context, Repository
from promptkit.evals.models.chat import ModelError
from promptkit.evals.models.endpoints import resolve_model
from promptkit.evals.models.pool import Models
from promptkit.evals.secrets import Redactor
from promptkit.files.fields import Field
from promptkit.files.tree import read_text, show_path
from promptkit.registry.builtin import BuiltinPromptRegistry
from promptkit.registry.seeds import GenerationBlock, read_generation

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
    _require_documents(repository, block)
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
        max_tokens=_configured_max_tokens(document),
        repository=repository,
        context=context,
        dataset=dataset,
        redactor=redactor,
        on_progress=lambda: on_progress(dataset.added, plan.missing) if on_progress else None,
    )
    return attrs.evolve(plan, seeds=run_to_end(_fill(generator, block, plan)))


async def _fill(
    generator: Generator, block: GenerationBlock, plan: Generation
) -> tuple[SeedReport, ...]:
    endpoint = generator.endpoint
    async with Models() as models:
        await models.check(endpoint)
        generator.dataset.create()
        generator.on_progress()
        try:
            orders = zip(block.seeds, plan.seeds, strict=True)
            return tuple([await generator.fill(models[endpoint], *order) for order in orders])
        except ModelError as error:
            if not generator.dataset.added:
                raise
            message = f"stopped after writing {plural(generator.dataset.added, 'case')}"
            kept = Problem(message, "Run it again for the rest.", severity="warning")
            raise ModelError(*error.problems, kept) from None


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


def _require_documents(repository: Repository, block: GenerationBlock) -> None:
    if not repository.documents and any(map(shape_of, block.seeds)):
        raise PromptkitError(
            Problem(
                "has no documentation to write cases about",
                "Name a folder with Markdown, reStructuredText or AsciiDoc files with --repo.",
                file=str(repository.folder),
            ),
            *repository.warnings,
        )


def _dangling_paths(context: Context, repository: Repository) -> Iterator[Problem]:
    for path, field in context.paths.items():
        if not repository.has(path):
            remedy = "Correct the path, or name the repository with --repo."
            yield field.problem(f"the repository has no {path}", remedy, "warning")


# These two keys may be another tool's, so a value that is not ours is passed over in silence.
def _configured_model(document: Field, base_url: str | None) -> str | None:
    model = document["model"].data()
    return model if isinstance(model, str) and (base_url or "/" in model) else None


def _configured_max_tokens(document: Field) -> int:
    return document["max_tokens"].integer(least=1) or DEFAULT_MAX_TOKENS
