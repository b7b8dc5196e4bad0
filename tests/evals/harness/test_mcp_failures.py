"""An MCP server that fails: whose failure it is, and that none of its processes is left."""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import pytest

from evals.running import add_tests, transcript, trials
from servers import Handler, ModelServer, Reply, call, in_turn

TOOL = {"name": "count", "inputSchema": {"type": "object"}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": "42"}]},
}
# Its children keep its output open. The second has left its process group, and has a child too.
STDIO_SERVER = f"""\
import json, os, subprocess, sys
sleep = "import time; time.sleep(60)"
child = subprocess.Popen([sys.executable, "-Sc", sleep], stdin=subprocess.DEVNULL)
daemon = subprocess.Popen(
    ["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE, start_new_session=True
)
pids = os.getpid(), child.pid, daemon.pid, int(daemon.stdout.readline())
print(*pids, file=open("../started", "w"), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "tools/call":
        os._exit(1)
    result = {RESULTS!r}.get(request["method"])
    answer = {{"result": result}} if result else {{"error": {{"code": -32601, "message": "No."}}}}
    if "id" in request:
        print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **answer}}), flush=True)
open("../finished", "w").close()
"""


class McpHandler(Handler, BaseHTTPRequestHandler):
    """Gives the first call of a tool to `server.fail`, and answers the rest."""

    def do_GET(self):
        self.send(405, b"")

    def do_DELETE(self):
        self.send(200, b"")

    def do_POST(self):
        self.asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = self.asked["method"]
        if "id" not in self.asked:
            self.send(202, b"")
        elif method == "tools/call" and (fail := vars(self.server).pop("fail", None)):
            fail(self)
        elif method in RESULTS:
            self.answer(200, result=RESULTS[method])
        else:
            self.refuse(200, -32601)

    def answer(self, status, **fields):
        body = {"jsonrpc": "2.0", "id": self.asked["id"], **fields}
        self.send(status, body, {"Mcp-Session-Id": "1"})

    def refuse(self, status, code, message="No such order."):
        self.answer(status, error={"code": code, "message": message})

    def page(self, status, kind="text/html"):
        self.send(status, b"<h1>Gateway</h1>", {"Content-Type": kind})

    def hang_up(self):
        self.close_connection = True


@pytest.fixture
def shop(project, server):
    project.write({"fragments/tools.json": json.dumps([TOOL]), "evals/shop.py": STDIO_SERVER})
    project.write({"evals/eval.yaml": "mcp_servers: {shop: {command: python, args: [shop.py]}}"})
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")
    server.answer = in_turn(call("count"), "Hello")
    return add_tests(project, one={})


def trials_at_url(project, fail, repeat=2):
    with ModelServer(McpHandler) as mcp:
        mcp.fail = fail
        project.write({"evals/eval.yaml": json.dumps({"mcp_servers": {"shop": {"url": mcp.url}}})})
        return trials(project, f"--repeat={repeat}", "--concurrency=1")


OUTAGES = {
    "overloaded": lambda http: http.page(503),
    "rate limit": lambda http: http.refuse(429, -32603),
    "token refused": lambda http: http.refuse(401, -32602),
    "bad session": lambda http: http.refuse(400, -32000),
    "crash": lambda http: http.refuse(500, -32603),
    "login page": lambda http: http.page(200),
    "no answer": lambda http: http.page(202, "application/json"),
    "garbled": lambda http: http.page(200, "application/json"),
    "stream ends": lambda http: http.page(200, "text/event-stream"),
    "dropped": McpHandler.hang_up,
    "timeout at a proxy": lambda http: http.refuse(200, -32001, "Request timed out"),
}


@pytest.mark.parametrize("fail", OUTAGES.values(), ids=OUTAGES)
def test_an_outage_costs_its_trial_the_verdict_and_no_other(shop, fail):
    first, second = trials_at_url(shop, fail)
    assert "the MCP server shop did not answer count" in first["error"]
    assert (transcript(shop, first)["outage"], second["outcome"]) == (True, "passed")


def test_a_server_that_can_no_longer_be_reached_ends_the_run(shop, server):
    def go_down(http):
        http.server.shutdown()
        http.server.socket.close()
        http.hang_up()

    done = trials_at_url(shop, go_down, repeat=4)
    assert [trial["outcome"] for trial in done] == ["error", "error"]


def test_a_lost_session_ends_the_run(shop):
    (trial,) = trials_at_url(shop, lambda http: http.page(404))
    assert "did not answer count (HTTP 404)" in trial["error"]


@pytest.mark.parametrize(
    ("status", "code"), [(200, -32602), (400, -32602), (200, -32600), (200, -32603), (200, -32000)]
)
def test_an_error_that_the_server_answers_goes_to_the_agent(shop, server, status, code):
    first, _ = trials_at_url(shop, lambda http: http.refuse(status, code))
    assert (first["outcome"], server.requests[1].results) == ("passed", ["No such order."])


def running(project):
    pids = project.read("started").split()
    assert len(pids) == 4
    return [pid for pid in pids if os.path.exists(f"/proc/{pid}")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux to find a daemon")
class TestChildren:
    def test_they_end_with_the_run_after_the_server_has_finished(self, shop, server):
        server.answer = lambda _: "Hello"
        assert trials(shop)[0]["passed"]
        assert (running(shop), (shop / "finished").exists()) == ([], True)

    def test_they_end_when_the_server_dies(self, shop):
        (trial,) = trials(shop, "--repeat=2", "--concurrency=1")
        assert ("did not answer count" in trial["error"], running(shop)) == (True, [])

    def test_they_end_when_promptkit_is_killed(self, shop, server):
        server.answer = lambda _: process.send_signal(signal.SIGKILL) or Reply("Hello")
        command = [sys.executable, "-m", "promptkit", "eval", "run", "--model", "openai/m"]
        with subprocess.Popen(command, cwd=shop.path) as process:
            assert process.wait() == -signal.SIGKILL
        deadline = time.monotonic() + 30
        while running(shop) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert running(shop) == []
