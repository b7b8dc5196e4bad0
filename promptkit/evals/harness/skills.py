"""A skill as a trial gets it."""

import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any

import attrs

from promptkit.cases.workspace import Workspace, WorkspaceFile, is_never_copied
from promptkit.compose.offered import description
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.files.tree import File

NEUTRAL_PROMPT = "You are an assistant. Do what the user asks, with the tools that you have."
"""The system prompt of the builtin harness while a skill is under test."""
_LABELS = ("name", "description", "license", "compatibility", "metadata", "version", "author")


@attrs.frozen(kw_only=True)
class TrialSkill:
    """A skill that is installed for a trial."""

    name: str
    """As a host calls it."""
    description: str
    body: str = attrs.field(repr=False)
    files: Workspace
    """SKILL.md and the rest, by their paths from its folder. No link among them leads out."""
    settings: tuple[str, ...]
    """The keys of `working_settings`."""
    profile: str
    """Its name in the project."""
    fingerprint: str
    home: str
    """Its folder, from the project's root."""

    @classmethod
    def of(cls, prompt: Prompt) -> "TrialSkill":
        assert prompt._skill
        data = prompt._file.data if prompt._file else (prompt.header + prompt.text).encode()
        copied = (file for file in prompt._skill.files if not is_never_copied(file.path))
        files = {file.path: kept for file in copied if (kept := _confined(file))}
        return cls(
            name=prompt._called,
            description=description(prompt),
            body=prompt.text,
            files=Workspace(files | {SKILL_FILE: WorkspaceFile(data)}, prompt.fingerprint),
            settings=tuple(working_settings(prompt)),
            profile=prompt.profile,
            fingerprint=prompt.fingerprint,
            home=prompt._skill.folder,
        )

    @property
    def folder_name(self) -> str:
        """Its name, unless that is one such as `..`."""
        return self.name if self.name.strip(".") else f"_{self.name}"


def working_settings(skill: Prompt) -> dict[str, Any]:
    """Those by which a host may treat it differently, such as `allowed-tools`."""
    if skill._settings.unreadable:
        values = dict(re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t-].*)*)", skill._settings.canonical))
    else:
        values = skill.settings
    return {key: value for key, value in values.items() if key not in (*_LABELS, "argument-hint")}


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
