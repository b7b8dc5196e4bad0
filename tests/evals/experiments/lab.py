"""A project whose tests pass when the reply is "yes", and a server that decides who gets one."""

import json

from promptkit.evals.report import read_report

PACKS = {"a": "[a] Short.\n", "b": "[b] A little longer.\n", "c": "[c] The longest of them all.\n"}


def build(folder, tests):
    """The profile `main` is a required core and the packs a, b and c. `lean` lacks a."""
    return folder.write(
        {
            "fragments/core.md": "Be careful.\n",
            **{f"fragments/{name}.md": text for name, text in PACKS.items()},
            "profiles/main.yaml": "default: true\nfragments: [core, a, b, c]\nrequire: [core]\n",
            "profiles/lean.yaml": "extends: main\nomit: [a]\n",
            "evals/eval.yaml": "model: openai/m\n",
            **{f"evals/tests/t{number:03}.yaml": question(number) for number in range(tests)},
        }
    )


def question(number, **keys):
    return json.dumps({"prompt": f"Question {number}", "behavior": {"mustContain": ["yes"]}} | keys)


def answering(decide):
    """`decide(packs, number)` gives whether the trial passes, or a whole reply."""

    def answer(request):
        packs = {name for name in PACKS if f"[{name}]" in request.system}
        decision = decide(packs, int(request.said[0].split()[-1]))
        return {True: "yes", False: "no"}[decision] if isinstance(decision, bool) else decision

    return answer


def analyses(folder):
    return read_report(folder.path).analyses
