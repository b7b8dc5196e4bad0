"""The eval runner's own cost: one-turn tests, a 15 KB prompt, a server that answers at once.

Give the paths of the `promptfoo` and `inspect` programs to measure them on the same job. Their
telemetry is switched off, but promptfoo still tries to report that, so run this with no network.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from promptkit.evals.harness.builtin_tools import TOOLS

from measure import PROMPTKIT, PYTHON, judge, prose, race, write
from servers import ModelServer

PROMPT = "".join(prose(1500, number) for number in range(10))
# It reads no tests and stores nothing. Given a file of tools, it sends the runner's own requests.
BARE_LOOP = """
import asyncio, json, pathlib, sys, openai

tools = json.loads(pathlib.Path(sys.argv[2]).read_text()) if sys.argv[2:] else openai.omit

async def main():
    system = {"role": "system", "content": pathlib.Path("1000/fragments/core.md").read_text()}
    numbers = iter(range(1000))

    async def work():
        for number in numbers:
            messages = [system, {"role": "user", "content": f"Question {number}"}]
            reply = await client.chat.completions.create(model="m", messages=messages, tools=tools)
            assert "Hello" in reply.choices[0].message.content

    async with openai.AsyncOpenAI(base_url=sys.argv[1], api_key="x") as client:
        await asyncio.gather(*(work() for _ in range(16)))

asyncio.run(main())
"""
INSPECT_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message

@task
def questions():
    samples = [Sample(f"Question {number}", target="Hello") for number in range(1000)]
    return Task(samples, solver=[system_message("system.txt"), generate()], scorer=includes())
"""


class Count:
    """Stands in for the server's list of requests, which would fill this process."""

    total = 0

    def append(self, request):
        self.total += request.system.strip() == PROMPT.strip()


def promptkit_command(folder, tests, url):
    files = {"fragments/core.md": PROMPT, "profiles/p.yaml": "fragments: [core]"}
    for number in range(tests):
        test = f"prompt: Question {number}\nbehavior:\n  mustContain: [Hello]\n"
        files[f"evals/tests/t{number}.yaml"] = test
    write(f"{folder}/{tests}", files)
    options = ["--model=m", f"--base-url={url}", "--concurrency=16", f"--root={tests}"]
    return [PROMPTKIT, "eval", "run", *options]


def peer_commands(folder, url, promptfoo, inspect):
    chat = [{"role": "system", "content": PROMPT}, {"role": "user", "content": "{{q}}"}]
    config = {
        "prompts": ["file://chat.json"],
        "providers": [{"id": "openai:chat:m", "config": {"apiBaseUrl": url, "apiKey": "x"}}],
        "defaultTest": {"assert": [{"type": "contains", "value": "Hello"}]},
        "tests": "file://cases.csv",
    }
    cases = "q\n" + "".join(f"Question {number}\n" for number in range(1000))
    write(
        folder, {"chat.json": json.dumps(chat), "cases.csv": cases, "pf.json": json.dumps(config)}
    )
    write(folder, {"system.txt": PROMPT, "task.py": INSPECT_TASK})
    for switch in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "DEBUG_LOG"):
        os.environ[f"PROMPTFOO_DISABLE_{switch}"] = "1"
    os.environ.update(PROMPTFOO_CONFIG_DIR=f"{folder}/pf", MOCK_BASE_URL=url, MOCK_API_KEY="x")
    quiet = ["--no-cache", "--no-table", "--no-progress-bar"]
    model = ["--model=openai-api/mock/m", "--max-connections=16"]
    return {
        "promptfoo": [promptfoo, "eval", "-c", "pf.json", "-j", "16", *quiet],
        "Inspect": [inspect, "eval", "task.py", *model, "--display=none"],
    }


with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
    server.requests = Count()
    commands = {
        f"promptkit, {n:,}": promptkit_command(folder, n, server.url) for n in (1000, 10_000)
    }
    offered = [{"type": "function", "function": tool._asdict()} for tool in TOOLS.values()]
    write(folder, {"tools.json": json.dumps(offered)})
    # Their difference is small beside the machine's noise, so these get more rounds.
    loops = {
        "promptkit": [
            *promptkit_command(f"{folder}/own", 1000, server.url)[:-1],
            "--root=own/1000",
        ],
        "a bare SDK loop": [PYTHON, "-c", BARE_LOOP, server.url, "tools.json"],
        "the same, offering no tools": [PYTHON, "-c", BARE_LOOP, server.url],
    }
    ours, bare, _ = race(loops, folder, rounds=9).values()
    server.requests = Count()
    if sys.argv[1:]:
        commands |= peer_commands(folder, server.url, *map(shutil.which, sys.argv[1:]))
    small, large, *peers = race(commands, folder, rounds=3, warm_up=False).values()
    # Inspect exits 0 even if every sample failed.
    if server.requests.total < 3 * 0.99 * (11_000 + 1000 * len(peers)):
        sys.exit(f"Only {server.requests.total:,} requests had the prompt.")

limits = zip(("promptfoo", "Inspect"), peers, (0.5, 0.25), strict=False)
judge(
    *((f"CPU / {name}", small.cpu_seconds / peer.cpu_seconds, most) for name, peer, most in limits),
    ("CPU / a bare SDK loop", ours.cpu_seconds / bare.cpu_seconds, 1.5),
    ("MB at 1,000 tests", small.megabytes, 150),
    ("time at 10,000 / at 1,000", large.seconds / small.seconds, 11),
    ("MB at 10,000 tests", large.megabytes, 300),
)
