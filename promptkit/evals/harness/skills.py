"""A skill as a trial gets it."""

import os
import posixpath
from collections.abc import Iterator

import attrs

from promptkit.cases.workspace import Workspace, WorkspaceFile
from promptkit.compose.offered import description
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.files.tree import File

NEUTRAL_PROMPT = "You are an assistant. Do what the user asks, with the tools that you have."
"""The system prompt of the builtin harness while a skill is under test."""


@attrs.frozen(kw_only=True)
class TrialSkill:
    """A skill that is installed for a trial."""

    name: str
    """As a host calls it."""
    description: str
    body: str = attrs.field(repr=False)
    files: Workspace
    """SKILL.md and the rest, by their paths from its folder. No link among them leads out."""
    profile: str
    """Its name in the project."""
    fingerprint: str
    home: str
    """Its folder, from the project's root."""

    @classmethod
    def of(cls, prompt: Prompt) -> "TrialSkill":
        assert prompt._skill
        data = prompt._file.data if prompt._file else (prompt.header + prompt.text).encode()
        files = {file.path: kept for file in prompt._skill.files if (kept := _confined(file))}
        return cls(
            name=prompt._called,
            description=description(prompt),
            body=prompt.text,
            files=Workspace.of(files | {SKILL_FILE: WorkspaceFile(data)}),
            profile=prompt.profile,
            fingerprint=prompt.fingerprint,
            home=prompt._skill.folder,
        )

    @property
    def folder_name(self) -> str:
        """Its name, unless that is one such as `..`."""
        return self.name if self.name.strip(".") else f"_{self.name}"


def links_that_lead_out(prompt: Prompt) -> Iterator[str]:
    """Those of a skill, which no trial gets."""
    files = prompt._skill.files if prompt._skill else ()
    return (file.path for file in files if not _confined(file))


def _confined(file: File) -> WorkspaceFile | None:
    if file.mode != "link":
        return WorkspaceFile(file.data, file.mode)
    folder = posixpath.dirname(file.path)
    target = posixpath.normpath(posixpath.join(folder, os.fsdecode(file.data)))
    if target.partition("/")[0] in ("", "..") or "\0" in target:
        return None
    # Written anew, since a `..` behind another link would lead elsewhere than it seems to.
    return WorkspaceFile(os.fsencode(posixpath.relpath(f"/{target}", f"/{folder}")), "link")
