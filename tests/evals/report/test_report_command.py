"""`eval report`, its Markdown table, and the refresh after a run."""

import re

import pytest
from markdown_it import MarkdownIt

from evals.report.histories import add_run, once_each

RUN = ("eval", "run", "--model", "script/evals/script.yaml", "--suite", "smoke-test")
MARKDOWN = ("eval", "report", "--format", "markdown")
PAGE = "evals/results/index.html"


def rendered(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def cells(markdown):
    rows = re.findall(r"(?s)<tr>(.*?)</tr>", rendered(markdown))
    return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in rows if "<td" in row]


def test_each_run_refreshes_the_page(example):
    for _ in range(2):
        trial = example.ok(*RUN, "--json").json["tests"][0]["trial"]
        assert trial in example.read(PAGE)


def test_reused_runs_add_no_point_to_the_trend(example):
    for options in ([], ["--reuse"], ["--rescore"], []):
        example.ok(*RUN, *options)
    (group,) = example.ok("eval", "report", "--json").json["results"]
    assert [point["run"] for point in group["standings"][0]["trend"]] == [3, 4]


def test_a_run_and_its_report_need_only_the_core_install(example):
    absent = "import sys; sys.modules.update(dict.fromkeys(['scipy', 'numpy', 'jinja2', 'openai']))"
    result = example.python("-c", f"{absent}; from promptkit.cli import main; main()", *RUN)
    assert result.code == 0, result.err
    assert (example / PAGE).is_file()


def test_the_command_prints_where_the_page_is_and_git_ignores_it(project):
    assert project.commit().ok("eval", "report").out == f"{PAGE}\n"
    assert (project / PAGE).is_file()
    assert project.git("status", "--porcelain") == ""


def test_the_table_has_the_latest_results_and_writes_nothing(project):
    add_run(project, once_each("FFFF"), suite="core")
    add_run(project, once_each("PPFE"), suite="core", pinned=False, harness="builtin")
    add_run(project, once_each("PPPP"), suite="core", model="script/s.yaml", scripted=True)
    table = project.ok(*MARKDOWN).out
    real, scripted = cells(table)
    assert real == [
        *("<code>builder</code>", "<code>m</code>", "50.0% to 75.0%", "15.0% to 95.4%"),
        *("2 of 4", "1"),
        *("0.2 s", "<code>aaaaaaaaaaaa</code> (unpinned)", "2030-01-31"),
    ]
    assert scripted[1] == "<code>script/s.yaml</code> (scripted)"
    assert table.startswith("Results on `core` (4 tests):")
    assert "Scripted replies are not a model's" in table
    assert project.ok(*MARKDOWN, "--json").json == {"markdown": table.removesuffix("\n")}
    assert not (project / PAGE).exists()


def test_each_set_of_tests_has_its_own_table(project):
    add_run(project, once_each("PPF"), suite="core")
    add_run(project, {"test-2": "P"}, suite="core")
    add_run(project, {"other": "P"}, suite="smoke")
    captions = re.findall("Results on (.*):", project.ok(*MARKDOWN).out)
    assert captions == ["`core` (3 tests)", "`core` (1 of 3 tests)", "`smoke` (1 test)"]
    assert len(cells(project.ok(*MARKDOWN, "--suite", "smoke").out)) == 1


def test_a_run_with_only_errors_has_no_rate_in_the_table(project):
    add_run(project, once_each("EE"))
    assert cells(project.ok(*MARKDOWN).out)[0][2:4] == ["no verdict", "-"]


def test_a_suite_that_lost_a_test_is_not_called_a_part_of_itself(project):
    add_run(project, once_each("PPP"), suite="core", whole_suite=True)
    add_run(project, once_each("PP"), "builder@llama", suite="core", whole_suite=True)
    captions = re.findall("Results on (.*):", project.ok(*MARKDOWN).out)
    assert captions == ["`core` (3 tests)", "`core` (2 tests)"]


def test_one_failure_is_never_rounded_away(project):
    add_run(project, {"a": "F" + "P" * 2999})
    assert cells(project.ok(*MARKDOWN).out)[0][2] == "99.9%"


def test_names_stay_text_in_the_table(project):
    name = "a | `b` <img src=x>\n# [c](d)"
    add_run(project, once_each("P"), model=name, suite=name)
    table = project.ok(*MARKDOWN).out
    assert cells(table)[0][1] == "<code>a | `b` &lt;img src=x&gt; # [c](d)</code>"
    assert not re.search("<(img|a|h1)", rendered(table))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*MARKDOWN, "--suite", "cor"), "Did you mean 'core'?"),
        (("eval", "report", "--suite", "core"), "Add --format markdown."),
    ],
)
def test_a_mistake_is_explained(project, arguments, message):
    add_run(project, once_each("P"), suite="core")
    result = project.cli(*arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_there_is_no_table_without_results(project):
    result = project.cli(*MARKDOWN)
    assert (result.code, result.out) == (2, "")
    assert "no results" in result.err


@pytest.mark.parametrize("obstacle", ["evals/results/trials.sqlite", f"{PAGE}/file"])
def test_a_damaged_store_or_an_unwritable_page_is_named(project, obstacle):
    result = project.write({obstacle: "not a database" * 100}).cli("eval", "report")
    assert result.code == 2
    assert obstacle.removesuffix("/file") in result.err
