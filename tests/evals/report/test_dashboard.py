"""The page, in real Chromium."""

import pytest

from promptkit import evals
from promptkit.evals import Finding
from promptkit.evals.report import write_report

from evals.report.chromium import EXECUTABLE
from evals.report.histories import add_analysis, add_run, once_each
from evals.running import add_tests
from servers import call, in_turn

pytestmark = pytest.mark.skipif(EXECUTABLE is None, reason="needs chromium")
expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect

VIEWS = ("", "analyses", "tests", "runs", "trials")
MARKUP = (
    "</script><script>window.ran = 1</script><!--<script><img src=x onerror='ran=1'> $data &lt;"
)


@pytest.fixture
def history(folder):
    add_run(folder, once_each("PPP"))
    add_run(folder, once_each("PFE"), prompt_sha256="b" * 64)
    add_run(folder, once_each("PPP"), "builder@llama")
    add_run(folder, once_each(["PF", "PP", "PP"]), "qa", model="script/s.yaml", scripted=True)
    add_analysis(folder, ("builder@llama", 0.1, -0.05, 0.25, "no-worse"), runs=[2, 3])
    add_analysis(folder, ("without core", -0.3, -0.4, -0.2, "keep"), kind="ablate", profile="qa")
    return folder


def rows(page, section):
    return page.locator(f"#{section} tbody tr:not(.compared *)")


def elements(page):
    return page.evaluate("document.querySelectorAll('*').length")


@pytest.mark.parametrize(
    ("name", "value", "counts"),
    [
        ("profile", "qa", (1, 1, 1, 6)),
        ("variant", "llama", (1, 1, 1, 3)),
        ("model", "m", (2, 2, 3, 9)),
    ],
)
def test_the_filters_change_the_rows_of_every_view(history, visit, name, value, counts):
    page = visit(history)
    links = ("Overview", "Comparisons", "Runs", "Trials")
    sections = ("results", "analyses", "runs", "trials")
    for chosen, expected in (("", (3, 2, 4, 15)), (value, counts)):
        page.select_option(f"[name={name}]", chosen)
        for link, section, count in zip(links, sections, expected, strict=True):
            page.get_by_role("link", name=link, exact=True).first.click()
            expect(rows(page, section)).to_have_count(count)
    page.reload()
    expect(rows(page, "trials")).to_have_count(counts[-1])


def test_trials_are_found_by_outcome_and_by_finding(history, visit):
    page = visit(history, "view=trials")
    page.select_option("[name=outcome]", "error")
    expect(rows(page, "trials")).to_contain_text(["the server is down"])
    page.select_option("[name=outcome]", "")
    page.fill("[name=search]", "WRONG-answer test-1")
    expect(rows(page, "trials")).to_have_count(1)


def test_the_overview_shows_the_figures_and_leads_to_the_trials(history, visit):
    page = visit(history)
    expect(rows(page, "results").first).to_contain_text("33% to 67% 6\u201394%")
    expect(rows(page, "results").first).to_contain_text("1 error")
    expect(rows(page, "flaky")).to_contain_text(["1/2within a run"])
    expect(rows(page, "rankings").locator("td").nth(1)).to_contain_text("llama")
    expect(page.locator("#trends .dot")).to_have_count(1)
    expect(page.locator("#trends .hash")).to_have_text("bbbbbbb")
    expect(rows(page, "failing").first).to_contain_text("regressionsince run 2 · text changed")
    rows(page, "flaky").get_by_role("link").click()
    expect(rows(page, "trials").locator("td > .badge")).to_have_text(["failed", "passed"])
    page.go_back()
    expect(rows(page, "results")).to_have_count(3)


def test_errors_are_drawn_as_an_open_range_and_not_as_a_fall(folder, visit):
    for letters in ("P" * 12, "PPP" + "E" * 9, "E" * 12, "P" * 12):
        add_run(folder, once_each(letters))
    trend = visit(folder).locator("#trends")
    line, partly = trend.locator(".path"), trend.locator("a").filter(has_text="25% to 100%")
    top = trend.locator(".dot").first.get_attribute("cy")
    assert [line.get_attribute(end) for end in ("y1", "y2")] == [top, top]
    assert partly.locator(".open").get_attribute("y2") == top
    expect(trend.locator(".outage")).to_have_count(2)


def test_a_variant_that_missed_a_new_test_stays_in_sight(folder, visit):
    for variant, letters in (("", "P" * 20), ("@a", "P" * 21), ("@b", "F" * 21)):
        add_run(folder, once_each(letters), f"builder{variant}")
    ranking = rows(visit(folder), "rankings")
    expect(ranking).to_contain_text("default 100% on another set of 20 tests")
    expect(ranking.locator(".badge").last).to_have_text("out of date")


def test_a_removed_prompt_is_only_among_the_runs(project, visit):
    add_run(project, {"a": "P"})
    add_run(project, {"a": "F"}, "builder@gone")
    for view in ("", "tests"):
        expect(visit(project, f"view={view}").locator("#view")).not_to_contain_text("gone")
    expect(rows(visit(project, "view=runs"), "runs").first).to_contain_text("builder@gone removed")


def test_back_and_reload_return_to_where_the_view_was_scrolled(history, visit):
    page = visit(history)
    page.set_viewport_size({"width": 1000, "height": 400})
    link = rows(page, "flaky").get_by_role("link")
    link.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    link.click()
    expect(page.locator("#trials")).to_be_visible()
    assert top > 400 > page.evaluate("scrollY") == 0
    rows(page, "trials").get_by_role("link").first.focus()
    for step in (page.go_back, page.reload):
        step()
        expect(page.locator("#flaky")).to_be_in_viewport()
        assert page.evaluate("scrollY") == top


def test_each_table_has_its_axis(folder, visit):
    add_run(folder, {"a": "P"})
    add_run(folder, {"b": "P"})
    expect(visit(folder).locator("#results .axis")).to_have_count(2)


def test_the_forest_plot_is_to_scale(history, visit):
    plots = visit(history, "view=analyses").locator(".analysis")
    expect(plots.locator(".axis")).to_have_text(["\u2212500+50", "\u2212250+25"])
    marks = [(".span", "x1"), (".dot", "cx"), (".span", "x2"), (".margin", "x")]
    places = [plots.first.locator(mark).get_attribute(name) for mark, name in marks]
    assert places == ["10.00%", "20.00%", "30.00%", "45.00%"]


def test_a_real_ablation_is_plotted_and_its_arms_are_named(example, visit):
    options = ("--model", "script/evals/script.yaml", "--suite", "smoke-test")
    example.cli("eval", "ablate", "data-qa", *options, "--margin", 0.9, "--decide")
    page = visit(example, "view=analyses")
    expect(page.locator(".forest").last.get_by_text("without packs/cost")).to_have_count(1)
    page = visit(example, "view=runs")
    whole = rows(page, "runs").filter(has_text="data-qa baseline ablate")
    expect(whole).not_to_contain_text("unpinned")
    expect(rows(page, "runs").filter(has_text="packs/cost")).to_contain_text("unpinned")


def test_a_script_is_labelled_wherever_it_is_named(history, visit):
    add_analysis(history, ("qa", 0, 0, 0, "identical"), model="script/s.yaml", scripted=True)
    for view in VIEWS:
        page = visit(history, f"view={view}")
        text = page.locator("#view").text_content()
        assert text.count("script/s.yaml") == text.count("script/s.yaml scripted") > 0
    expect(page.locator("#scripted")).to_be_visible()
    page.select_option("[name=model]", "m")
    expect(page.locator("#scripted")).to_be_hidden()


def test_a_models_markup_stays_text(project, server, visit):
    write = call("write", filePath="<b>.txt", content=MARKUP, limit=float("nan"))
    server.answer = in_turn(write, call("write", filePath="b.txt", content=MARKUP), MARKUP)
    project.write({"evals/tests/t.yaml": "prompt: <i>Hi</i>\nbehavior: {mustUseTools: [read]}\n"})
    assert project.cli("eval", "run", "--model", "m", "--base-url", server.url).code == 1
    page = visit(project, "view=trials")
    rows(page, "trials").get_by_role("link").click()
    expect(page.locator(".asked")).to_have_text("<i>Hi</i>")
    expect(page.locator(".answered")).to_have_text(MARKUP)
    expect(page.locator("dialog dd pre").nth(1)).to_have_text(MARKUP)
    expect(page.locator("dialog .finding.bad")).to_contain_text("read")
    expect(page.locator("img, b, i, dialog script")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_markup_in_any_name_stays_text(folder, visit):
    names = dict.fromkeys(("model", "suite", "harness"), MARKUP)
    for letter in "PF":
        add_run(folder, {MARKUP: letter}, MARKUP, findings=[Finding(MARKUP, type=MARKUP)], **names)
    add_analysis(folder, (MARKUP, 0, 0, 0, MARKUP), baseline=MARKUP, model=MARKUP)
    for view in VIEWS:
        page = visit(folder, f"view={view}")
        expect(page.locator("#view")).to_contain_text(MARKUP)
        assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_hidden_characters_are_spelled_out_and_findings_stand_at_their_event(folder, visit):
    add_run(folder, {"a": "F"}, reply="safe\u202e\x1b\ud800")
    page = visit(folder, "view=trials")
    rows(page, "trials").get_by_role("link").click()
    expect(page.locator(".answered")).to_have_text("safe<U+202E><U+001B><U+D800>")
    expect(page.locator(".event").last).to_contain_text("said the wrong thing")


def test_the_policy_refuses_requests_and_markup(folder, browser, server):
    with browser.new_page() as page:
        page.goto(write_report(folder.path).as_uri())
        fetching = "url => fetch(url, {mode: 'no-cors'}).then(() => 'fetched', () => 'refused')"
        assert page.evaluate(fetching, f"{server.url}/models") == "refused"
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")
        unguarded = folder.write({"plain.html": "<p>"}) / "plain.html"
        page.goto(unguarded.as_uri())
        assert page.evaluate(fetching, f"{server.url}/models") == "fetched"


def test_the_keyboard_is_enough(history, visit):
    page = visit(history)
    page.keyboard.press("/")
    page.keyboard.type("test-1")
    expect(rows(page, "trials")).to_have_count(5)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".trial-header")).to_contain_text("run 4 · repeat 1")
    for key in "jjjkkkkj":
        page.keyboard.press(key)
    expect(page.locator(".trial-header")).to_contain_text("run 4 · repeat 2")
    page.reload()
    expect(page.locator(".trial-header")).to_contain_text("run 4 · repeat 2")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    page.wait_for_url(lambda url: "trial=" not in url)
    link = rows(page, "trials").get_by_role("link").last
    link.press("Enter")
    expect(page.locator("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()


def test_the_theme_follows_the_system_unless_one_is_chosen(history, visit):
    page = visit(history)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.select_option("[name=theme]", "light")
    assert not is_dark()


@pytest.mark.parametrize("view", VIEWS)
def test_a_narrow_window_needs_no_sideways_scrolling(history, visit, view):
    page = visit(history, f"view={view}")
    page.set_viewport_size({"width": 360, "height": 700})
    overflows = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth).length"
    assert page.locator("html, .scrolls").evaluate_all(overflows) == 0


def test_ten_thousand_trials_make_a_small_document(folder, visit):
    for letters in ("PP", "PF"):
        add_run(folder, once_each([letters] * 2500))
    page = visit(folder)
    expect(page.locator("#failing")).to_contain_text("2,500 regressions")
    assert elements(page) < 1500
    page.get_by_role("link", name="Trials").click()
    expect(page.locator("#trials h2")).to_have_text("10,000 trials")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("status")).to_have_text("51\u2013100 of 10,000")
    assert elements(page) < 1500
    page.fill("[name=search]", "test-2499")
    expect(rows(page, "trials")).to_have_count(4)
    rows(page, "trials").get_by_role("link").first.click()
    expect(page.locator(".answered")).to_have_text("Hello.")
    expect(page.locator("footer")).to_contain_text("Left out: 2,000 transcripts")


def test_the_page_says_what_it_left_out(folder, visit):
    for _ in range(201):
        add_run(folder, {"old": "P"})
    for _ in range(52):
        add_analysis(folder, ("b", 0, 0, 0, "identical"))
    add_run(folder, once_each("P" * 800 + "F"), reply="x" * 9000)
    page = visit(folder, "view=trials")
    assert (folder / "evals/results/index.html").stat().st_size < 6_500_000
    expect(page.locator("footer")).to_contain_text("Left out: 2 older runs")
    expect(page.locator("footer")).to_contain_text("2 older comparisons")
    expect(page.locator("footer")).to_contain_text("transcripts (it holds 6 MB")
    rows(page, "trials").get_by_role("link").first.click()
    expect(page.locator("#trial-title")).to_have_text("failed test-800")
    expect(page.locator(".answered")).to_contain_text("[1,000 characters left out of this page]")
    page = visit(folder, "view=trials&test=test-799")
    rows(page, "trials").get_by_role("link").click()
    expect(page.locator("dialog")).to_contain_text("did not fit")


def test_an_empty_store_and_a_bare_import_have_a_page(folder, visit):
    expect(visit(folder).locator("#view")).to_contain_text("No results yet")
    add_run(folder, {"": "P"}, "", purpose="import", prompt_sha256="", model="", pinned=False)
    expect(visit(folder).locator("#view")).to_contain_text("No finished eval run")
    expect(rows(visit(folder, "view=runs"), "runs")).to_contain_text("import")
    page = visit(folder, "view=trials")
    rows(page, "trials").get_by_role("link").click()
    expect(page.locator(".answered")).to_have_text("Hello.")


def test_history_simulated_turns_and_state_are_shown_as_such(project, server, visit):
    def agent(chat):
        for _ in chat.turns():
            chat.reply(f"Hello. {chat.prompt.text} {len(chat.history)}")
        chat.state({"refunds": [7]})

    add_tests(project, a={"history": [{"role": "user", "content": "Hm."}], "user": {"goal": "x"}})
    server.answer = lambda request: "Order 7." if len(request.said) == 2 else "###STOP###"
    assert evals.run(root=project.path, model="openai/m", harness=agent).ok
    page = visit(project, "view=trials")
    rows(page, "trials").get_by_role("link").click()
    dialog = page.locator("dialog")
    speakers = ["user", "user", "assistant", "simulated user", "assistant"]
    expect(dialog.locator(".speaker")).to_have_text(speakers)
    expect(dialog.locator("li.event").first).to_contain_text("history, and not scored")
    expect(dialog).to_contain_text('{"refunds": [7]}')
