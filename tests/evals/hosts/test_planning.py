"""What is settled before a host is started. A stand-in answers for its version."""

import asyncio
import os
import sys

import pytest

from promptkit import PromptkitError
from promptkit.compose.assembly import ProjectFolder
from promptkit.evals.harness import find_harness
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import resolve_options
from promptkit.evals.runner.plan import make_plan
from promptkit.files.tree import DiskTree

from evals.hosts.stage import COMMANDS
from evals.running import add_tests, run
from evals.skilled import make_skills
from support import Folder

HOSTS = COMMANDS | {"opencode": "opencode"}
EXPORTING = "\nexports: [{path: app/CLAUDE.md}]\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a program on PATH that runs this line of shell."""
    folders = (Folder(tmp_path / f"bin{number}") for number in range(9))

    def install(host, line):
        folder = next(folders).write({HOSTS[host]: f"#!/bin/sh\n{line}\n"})
        (folder / HOSTS[host]).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder.path), prepend=os.pathsep)

    return install


def plan_arms(project, arms, host, **more):
    arguments = {"root": project.path, "harness": host, "model": "ollama/m", **more}
    return make_plan(resolve_options(arguments), arms)


def planned(project, host, **more):
    add_tests(project, hello={})
    arm = Arm(ProjectFolder(DiskTree(project.path)).find(None))
    return plan_arms(project, [arm], host, **more).trials[0]


def refusal(project, *options, model="ollama/m"):
    result = run(add_tests(project, hello={}), *options, model=model)
    assert (result.code, result.out) == (2, "")
    return " ".join(result.err.split())


@pytest.mark.parametrize(
    ("host", "package"), [("claude-code", "@anthropic-ai"), ("codex", "@openai")]
)
def test_a_missing_program_is_explained(project, tmp_path, monkeypatch, host, package):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"npm install -g {package}/{host}" in refusal(project, "--harness", host)


@pytest.mark.parametrize("host", COMMANDS)
@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("echo 0.9.1", "0.9.1, and promptkit needs"),
        ("echo 'needs node 22.1.0' >&2; exit 1", "did not start: needs node 22.1.0"),
        (
            '[ "$1" = --version ] && echo 9.0.0 || { echo no such flag >&2; exit 1; }',
            "no such flag",
        ),
    ],
    ids=["old", "broken", "changed"],
)
def test_an_unsupported_program_is_explained(project, install, host, line, complaint):
    install(host, line)
    assert complaint in refusal(project, "--harness", host, "--unsafe-shell")


@pytest.mark.parametrize("host", COMMANDS)
def test_a_model_that_the_host_cannot_reach_is_refused(project, install, host):
    install(host, "echo 9.0.0")
    assert "cannot run google/m" in refusal(project, "--harness", host, model="google/m")


def test_a_missing_sdk_names_its_extra(monkeypatch):
    for name in [name for name in sys.modules if ".hosts.claude_code." in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "claude_agent_sdk", None)
    with pytest.raises(PromptkitError, match="needs the `claude-code` extra"):
        find_harness("claude-code")


@pytest.mark.parametrize("host", HOSTS)
def test_the_prompt_goes_where_the_profile_exports_it_unless_told(project, install, host):
    install(host, "echo 9.0.0")
    assert planned(project, host).job.host.prompt_as == "system"
    project.append("profiles/builder.yaml", EXPORTING)
    assert planned(project, host).job.host.prompt_as == "project-file"
    assert planned(project, host, prompt_as="system").job.host.prompt_as == "system"


def test_a_comparison_warns_of_sides_that_go_to_different_places(project, install):
    install("codex", "echo 9.0.0")
    add_tests(project, hello={}).append("profiles/builder.yaml", EXPORTING)
    folder = ProjectFolder(DiskTree(project.path))
    arms = [Arm(folder.find(name)) for name in ("builder", "qa")]

    def warns(**more):
        plan = plan_arms(project, arms, "codex", **more)
        return any("one side is tested as a project file" in w.message for w in plan.warnings)

    assert warns()
    assert not warns(prompt_as="system")


def test_a_profile_that_is_gone_goes_to_the_system_prompt(project, install):
    install("codex", "echo 9.0.0")
    arm = Arm(ProjectFolder(DiskTree(add_tests(project, hello={}).path)).find("qa"))
    (project / "profiles/qa.yaml").unlink()
    plan = plan_arms(project, [arm], "codex")
    assert plan.trials[0].job.host.prompt_as == "system"


def test_a_wrong_place_is_refused(project):
    assert "only an agent host reads" in refusal(project, "--prompt-as", "project-file")
    assert "Did you mean" in refusal(project, "--prompt-as", "projectfile")


@pytest.mark.parametrize("host", HOSTS)
def test_the_key_has_the_version_the_place_and_the_subagents_descriptions(project, install, host):
    install(host, "echo 9.0.0")
    project.write({"profiles/helper.yaml": "header: helper\nfragments: [core]\n"})
    project.write({"fragments/helper.md": "---\ndescription: Counts\n---\n"})
    keys = [planned(project, host).key, planned(project, host, prompt_as="project-file").key]
    assert planned(project, host).key == keys[0]
    project.replace("fragments/helper.md", "Counts", "Deletes")
    keys.append(planned(project, host).key)
    install(host, "echo 9.0.1")
    assert len({*keys, planned(project, host).key}) == 4


def test_only_a_clusters_workers_need_the_program(project, install, tmp_path, monkeypatch):
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(tmp_path))
        assert planned(project, "codex", scheduler="tcp://127.0.0.1:1").job.host.version is None
    install("codex", "echo 9.0.1")
    with pytest.raises(PromptkitError, match=r"for Codex 9\.0\.0, and 9\.0\.1 is installed"):
        find_harness("codex").needs.host.require("9.0.0")


def test_a_host_gets_files_in_place_as_it_would_find_them(folder, install):
    install("codex", "echo 9.0.0")
    files = {"AGENTS.md": "Be brief.\n", ".claude/commands/ship.md": "Ship.\n"}
    make_skills(folder, files=files).ok("adopt", "AGENTS.md")
    project = ProjectFolder(DiskTree(add_tests(folder, hello={}).path))

    for name, place in (("AGENTS", "project-file"), ("ship", "system")):
        job = plan_arms(folder, [Arm(project.find(name))], "codex").trials[0].job
        assert (job.host.prompt_as, [*job.subagents]) == (place, ["boss"])


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("source", ["history", "roles"])
def test_earlier_messages_are_warned_of_and_start_no_host(project, install, host, source):
    install(host, "echo 9.0.0")
    if source == "roles":
        project.append("profiles/builder.yaml", "roles: {packs/finish: user}\n")
    history = {"history": [{"role": "user", "content": "Hi"}]}
    add_tests(project, earlier=history if source == "history" else {})
    refused = "cannot be sent messages before the first turn"
    assert refused in run(project, "--harness", host, "--dry-run", model="ollama/m").err
    job = planned(project, host).job

    async def play():
        async with find_harness(host)() as harness:
            return await harness.play(job, lambda _: None)

    assert refused in asyncio.run(play()).error
