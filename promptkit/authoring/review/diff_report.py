"""A diff in words, for a terminal or for a pull request."""

from collections.abc import Callable, Iterator

from promptkit.authoring.review.costs import describe_counts
from promptkit.authoring.review.diffing import Diff, Edit, PromptDiff
from promptkit.errors import listing, plural
from promptkit.files.text import code_block, code_span, split_lines, table, visible

HEADINGS = ("Prompt", "Bytes", "Tokens", "Cacheable prefix kept", "Fragments")

# GitHub refuses a comment of more than 65,536 characters.
_COMMENT_BUDGET = 60_000
_COMMENT_ROWS = 50
_COMMENT_EDIT = 12_000


def headline(diff: Diff, quote: Callable[[str], str] = str) -> str:
    count = (
        f"{plural(len(diff.changed), 'prompt')} changed" if diff.changed else "No prompt changed"
    )
    new = "the working tree" if diff.new is None else quote(diff.new)
    edited = len(diff.edited_exports)
    exports = f" {plural(edited, 'export')} {'holds' if edited == 1 else 'hold'} other text."
    return f"{count} from {quote(diff.old)} to {new}.{exports if edited else ''}"


def row(prompt: PromptDiff, quote: Callable[[str], str] = str) -> tuple[str, ...]:
    """The cells under `HEADINGS`. `quote` is applied to whatever the user named."""
    old, new = prompt.old, prompt.new
    if not (old and new):
        size, tokens = next(
            (side.size, side.tokens + side.tool_tokens) for side in (old, new) if side
        )
        return quote(prompt.name), f"{prompt.state}, {size:,}", f"{tokens:,}", "-", "-"
    change = f" ({(new.size - old.size) / old.size:+.1%})" if old.size else ""
    percent = 100 * prompt.prefix_kept // old.static_size if old.static_size else 100
    return (
        quote(prompt.name),
        f"{old.size:,} -> {new.size:,}{change}",
        f"{new.tokens + new.tool_tokens - old.tokens - old.tool_tokens:+,}",
        f"{percent}% ({prompt.prefix_kept:,} bytes)",
        listing(map(quote, prompt.fragments), most=3) or "none",
    )


def edits_with_prompts(diff: Diff) -> dict[Edit, list[str]]:
    reach: dict[Edit, list[str]] = {}
    for prompt in diff.changed:
        for edit in prompt.edits:
            reach.setdefault(edit, []).append(prompt.name)
    return reach | {export.edit: [export.prompt] for export in diff.edited_exports}


def remarks(diff: Diff) -> dict[str, list[str]]:
    """What else a reviewer should know, as lines under titles."""
    standings = {p.name: p.evidence for p in diff.changed if p.evidence} | diff.stale
    groups = {
        "Evidence": [f"{n}: {s.summary}" for n, s in standings.items() if s.state != "none"],
        "Which prompt is chosen": list(diff.routing),
        "Edited exports": [f"{export.path}: {export.remedy}" for export in diff.edited_exports],
        "Could not be read": list(diff.unread),
    }
    return {title: lines for title, lines in groups.items() if lines}


def markdown(diff: Diff) -> str:
    """A pull-request comment. Everything that a user wrote stands in a code span or a fence."""
    sections = ["### Prompt changes", headline(diff, code_span)]
    if diff.changed:
        rows = [row(prompt, code_span) for prompt in diff.changed[:_COMMENT_ROWS]]
        sections.append(table(HEADINGS, rows))
        if len(diff.changed) > len(rows):
            sections.append(f"And {plural(len(diff.changed) - len(rows), 'more prompt')}.")
    for title, lines in remarks(diff).items():
        content = "".join(f"{line}\n" for line in lines[:_COMMENT_ROWS])
        sections.append(f"**{title}**\n\n{_fence(content)}")
    if diff.identical:
        names = listing(map(code_span, diff.identical), most=_COMMENT_ROWS)
        sections.append(f"**Identical, no eval needed:** {names}")
    sections += _edit_sections(diff, _COMMENT_BUDGET - sum(map(len, sections)))
    if diff.changed:
        estimated = diff.tokenizer is None
        sections.append(describe_counts(None if estimated else code_span(str(diff.tokenizer))))
    return "\n\n".join(sections)


def _edit_sections(diff: Diff, budget: int) -> Iterator[str]:
    reach = edits_with_prompts(diff)
    for index, (edit, prompts) in enumerate(reach.items()):
        section = f"#### {code_span(edit.summary)}\n\nIn {listing(map(code_span, prompts))}."
        if content := "".join(f"# {note}\n" for note in edit.notes) + edit.diff:
            section += "\n\n" + _fence(content)
        if (budget := budget - len(section)) < 0:
            yield f"{plural(len(reach) - index, 'more edit')} left out: run `promptkit diff`."
            return
        yield section


def _fence(content: str) -> str:
    content = visible(content)
    if len(content) > _COMMENT_EDIT:
        left_out = plural(len(split_lines(content[_COMMENT_EDIT:])), "more line")
        content = f"{content[:_COMMENT_EDIT]}\n# ... and {left_out}\n"
    return code_block(content, "diff")
