"""tau-bench's 200 published airline conversations of gpt-4o: replayed and judged, then imported.

python tests/benchmarks/tau_bench.py CHECKOUT, where that is one of sierra-research/tau-bench.
"""

import importlib
import json
import sys
import tempfile
import types
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from openai import OpenAI

from promptkit import evals

from measure import judge
from servers import ModelServer, Reply
from support import Folder

CHECKOUT = Path(sys.argv[1]).resolve()
# Without their __init__.py, the packages need none of tau-bench's dependencies.
for package in ("tau_bench", "tau_bench.envs", "tau_bench.envs.airline"):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [str(CHECKOUT.joinpath(*package.split(".")))]
load_data = importlib.import_module("tau_bench.envs.airline.data").load_data
TOOLS = {
    tool.get_info()["function"]["name"]: tool
    for tool in importlib.import_module("tau_bench.envs.airline.tools").ALL_TOOLS
}
START = load_data()
PUBLISHED = json.loads((CHECKOUT / "historical_trajectories/gpt-4o-airline.json").read_bytes())
RUNS = {f"{run['task_id']}-{run['trial']}": run for run in PUBLISHED}
MOST_STEPS, HANDS_OVER = 30, "transfer_to_human_agents"
TEST = """\
dataset: {name}.jsonl
user: {{goal: "{{{{ goal }}}}", persona: "<{{{{ id }}}}>", maxTurns: 31}}
state: "{{{{ state }}}}"
"""
other_results = []


def of_role(run, role):
    return [message for message in run["traj"] if message["role"] == role]


def calls_in(message):
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def use(data, tool, arguments):
    try:
        return TOOLS[tool].invoke(data=data, **arguments)
    except Exception as error:  # noqa: BLE001
        return f"Error: {error}"


def changes(old, new, path=""):
    """A list, since `state` lets a mapping have more keys, and any further change must fail."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [{"at": path, "is": new}]
    keys = sorted(key for key in old | new if old.get(key) != new.get(key))
    return [one for key in keys for one in changes(old.get(key), new.get(key), f"{path}/{key}")]


def as_row(name, task):
    data = load_data()
    for action in task["actions"]:
        use(data, action["name"], action["kwargs"])
    state = {"in_time": True, "changes": changes(START, data)}
    return {"id": name, "goal": task["instruction"], "state": state, "outputs": task["outputs"]}


def agent(chat):
    """It stops as tau-bench's does: when it hands the customer over, or runs out of steps."""
    data, name, steps = load_data(), chat.case.row["id"], 0
    call = chat.dispatcher(lambda tool, arguments: use(data, tool, arguments))
    recorded = (message["content"] for message in of_role(RUNS[name], "tool"))
    messages = [{"role": "system", "content": chat.prompt.text}]
    in_time = True
    for turn in chat.turns():
        messages.append({"role": "user", "content": turn})
        text = None
        while text is None and steps < MOST_STEPS:
            steps += 1
            answer = client.chat.completions.create(model=chat.model, messages=messages, user=name)
            messages.append(message := answer.choices[0].message.model_dump())
            if not (calls := message["tool_calls"] or ()):
                text = message["content"]
            for (tool, arguments), sent in zip(calls_in(message), calls, strict=True):
                result = call(tool, arguments)
                messages.append({"role": "tool", "tool_call_id": sent["id"], "content": result})
                # The database has renamed one key since the conversations were published.
                if result != next(recorded).replace('"province":', '"state":'):
                    other_results.append(name)
                text = result if tool == HANDS_OVER else None
        in_time = in_time and text is not None
        chat.reply(text or "Out of steps.")
    chat.state({"in_time": in_time, "changes": changes(START, data)})


def replay(request):
    """The agent's request names its run, and so does the simulated user's persona."""
    if name := request.body.get("user"):
        # Words beside the user's marker are a last turn, which tau-bench's agent never saw.
        message = [*of_role(RUNS[name], "assistant"), {"content": "Goodbye."}][request.step]
        return Reply(message["content"] or "", tuple(calls_in(message)))
    turns = of_role(RUNS[request.said[0].partition("<")[2].partition(">")[0]], "user")
    return turns[request.step]["content"] if request.step < len(turns) else "###STOP###"


def as_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def differing_verdicts(project):
    rows = [as_row(name, run["info"]["task"]) for name, run in RUNS.items()]
    project.write(
        {
            "evals/eval.yaml": "user_model: m\n",
            "evals/tests/acts.jsonl": as_lines(row for row in rows if not row["outputs"]),
            "evals/tests/acts.yaml": TEST.format(name="acts"),
            "evals/tests/tells.jsonl": as_lines(row for row in rows if row["outputs"]),
            "evals/tests/tells.yaml": TEST.format(name="tells")
            + 'behavior: {mustContain: "{{ outputs }}"}\n',
        }
    )
    trials = evals.run(root=project.path, harness=agent, model="m", base_url=server.url).trials
    pairs, differing = Counter(), len(RUNS)
    for trial in trials:
        reward = RUNS[trial.test.partition("#")[2]]["reward"]
        pairs[f"reward {reward:g}, {trial.outcome}"] += 1
        if trial.outcome == ("passed" if reward else "failed"):
            differing -= 1
        else:
            why = trial.error or [finding.message for finding in trial.findings if finding.decisive]
            print(f"{trial.test}: reward {reward:g}, {trial.outcome}: {why}")
    print(f"{len(RUNS) - differing} of {len(RUNS)} verdicts agree: {dict(sorted(pairs.items()))}")
    return differing


def differing_imports(project):
    project.write({"logs.jsonl": as_lines(run["traj"] for run in PUBLISHED)})
    imports = project.ok("eval", "import", "logs.jsonl", "--as-test", "--json").json["imported"]
    differing, counts = 0, Counter()
    for run, found in zip(PUBLISHED, imports, strict=True):
        results, wanted = (message["content"] for message in of_role(run, "tool")), []
        for message in run["traj"]:
            if message["role"] in ("user", "assistant") and message["content"]:
                wanted.append((message["role"], message["content"]))
            wanted += [("call", *call, next(results)) for call in calls_in(message)]
        events = [
            (e["role"], e["text"])
            if "text" in e
            else ("call", e["tool"], e["arguments"], e["output"])
            for e in found["transcript"]["events"]
        ]
        pins = [match["prompt"] for prompt in found["ran_on"] for match in prompt["matches"]]
        differing += (events, pins) != (wanted, ["airline"])
        counts.update(event[0] for event in events)
    print(f"{len(imports) - differing} imports are whole and name the pin: {dict(counts)}")
    print(project.ok("eval", "validate", *(found["draft"] for found in imports)).out, end="")
    return differing


with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
    server.answer, client = replay, OpenAI(base_url=server.url, api_key="none")
    project = Folder(folder)
    project.ok("init", "--bare")
    policy = (CHECKOUT / "tau_bench/envs/airline/wiki.md").read_bytes()
    project.write({"fragments/policy.md": policy, "profiles/airline.yaml": "fragments: [policy]\n"})
    project.ok("pin", "update")
    verdicts, imports = differing_verdicts(project), differing_imports(project)

judge(
    # One reply has a comma in its number. tau-bench takes commas out, and `mustContain` does not.
    ("Verdicts that differ from the reward", verdicts, 1),
    ("Tool results that differ from the published", len(other_results), 0),
    ("Imports that differ", imports, 0),
)
