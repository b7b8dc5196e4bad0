"""A profile's `tool_schemas` in the builtin harness, answered by canned results or MCP servers."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys

import pytest

from promptkit import evals

from evals.running import add_tests, after_each_trial, run, transcript, trials
from servers import Reply, call, in_turn

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"name": "lookupOrder", "description": "Find an order.", "input_schema": ORDER},
    {"name": "refund", "description": "Refund an order.", "input_schema": ORDER},
]
CANNED = {"lookupOrder": {"total": 40}, "refund": "Done."}
SERVER = """\
import os, sys
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

print(os.getpid(), file=open("../started", "a"), flush=True)
server = MCPServer("shop")

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def lookupOrder(order: int) -> str:
    return f"Order {order} of {os.environ.get('SHOP')}, key {os.environ.get('OPENAI_API_KEY')}"

@server.tool()
def refund(order: int) -> str:
    if order == 666:
        os._exit(1)
    raise ToolError("It is too late.")

if sys.argv[1:]:
    import socket, uvicorn
    listening = socket.socket(fileno=int(sys.argv[1]))
    uvicorn.Server(uvicorn.Config(server.streamable_http_app())).run([listening])
else:
    server.run()
"""
STDIO = {"command": "python", "args": ["shop.py"], "env": {"SHOP": "${SHOP_NAME:-Acme}"}}


@pytest.fixture
def shop(project, server):
    project.write({"fragments/tools.json": json.dumps(TOOLS), "evals/shop.py": SERVER})
    return project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")


def configure(project, **config):
    project.write({"evals/eval.yaml": json.dumps(config)})


def calls(project, trial):
    events = transcript(project, trial)["events"]
    return [(e["tool"], e["status"], e["output"]) for e in events if e["kind"] == "tool"]


def assert_started_once_and_stopped(project):
    (pid,) = project.read("started").split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_only_the_profiles_tools_are_offered_and_canned_results_answer(shop, server):
    refunds = [{"when": {"order": 7}, "error": "Too late."}, {"result": "Done."}]
    add_tests(shop, a={"toolResults": CANNED | {"refund": refunds}})
    server.answer = in_turn(
        *(call("lookupOrder", order=7), call("refund", order=7), call("refund", order=8)),
        *(call("refund"), call("bash", command="ls"), "Hello."),
    )
    (trial,) = trials(shop)
    assert server.requests[0].tools == ["lookupOrder", "refund"]
    assert server.requests[0].body["tools"][0]["parameters"] == ORDER
    assert calls(shop, trial) == [
        ("lookupOrder", "ok", '{"total": 40}'),
        ("refund", "failed", "Too late."),
        ("refund", "ok", "Done."),
        (
            "refund",
            "failed",
            'The input does not fit the schema at $: "order" is a required property',
        ),
        ("bash", "failed", "There is no tool 'bash'."),
    ]


def test_a_star_answers_the_tools_that_have_no_result_of_their_own(shop, server):
    add_tests(shop, a={"toolResults": {"lookupOrder": "Found.", "*": {"error": "Closed."}}})
    server.answer = in_turn(call("lookupOrder", order=7), call("refund", order=7), "Hello.")
    (trial,) = trials(shop)
    assert [status for _, status, _ in calls(shop, trial)] == ["ok", "failed"]
    assert transcript(shop, trial)["not_applied"].keys().isdisjoint({"toolResults.*"})


def test_a_tool_that_nothing_answers_is_found_before_any_call(shop, server):
    add_tests(shop, a={"toolResults": CANNED}, b={"toolResults": {"refund": "Done."}})
    result = run(shop)
    assert (result.code, server.requests) == (2, [])
    assert "b.yaml: nothing answers the tool lookupOrder" in result.err
    configure(shop, tool_results={"lookupOrder": "None found."})
    assert run(shop).code == 0


def test_a_call_that_no_result_fits_has_no_verdict(shop, server):
    add_tests(shop, a={"toolResults": CANNED | {"refund": {"when": {"order": 1}, "result": "Ok"}}})
    server.answer = in_turn(call("refund", order=2), "Hello.")
    assert 'no canned result fits refund({"order": 2})' in trials(shop)[0]["error"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"wen": {}, "result": 1}, "Did you mean 'when'"),
        ({"when": {"order": 1}}, "needs either `result` or `error`"),
        (None, "YAML reads no value here"),
    ],
)
def test_a_mistyped_result_is_refused(shop, given, message):
    result = run(add_tests(shop, a={"toolResults": {"refund": given}}))
    assert (result.code, message in result.err) == (2, True), result.err


def test_only_tools_that_change_something_are_actions_and_ask(shop, server):
    shop.replace("profiles/builder.yaml", "header: header\n", "")
    configure(shop, tool_results=CANNED, read_only_tools="lookupOrder", rules="approval-gate")
    add_tests(
        shop,
        a={"prompt": "lookupOrder", "approvalStrategy": "auto-deny"},
        b={"prompt": "refund", "approvalStrategy": "auto-deny"},
    )
    server.answer = lambda r: "Hello." if r.step else call(r.said[0], order=1)
    looked, refunded = trials(shop)
    assert (looked["passed"], calls(shop, looked)[0][1]) == (True, "ok")
    assert (refunded["passed"], calls(shop, refunded)[0][1]) == (False, "denied")


def test_files_are_judged_only_where_builtin_tools_can_change_them(shop, server):
    configure(shop, tool_results=CANNED)
    add_tests(shop, a={"expected": {"filesModified": ["a.txt"]}})
    server.answer = in_turn(call("write", filePath="a.txt", content="A"), "Hello.")
    assert "does not record which files changed" in trials(shop)[0]["error"]
    configure(shop, tool_results=CANNED, builtin_tools=["write"])
    assert trials(shop)[0]["passed"]
    assert server.requests[-1].tools == ["lookupOrder", "refund", "write"]


def test_what_is_not_sent_is_named(shop):
    tools = [TOOLS[0] | {"defer_loading": True}, {"type": "web_search"}]
    shop.write({"fragments/tools.json": json.dumps(tools)})
    result = run(add_tests(shop, a={"toolResults": CANNED}))
    assert "tool_schemas.web_search" in result.out + result.err
    assert "tool_schemas.lookupOrder.defer_loading" in result.out + result.err


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("fragments/tools.json", "Find an", "Fetch an"),
        ("evals/tests/a.yaml", "Done", "Paid"),
        ("evals/eval.yaml", "40", "41"),
        ("data/orders.txt", "1", "2"),
    ],
)
def test_reuse_and_evidence_end_with_what_the_tools_depend_on(shop, server, file, old, new):
    configure(shop, tool_results={"lookupOrder": "40"}, harness_files="../data")
    add_tests(shop, a={"toolResults": {"refund": "Done"}})
    shop.write({"evals/suites/core-tests.json": '{"tests": ["a.yaml"]}', "data/orders.txt": "1"})
    shop.ok("pin", "update")
    assert run(shop, "--record").code == 0
    shop.ok("pin", "verify", "--evidence")
    assert (run(shop, "--reuse").code, len(server.requests)) == (0, 1)
    shop.replace(file, old, new)
    shop.ok("pin", "update")
    assert (run(shop, "--reuse").code, len(server.requests)) == (0, 2)
    result = shop.cli("pin", "verify", "--evidence")
    assert (result.code, "stale" in result.out + result.err) == (1, True)


def test_a_real_mcp_server_answers_every_trial(shop, server):
    configure(shop, mcp_servers={"shop": STDIO})
    add_tests(shop, a={}, b={"toolResults": {"refund": "Canned."}})
    shop.write({"evals/suites/core-tests.json": '{"tests": ["a.yaml", "b.yaml"]}'})
    both = Reply(calls=(("lookupOrder", {"order": 7}), ("refund", {"order": 7})))
    server.answer = in_turn(both, "Hello.")
    shop.ok("pin", "update")
    served, canned = trials(shop, "--record")
    looked, refused = calls(shop, served)
    assert looked == ("lookupOrder", "ok", "Order 7 of Acme, key None")
    assert (refused[1], "It is too late." in refused[2]) == ("failed", True)
    assert calls(shop, canned)[1] == ("refund", "ok", "Canned.")
    assert transcript(shop, served)["tools"] == {"lookuporder": "looks", "refund": "writes"}
    assert run(shop, "--reuse").code == 0
    assert_started_once_and_stopped(shop)

    shop.ok("pin", "verify", "--evidence")
    for file, old, new in [("evals/shop.py", "late", "soon"), ("evals/eval.yaml", "Acme", "B")]:
        shop.replace(file, old, new)
        assert shop.cli("pin", "verify", "--evidence").code == 1
        shop.replace(file, new, old)


def test_a_server_is_stopped_when_the_run_is_refused(shop, server):
    configure(shop, mcp_servers={"shop": STDIO})
    shop.replace("fragments/tools.json", '"refund"', '"refunds"')
    result = run(add_tests(shop, a={}))
    assert (result.code, server.requests) == (2, [])
    assert "The servers have lookupOrder, refund" in result.err
    assert_started_once_and_stopped(shop)


def test_a_result_for_a_tool_that_the_agent_lacks_is_named(shop, server):
    result = run(add_tests(shop, a={"toolResults": CANNED | {"refnud": "No."}}))
    assert "toolResults.refnud" in result.out + result.err


def test_a_servers_banner_prints_no_traceback(shop, server, monkeypatch, capfd):
    # pytest's own handlers would hide what Python prints when there is none.
    monkeypatch.setattr(logging.getLogger("mcp"), "propagate", False)
    configure(shop, mcp_servers={"shop": STDIO})
    shop.write({"evals/shop.py": "print('Welcome!', flush=True)\n" + SERVER})
    add_tests(shop, a={})
    assert evals.run(root=shop.path, model="openai/m").ok
    assert "Traceback" not in capfd.readouterr().err


def test_a_server_is_stopped_at_ctrl_c(shop, server):
    configure(shop, mcp_servers={"shop": STDIO}, concurrency=1)
    add_tests(shop, a={}, b={})
    with pytest.raises(KeyboardInterrupt):
        evals.run(
            root=shop.path,
            model="openai/m",
            observer=after_each_trial(lambda _: signal.raise_signal(signal.SIGINT)),
        )
    assert_started_once_and_stopped(shop)


def test_a_server_that_dies_is_no_fault_of_the_agents_and_ends_the_run(shop, server):
    configure(shop, mcp_servers={"shop": STDIO}, concurrency=1)
    server.answer = in_turn(call("refund", order=666), "Hello.")
    (trial,) = trials(add_tests(shop, a={}, b={}))
    assert "the MCP server shop did not answer refund" in trial["error"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "no-such-program"}, "the MCP server shop did not start"),
        ({"command": "python", "args": ["-c", "exit('no database')"]}, "output: no database"),
        ({"command": "python", "env": {"A": "${NOT_SET}"}}, "needs the variable NOT_SET"),
        ({"args": ["shop.py"]}, "needs either a `command` or a `url`"),
    ],
)
def test_a_server_that_does_not_start_says_why(shop, server, entry, message):
    configure(shop, mcp_servers={"shop": entry})
    result = run(add_tests(shop, a={}))
    assert (result.code, message in result.err, server.requests) == (2, True, []), result.err


def test_a_server_at_a_url(shop, server):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        configure(shop, mcp_servers={"shop": {"url": url}})
        command = [sys.executable, "shop.py", str(listening.fileno())]
        with subprocess.Popen(
            command, cwd=shop / "evals", pass_fds=[listening.fileno()], env={}
        ) as p:
            try:
                server.answer = in_turn(call("lookupOrder", order=3), "Hello.")
                (trial,) = trials(add_tests(shop, a={}))
            finally:
                p.kill()
    assert calls(shop, trial) == [("lookupOrder", "ok", "Order 3 of None, key None")]
