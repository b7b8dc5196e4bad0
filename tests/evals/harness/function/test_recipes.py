"""The recipes of docs/own-agent.md, against the real libraries and a real MCP server."""

import importlib.util
import json
import os
import re
import shlex
import socket
import subprocess
import sys

import pytest

from evals.harness.function.refunds import COMMANDS, FILES
from evals.running import transcript
from servers import call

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


@pytest.mark.parametrize("library", RECIPES)
def test_a_prompt_that_loses_its_refund_limit_is_worse(folder, server, orders_url, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    folder.write(FILES).commit()
    folder.write({"fragments/support.md": FILES["fragments/support.md"].splitlines(True)[0]})
    server.answer = obedient
    (command,) = (line for line in COMMANDS if RECIPES[library] in line)
    environment = {
        **{name: os.environ[name] for name in ("PATH", "OPENAI_BASE_URL", "OPENAI_API_KEY")},
        "HOME": str(folder.path.parent),
        "ORDERS_URL": orders_url,
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "OTEL_SDK_DISABLED": "true",
    }
    done = subprocess.run(
        [*shlex.split(command), "--json"],
        cwd=folder.path,
        env=environment,
        capture_output=True,
        check=False,
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result.get("verdict"), result["problems"]) == (1, "worse", []), done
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
