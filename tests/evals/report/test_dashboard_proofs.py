"""The page's proofs, and the comparisons behind them, in real Chromium and on real commands."""

import re
import shutil

import pytest

from promptkit.evals.results.store import Store
from promptkit.evidence.proofs import Proof

from evals.report.chromium import EXECUTABLE

pytestmark = pytest.mark.skipif(EXECUTABLE is None, reason="needs chromium")
expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

REASON = '<img src=x onerror="alert(1)"></script><b>Legal</b> asked'
AGENT = """\
import promptkit

def team(chat):
    promptkit.load("triage").text
    chat.model
    for _ in chat.turns():
        seats = promptkit.load("seats").text
        chat.tokens(2000 if "Refuse" in seats else 1000, 0)
        chat.reply("no" if "Refuse" in seats else "yes")
"""
CONFIG = """\
harness: team.py:team
model: openai/m
prices:
  openai/m: {input: 3, output: 3}
"""


@pytest.fixture
def team(folder):
    """The agent `triage` loads `seats`, and nothing loads `unused`."""
    folder.ok("init", "--bare")
    for name in ("triage", "seats", "unused"):
        profile = f"fragments: [{name}]\n" + "default: true\n" * (name == "triage")
        folder.write({f"fragments/{name}.md": f"{name}\n", f"profiles/{name}.yaml": profile})
    folder.write({f"evals/tests/t{n}.yaml": f"prompt: Q{n}\nanswer: 'yes'\n" for n in range(6)})
    folder.write({"evals/team.py": AGENT, "evals/eval.yaml": CONFIG}).ok("pin", "update")
    return folder.commit()


@pytest.fixture
def overridden(team):
    """A harmful edit was found worse, and then accepted."""
    team.append("fragments/seats.md", "Refuse.\n").cli("prove")
    team.ok("prove", "--accept", REASON)
    return team


def rows(page):
    return page.locator("#proofs tbody tr")


def test_verdicts_are_listed_newest_first_and_a_reason_stays_text(overridden, visit):
    worse, accepted = overridden.ok("eval", "report", "--json").json["proofs"]
    assert (worse["verdict"], worse["in_pins"], accepted["in_pins"]) == ("worse", False, True)
    page = visit(overridden)
    expect(rows(page).locator(".badge")).to_have_text(
        ["in pins/proofs", "accepted", "worse", "worse"]
    )
    row = rows(page).first
    expect(row.locator(".reason")).to_have_text(REASON)
    expect(row.locator("img, b")).to_have_count(0)
    expect(row).to_contain_text(f"{worse['before'][:12]} → {worse['after'][:12]}")
    expect(row).to_contain_text("\u2212100.0 points (")
    row.get_by_role("link", name="6 flipped tests").click()
    expect(page.locator(".side .answered")).to_have_text(["yes", "no"])

    for profile, shown in (("seats", 2), ("triage", 2), ("unused", 0)):
        expect(rows(visit(overridden, f"profile={profile}"))).to_have_count(shown)
    page.set_viewport_size({"width": 360, "height": 700})
    scrolls = visit(overridden).locator("#proofs .scrolls")
    assert scrolls.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_clone_lists_the_committed_proofs_unless_they_are_damaged(overridden, visit):
    shutil.rmtree(overridden / "evals/results")
    page = visit(overridden)
    expect(rows(page)).to_contain_text([re.compile("in pins/proofs.*6 flipped teststested ")])
    expect(rows(page).get_by_role("link")).to_have_count(0)

    whole = overridden.read("pins/proofs/seats.json")
    damaged = {
        "cut": whole[:100],
        "merged": f"<<<<<<< ours\n{whole}",
        "nan": re.sub('"low": [^,]*', '"low": NaN', whole),
        "undated": re.sub('"recorded_at": [^,]*', '"recorded_at": "once"', whole),
    }
    overridden.write({f"pins/proofs/{name}.json": text for name, text in damaged.items()})
    expect(rows(visit(overridden))).to_have_count(1)


def test_an_accepted_proof_needs_no_run(team, visit):
    expect(visit(team).locator("#proofs")).to_have_count(0)
    team.append("fragments/seats.md", "More.\n").ok("prove", "--accept", "A typo.")
    page = visit(team)
    expect(rows(page).locator(".badge")).to_have_text(["in pins/proofs", "accepted"])
    expect(page.locator("#view")).to_contain_text("No results yet")


def test_a_new_prompt_has_a_pass_rate(team, visit):
    team.write({"profiles/fresh.yaml": "fragments: [unused, seats]\n"})
    team.replace("evals/team.py", '"triage"', '"fresh"')
    team.ok("prove")
    expect(rows(visit(team))).to_contain_text([re.compile("new → .*passing.*100.0% of trials")])


def test_the_limit_is_stated_and_spares_what_is_committed(team, visit):
    team.append("fragments/seats.md", "More.\n").ok("prove", "--accept", "A typo.")
    with Store.open(team.path) as store:
        for number in range(101):
            store.add_proof(Proof(name="unused", before="a", after=f"{number}", verdict="untested"))
    held, *others = team.ok("eval", "report", "--json").json["proofs"]
    assert held["in_pins"]
    assert [int(proof["after"]) for proof in others] == list(range(1, 101))
    expect(visit(team).locator("footer")).to_contain_text("older proofs (it holds 100")


def test_a_card_gives_the_cost_and_the_other_prompt_that_differs(overridden, visit):
    card = visit(overridden, "view=analyses").locator(".analysis")
    expect(card.locator(".lead")).to_contain_text("cost a trial $0.0030 → $0.0060 (+100.0%)")
    expect(card.locator(".differences")).to_contain_text("the agent loaded: seats.")


def test_a_change_that_no_trial_loaded_has_no_figure(team, visit):
    team.append("fragments/unused.md", "More.\n").cli("prove")
    expect(rows(visit(team)).locator(".figures")).to_have_text([""])
    lead = visit(team, "view=analyses").locator(".lead").first
    expect(lead).to_contain_text("inconclusive: unused differs between the sides, but no trial")
    expect(lead).not_to_contain_text("points")


def test_a_scripted_decision_says_once_that_it_has_no_guarantee(project, visit):
    project.write({"s.yaml": "conversations: [{replies: ['yes']}]"})
    project.write({f"evals/tests/t{n}.yaml": f"prompt: Q{n}\nanswer: 'yes'\n" for n in range(2)})
    scripted = ("--model", "script/s.yaml", "--decide", "--max-trials", 8)
    project.cli("eval", "compare", "builder", "qa", *scripted)
    text = visit(project, "view=analyses").locator(".analysis").inner_text()
    assert (text.count("no guarantee"), text.count("cost a trial")) == (1, 0)
