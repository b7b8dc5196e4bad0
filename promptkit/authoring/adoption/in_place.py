"""Adopting paths: recording them, so that the prompt files there are pinned where they are."""

import glob
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from promptkit.authoring.adoption.paragraphs import Occurrence, Paragraphs
from promptkit.authoring.adoption.proposal import Adoption, Proposal
from promptkit.authoring.change import Change, EditableProject
from promptkit.authoring.editing import naming
from promptkit.authoring.linting.prompt_rules import Text, check_characters
from promptkit.authoring.linting.repository import exporters, other_projects
from promptkit.compose.in_place import NO_PROMPT, VERSION, Adopted, Listing
from promptkit.compose.layout import ADOPTED, EVALS, PINS, SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import is_skill_file, is_text_prompt
from promptkit.errors import MAX_PROBLEMS, Problem, PromptkitError, listing
from promptkit.files import yaml
from promptkit.files.checkout import ignoring_rules
from promptkit.files.git import git_paths, work_tree
from promptkit.files.text import line_at
from promptkit.files.tree import as_utf8, show_path

_FOR_PEOPLE = re.compile(r"(^|/)(docs/|(README|CHANGELOG|CONTRIBUTING|LICENSE|SECURITY)\.md$)")


class Survey:
    """What lies at the paths that the user named. All paths in it are from the project's root."""

    def __init__(self, project: EditableProject, paths: Sequence[Path]) -> None:
        self._project = project
        self.tops = [*dict.fromkeys(map(self._top, paths))]
        earlier = [self._record_of(top) or Adopted(top) for top in self.tops]
        wanted = [each._replace(path=top) for each, top in zip(earlier, self.tops, strict=True)]
        self.listing = Listing(project.tree, wanted)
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
                problem = error.problems[0]
                remedy = f"{problem.remedy} Then take it out of `exclude` in {ADOPTED}/."
                self.excluded[path] = attrs.evolve(problem, remedy=remedy)
        self.skipped += self.excluded.values()
        self.skipped.sort(key=lambda problem: problem.file or "")
        self.warnings: list[Problem] = []
        if not self.prompts:
            remedy = "Name a folder of Markdown or TOML prompts, or name the files themselves."
            nothing = Problem("found no prompt file to adopt", remedy)
            raise PromptkitError(*self.skipped[: MAX_PROBLEMS - 2], nothing)

    def records(self, exports: Collection[str] = ()) -> Iterator[tuple[str, str]]:
        """The file for each path that none covers yet, unless the path is that of an export."""
        names = naming.Names(
            name.rpartition(".")[0] for name in self._project.tree.entries(ADOPTED)
        )
        held: dict[str, list[str]] = {}
        for path, adopted in self.listing.candidates.items():
            held.setdefault(adopted.path, []).append(path)
        for top in (top for top in self.tops if not self._record_of(top) and top not in exports):
            record: dict[str, Any] = {"version": VERSION, "path": top}
            paths = held.get(top, [])
            if excluded := [glob.escape(path) for path in paths if path in self.excluded]:
                record["exclude"] = excluded
            file = f"{ADOPTED}/{names.claim(naming.profile_name(f'{top}.md'))}.yaml"
            in_place = (self.prompts[p] for p in paths if p in self.prompts and p not in exports)
            if ignored := {k: v for prompt in in_place for k, v in self._errors(prompt, file)}:
                record["lint_ignore"] = ignored
            yield file, yaml.dump(record)

    def patterns(self, exports: Collection[str] = ()) -> list[tuple[str, str]]:
        """Of the files that git must not convert: a few for each path, and not one a file.

        They also cover the likeliest files to come, since `pin update` writes only the lockfile.
        """
        patterns = set()
        mixed = {folder for path in self.no_prompts for folder in PurePosixPath(path).parents}
        for path in self.prompts:
            top = self.listing.candidates[path].path
            if top != "." and not path.startswith(f"{top}/"):  # It was named, or is linked to.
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
        notes = []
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
        top = as_utf8(Path(os.path.relpath(real, root)).as_posix())
        if ".py:" in path.name:
            message, remedy = "a constant is no file", "Adopt it on its own, with --name."
        elif not self._project.tree.reaches(top):
            message = f"lies outside the {'git work tree' if work_tree(root) else 'project'}"
            remedy = "Move it, or keep the project elsewhere with --root."
        elif top.partition("/")[0] in (PINS, EVALS):
            message = "is in a folder that promptkit keeps for itself"
            remedy = "Keep the project elsewhere with --root."
        else:
            return (posixpath.dirname(top) or ".") if is_skill_file(top) else top
        raise PromptkitError(Problem(message, remedy, file=str(path)))

    def _record_of(self, top: str) -> Adopted | None:
        def covers(path: str) -> bool:
            return f"{top}/".startswith(f"{path}/") or (path == "." and not top.startswith(".."))

        return next((each for each in self._project.adopted if covers(each.path)), None)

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

    def _errors(self, prompt: Prompt, record: str) -> Iterator[tuple[str, list[str]]]:
        """A lint error that a file had all along must not block the commit that adopts it."""
        path, codes = prompt.parts[0].path, dict[str, None]()
        text = prompt._file.data.decode() if prompt._file else ""
        for found in check_characters(Text(text, "")):
            if found.severity == "error":
                codes[found.code] = None
                remedy = f"{found.remedy} Then take {found.code} out of lint_ignore in {record}."
                file = self._project.tree.show(path)
                warning = Problem(found.message, remedy, file=file, line=found.line)
                self.warnings.append(attrs.evolve(warning, severity="warning"))
        if codes:
            yield glob.escape(path), [*codes]


def adopt_in_place(project: EditableProject, paths: Sequence[Path]) -> Adoption:
    survey = Survey(project, paths)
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
