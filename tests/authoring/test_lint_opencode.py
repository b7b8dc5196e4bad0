"""Lint warns of exactly those settings for which the real OpenCode rejects a project."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from promptkit import authoring

from support import needs

ACCEPTED = {
    "agent": [
        *("tools: {write: false}", "color: '#3366ff'", "color: accent", "mode: all", "steps: 2.0"),
        *("temperature: 7", "top_p: 0.5", "hidden: true", "model: sonnet", "options: {a: 1}"),
        *("permission: ask", "permission: {bash: {'git *': allow}, mine: deny}", "name: 1"),
        *("unknown: [1]", "permissions: 1", "prompt: 1", "agent: 1", "description: a: b"),
    ],
    "commands": ["subtask: true", "agent: nobody", "tools: Read", "color: blue", "template: 1"],
    "mode": ["color: blue"],
    "skills": ["tools: Read"],
}
REJECTED = {
    "agent": [
        *("tools: Read, Grep", "tools: [read]", "tools: {write: deny}", "tools:", "color: blue"),
        *("color: #3366ff", "color: '#36f'", "mode: agent", "temperature: '1'", "top_p: true"),
        *("steps: 0", "maxSteps: 1.5", "hidden: 'true'", "disable: 1", "options: []"),
        *("description: [a]", "description:", "model: 4", "variant: 1", "permission: [ask]"),
        *("permission: {edit: true}", "permission: {bash: {ls: yes}}", "permission:"),
        *("permission: {webfetch: {'*': ask}}", "description: a: b\ncolor: blue"),
    ],
    "agents/team": ["color: blue"],
    "command": ["description: [a]", "agent: 1", "model:", "variant: 1", "subtask: 'true'"],
}
CASES = [
    (f".opencode/{place}/a.md", f"---\n{header}\n---\nText.\n", rejected)
    for rejected, headers in ((False, ACCEPTED), (True, REJECTED))
    for place in headers
    for header in headers[place]
]


@pytest.mark.parametrize(("path", "text", "rejected"), CASES)
def test_lint(folder, path, text, rejected):
    findings = authoring.lint(folder.write({path: text}).path)
    assert ("rejected-setting" in {each.code for each in findings}) == rejected


def is_rejected(address, project):
    query = urllib.parse.urlencode({"directory": project})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"{address}/config?{query}", timeout=120).close()
    except urllib.error.HTTPError as error:
        with error:
            return b"ConfigInvalidError" in error.read() or pytest.fail(str(error))
    return False


@pytest.mark.opencode
@needs("opencode")
def test_opencode(folder):
    # Unless this looks installed, OpenCode fetches it from npm.
    lock = json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}})
    for place in ("home/.config/opencode", *(f"{n}/.opencode" for n in range(len(CASES)))):
        folder.write({f"{place}/package-lock.json": lock, f"{place}/node_modules/x": ""})
    folder.write({f"{number}/{path}": text for number, (path, text, _) in enumerate(CASES)})
    switches = ("PURE", "DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS")
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder / "home")}
    environment |= {f"OPENCODE_{switch}": "1" for switch in switches}
    command = ["opencode", "serve", "--hostname", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(
        command, cwd=folder / "home", env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            lines = (re.search(r"listening on (\S+)", line) for line in server.stdout)
            address = next(filter(None, lines))[1]
            wrong = [
                c for n, c in enumerate(CASES) if is_rejected(address, folder / str(n)) != c[2]
            ]
        finally:
            server.kill()
    assert wrong == []
