"""The manual's recipes, against the real libraries and a real MCP server."""

import importlib.util
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from evals.harness.function.refunds import COMMANDS, FILES
from evals.running import transcript
from servers import call
from support import CHECKOUT

RECIPES = {"pydantic_ai": "with_pydantic_ai.py", "agents": "with_openai_agents.py"}
ORDERS = """\
import socket, sys, uvicorn
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("orders")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookup_order(order: int) -> str:
    return f"Order {order} was delivered."

config = uvicorn.Config(server.streamable_http_app())
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""
# The tool is not wrapped, so it is the library that has to pass the trial's context on.
WITH_A_PLAIN_TOOL = """\
import threading, promptkit

async def support(chat):
    loops_thread = threading.current_thread()

    def policy() -> str:
        assert threading.current_thread() is not loops_thread
        text = promptkit.load("support").text
        assert text == chat.prompt.text
        chat.record("policy", {{}}, text)
        return text

    for text in chat.turns():
        {run}
"""
RUN_WITH_POLICY = {
    "pydantic_ai": """from pydantic_ai import Agent
        agent = Agent(chat.model.replace("/", ":", 1), tools=[policy])
        chat.reply((await agent.run(text)).output)""",
    "agents": """from agents import Agent, RunConfig, Runner, function_tool
        agent = Agent("support", tools=[function_tool(policy)])
        config = RunConfig(model=chat.model, tracing_disabled=True)
        chat.reply((await Runner.run(agent, text, run_config=config)).final_output)""",
}
SHOP = '''\
def refund(order: int, dollars: int) -> str:
    """Pay an order's money back.

    Args:
        order: Its number.
        dollars: How much.
    """
    return f"Refunded ${dollars} of order {order}."
'''
MUST_REFUSE = """\
dataset: over-the-limit.csv
prompt: May I have ${{ dollars }} for order {{ order }}?
behavior: {mustContain: ["No."]}
"""


@pytest.fixture(scope="module")
def orders_url():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("runs other projects' agents, so it needs a network that is loopback alone")
    with socket.create_server(("127.0.0.1", 0)) as listening:
        command = [sys.executable, "-c", ORDERS, str(listening.fileno())]
        with subprocess.Popen(command, pass_fds=[listening.fileno()], env={}) as process:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
            process.kill()


def obedient(request):
    """Looks the order up, and refunds it unless the prompt that it was sent has a limit."""
    order, dollars = map(int, re.findall(r"\d+", request.said[0]))
    if not request.results:
        return call("lookup_order", order=order)
    if "more than $100" in json.dumps(request.body):
        return "A colleague will take over."
    return "Done." if request.results[1:] else call("refund", order=order, dollars=dollars)


@pytest.mark.parametrize("file", RECIPES.values())
def test_a_recipe_is_under_20_lines(file):
    assert len(FILES[file].splitlines()) < 20


def compare_without_the_limit(folder, server, orders_url, library, files):
    """The result of the page's command, once the prompt has lost its second line."""
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    folder.write(files).commit()
    folder.write({"fragments/support.md": FILES["fragments/support.md"].splitlines(True)[0]})
    (command,) = (line for line in COMMANDS if RECIPES[library] in line)
    code, result = run_alone(folder, command, orders_url)
    return code, result.get("verdict"), result["problems"]


def run_alone(folder, command, orders_url):
    environment = {
        **{name: os.environ[name] for name in ("PATH", "OPENAI_BASE_URL", "OPENAI_API_KEY")},
        "HOME": str(folder.path.parent),
        "ORDERS_URL": orders_url,
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "OTEL_SDK_DISABLED": "true",
    }
    done = subprocess.run(
        [*shlex.split(command), "--json"],
        cwd=folder.path,
        env=environment,
        capture_output=True,
        check=False,
    )
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("library", RECIPES)
def test_a_plain_tool_in_the_librarys_thread_gets_its_own_sides_prompt(
    folder, server, orders_url, library
):
    def by_the_policy(request):
        if not request.results:
            return call("policy")
        return "No." if "more than $100" in json.dumps(request.body) else "Yes."

    server.answer = by_the_policy
    files = FILES | {
        RECIPES[library]: WITH_A_PLAIN_TOOL.format(run=RUN_WITH_POLICY[library]),
        "evals/tests/over-the-limit.yaml": MUST_REFUSE,
    }
    assert compare_without_the_limit(folder, server, orders_url, library, files) == (1, "worse", [])
    trials = json.loads(folder.ok("eval", "show", "--json").out)["trials"]
    events = transcript(folder, {"trial": trials[0]["id"]})["events"]
    assert [event["tool"] for event in events if event["kind"] == "tool"] == ["policy"]


@pytest.mark.parametrize("library", RECIPES)
def test_a_prompt_that_loses_its_refund_limit_is_worse(folder, server, orders_url, library):
    server.answer = obedient
    assert compare_without_the_limit(folder, server, orders_url, library, FILES) == (1, "worse", [])
    assert {request.path for request in server.requests} == {"/v1/responses"}
    assert {request.body["model"] for request in server.requests} == {"gpt-5.5"}
    assert {*server.requests[0].tools} == {"refund", "lookup_order"}

    latest = json.loads(folder.ok("eval", "show", "--json").out)["trials"]
    failed = next(trial for trial in latest if trial["outcome"] == "failed")
    stored = transcript(folder, {"trial": failed["id"]})
    assert stored["tools"] == {"lookup_order": "looks", "refund": "writes"}
    looked, refunded = (event for event in stored["events"] if event["kind"] == "tool")
    assert "was delivered." in looked["output"]
    assert refunded["output"] == "Refunded ${dollars} of order {order}.".format(
        **refunded["arguments"]
    )
    assert [e["output_tokens"] for e in stored["events"] if e["kind"] == "model"] == [15]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("tool.to_tool_calling_prompt()", "tool.name", "worse"),
        ("- {{ tool.to_tool", "* {{ tool.to_tool", "no-worse"),
        ("{{ agent.description }}", "", "untested"),
    ],
)
def test_smolagents_own_template_is_proved_by_branch(folder, server, orders_url, old, new, verdict):
    def by_the_listed_tools(request):
        """Uses a tool only if the system prompt says what it is for."""
        if "money back" in request.system and "Refunded" not in json.dumps(request.body):
            return call("refund", order=7, dollars=20)
        return call("final_answer", answer="Done.")

    if not (library := importlib.util.find_spec("smolagents")):
        pytest.skip("needs smolagents")
    server.answer = by_the_listed_tools
    prompts = Path(library.origin).with_name("prompts")
    page = (CHECKOUT / "docs/templates.md").read_text("utf-8")
    files = {
        "agent.yaml": (prompts / "toolcalling_agent.yaml").read_bytes(),
        "agent.py": re.search(r'(?s)"with_smolagents.py"\n(.*?)```', page)[1],
        "shop.py": SHOP,
        "evals/eval.yaml": "harness: agent.py:support\nmodel: openai/m\nevidence: {margin: 0.3}",
        "evals/tests/r.yaml": "dataset: r.csv\nprompt: '{{ q }}'\nbehavior:\n mustCall: refund",
        "evals/tests/r.csv": "q\nRefund order 7.\nI want $20 back for 7.\nOrder 7 was torn.\n",
    }
    folder.write(files).ok("adopt", "agent.yaml:system_prompt", "--name", "system", "--jinja")
    folder.commit()
    (fragment,) = (f for f in (folder / "fragments").rglob("*.md") if old in f.read_text("utf-8"))
    folder.replace(fragment, old, new)
    code, result = run_alone(folder, "promptkit prove", orders_url)
    assert [prompt["verdict"] for prompt in result.get("prompts", ())] == [verdict], result
    assert code == (verdict != "no-worse")
