"""The files that an adoption would write: proving them, writing them, and saying what was done."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.authoring.adoption.paragraphs import NearCopy, Wording
from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.change import Change
from promptkit.compose.layout import LOCKFILE, PINS
from promptkit.compose.profiles import VARIANT_KEYS
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.errors import Problem, PromptkitError, listing, plural, raise_errors
from promptkit.files.git import git_paths, work_tree
from promptkit.files.transaction import make_all, new_file
from promptkit.files.tree import as_utf8
from promptkit.pins.attributes import SOURCE_RULES, folder_rule, in_place_rules, missing_rules
from promptkit.pins.check import mismatch
from promptkit.pins.exports import inspect_exports
from promptkit.pins.lockfile import Pin, read_lockfile
from promptkit.pins.update import update_pins

MAX_FRAGMENTS = 100_000


@attrs.frozen(kw_only=True)
class AdoptedPrompt:
    """A prompt whose text is the body of `source`."""

    name: str
    source: str
    sha256: str
    size: int
    variables: tuple[str, ...] = ()
    jinja: dict[str, bool | str] | None = None
    """For a template, all its options."""


@attrs.frozen(kw_only=True)
class AdoptedFragment:
    """A fragment, and the prompts that use it."""

    name: str
    size: int
    prompts: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Adoption:
    """The result of `adopt`."""

    prompts: tuple[AdoptedPrompt, ...]
    fragments: tuple[AdoptedFragment, ...]
    """Without a `name`, the most shared come first."""
    files: tuple[str, ...]
    """The records, fragments, variants and profiles that were written, from the project's root."""
    original_bytes: int
    stored_bytes: int
    """The size of `files`, frontmatter and fragment lists included."""
    identical: tuple[tuple[str, ...], ...]
    """Groups of prompts with the same bytes."""
    notes: tuple[str, ...]
    warnings: tuple[Problem, ...]

    partial_sections: dict[str, tuple[str, ...]] = attrs.field(factory=dict)
    """In a family, the section titles that only some prompts have, with those prompts."""
    export: str | None = None
    """With a `name`, the original that is now generated from the profile."""
    redundant: tuple[str, ...] = ()
    """With a `name`, the originals that neither promptkit nor an agent's host is known to read."""

    repeated: tuple[Wording, ...] = ()
    """In place, the paragraphs that stand in several files. With `share`, those are fragments."""
    near_copies: tuple[NearCopy, ...] = ()
    skipped: tuple[Problem, ...] = ()
    """Without a `name`, why each file that was left out cannot be adopted."""
    no_prompts: tuple[str, ...] = ()
    """Without a `name`, the files that are left out because they hold no prompt."""
    already_adopted: tuple[str, ...] = ()
    """Without a `name`, the files that were adopted before."""


def refuse_fragment_count(count: int, remedy: str) -> None:
    if count > MAX_FRAGMENTS:
        message = f"this would make {count:,} fragments; the limit is {MAX_FRAGMENTS:,}"
        raise PromptkitError(Problem(message, remedy))


def _carry_pins(change: Change, after: Mapping[str, Prompt]) -> list[Prompt]:
    """Keep each pin with its file, whose name may change. Give the prompts in place that have none.

    So adopting approves no edit of what was pinned before.
    """
    lockfile = read_lockfile(change.overlay())
    by_home = {prompt._home: prompt for prompt in after.values()}
    pins, problems = {}, []
    for name, pin in lockfile.pins.items():
        prompt = by_home.get(pin.file.path) if pin.file else after.get(name)
        if prompt and pin.file and prompt._file:
            pins[prompt.name] = pin
        elif prompt and pin.file:  # It becomes an export, and is pinned anew.
            problems.append(mismatch(change.project.tree, attrs.evolve(prompt, profile=name)))
        elif prompt and prompt._skill and not pin.identity.files_sha256:
            identity = pin.identity._replace(files_sha256=prompt.identity.files_sha256)
            pins[name] = pin._replace(identity=identity, files=Pin.of(prompt).files)
        else:
            pins.setdefault(name, pin)
    raise_errors(filter(None, problems))
    if pins != lockfile.pins and lockfile.version > 1:
        change.files[LOCKFILE] = lockfile._replace(pins=pins).dumps()
    placed = {pin.file.path for pin in pins.values() if pin.file}
    return [p for p in after.values() if p._file and p._file.path not in placed]


class Proposal(NamedTuple):
    """A change that adds prompts to a project. All paths are from its root."""

    change: Change
    sources: Mapping[str, PromptSource]
    """By the name of the prompt that each becomes."""
    exports: Sequence[str]

    def carry_out(
        self, in_place: Collection[str] = (), patterns: Sequence[tuple[str, str]] = ()
    ) -> Adoption:
        """Assemble the project as it would be, and write it if every prompt is its original.

        The files `in_place` are pinned too. `patterns` are as for `in_place_rules`.
        """
        change, root = self.change, self.change.project.root
        after = change.assembler(budgets=True)
        everything = after.prompts()
        inspect_exports(after, root, [read_lockfile(change.project)], everything)
        remedy = "This is a fault in promptkit: please report it, with the file."
        raise_errors(
            Problem("would not reassemble exactly, so nothing was written", remedy, file=s.label)
            for name, s in self.sources.items()
            if not _is_exact(s, everything[name])
        )
        files = change.texts
        change.keep_pins(everything)
        others = [p for p in _carry_pins(change, everything) if p._home in in_place]
        result = self._describe(everything, others, files)
        if (change.files or others) and not change.project.dry_run:
            wanted = SOURCE_RULES.items() if self.sources else ()
            rules = [edit for path, text in wanted for edit in new_file(root / path, text)]
            rules += missing_rules(
                root, self.exports, after.listing.members, start_prettierignore=True
            )
            included = (file.path for n in self.sources for file in everything[n]._included)
            patterns = [*patterns, *((path, "") for path in sorted({*included}))]
            seen = {source.path: source.data for source in self.sources.values()}
            with change.writing("adopt", first=rules):
                if patterns or in_place:
                    make_all(
                        root, [*folder_rule(root / PINS), *in_place_rules(root, patterns)], "adopt"
                    )
                # Given no name, the update would force every pin and export. Conflict markers in
                # an original are part of what was asked to be kept.
                if names := [*self.sources, *(prompt.name for prompt in others)]:
                    update_pins(root, names, force=True, seen=seen)
        return result

    def _describe(
        self, everything: Mapping[str, Prompt], in_place: Sequence[Prompt], files: Mapping[str, str]
    ) -> Adoption:
        tree, built = self.change.project.tree, [everything[name] for name in self.sources]
        prompts = [*built, *in_place]
        sources = [*self.sources.values(), *(PromptSource.of(p, tree) for p in in_place)]
        users: dict[str, dict[str, None]] = {}
        for prompt in everything.values():
            for part in prompt.parts:
                users.setdefault(part.path, {})[prompt.name] = None
        by_hash: dict[str, list[str]] = {}
        for prompt in prompts:
            by_hash.setdefault(prompt.sha256, []).append(prompt.name)
        order = {name: index for index, name in enumerate(self.sources)}
        fragments = {part.path: part for p in built for part in p.parts if "@" not in part.name}
        has_crlf = any(b"\r\n" in source.data for source in sources)
        paths = [*self.exports, *(prompt.parts[0].path for prompt in in_place)]
        return Adoption(
            prompts=tuple(
                AdoptedPrompt(
                    name=p.name,
                    source=source.label,
                    sha256=p.sha256,
                    size=p.size,
                    variables=p.variables,
                    jinja=p._template
                    and {**p._template.options._asdict(), "root": p._template.root},
                )
                for p, source in zip(prompts, sources, strict=True)
            ),
            fragments=tuple(
                AdoptedFragment(
                    name=part.name,
                    size=part.size,
                    prompts=tuple(sorted(users[path], key=lambda name: order.get(name, -1))),
                )
                for path, part in fragments.items()
            ),
            files=tuple(files),
            original_bytes=sum(len((source.block + source.body).encode()) for source in sources),
            stored_bytes=sum(len(text.encode()) for text in files.values()),
            identical=tuple(tuple(group) for group in by_hash.values() if len(group) > 1),
            notes=(
                *self._header_notes(),
                *_fragile_notes({part.name: part.text for part in fragments.values()}),
                *_line_ending_notes(self.change.project.root, paths if has_crlf else ()),
            ),
            warnings=(
                *(warning for source in sources for warning in source.uncovered()),
                *self.change.warnings(LOCKFILE),
            ),
        )

    def _header_notes(self) -> Iterator[str]:
        unreadable, unclosed = {}, []
        for source in self.sources.values():
            try:
                source.frontmatter()
            except PromptkitError as error:
                # Cursor's own way to write `globs` is not YAML. Lint finds other faults there.
                if source.path.suffix != ".mdc":
                    unreadable[source.label] = error.problems[0]
            if not source.block and not source.constant and source.body.startswith("---"):
                unclosed.append(source.label)
        if unreadable:
            yield (
                f"The header of {listing(unreadable, most=3)} is kept as bytes. Its settings "
                f"cannot be read until it is valid YAML.\n  {next(iter(unreadable.values()))}"
            )
        if unclosed:
            yield f"No frontmatter is closed after the `---` of {listing(unclosed)}: all is prompt."


def _line_ending_notes(root: Path, paths: Collection[str]) -> Iterator[str]:
    if not paths or not (top := work_tree(root)):
        return
    adopted = {os.path.relpath(root / path, top) for path in paths}
    records = (as_utf8(line).partition("\t") for line in git_paths(top, "ls-files", "--eol"))
    if converted := [
        path
        for endings, _, path in records
        if path in adopted and endings.split()[:2] == ["i/lf", "w/crlf"]
    ]:
        yield (
            f"git stores {listing(converted, most=3)} with LF and checked that out as CRLF, "
            "which is what gets pinned, so git lists that as modified. To pin LF, adopt in a "
            "checkout with core.autocrlf=false."
        )


def _is_exact(source: PromptSource, prompt: Prompt) -> bool:
    if prompt.variant == DEFAULT_VARIANT:
        return (prompt.header, prompt.text) == (source.block, source.body)
    # Compared by `repr`, for which the order of permissions counts and NaN equals itself.
    own = source.frontmatter().items()
    wanted = {k: repr(v) for k, v in own if v is not None and k not in VARIANT_KEYS}
    return prompt.text == source.body and {k: repr(v) for k, v in prompt.settings.items()} == wanted


def _fragile_notes(fragments: Mapping[str, str]) -> Iterator[str]:
    if fragile := [
        name
        for name, text in fragments.items()
        if text and not (text[-1] == "\n" and text[:-1].rpartition("\n")[2].strip())
    ]:
        count = fragile[0] if len(fragile) == 1 else plural(len(fragile), "fragment")
        yield (
            f"To keep every byte, {count} must end in a blank line or without a newline. "
            "Tidying that changes the prompt, so keep end-of-file-fixer off fragments/."
        )
