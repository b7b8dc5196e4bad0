"""The questions that the page must answer, in real Chromium and mostly on real commands."""

import json
import os
import shutil

import pytest

from promptkit.evals import Finding
from promptkit.evals.experiments import screening
from promptkit.evals.results.store import Store
from promptkit.evals.transcript import CommandResult

from evals.report.chromium import EXECUTABLE
from evals.report.histories import add_run, once_each
from evals.report.shop import answer, commit, open_shop, question
from servers import ModelServer
from support import CHECKOUT, Folder

pytestmark = pytest.mark.skipif(EXECUTABLE is None, reason="needs chromium")
expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

MINUS = "\u2212"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Beside its store, `outage` has the page as it was before the pins moved."""
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        server.answer = answer
        patch.setattr(screening, "BLOCKS", 3)
        for name in [name for name in os.environ if name.startswith(("GIT_", "PROMPTKIT_"))]:
            patch.delenv(name)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "Test")
            patch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        patch.setenv("OPENAI_BASE_URL", server.url)
        patch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
        base = tmp_path_factory.mktemp("shop")
        project = open_shop(Folder(base / "now"))
        for variant in ("default", "down", "terse"):
            project.cli("eval", "run", "--variant", variant)
        shutil.copytree(project.path, base / "outage")
        project.cli("eval", "compare", "shop", "lean")
        project.cli("eval", "compare", "shop", "lean", "--decide", "--margin", 0.2)
        project.ok("eval", "ablate", "--decide", "--margin", 0.3)
        project.replace("fragments/currency.md", "euros", "dollars")
        commit(project, "Switch to <b>dollars</b>")
        project.write(question(12)).cli("eval", "run")
    return project


def rows(page, section):
    return page.locator(f"#{section} tbody tr")


def test_an_ablation_leads_with_its_proposal_and_saving(shop, visit):
    card = visit(shop, "view=analyses").locator(".analysis").first
    proposal = shop.ok("eval", "report", "--json").json["analyses"][2]["proposal"]
    omitted = ", ".join(proposal["omitted"])
    expect(card.locator(".headline")).to_have_text(f"Proposal: omit {omitted}")
    saving = [f"{proposal['saved_bytes']} bytes", f"{proposal['saved_tokens']} tokens", "points"]
    expect(card.locator(".savings strong")).to_contain_text(saving)
    expect(card.locator(".lead pre")).to_have_text(proposal["yaml"])
    expect(card.locator(".forest .badge.good")).to_have_text(["proposed"])
    expect(card.get_by_text("a hint, with no guarantee")).to_have_count(4)


def test_each_table_has_one_level_of_confidence(shop, visit):
    page = visit(shop, "view=analyses")
    levels = ["98% interval", "92% interval", "2 standard errors", "90% interval", "95% interval"]
    expect(page.locator(".forest thead")).to_contain_text(levels)


def test_a_stored_ablation_of_each_pack_in_turn_is_still_shown(project, visit):
    _, record = json.loads((CHECKOUT / "tests/fixtures/analyses/v2.json").read_text())
    with Store.open(project.path) as store:
        store.add_analysis(record)
    card = visit(project, "view=analyses").locator(".analysis")
    omitted = ", ".join(record["proposal"]["omitted"])
    expect(card.locator(".headline")).to_have_text(f"Proposal: omit {omitted}")
    expect(card.locator(".forest thead")).to_contain_text(["98.75% interval"])
    expect(card.locator(".forest tbody tr")).to_have_count(len(record["rows"]))


def test_a_flipped_test_opens_both_transcripts_side_by_side(shop, visit):
    page = visit(shop, "view=analyses")
    decided, plain = page.locator(".analysis").all()[1:]
    expect(decided.locator(".lead.bad")).to_contain_text("Broken outright: t00.yaml")
    expect(plain.locator(".flips tbody tr")).to_have_text(["t00.yamlno reply contains 'yes'1/10/1"])
    for card in (decided, plain):
        card.get_by_role("link", name="t00.yaml").click()
        page.reload()
        expect(page.locator(".side .answered")).to_have_text(["yes", "no, I know nothing of euros"])
        left, right = (side.bounding_box() for side in page.locator(".side").all())
        assert (left["y"], left["x"] + left["width"] <= right["x"]) == (right["y"], True)
        page.keyboard.press("Escape")
        page.wait_for_url("**#view=analyses")


def test_a_comparison_shows_its_sides_and_their_diff(shop, visit):
    found = shop.ok("eval", "report", "--json").json["analyses"][1]["rows"][0]
    page = visit(shop, "view=analyses")
    decided, plain = page.locator(".analysis").all()[1:]
    for card in (decided, plain):
        sides = card.locator(".compared tbody tr")
        expect(sides).to_contain_text([side["prompt_sha256"][:12] for side in found["sides"]])
        expect(sides).to_contain_text(["builtin harness100%", "builtin harness92%"])
        expect(card.locator(".diff")).to_contain_text("-State amounts in euros.")
    expect(plain.locator(".extra")).to_have_count(0)


def test_extra_trials_are_explained_and_marked(folder, server, visit):
    server.answer = answer
    open_shop(folder).cli("eval", "compare", "shop", "lean", "--decide", "--margin", 0.4)
    extra = folder.ok("eval", "report", "--json").json["runs"][1]["extra"]
    page = visit(folder, "view=analyses")
    expect(page.locator(".compared")).to_contain_text(f"and {extra} extra")
    expect(page.locator(".flips")).to_contain_text("in the whole run")
    expect(page.locator(".extra")).to_contain_text("count in no rate")
    page = visit(folder, "view=trials&run=2")
    expect(rows(page, "trials").filter(has_text="extra")).to_contain_text(["t00.yaml"] * extra)


def test_a_trend_names_a_range_of_commits_and_none_for_a_discarded_edit(folder, server, visit):
    run = ("eval", "run", "--pattern", "t00*")
    open_shop(folder).cli(*run)
    start = folder.git("rev-parse", "HEAD")[:7]
    for pack in ("dates", "tone"):
        commit(folder.append(f"fragments/{pack}.md", "More.\n"), f"Edit {pack}")
    folder.cli(*run)
    folder.append("fragments/core.md", "Try this.\n").cli(*run)
    folder.git("checkout", ".")
    folder.cli(*run)
    page = visit(folder)
    between = f"in 2 commits, {start}..{folder.git('rev-parse', 'HEAD')[:7]}"
    lines = ["by dropping an uncommitted edit", "core changed, not committed", between]
    expect(page.locator(".changes li")).to_contain_text(lines)
    expect(visit(folder, "change=1-2").locator(".origin")).to_contain_text(["dates", "tone"])
    page = visit(folder, "change=3-4")
    expect(page.locator("dialog")).to_contain_text("No commit made this change.")
    expect(page.locator(".diff .good")).to_have_text("+Try this.")


def test_a_comparisons_link_shows_both_sides_whatever_the_filters(shop, visit):
    page = visit(shop, "view=analyses&profile=lean&variant=default")
    page.locator(".analysis").last.get_by_role("link", name="trials").click()
    expect(rows(page, "trials")).to_have_count(24)


def test_a_pin_change_shows_its_fragment_diff_and_commit(shop, visit):
    page = visit(shop)
    expect(page.locator(".changes")).to_contain_text("currency changed in")
    page.locator("#trends .hash").click()
    head = shop.git("rev-parse", "HEAD")[:7]
    expect(page.locator(".commit")).to_contain_text(f"{head} Switch to <b>dollars</b>")
    expect(page.locator(".edit .name")).to_contain_text("currency was changed")
    expect(page.locator(".diff .bad")).to_have_text("-State amounts in euros.")
    expect(page.locator(".diff .good")).to_have_text("+State amounts in dollars.")


def test_a_pin_change_without_git_is_stated(shop, visit, tmp_path):
    lost = shutil.ignore_patterns(".git", "pin-changes.json")
    page = visit(Folder(shutil.copytree(shop.path, tmp_path / "copy", ignore=lost)))
    page.locator(".changes a").click()
    statements = ["No commit is known", "The text changed. There is no diff"]
    expect(page.locator("dialog .empty")).to_contain_text(statements)


def test_an_added_test_hides_neither_a_regression_nor_the_trend(shop, visit):
    page = visit(shop)
    expect(page.locator("#trends .dot")).to_have_count(2)
    expect(page.locator("#trends .moved")).to_have_text("+1")
    expect(rows(page, "failing")).to_contain_text(["t00.yaml"])
    expect(rows(page, "failing").locator(".status")).to_contain_text("regression")
    expect(rows(page, "failing").locator(".status a")).to_have_text("currency changed")
    page = visit(shop, "view=tests&variant=default")
    expect(rows(page, "tests")).to_have_count(13)
    rows(page, "tests").first.locator(".mark.good").click()
    expect(page.locator(".answered")).to_have_text("yes")


def test_a_run_that_only_erred_gives_no_clear_lead(shop, visit):
    page = visit(Folder(shop.path.parent / "outage"), "")
    expect(rows(page, "results").filter(has_text="@down")).to_contain_text("no verdict")
    expect(page.locator("#failing")).to_contain_text("12 tests erred")
    expect(rows(page, "rankings").locator(".badge")).to_have_text(["not known"])


def test_results_that_are_no_longer_pinned_are_marked(shop, visit):
    page = visit(shop)
    marked = rows(page, "results").filter(has_text="no longer pinned").locator(".name a")
    expect(marked).to_have_text(["shop@down", "shop@terse"])
    badges = [*["no longer pinned", "on another set of 12 tests"] * 2, "out of date"]
    expect(rows(page, "rankings").locator(".badge")).to_have_text(badges)


def test_back_skips_closed_transcripts_and_keeps_the_theme(shop, visit):
    page = visit(shop)
    page.get_by_role("link", name="Trials", exact=True).click()
    page.select_option("[name=theme]", "dark")
    for close in (
        lambda: page.keyboard.press("Escape"),
        page.get_by_text("Close").click,
        page.go_back,
    ):
        rows(page, "trials").get_by_role("link").first.click()
        page.keyboard.press("j")
        close()
        page.wait_for_url("**#view=trials")
        expect(page.locator("dialog")).to_be_hidden()
    for step in (page.go_back, page.reload):
        step()
        expect(page.locator("#results")).to_be_visible()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_reload_keeps_the_lists_page_and_a_search_starts_at_the_first(shop, visit):
    page = visit(shop, "view=trials")
    page.get_by_role("button", name="Next").click()
    rows(page, "trials").get_by_role("link").first.click()
    page.keyboard.press("Escape")
    page.wait_for_url("**pages=trials_2")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("51\u2013100")
    page.fill("[name=search]", "shop")
    expect(page.get_by_role("status")).to_contain_text("1\u201350")


def test_search_finds_prompts_variants_and_hashes(shop, visit):
    run = shop.ok("eval", "report", "--json").json["runs"][2]
    for view, found in (("trials", 12), ("tests", 12), ("runs", 1)):
        page = visit(shop, f"view={view}")
        for words in ("shop@terse", "TERSE", run["prompt_sha256"][:7], run["fingerprint"]):
            page.fill("[name=search]", words)
            expect(rows(page, view)).to_have_count(found)
            expect(rows(page, view).first).to_contain_text("shop@terse")


def test_on_a_phone_rows_keep_their_run_and_errors(shop, visit):
    overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    for view, section in (("", "results"), ("runs", "runs"), ("trials", "trials")):
        page = visit(shop, f"view={view}&variant=down")
        page.set_viewport_size({"width": 360, "height": 700})
        text = rows(page, section).first.inner_text().lower()
        assert "run 2" in text
        assert ("error" if view == "trials" else "12 errors") in text
    for view in ("", "analyses", "tests", "runs"):
        page = visit(shop, f"view={view}")
        assert page.locator("html, .scrolls").evaluate_all(overflows) == 0


def test_joiners_that_spell_are_kept_and_all_else_that_hides_is_shown(folder, visit):
    england = "\U0001f3f4" + "".join(chr(0xE0000 + ord(c)) for c in "gbeng\x7f")
    emoji = "👩🏽\u200d💻 🏳\ufe0f\u200d🌈"
    spelled = f"{emoji} {england} \u0645\u06cc\u200c\u0631\u0648\u0645 \u0915\u094d\u200d\u0937"
    add_run(folder, {"a": "P"}, reply=f"{spelled} r\u200dm \u0645\u202e\u2067\u200f 👩\U000e0061")
    page = visit(folder, "view=trials")
    rows(page, "trials").get_by_role("link").click()
    shown = f"{spelled} r<U+200D>m \u0645<U+202E><U+2067><U+200F> 👩<U+E0061>"
    assert page.locator(".answered").text_content() == shown


def test_unused_settings_failures_verify_and_doubts_are_shown(folder, visit):
    ending = {
        "failure": "it took 50 steps",
        "verification": CommandResult(
            check_sha256="", exit_code=3, output="1 red", restored=("c.py",)
        ),
        "not_applied": {"top_k": "the API has no such setting"},
    }
    add_run(folder, {"a": "F"}, findings=[Finding("maybe", unsure=True)], ending=ending)
    page = visit(folder)
    expect(rows(page, "results")).to_contain_text("not applied: top_k")
    rows(page, "failing").get_by_role("link").first.click()
    for text in (
        "no such setting",
        "not finish: it took 50 steps",
        "exit 3",
        "1 red",
        "c.py",
        "unsure",
    ):
        expect(page.locator("dialog")).to_contain_text(text)


def test_a_data_sets_rows_share_a_line(folder, visit):
    for letter in "PF":
        add_run(folder, {f"sums.yaml#{row}": letter for row in range(60)} | {"z.yaml": letter})
    page = visit(folder)
    expect(rows(page, "failing")).to_contain_text(["sums.yaml60 rows fail", "z.yaml"])
    page.get_by_role("link", name="sums.yaml", exact=True).click()
    expect(page.locator("#tests h2")).to_have_text("60 tests")


@pytest.mark.parametrize(("version", "lead"), [(1, "Can go together"), (2, "Proposal: omit")])
def test_stored_analyses_of_each_version_open(folder, visit, version, lead):
    add_run(folder, once_each("P"))
    with Store.open(folder.path) as store:
        stored = (CHECKOUT / f"tests/fixtures/analyses/v{version}.json").read_bytes()
        for analysis in json.loads(stored):
            store.add_analysis(analysis)
    expect(visit(folder, "view=analyses").locator("#analyses")).to_contain_text(lead)
