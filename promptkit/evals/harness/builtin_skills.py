"""The builtin harness's `skill` tool, and leading an agent to the files of a skill."""

import posixpath
from collections.abc import Iterator
from typing import Any

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import listing, suggest
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.skills import TrialSkill
from promptkit.evals.harness.trial import SKILLS, WORKSPACE, ToolFailure, TrialFolder
from promptkit.evals.models.chat import Tool
from promptkit.tools import SKILL

_ABOUT = (
    "Load a skill: instructions, and often files, for one kind of task. If the task fits a "
    "skill's description, load that skill before you go on. The skills are:"
)
_NAME = {"type": "string", "description": "The skill's name"}
_MOST_FILES = 50


def skill_tool(job: Job) -> dict[str, Tool]:
    """Empty without skills. The tool lists them, so that the system prompt stays as it is."""
    lines = [f"- {name}: {' '.join(s.description.split())}" for name, s in job.skills.items()]
    schema = {"type": "object", "properties": {"name": _NAME}, "required": ["name"]}
    return {SKILL: Tool(SKILL, "\n".join([_ABOUT, *lines]), schema)} if lines else {}


class Skills:
    """The skills of one trial."""

    def __init__(self, job: Job, folder: TrialFolder) -> None:
        self._job = job
        self._folder = folder
        self._loaded: list[TrialSkill] = []
        """The latest first."""

    def load(self, arguments: dict[str, Any]) -> str:
        """The body, after where the skill's files are."""
        if (skill := self._job.skills.get(name := arguments["name"])) is None:
            raise ToolFailure(f"There is no skill {name!r}. {suggest(name, self._job.skills)}")
        self._loaded.insert(0, skill)
        place, files = self._place(skill), sorted(skill.files.files.keys() - {SKILL_FILE})
        lines = [f"Base directory for this skill: {place}"]
        if files:
            lines.append(
                f"Paths in the skill start there. It has {listing(files, most=_MOST_FILES)}"
            )
        return "\n".join([*lines, "", skill.body.replace("${CLAUDE_SKILL_DIR}", place)])

    def meant_by(self, given: str) -> str:
        """The path itself, or if nothing is there, the place in a skill that it stands for."""
        path = posixpath.normpath(given.removeprefix(f"{WORKSPACE}/"))
        return next(filter(self._exists, (given, *self._readings(path))), given)

    def hint(self, command: str) -> str:
        """For a command that failed, and that names a loaded skill's file but not its folder."""
        for skill in self._loaded:
            place = self._place(skill)
            if place not in command and any(name in command for name in skill.files.files):
                return f"\n(The files of the skill {skill.name} are in {place}.)"
        return ""

    def _readings(self, path: str) -> Iterator[str]:
        """From a loaded skill's folder, or from where a project keeps its skills."""
        if not path.startswith("/"):
            yield from (f"{self._place(skill)}/{path}" for skill in self._loaded)
        for skill in self._job.skills.values():
            for home in (skill.home, f"skills/{skill.folder_name}"):
                _, found, rest = f"/{path}/".partition(f"/{home}/")
                if found:
                    yield f"{self._place(skill)}/{rest}"

    def _exists(self, path: str) -> bool:
        try:
            return self._folder.resolve(path).exists()
        except ToolFailure:
            return False

    def _place(self, skill: TrialSkill) -> str:
        """As commands see it."""
        tmp = self._folder.tmp.as_posix() if self._job.shell.unsafe else "/tmp"
        return f"{tmp}/{SKILLS}/{skill.folder_name}"
