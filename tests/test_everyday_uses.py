"""What the manual describes without an example, done as a user would do it."""

import asyncio
import json
import sys

import pytest

import promptkit
from promptkit import authoring
from promptkit.evals.report import read_report, results_table, write_report

from support import Folder

SCRIPT = "script/evals/script.yaml"
MCP_SERVER = '''\
from mcp.server import MCPServer

server = MCPServer("warehouse")


@server.tool()
def run_sql(query: str) -> str:
    """Run one read-only query."""
    return "no rows"


server.run()
'''


def test_packs_are_added_updated_and_listed_from_python(project, tmp_path):
    platform = Folder(tmp_path / "platform").write({"safety/secrets.md": "\nKeep secrets.\n"})
    platform.commit()
    added = authoring.add_pack(str(platform.path), path="safety", root=project.path)
    assert added.pack.files == ("secrets.md",)
    project.append("profiles/qa.yaml", "insert: [safety]\n").ok("pin", "update")

    platform.append("safety/secrets.md", "Even in logs.\n").commit()
    (update,) = authoring.update_packs("safety", dry_run=True, root=project.path)

    assert update.prompts == ("qa",)
    assert [(change.path, change.state) for change in update.changes] == [("secrets.md", "changed")]
    packs = authoring.list_packs(root=project.path)
    assert [(pack.name, pack.ref, pack.edited) for pack in packs] == [("safety", None, ())]


def test_two_prompts_are_compared_from_python(project):
    (changed,) = authoring.diff_between("builder", "qa", root=project.path).changed
    assert changed.fragments == ("packs/guard",)


def test_the_dashboard_and_its_table_are_made_from_python(example):
    example.ok("eval", "run", "--suite", "smoke-test", "--model", SCRIPT)
    (example / "evals/results/index.html").unlink()

    assert write_report(example.path).read_text("utf-8").count("answers-from-the-docs")
    assert "| 1 of 1 |" in results_table(read_report(example.path), suite="smoke-test")


def test_update_repairs_the_lockfile_in_a_rebase(project):
    project.commit().git("branch", "guard")
    project.append("fragments/core.md", "Be brief.\n").ok("pin", "update")
    project.commit().git("switch", "-q", "guard")
    project.append("fragments/packs/guard.md", "Mask emails.\n").ok("pin", "update")
    assert "CONFLICT" in project.commit().run("git", "rebase", "main").out

    project.ok("pin", "update")
    project.git("add", "-u")
    project.git("-c", "core.editor=true", "rebase", "--continue")

    text = project.ok("assemble", "HEAD:builder", "--locked").out
    assert "Be brief." in text
    assert "Mask emails." in text


def test_a_change_to_a_live_mcp_server_is_noticed(project):
    mcp = pytest.importorskip("mcp")

    async def live_tools():
        server = mcp.StdioServerParameters(command=sys.executable, args=[str(project / "tools.py")])
        async with mcp.Client(server) as client:
            tools = (await client.list_tools()).tools
        return [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]

    project.write({"tools.py": MCP_SERVER})
    project.write({"fragments/tools.json": json.dumps(asyncio.run(live_tools()))})
    project.append("profiles/qa.yaml", "tool_schemas: tools.json\n").ok("pin", "update")
    project.replace("tools.py", "one read-only", "any")

    pinned = promptkit.load("qa", root=project.path).tools
    assert pinned.differences(asyncio.run(live_tools())) == [
        "tool run_sql: description was changed"
    ]


def test_an_agent_of_openagentscontrol_is_adopted_and_run_with_that_tools_options(folder):
    agent, variant = ".opencode/agent/core/helper.md", ".opencode/prompts/core/helper/llama.md"
    folder.write(
        {
            agent: "---\nmode: primary\n---\nAsk first.\n",
            variant: "---\nmodel_family: llama\nrecommended_models: [ollama/m]\n---\nAsk.\n",
            "evals/agents/core/helper/tests/asks.yaml": (
                "agent: core/helper\nprompt: Create a.txt.\nbehavior: {requiresApproval: true}\n"
            ),
        }
    ).ok("adopt", agent, variant, "--name", "helper")

    run = "eval run --agent helper --prompt-variant llama --tests evals/agents/core/helper"
    planned = folder.ok(*run.split(), "--workspace", ".", "--dry-run").out

    assert ["asks.yaml", "1", "ollama/m"] in [line.split() for line in planned.splitlines()]
