"""Adopting paths: recording them, so that the prompt files there are pinned where they are."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from operator import methodcaller
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from promptkit.authoring.adoption.data_strings import naming_a_key
from promptkit.authoring.adoption.jinja_options import as_written
from promptkit.authoring.adoption.paragraphs import Occurrence, Paragraphs
from promptkit.authoring.adoption.prompt_source import JINJA_ENDINGS, jinja_mark
from promptkit.authoring.adoption.proposal import Adoption, Proposal
from promptkit.authoring.change import Change, EditableProject
from promptkit.authoring.editing import naming
from promptkit.authoring.editing.yaml_editing import edit_yaml
from promptkit.authoring.linting.prompt_rules import Text, check_characters
from promptkit.authoring.linting.repository import exporters, other_projects
from promptkit.compose.in_place import NO_PROMPT, VERSION, Adopted, Listing, narrowed
from promptkit.compose.layout import ADOPTED, EVALS, PINS, SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import is_skill_file, is_text_prompt, may_be_prompt
from promptkit.compose.template import Template
from promptkit.errors import MAX_PROBLEMS, Problem, PromptkitError, listing
from promptkit.files import yaml
from promptkit.files.checkout import ignoring_rules
from promptkit.files.git import git_paths, work_tree
from promptkit.files.text import line_at
from promptkit.files.tree import File, path_from, show_path
from promptkit.pins.lockfile import Pin, read_lockfile

_MOST_SEARCHED = 500
_FOR_PEOPLE = re.compile(r"(^|/)(docs/|(README|CHANGELOG|CONTRIBUTING|LICENSE|SECURITY)\.md$)")


class Survey:
    """What lies at the paths that the user named. All paths in it are from the project's root."""

    def __init__(
        self, project: EditableProject, paths: Sequence[Path], jinja: Template | None = None
    ) -> None:
        self._project, self._jinja = project, jinja
        self.tops = [*dict.fromkeys(map(self._top, paths))]
        self._notes: list[str] = []
        earlier = narrowed(project.adopted, self.tops)
        self._unrecorded = [*filter(None, map(self._to_record, earlier))]
        self.listing = Listing(project.tree, [*earlier, *self._unrecorded])
        self.skipped = [*self._ignored(), *self._left_out()]
        self.excluded = dict(self._of_other_projects())
        """The files that a new record leaves out, and why."""
        self.prompts: dict[str, Prompt] = {}
        """By path, under the names that their hosts give them."""
        self.no_prompts = [p for p, why in self.listing.left_out.items() if why == NO_PROMPT]
        for path in [path for path in self.listing.candidates if path not in self.excluded]:
            try:
                if prompt := self.listing.prompt(path, {}):
                    self.prompts[path] = prompt
                else:
                    self.no_prompts.append(path)
            except PromptkitError as error:
                problem, shown = error.problems[0], project.tree.show(path)
                if problem.file != shown and self.listing.candidates[path].jinja:
                    problem = Problem(f"uses {problem.headline}", problem.remedy, file=shown)
                remedy = f"{problem.remedy} Then take it out of `exclude` in {ADOPTED}/."
                self.excluded[path] = attrs.evolve(problem, remedy=remedy)
        self.skipped += self.excluded.values()
        self.skipped.sort(key=lambda problem: problem.file or "")
        pointer = self._pointer()
        self.warnings = [attrs.evolve(problem, severity="warning") for problem in pointer]
        if not self.prompts:
            remedy = "Name a folder of Markdown or TOML prompts, or name the files themselves."
            nothing = Problem("found no prompt file to adopt", remedy)
            if jinja:
                nothing = Problem("found no template to adopt", "Name a folder of them, or a file.")
            raise PromptkitError(*self.skipped[: MAX_PROBLEMS - 3], nothing, *pointer)

    def records(self, exports: Collection[str] = ()) -> Iterator[tuple[str, str]]:
        """The file for each path that none covers as is wanted, unless it is that of an export."""
        names = naming.Names(
            name.rpartition(".")[0] for name in self._project.tree.entries(ADOPTED)
        )
        held: dict[str, list[str]] = {}
        for path, adopted in self.listing.candidates.items():
            held.setdefault(adopted.path, []).append(path)
        for adopted in (each for each in self._unrecorded if each.path not in exports):
            top, tree = adopted.path, self._project.tree
            record: dict[str, Any] = {"jinja": as_written(adopted.jinja)} if adopted.jinja else {}
            paths = held.get(top, [])
            if excluded := [glob.escape(path) for path in paths if path in self.excluded]:
                record["exclude"] = [*adopted.exclude, *excluded]
            file = (
                adopted.record or f"{ADOPTED}/{names.claim(naming.profile_name(f'{top}.md'))}.yaml"
            )
            in_place = (self.prompts[p] for p in paths if p in self.prompts and p not in exports)
            files = {f.path: f for p in in_place for f in (p._file, *p._included) if f}
            if ignored := {k: v for own in files.values() for k, v in self._errors(own, file)}:
                record["lint_ignore"] = {k: [*v] for k, v in adopted.lint_ignore.items()} | ignored
            if adopted.record:
                update = methodcaller("update", record)
                yield file, edit_yaml(tree.text(file), tree.show(file), update)
            else:
                yield file, yaml.dump({"version": VERSION, "path": top, **record})

    def patterns(self, exports: Collection[str] = ()) -> list[tuple[str, str]]:
        """Of the files that git must not convert: a few for each path, and not one a file.

        They also cover the likeliest files to come, since `pin update` writes only the lockfile.
        """
        patterns = set()
        mixed = {folder for path in self.no_prompts for folder in PurePosixPath(path).parents}
        for path, prompt in self.prompts.items():
            top = self.listing.candidates[path].path
            is_below = top == "." or path.startswith(f"{top}/")
            if prompt._template:  # Python often lies beside them, or comes to.
                ending = re.search(r"\.\w+$", path)
                patterns.add((top, f"/**/*{ending[0]}") if ending and is_below else (path, ""))
                patterns |= {(f.path, "") for f in prompt._included if f.path not in self.prompts}
            elif not is_below:  # It was named, or is linked to.
                if is_skill_file(path):
                    patterns.add((posixpath.dirname(path), "/**"))
                elif path not in exports:
                    patterns.add((path, ""))
            elif top != "." and PurePosixPath(top) not in mixed:
                patterns.add((top, "/**"))
            else:
                kind = os.path.splitext(path)[1] or posixpath.basename(path)
                patterns |= {(top, f"/**/{below}") for below in ("*.md", f"*{kind}", "skills/**")}
                if is_skill_file(path) and "/skills/" not in f"/{path.removeprefix(top)}":
                    patterns.add((posixpath.dirname(path), "/**"))
        for link in (link for prompt in self.prompts.values() for link in prompt._links):
            if link.path in self.listing.in_skills:
                target = posixpath.join(posixpath.dirname(link.path), os.fsdecode(link.data))
                patterns.add((target, "/**" * (self._project.root / target).is_dir()))
        return sorted(patterns)

    def added_to(self, result: Adoption) -> Adoption:
        no_prompts = map(self._project.tree.show, sorted(self.no_prompts))
        sources = (prompt.source for prompt in result.prompts)
        notes = [*self._notes]
        if documents := [source for source in sources if _FOR_PEOPLE.search(source)]:
            notes.append(
                f"An edit of {listing(documents, most=3)} now counts as one of a prompt. "
                f"List what no agent reads under `exclude` in {ADOPTED}/."
            )
        return attrs.evolve(
            result,
            notes=(*result.notes, *notes),
            skipped=tuple(self.skipped),
            no_prompts=tuple(no_prompts),
            warnings=(*self.warnings, *result.warnings),
        )

    def texts(self) -> dict[str, str]:
        """Of the prompt files, with blank lines for a header, and of the Markdown in skills."""
        texts = {}
        for path, prompt in self.prompts.items():
            texts[path] = "\n" * (prompt._settings.verbatim or "").count("\n") + prompt.text
            texts |= {file.path: file.data.decode(errors="replace") for file in prompt._references}
        return texts

    def _top(self, path: Path) -> str:
        root = self._project.root
        real = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        top = path_from(root, real)
        if not self._project.tree.reaches(top):
            message = f"lies outside the {'git work tree' if work_tree(root) else 'project'}"
            remedy = "Move it, or keep the project elsewhere with --root."
        elif top.partition("/")[0] in (PINS, EVALS):
            message = "is in a folder that promptkit keeps for itself"
            remedy = "Keep the project elsewhere with --root."
        else:
            is_skill = is_skill_file(top) and not self._jinja
            return (posixpath.dirname(top) or ".") if is_skill else top
        raise PromptkitError(Problem(message, remedy, file=str(path)))

    def _to_record(self, earlier: Adopted) -> Adopted | None:
        """What a record must say of a path. None if the records say that already."""
        top, old, new = earlier.path, earlier.jinja, self._jinja
        if top not in self.tops or not new:
            return None if earlier.record else earlier
        if old and old.options == new.options and new.root in ("", old.root):
            if earlier not in self._project.adopted and not new.root:
                record, root = map(self._project.tree.show, (earlier.record, old.root))
                self._notes.append(
                    f"{record} covers that path, so includes are named from {root}. "
                    "For another folder, add --jinja-option root=PATH."
                )
            return None
        if earlier not in self._project.adopted:  # It may lie in a folder that has a record.
            return Adopted(top, jinja=new._replace(root=new.root or (old.root if old else "")))
        if old:
            message = f"has other Jinja options for {self._project.tree.show(top)}"
            remedy = (
                "Edit them here, or delete this file and adopt again. Then `promptkit pin update`."
            )
            raise self._project.tree.error(earlier.record, message, remedy)
        return earlier._replace(jinja=new)

    def _pointer(self) -> list[Problem]:
        """To another way to adopt the first file that is left out and seems to hold a prompt."""
        tree = self._project.tree
        likely = (p for p in self.no_prompts if may_be_prompt(p, is_template=True))
        endings = (*JINJA_ENDINGS, ".txt", ".prompt", ".tmpl") if self.prompts else ""
        for path in [path for path in likely if path.endswith(endings)][:_MOST_SEARCHED]:
            with suppress(PromptkitError):
                text, shown = tree.text(path), tree.show(path)
                if problem := naming_a_key(text.encode(), shown):
                    return [problem]
                if path.endswith(JINJA_ENDINGS) or jinja_mark(text, values=True):
                    remedy = "To pin such files, adopt their folder with --jinja."
                    return [Problem("seems to be a Jinja template", remedy, file=shown)]
        return []

    def _ignored(self) -> Iterator[Problem]:
        root = self._project.root
        asked = ("--others", "--ignored", "--exclude-standard", "--directory", "--", *self.tops)
        names = git_paths(root, "ls-files", *asked) if work_tree(root) else []
        likely = [
            name.rstrip("/")
            for name in names
            if "node_modules/" not in name
            if is_text_prompt(name) or name in self.tops or any((root / name).rglob("*.md"))
        ]
        remedy = "To adopt it, `git add -f` it first: other checkouts would lack it."
        for name, rule in ignoring_rules(root, likely).items():
            yield Problem(f"git ignores it, because of {rule}", remedy, file=show_path(root / name))

    def _left_out(self) -> Iterator[Problem]:
        for path, reason in self.listing.left_out.items():
            if reason != NO_PROMPT:
                yield Problem(reason, "", file=self._project.tree.show(path))

    def _of_other_projects(self) -> Iterator[tuple[str, Problem]]:
        root, tree = self._project.root, self._project.tree
        others = other_projects(root, [root / top for top in self.tops])
        owners = exporters(others)
        folders = {other / name: other for other in others for name in (*SOURCE_FOLDERS, EVALS)}
        for path in self.listing.candidates if others else ():
            file = Path(tree.real_path(path))
            around = (folders[folder] for folder in file.parents if folder in folders)
            if owner := owners.get(str(file)) or next(around, None):
                message = f"belongs to the project in {show_path(owner)}"
                remedy = f"To add files to that project, pass --root {show_path(owner)}."
                yield path, Problem(message, remedy, file=tree.show(path))

    def _errors(self, own: File, record: str) -> Iterator[tuple[str, list[str]]]:
        """A lint error that a file had all along must not block the commit that adopts it."""
        path, codes = own.path, dict[str, None]()
        for found in check_characters(Text(own.data.decode(), "")):
            if found.severity == "error":
                codes[found.code] = None
                remedy = f"{found.remedy} Then take {found.code} out of lint_ignore in {record}."
                file = self._project.tree.show(path)
                warning = Problem(found.message, remedy, file=file, line=found.line)
                self.warnings.append(attrs.evolve(warning, severity="warning"))
        if codes:
            yield glob.escape(path), [*codes]


def adopt_in_place(
    project: EditableProject, paths: Sequence[Path], jinja: Template | None
) -> Adoption:
    survey = Survey(project, paths, jinja)
    survey.warnings += _outdated_pins(project, survey) if jinja else ()
    proposal = Proposal(Change(project, dict(survey.records())), {}, ())
    result = proposal.carry_out(survey.prompts, survey.patterns())
    new = {prompt.source for prompt in result.prompts}
    texts = survey.texts() if new else {}
    files, paragraphs = [*texts], Paragraphs([*texts.values()])

    def show(place: Occurrence) -> str:
        path = files[place.text]
        return f"{project.tree.show(path)}:{line_at(texts[path], place.offset)}"

    return attrs.evolve(
        survey.added_to(result),
        repeated=paragraphs.repeated(show),
        near_copies=paragraphs.near_copies(show),
        already_adopted=tuple(f for f in map(project.tree.show, survey.prompts) if f not in new),
    )


def _outdated_pins(project: EditableProject, survey: Survey) -> Iterator[Problem]:
    """A warning for the files that were pinned as plain text, or with other options."""
    wanted = {path: Pin.of(prompt).jinja for path, prompt in survey.prompts.items()}
    if outdated := [
        project.tree.show(pin.file.path)
        for pin in read_lockfile(project).pins.values()
        if pin.file
        if pin.file.path in survey.excluded or wanted.get(pin.file.path, pin.jinja) != pin.jinja
    ]:
        message = f"the pins of {listing(outdated, most=3)} were made without these Jinja options"
        remedy = "`adopt` moves no pin. Run `promptkit pin update`, or `promptkit prove`."
        yield Problem(message, remedy, severity="warning")
