"""Which skills Claude Code offers in a trial, and which parts of a skill it may not act on."""

import re
from collections.abc import Collection
from pathlib import Path

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.skills import TrialSkill

SKILL_SETTINGS = dict.fromkeys(
    ("disableBundledSkills", "disableAllHooks", "disableSkillShellExecution"), True
)
# The SDK refuses any other, since it writes the name into a permission rule.
_USABLE_NAME = re.compile(r"[^(),*\x80-\x9f\ufeff]+")
_INLINE_COMMAND = re.compile(r"(?m)(?<!\S)!`[^`]+`|^```!")
_MODEL_KEY = re.compile(r"""(?m)^["']?model["']? *:""")
_UNUSED_KEYS = {
    "hooks": "they would run outside the sandbox",
    "model": "a run stays on its own model",
    "allowed-tools": "the test decides each call",
}


def offered_skills(job: Job) -> list[str] | None:
    """Naming them also hides Claude Code's own, and those of the user's account."""
    return [name for name in job.skills if _USABLE_NAME.fullmatch(name)] if job.skills else None


def hide_models(job: Job, folder: Path) -> None:
    """Rename `model` in the installed headers. No setting keeps Claude Code from switching."""
    for skill in job.skills.values():
        header, renamed = _MODEL_KEY.subn("unused-model:", _header(skill))
        if renamed:
            (folder / skill.folder_name / SKILL_FILE).write_bytes((header + skill.body).encode())


def _header(skill: TrialSkill) -> str:
    return skill.files.files[SKILL_FILE].data.decode().removesuffix(skill.body)


def unused_parts(job: Job, loaded: Collection[str]) -> dict[str, str]:
    """Entries for `not_applied`."""
    notes = {}
    for skill in (skill for skill in job.skills.values() if skill.name in loaded):
        for key, why in _UNUSED_KEYS.items():
            if re.search(rf"(?m)^{key}:(?! *inherit\b)", _header(skill)):
                notes[f"{key} (of skill {skill.name})"] = why
        if _INLINE_COMMAND.search(skill.body):
            why = "Claude Code would run them without asking, and keep no record"
            notes[f"the !`commands` (of skill {skill.name})"] = why
    return notes
