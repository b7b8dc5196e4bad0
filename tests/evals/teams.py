"""A committed project whose agent is a function that loads two prompts."""

AGENT = """\
import promptkit

def team(chat):
    triage = promptkit.load("triage").text
    for text in chat.turns():
        prompt = triage + (promptkit.load("seats").text if text.startswith("seat") else "")
        with open({calls!r}, "a") as calls:
            calls.write(".")
        chat.model and chat.tokens(len(prompt), 10)
        chat.reply("no" if "Refuse all" in prompt or f"Refuse {{text}}." in prompt else "yes")
"""
CONFIG = """\
harness: team.py:team
model: local/m
prices: {local/m: {input: 1000, output: 1000}}
evidence:
  margin: 20%
"""
ROWS = [f"{kind}{n}" for kind in ("seat", "hello") for n in range(3)]


def make_team(folder):
    """`triage` is loaded in all six tests, `seats` in three, and `spare` in none."""
    folder.ok("init", "--bare")
    files = {
        "fragments/shared.md": "Be polite.\n",
        "fragments/triage.md": "Route.\n",
        "fragments/seats.md": "Seat.\n",
        "fragments/spare.md": "Rest.\n",
        "profiles/triage.yaml": "default: true\nfragments: [shared, triage]\n",
        "profiles/seats.yaml": "fragments: [shared, seats]\n",
        "profiles/spare.yaml": "fragments: [spare]\n",
        "evals/eval.yaml": CONFIG,
        "evals/team.py": AGENT.format(calls=str(folder.path.parent / "calls")),
        "evals/tests/t.yaml": "dataset: t.csv\nprompt: '{{ id }}'\nanswer: 'yes'\n",
        "evals/tests/t.csv": "\n".join(["id", *ROWS, ""]),
        ".gitignore": "__pycache__\n",
    }
    folder.write(files).ok("pin", "update")
    return folder.commit()


def calls(team):
    """How many trials the function has played."""
    file = team.path.parent / "calls"
    return len(file.read_text()) if file.exists() else 0


def prove(team, *options):
    """The exit code, and each prompt's verdict."""
    result = team.cli("prove", "--json", *options)
    assert "prompts" in result.json, result.err
    return result.code, {prompt["name"]: prompt["verdict"] for prompt in result.json["prompts"]}


def gate(team, *options, against="main"):
    return team.cli("pin", "verify", "--against", against, *options)
