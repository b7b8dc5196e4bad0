"""The facade that agent code uses: `load` and `Project`.

Every agent pays for this module's imports when it starts, so whatever `load` does not need is
imported by the method that does.
"""

import os
import warnings
from collections.abc import Callable, Collection
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import attrs

from promptkit.compose.assembly import Assembler
from promptkit.compose.catalog import unknown_profile
from promptkit.compose.layout import NEEDED, NoProject, find_root, is_project
from promptkit.compose.prompt import Filters, Prompt
from promptkit.errors import PinMismatch, Problem, PromptkitError, gather
from promptkit.files.tree import DiskTree, PackageTree, Tree
from promptkit.pins.check import find_checked

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    from promptkit.pins.update import Update
    from promptkit.pins.verify import Verification

Root: TypeAlias = "str | os.PathLike[str] | Traversable | None"


class LoadRequest(NamedTuple):
    """A call of `load`, `select` or `assemble`, as the evals of a user's function see it."""

    project: Callable[[], Assembler]
    name: str | None
    variant: str | None
    model: str | None
    needs_pin: bool

    def profile(self) -> str:
        return (self.name or self.project().default_profile()).partition("@")[0]

    def find(self) -> Prompt:
        """The prompt, with no check against its pin."""
        return self.project().find(self.name, variant=self.variant, model=self.model)


CURRENT_TRIAL = ContextVar[Callable[[LoadRequest], Prompt | None] | None]("trial", default=None)
"""Inside a trial, gives that trial's prompts. It gives None once the trial is over."""
OPEN_RUNS: list[Callable[[LoadRequest], PromptkitError | None]] = []
"""Each is told of a load outside any trial, and gives an error if it is testing that prompt."""


def load(
    name: str | None = None,
    *,
    variant: str | None = None,
    model: str | None = None,
    root: Root = None,
    filters: Filters | None = None,
) -> Prompt:
    """Assemble a prompt and check it against its pin, reading only the files that it needs.

    `name` is a profile, or `profile@variant`; None means the default profile. `model` picks the
    variant that suits a model id. `filters` are the application's own, for a Jinja template.

    Raises:
        PinMismatch: The prompt differs from its pin or has none, or the lockfile picks
            another default or variant. With `PROMPTKIT_UNPINNED=1` this is a warning.
        UnknownPrompt: There is no such profile or variant.
        PromptkitError: The project cannot be found or read. Or evals in this process are testing
            the prompt, and the caller is outside any trial.
    """
    prompt = _checked(lambda: Assembler(Project.open(root)._tree()), name, variant, model)
    return prompt._using(filters)


@attrs.frozen
class Project:
    """A folder of fragments, profiles and pins. Each call reads the files as they are then."""

    root: "Path | Traversable"

    @classmethod
    def open(cls, root: Root = None) -> "Project":
        """The project at `root`, else at `PROMPTKIT_ROOT`, else at or above the current folder.

        `root` may be what `importlib.resources.files` returns.
        """
        if root is None or isinstance(root, str | os.PathLike):
            return cls(find_root(root))
        if not is_project(lambda name: (root / name).is_dir()):
            message = f"not a promptkit project: it needs {NEEDED}"
            raise NoProject(Problem(message, "Ship them as package data.", file=str(root)))
        return cls(root)

    def assemble(
        self,
        name: str | None = None,
        *,
        variant: str | None = None,
        model: str | None = None,
        filters: Filters | None = None,
    ) -> Prompt:
        """As `load`, but without the check against the pin."""
        project = Assembler(self._tree())
        request = LoadRequest(lambda: project, name, variant, model, needs_pin=False)
        return (_from_trial(request) or request.find())._using(filters)

    def select(
        self,
        name: str | None = None,
        *,
        enable: Collection[str] = (),
        default: str | None = None,
        model: str | None = None,
        filters: Filters | None = None,
    ) -> Prompt:
        """As `load`, for a profile name that comes from an end user.

        An opt-in profile is unknown, and never suggested, unless its environment variable is
        1, true or yes, or it is in `enable`, or it is `default`. Without a name, the result is
        `default`, else the project's default profile.
        """
        project = Assembler(self._tree())
        enabled = {*_names(enable), *filter(None, [default])}
        gather(project.as_written, sorted(enabled))

        def is_offered(profile: str) -> bool:
            switch = project.as_written(profile).opt_in
            return switch is None or profile in enabled or _is_on(switch)

        if name and not (project.has_profile(name) and is_offered(name)):
            raise unknown_profile(name, filter(is_offered, project.names))
        gated = bool(name) and name not in enabled
        return _checked(lambda: project, name or default, None, model, gated=gated)._using(filters)

    def verify(self, *, staged: bool = False) -> "Verification":
        """Check every prompt and export against the lockfile; with `staged`, as in git's index.

        Drift is reported in the result. A project that cannot be assembled raises.
        """
        from promptkit.pins.verify import verify, verify_staged

        if staged:
            return verify_staged(self._folder())
        return verify(self._tree(), self.root if isinstance(self.root, Path) else None)

    def update_pins(self, prompts: Collection[str] = (), *, force: bool = False) -> "Update":
        """Pin the named prompts, or all of them, as they are now, and write their exports.

        Without `force`, an export that was edited by hand or a damaged lockfile is an error.
        """
        from promptkit.pins.update import update_pins

        return update_pins(self._folder(), _names(prompts), force=force)

    def _tree(self) -> Tree:
        return DiskTree(self.root) if isinstance(self.root, Path) else PackageTree(self.root)

    def _folder(self) -> Path:
        if not isinstance(self.root, Path):
            message = "this project is packaged, not a folder on disk"
            raise PromptkitError(Problem(message, "Open its checkout.", file=str(self.root)))
        return self.root


def _checked(
    project: Callable[[], Assembler],
    name: str | None,
    variant: str | None,
    model: str | None,
    *,
    gated: bool = False,
) -> Prompt:
    lenient = _is_on("PROMPTKIT_UNPINNED")
    if tested := _from_trial(LoadRequest(project, name, variant, model, needs_pin=not lenient)):
        return tested
    prompt, problem = find_checked(
        project(), name, variant=variant, model=model, gated=gated, thorough=lenient
    )
    if problem:
        if not lenient:
            raise PinMismatch(problem)
        warnings.warn(f"Using an unpinned prompt. {problem}", stacklevel=3)
    return prompt


def _from_trial(request: LoadRequest) -> Prompt | None:
    """None outside a trial. Raises if the prompt is under test, and may be loaded only in one."""
    if (trial := CURRENT_TRIAL.get()) and (prompt := trial(request)):
        return prompt
    # Every run is told, since the caller may be working for any of them.
    refusals = [refusal for run in tuple(OPEN_RUNS) if (refusal := run(request))]
    if refusals:
        raise refusals[0]
    return None


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().casefold() in ("1", "true", "yes")


def _names(names: Collection[str]) -> tuple[str, ...]:
    """A lone string is one name, not a collection of letters."""
    return (names,) if isinstance(names, str) else tuple(names)
