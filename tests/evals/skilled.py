"""A project of skills and agents that are pinned in place, and a model that follows them."""

import re

from servers import call

DEPLOY = ".claude/skills/deploy"
RULES = f"{DEPLOY}/references/rules.md"
SCRIPT = f"{DEPLOY}/scripts/check.sh"
NOTES = ".claude/skills/notes/SKILL.md"


def prompt_file(name, description, body):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def make_skills(folder, *options, files=()):
    folder.write(
        {
            f"{DEPLOY}/SKILL.md": prompt_file("deploy", "Ships code", "Read references/rules.md."),
            RULES: "Answer Monday.\n",
            f"{DEPLOY}/references/unused.md": "Nobody reads this.\n",
            SCRIPT: "#!/bin/sh\necho checked\n",
            NOTES: prompt_file("notes", "Takes notes", "Be brief."),
            ".claude/agents/boss.md": prompt_file("boss", "Leads", "You are the boss."),
            "evals/eval.yaml": "model: openai/m\n",
            "evals/tests/day.yaml": "{agent: deploy, prompt: Name a day., answer: Monday}\n",
            **dict(files),
        }
    )
    (folder / SCRIPT).chmod(0o755)
    folder.commit().ok("adopt", ".claude", *options)
    return folder.commit()


def listed(request):
    """What the model is told of the skills."""
    tools = (tool.get("function", tool) for tool in request.body.get("tools", ()))
    return next((tool["description"] for tool in tools if tool["name"] == "skill"), "")


def follower(request):
    """Loads `deploy` if it is said to ship, reads the file that it names, and answers by that."""
    if not request.results:
        return call("skill", name="deploy") if "deploy: Ships" in listed(request) else "No idea."
    if named := re.search(r"Read (\S+)\.$", request.results[-1].strip()):
        place = re.search(r"skill: (\S+)", request.results[0])[1]
        return call("read", filePath=f"{place}/{named[1]}")
    answer = re.search(r"Answer (\w+)", request.results[-1])
    return answer[1] if answer else "No idea."
