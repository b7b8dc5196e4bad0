"""Checking one prompt, and the way it was chosen, against the lockfile: what `load` does."""

import posixpath
from contextlib import suppress

import attrs

from promptkit.compose.assembly import Assembler
from promptkit.compose.in_place import Adopted, Listing, holder_of, read_prompt
from promptkit.compose.layout import LOCKFILE, PROFILES
from promptkit.compose.models import choose_default, choose_variant
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt, SelectionKeys, prompt_name
from promptkit.compose.prompt_files import is_skill_file
from promptkit.errors import Problem, PromptkitError, UnknownPrompt, listing
from promptkit.files.tree import Tree
from promptkit.pins.lockfile import Lockfile, Pin, read_lockfile

_APPROVE = "See the change with `promptkit pin verify`; approve it with `promptkit pin update`."


def find_checked(
    project: Assembler,
    name: str | None = None,
    *,
    variant: str | None = None,
    model: str | None = None,
    gated: bool = False,
    thorough: bool = False,
) -> tuple[Prompt, Problem | None]:
    """As `Assembler.find`, with any problem with the pin of the prompt or of whatever chose it.

    `gated` says that the profile's `opt_in` decided whether it is offered. Unless `thorough`,
    a pinned default that is still marked as such is taken without reading the other profiles.
    """
    lockfile = read_lockfile(project)
    if name and not variant and (prompt := _where_pinned(project, name, lockfile)):
        return prompt, None
    wrong_choice = None
    if not name and lockfile:
        name, wrong_choice = _default(project, lockfile, thorough)
    prompt = project.find(name, variant=variant, model=model)
    if gated:
        wrong_choice = wrong_choice or _moved_gate(project, lockfile, prompt.profile)
    if model is not None and lockfile:
        wrong_choice = wrong_choice or _other_variant(project, lockfile, prompt, model)
    if wrong_choice:
        return prompt, Problem(wrong_choice, _APPROVE, file=project.tree.show(LOCKFILE))
    return prompt, mismatch(project.tree, prompt, lockfile)


def _where_pinned(project: Assembler, name: str, lockfile: Lockfile) -> Prompt | None:
    """A prompt in place that is as it was pinned. To find it by name would read all the others."""
    pin = lockfile.pins.get(name)
    if not (pin and pin.file) or name in project.profile_names:
        return None
    path, prompt = pin.file.path, None
    with suppress(PromptkitError):
        if pin.jinja:
            if adopted := holder_of({each.path: each for each in project.adopted}, path):
                prompt = read_prompt(project.tree, path, template=adopted.template_of(path))
        elif not is_skill_file(path):
            prompt = read_prompt(project.tree, path)
        else:
            files = Listing(project.tree, [Adopted(posixpath.dirname(path) or ".")])
            prompt = files.prompt(path, {}) if path in files.candidates else None
    return attrs.evolve(prompt, profile=name) if prompt and pin.matches(prompt) else None


def mismatch(tree: Tree, prompt: Prompt, lockfile: Lockfile | None = None) -> Problem | None:
    """Why `prompt` is not the approved one, or None if it is."""
    lockfile = read_lockfile(tree) if lockfile is None else lockfile
    if prompt._whole and prompt._whole.without(*prompt.omitted) == prompt:
        prompt = prompt._whole
    pin = lockfile.pins.get(prompt.name)
    if pin and pin.matches(prompt):
        return None
    file = tree.show(LOCKFILE)
    if not lockfile:
        remedy = "Run `promptkit pin update`, and ship the lockfile with the prompts."
        return Problem(f"{prompt.name} is unpinned: there is no lockfile", remedy, file=file)
    if pin is None:
        return Problem(f"{prompt.name} is unpinned", "Run `promptkit pin update`.", file=file)

    from promptkit.pins.changes import summarise

    message = f"{prompt.name} has unpinned changes: {summarise(pin, prompt)}"
    return Problem(message, _APPROVE, file=file)


def _default(project: Assembler, lockfile: Lockfile, thorough: bool) -> tuple[str, str | None]:
    """The default profile, and why it is not the pinned default, if it is not."""
    present = set(project.profile_names)
    if lockfile.version == 1:
        # It does not say which was the default, so any profile that is gone may have been.
        name = project.default_profile()
        gone = [pin for pin in lockfile.pins if "@" not in pin and pin not in present]
        return name, _missing(gone) if gone and not project.marked_default() else None

    profiles = (name for name, pin in lockfile.pins.items() if "@" not in name and not pin.file)
    selections = {name: _selection(lockfile.pins[name]) for name in profiles}
    pinned = choose_default(selections)
    if pinned in present and not thorough and present <= lockfile.pins.keys():
        was, now = selections[pinned], project.as_written(pinned).selection
        if now._replace(recommended_models=was.recommended_models) == was:
            return pinned, None
    try:
        name = project.default_profile()
    except UnknownPrompt:
        if pinned is None or pinned in present:
            raise
        message = f"the pinned default, {pinned}, is missing"
        remedy = f"Restore {PROFILES}/{pinned}.yaml, or name a profile."
        raise UnknownPrompt(Problem(message, remedy, file=project.tree.show(LOCKFILE))) from None
    if name == pinned or not selections:
        return name, None
    if pinned and pinned not in present:
        return name, _missing([pinned])
    return name, f"{name} is the default now, but {pinned or 'no profile'} is pinned as the default"


def _moved_gate(project: Assembler, lockfile: Lockfile, profile: str) -> str | None:
    pin = lockfile.pins.get(profile)
    switch = _selection(pin).opt_in if pin else None
    if switch in (None, project.as_written(profile).opt_in):
        return None
    return f"{profile} is pinned as opt-in through {switch}, and no longer is"


def _other_variant(
    project: Assembler, lockfile: Lockfile, prompt: Prompt, model: str
) -> str | None:
    """Why `prompt` is not the variant that the lockfile gives to `model`, if it is not."""
    profile = prompt.profile
    family = {
        name: name.partition("@")[2] or DEFAULT_VARIANT
        for name in lockfile.pins
        if name.partition("@")[0] == profile
    }
    present = {DEFAULT_VARIANT, *project.variant_paths(profile)}
    selections = {variant: _selection(lockfile.pins[name]) for name, variant in family.items()}
    # Version 1 pinned no model family, and an upgrade cannot add one for a file that is missing.
    if gone := [
        name
        for name, variant in family.items()
        if variant not in present and not selections[variant].model_family
    ]:
        return _missing(gone)
    if lockfile.version == 1:
        return None
    try:
        pinned = choose_variant(model, selections, "").variant
    except PromptkitError:
        return f"{model} picks {prompt.name} now, but the pinned variants tie for it"
    if pinned == prompt.variant or prompt.name not in family:
        return None
    name = prompt_name(profile, pinned)
    if pinned not in present:
        return _missing([name])
    return f"{model} picks {prompt.name} now, but is pinned to pick {name}"


def _selection(pin: Pin) -> SelectionKeys:
    return pin.selection or SelectionKeys()


def _missing(names: list[str]) -> str:
    return f"the file of {listing(names)} is missing, so another prompt would take its place"
