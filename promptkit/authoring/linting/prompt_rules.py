"""Rules about the text of files and fragments, and how fragments come together in prompts."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from promptkit.authoring.editing.outline import SHORTEST_SHARED
from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.authoring.linting.prose import paragraphs, without_fences
from promptkit.compose.assembly import Assembler
from promptkit.compose.header import find_frontmatter
from promptkit.compose.profiles import Profile
from promptkit.compose.prompt import DEFAULT_VARIANT, Part, Prompt, as_pieces, placeholders
from promptkit.compose.template import Options, Source
from promptkit.errors import listing
from promptkit.files.text import BOM, CONFLICT_MARKER, HIDDEN, line_at
from promptkit.files.tree import Tree
from promptkit.pins.text_diff import as_seen, line_endings, name_character

# Shorter ones, such as "Example:", repeat for good reasons.
_SHORTEST_REPEAT = 30
_LARGE_STATIC_PART = 2_048
# Emoji sequences and several scripts need a joiner between two of their characters.
_JOINER = r"(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f])"
_PLAIN_BYTES = b"\t\n\r" + bytes(range(0x20, 0x7F))
_REORDERING = r"[\u202a-\u202e\u2066-\u2069]"


class Text(NamedTuple):
    """A part, and where in which file it starts."""

    content: str
    file: str
    first_line: int = 1

    def at(self, offset: int, code: str, message: str, remedy: str) -> LintFinding:
        line = self.first_line + line_at(self.content, offset) - 1
        return finding(code, message, remedy, self.file, line)


def check_text(text: Text) -> Iterator[LintFinding]:
    content = text.content
    if not content.removeprefix(BOM).strip():
        yield text.at(0, "empty-fragment", "has no text", "Write it, or take it off the list.")
    elif content[len(content.rstrip()) :].count("\n") > 1:
        message = "ends in blank lines, which editors and end-of-file-fixer remove"
        remedy = "Remove them, or to keep the bytes, move them to the start of the next fragment."
        yield text.at(len(content) - 1, "trailing-blank-lines", message, remedy)
    yield from check_saving(text)


def check_file(text: Text) -> Iterator[LintFinding]:
    """The rules for a whole file that is no fragment."""
    yield from check_saving(text)
    header = block.block if (block := find_frontmatter(text.content)) else ""
    body = Text(text.content[len(header) :], text.file, header.count("\n") + 1)
    yield from _repeated_paragraphs([body], _telling_paragraphs)


def check_saving(text: Text) -> Iterator[LintFinding]:
    content = text.content
    if content.startswith(BOM) and not find_frontmatter(content):
        message = "starts with a byte order mark, which is sent to the model"
        yield text.at(0, "bom", message, "Save the file as UTF-8 without a BOM.")
    if (endings := line_endings(content)).startswith("mixed"):
        first, *others = re.finditer(r"\r\n?|\n", content)
        odd = next(ending for ending in others if ending[0] != first[0])
        yield text.at(odd.start(), "mixed-line-endings", f"has {endings} line endings", "Use one.")
    yield from check_characters(text)


def check_characters(text: Text) -> Iterator[LintFinding]:
    """The rules that hold for a header too."""
    if "<" * 7 in text.content or ">" * 7 in text.content:
        prose = text._replace(content=without_fences(text.content))
        if marker := re.search(CONFLICT_MARKER, prose.content):
            yield prose.at(marker.start(), "conflict-marker", "has a merge conflict", "Resolve it.")
    # Most texts have none, and this finds that out many times faster than the search below.
    if not re.search(HIDDEN, text.content.encode().translate(None, _PLAIN_BYTES).decode()):
        return
    places: dict[str, list[int]] = {}
    for match in re.finditer(rf"(?!\A{BOM}|{_JOINER}){HIDDEN}", text.content):
        places.setdefault(match[0], []).append(match.start())
    for character, (first, *others) in places.items():
        what = f"has a {name_character(character)}" + f", and {len(others):,} more" * bool(others)
        if re.match(_REORDERING, character):
            remedy = "Remove it: it shows reviewers the text in another order than the model gets."
            yield text.at(first, "bidi-character", what, remedy)
        else:
            remedy = "Remove or replace it: the model gets it, and reviewers do not see it."
            yield text.at(first, "hidden-character", what, remedy)


class PromptRules:
    """Checks a project's profiles. What is learnt of a fragment is kept for the next prompt."""

    def __init__(self, project: Assembler) -> None:
        self._project = project
        self._text_findings = functools.cache(lambda text: list(check_text(text)))
        self._paragraphs = functools.cache(_long_paragraphs)

    def check(self, profile: Profile, prompts: Sequence[Prompt]) -> Iterator[LintFinding]:
        if header := self._project.header_part(profile):
            yield from check_characters(Text(header.text, self._project.tree.show(header.path)))
        for prompt in prompts:
            texts = [self._text(part) for part in prompt.parts]
            for text in texts:
                yield from self._text_findings(text)
            yield from _joints([text for text in texts if text.content])
            for file in prompt._included:
                yield from check_saving(
                    Text(file.data.decode(), self._project.tree.show(file.path))
                )
            if not prompt._template:  # Its branches repeat each other for good reasons.
                yield from _repeated_paragraphs(texts, self._paragraphs)
            yield from early_variable(prompt, self._project.tree)
            yield from self._required_text(profile, prompt)
        yield from _unused_variables(profile, prompts)
        yield from self._identical_variants(prompts)
        yield from self._ties(profile, prompts)

    def copied_paragraphs(self, prompts: Iterable[Prompt]) -> Iterator[LintFinding]:
        """Long paragraphs that stand in several files, unless one profile has them all."""
        profiles: dict[Text, set[str]] = {}
        for prompt in prompts:
            for part in prompt.parts:
                profiles.setdefault(self._text(part), set()).add(prompt.profile)
        copies: dict[str, dict[Text, int]] = {}
        for text in profiles:
            for words, offset in self._paragraphs(text.content):
                if len(words.encode()) >= SHORTEST_SHARED:
                    copies.setdefault(words, {}).setdefault(text, text.first_line + offset)
        for lines in copies.values():
            if len(lines) > 1 and len({name for text in lines for name in profiles[text]}) > 1:
                (first, line), *rest = lines.items()
                others = listing((f"{text.file}:{at}" for text, at in rest), most=3)
                remedy = "Move it to a fragment that all of them list, so that it cannot drift."
                message = f"this paragraph is also in {others}"
                yield finding("copied-paragraph", message, remedy, first.file, line)

    def _text(self, part: Part) -> Text:
        return Text(part.text, self._project.tree.show(part.path), part._first_line)

    def _required_text(self, profile: Profile, prompt: Prompt) -> Iterator[LintFinding]:
        if prompt.variant == DEFAULT_VARIANT:
            return
        variant = self._project.variant(prompt.profile, prompt.variant)
        if variant.edits is not None:
            return
        fragments, body = self._project.fragments, " ".join(prompt.text.split())
        for file in (file for ref in profile.require for file in fragments.files(ref)):
            part = fragments.read(file)
            if " ".join(as_seen(part.text).split()) not in body:
                message = f"lacks the text of {part.name}, which {profile.name} requires"
                remedy = "Copy it in as it is now, or make this variant an overlay with `compose`."
                place = variant.source.file, variant.body_line
                yield finding("required-text-missing", message, remedy, *place)

    def _ties(self, profile: Profile, prompts: Sequence[Prompt]) -> Iterator[LintFinding]:
        claims: dict[str, str] = {}
        for prompt in (prompt for prompt in prompts if prompt.variant != DEFAULT_VARIANT):
            variant = self._project.variant(profile.name, prompt.variant)
            models = {*variant.recommended_models}.difference(profile.recommended_models or ())
            for claim in (f"the family {variant.model_family.casefold()}", *sorted(models)):
                if claims.setdefault(claim, variant.name) != variant.name:
                    message = f"{claims[claim]} is for {claim} too, so choosing by model can fail"
                    remedy = "Leave it to one."
                    yield finding("ambiguous-model", message, remedy, variant.source.file)

    def _identical_variants(self, prompts: Sequence[Prompt]) -> Iterator[LintFinding]:
        first_with: dict[str, Prompt] = {}
        for prompt in prompts:
            twin = first_with.setdefault(prompt.sha256, prompt)
            if twin.variant == DEFAULT_VARIANT and twin.settings_sha256 != prompt.settings_sha256:
                first_with[prompt.sha256] = prompt  # It is there to change the profile's settings.
            elif twin is not prompt:
                yield finding(
                    "identical-variants",
                    f"{prompt.name} has the same bytes as {twin.name}",
                    "Give it text of its own, or delete it and recommend its models in the other.",
                    self._project.variant(prompt.profile, prompt.variant).source.file,
                )


def _long_paragraphs(content: str) -> list[tuple[str, int]]:
    return [(words, line) for words, line in paragraphs(content) if len(words) >= _SHORTEST_REPEAT]


def _telling_paragraphs(content: str) -> list[tuple[str, int]]:
    """Within one file, authors repeat labels, steps and short sentences on purpose."""
    found = [(words, line) for words, line in _long_paragraphs(content) if words[-1] in ".!?"]
    in_a_row = {first for (first, _), (second, _) in itertools.pairwise(found) if first == second}
    return [each for each in found if each[0] in in_a_row or len(each[0]) >= SHORTEST_SHARED]


def _repeated_paragraphs(
    texts: Sequence[Text], read: Callable[[str], Iterable[tuple[str, int]]]
) -> Iterator[LintFinding]:
    seen: dict[str, str] = {}
    for text in dict.fromkeys(texts):  # A fragment comes twice only where that is allowed.
        for words, offset in read(text.content):
            line = text.first_line + offset
            if words in seen:
                message = f"repeats the paragraph at {seen[words]} in the same prompt"
                yield finding("repeated-paragraph", message, "Keep one.", text.file, line)
            seen.setdefault(words, f"{text.file}:{line}")


def _joints(texts: Sequence[Text]) -> Iterator[LintFinding]:
    for text, following in itertools.pairwise(texts):
        if not text.content.endswith("\n") and not following.content.startswith(("\n", "\r\n")):
            message = f"has no final newline, so it runs into {following.file}"
            yield text.at(len(text.content), "missing-newline", message, "End it with a newline.")
    first_with: dict[str, Text] = {}
    for text in texts:
        first_with.setdefault(line_endings(text.content), text)
    if "LF" in first_with and "CRLF" in first_with:
        message = f"has CRLF line endings, but {first_with['LF'].file} in the same prompt has LF"
        yield first_with["CRLF"].at(0, "mixed-line-endings", message, "Use one kind.")


def early_variable(prompt: Prompt, tree: Tree) -> Iterator[LintFinding]:
    source = Source(as_pieces(prompt.parts, tree.show), Options())
    if template := prompt._template:
        from promptkit.compose.template_structure import first_variable

        source = source._replace(options=template.options)
        name, line, static = first_variable(template, prompt.text) or ("", 0, "")
        what = f"the use of `{name}`"
    elif match := (pattern := placeholders(prompt.variables)).search(prompt.text):
        what, static = match[0], pattern.sub("", prompt.text[match.start() :])
        line = len(re.split(r"\r\n?|\n", prompt.text[: match.start()]))
    else:
        return
    if (uncached := len(static.encode())) >= _LARGE_STATIC_PART:
        message = f"{what} stands ahead of {uncached:,} bytes of static text in {prompt.name}"
        remedy = "Move it to the end: a prompt cache stops at the first byte that varies."
        place = source.problem(line, message, remedy)
        yield finding("early-variable", message, remedy, place.file or "", place.line)


def _unused_variables(profile: Profile, prompts: Sequence[Prompt]) -> Iterator[LintFinding]:
    pattern = placeholders(profile.variables or ())
    used = {name for prompt in prompts for name in pattern.findall(prompt.text)}
    # A template may inherit the list, and takes no notice of it.
    for name in () if profile.jinja else profile.variables or ():
        if name not in used:
            yield finding(
                "unused-variable",
                f"no prompt of {profile.name} has {{{{ {name} }}}}, yet render() demands a value",
                "Use it, or set `variables` without it.",
                profile.source.file,
                profile.source["variables"].line,
            )
