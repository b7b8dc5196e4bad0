"""Results, rankings and failures after a project has changed, on real commands."""

import pytest

from evals.report.shop import OVERLAY, answer, commit, open_shop, question
from servers import Reply

MARKDOWN = ("eval", "report", "--format", "markdown")


@pytest.fixture
def shop(folder, server):
    """The default passes every test, and the variant `bad` fails them all."""
    server.answer = lambda request: "no" if "Refuse" in request.system else answer(request)
    open_shop(folder).append("profiles/shop.yaml", "optional: [tone]\n")
    commit(folder.write({"profiles/shop/bad.md": OVERLAY + "Refuse.\n"}), "Add a variant")
    return run(folder, "default", "bad")


def run(project, *variants, options=()):
    for variant in variants:
        assert " passed (" in project.cli("eval", "run", "--variant", variant, *options).out
    return project


def report(project):
    return project.ok("eval", "report", "--json").json


def leads(project):
    keys = ("best", "others", "missing", "doubt")
    rankings = report(project)["rankings"]
    assert all(ranking["clear"] == (ranking["doubt"] is None) for ranking in rankings)
    return [tuple(ranking[key] for key in keys) for ranking in rankings]


def results(project):
    return [each["run"] for group in report(project)["results"] for each in group["standings"]]


def test_a_run_without_a_pack_is_pinned_and_is_no_rival_of_the_whole_prompt(shop):
    run(shop, "default", options=["--without", "tone"])
    assert leads(shop) == [([1], [2], [], None)]
    assert "pinned" not in shop.ok(*MARKDOWN).out
    run(shop, "bad", options=["--without", "tone"])
    assert leads(shop) == [([1], [2], [], None), ([3], [4], [], None)]


@pytest.mark.parametrize(
    ("fragment", "pin", "pinned"),
    [("tone", True, [False, True]), ("core", True, [False, False]), ("core", False, [True, True])],
)
def test_a_run_without_a_pack_is_pinned_while_what_it_kept_is(shop, fragment, pin, pinned):
    run(shop, "default", options=["--without", "tone"]).append(f"fragments/{fragment}.md", "So.\n")
    if pin:
        shop.ok("pin", "update")
    assert [each["pinned_now"] for each in report(shop)["runs"][::2]] == pinned


def test_a_pack_that_stops_being_optional_takes_its_results_along(shop):
    run(shop, "default", options=["--without", "tone"])
    shop.replace("profiles/shop.yaml", "optional: [tone]\n", "")
    assert results(shop) == [1, 2]


def test_a_deleted_variant_is_no_result_rival_or_failure(shop):
    run(shop, "terse")
    (shop / "profiles/shop/bad.md").unlink()
    found = report(shop)
    assert [each["removed"] for each in found["runs"]] == [False, True, False]
    assert (results(shop), found["failing"], leads(shop)) == ([1, 3], [], [([1, 3], [], [], "tie")])
    assert "shop@bad" not in shop.ok(*MARKDOWN).out


def test_a_renamed_profile_leaves_no_results_and_a_broken_one_keeps_them(shop):
    (shop / "fragments/core.md").unlink()
    assert results(shop) == [1, 2]
    shop.git("checkout", ".")
    shop.git("mv", "profiles/shop.yaml", "profiles/store.yaml")
    shop.git("mv", "profiles/shop", "profiles/store")
    assert (results(shop), report(shop)["failing"], leads(shop)) == ([], [], [])


def test_a_variant_that_lacks_a_new_test_keeps_the_lead_open_until_it_is_run(shop):
    run(shop.write(question(12)), "terse", "bad")
    assert leads(shop) == [([3], [4], [1], "other-tests")]
    assert "`shop` (tests changed since)" in shop.ok(*MARKDOWN).out
    (shop / "profiles/shop/terse.md").unlink()
    assert leads(shop) == [([4], [], [1], "other-tests")]
    assert leads(run(shop, "default")) == [([5], [4], [], None)]


def test_the_variants_that_were_not_run_again_have_no_clear_lead_either(shop, server):
    run(run(shop, "terse").write(question(12)), "terse")
    assert leads(shop) == [([4], [], [1, 2], "other-tests")]
    server.answer = lambda request: Reply("Unwell.", status=400)
    assert leads(run(shop, "terse")) == [([1], [2], [5], "other-tests")]


def test_a_part_of_the_tests_leaves_the_lead_alone(shop):
    run(shop, "bad", options=["--pattern", "t00*"])
    assert leads(shop) == [([1], [2], [], None)]


def test_a_deleted_test_fails_no_more(shop):
    (shop / "evals/tests/t00.yaml").unlink()
    assert [each["test"] for each in report(shop)["failing"]][:1] == ["t01.yaml"]
    assert leads(shop) == [([1], [2], [], "other-tests")]


def test_an_edited_test_is_no_regression_and_not_flaky_and_keeps_the_lead_open(shop):
    shop.replace("evals/tests/t00.yaml", "yes", "never said")
    found = report(run(shop, "default"))
    trend = found["results"][0]["standings"][0]["trend"]
    assert (found["regressions"], found["flaky"], trend[-1]["edited"]) == ([], [], 1)
    assert (found["failing"][0]["test"], found["failing"][0]["run"]) == ("t00.yaml", 3)
    assert leads(shop) == [([3], [2], [], "other-tests")]
    assert leads(run(shop, "bad")) == [([3], [4], [], None)]


def test_tests_from_another_folder_are_not_taken_for_deleted(shop):
    shop.write({"more/x.yaml": shop.read("evals/tests/t00.yaml")})
    run(shop, "bad", options=["--tests", "more"])
    assert "x.yaml" in [each["test"] for each in report(shop)["failing"]]
