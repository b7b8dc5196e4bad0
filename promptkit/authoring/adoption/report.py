"""What an adoption did, or would do."""

import attrs

from promptkit.errors import Problem


@attrs.frozen(kw_only=True)
class AdoptedPrompt:
    """A prompt that reassembles to the body of `source`."""

    name: str
    source: str
    sha256: str
    size: int


@attrs.frozen(kw_only=True)
class AdoptedFragment:
    """A fragment, and the prompts that use it."""

    name: str
    size: int
    prompts: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Wording:
    """One of the forms in which a paragraph was found."""

    text: str
    excerpt: str
    """The words from just before it departs from the other forms."""
    places: tuple[str, ...]
    """As `FILE:LINE`."""


@attrs.frozen(kw_only=True)
class NearCopy:
    """A paragraph that several files have in nearly the same words. The commonest come first."""

    wordings: tuple[Wording, ...]


@attrs.frozen(kw_only=True)
class Adoption:
    """The result of `adopt`."""

    prompts: tuple[AdoptedPrompt, ...]
    fragments: tuple[AdoptedFragment, ...]
    """Without a `name`, the most shared come first."""
    files: tuple[str, ...]
    """The fragments, variants and profiles that were written, from the project's root."""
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

    near_copies: tuple[NearCopy, ...] = ()
    skipped: tuple[Problem, ...] = ()
    """Without a `name`, why each file that was left out cannot be adopted."""
    already_adopted: tuple[str, ...] = ()
    """Without a `name`, the files that were exports before."""
