"""A project in git, with the history that real commands make against a loopback server."""

import json

from servers import Reply

TESTS = 12
OVERLAY = "---\nmodel_family: m\ncompose: {}\n---\n"
PACKS = {
    "currency": "## Money\n\nState amounts in euros.\nRound to whole cents.\n",
    "dates": "## Dates\n\nWrite dates as ISO 8601.\n",
    "calendar": "## Calendar\n\nGive the year first, then the month and the day, as ISO 8601.\n",
    "tone": "## Tone\n\nBe brief and friendly. Never use exclamation marks or jargon.\n",
}


def answer(request):
    """Test 0 needs euros, and tests 1 to 8 need one of the two packs about dates."""
    number = int(request.said[0].split()[-1])
    if "Outage" in request.system:
        return Reply("The server is unwell.", status=400)
    needed = "euros" if number == 0 else "ISO 8601" if number <= 8 else ""
    return "yes" if needed in request.system else f"no, I know nothing of {needed}"


def question(number):
    test = {"prompt": f"Question {number}", "behavior": {"mustContain": ["yes"]}}
    return {f"evals/tests/t{number:02}.yaml": json.dumps(test)}


def commit(folder, subject):
    folder.ok("pin", "update")
    folder.commit().git("commit", "-q", "--amend", "-m", subject)


def open_shop(folder):
    """The profile `shop` with two variants, and `lean`, which lacks the pack about money."""
    folder.ok("init", "--bare")
    folder.write(
        {
            "fragments/core.md": "You answer questions about orders.\n",
            **{f"fragments/{name}.md": text for name, text in PACKS.items()},
            "profiles/shop.yaml": (
                f"default: true\nfragments: [core, {', '.join(PACKS)}]\nrequire: [core]\n"
            ),
            "profiles/lean.yaml": "extends: shop\nomit: [currency]\n",
            "profiles/shop/down.md": OVERLAY + "Outage.\n",
            "profiles/shop/terse.md": OVERLAY + "Answer in one word.\n",
            "evals/eval.yaml": "model: openai/m\n",
        }
    )
    for number in range(TESTS):
        folder.write(question(number))
    commit(folder, "Add the shop's prompt")
    return folder
