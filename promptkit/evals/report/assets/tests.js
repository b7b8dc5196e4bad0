// Each test by itself, whichever other tests its runs had.

const MOST_MARKS = 12;

let followed;

/** A record for each current test of each subject: regressions first, then other failures. */
function followedTests() {
  if (followed) return followed;
  const keyOf = (run, test) => `${run.subject}\n${test}`;
  const index = (found) => new Map(found.map((f) => [keyOf(runsById.get(f.run), f.test), f]));
  const [failing, regressions, flaky] = [report.failing, report.regressions, report.flaky].map(index);
  const results = new Set(report.results.flatMap((group) => group.standings.map(({ run }) => run)));
  const removed = new Set(report.removed_tests);
  const byKey = new Map();
  for (const trial of trials) {
    const { run, test } = trial;
    if (run.purpose !== "run" && run.purpose !== "rescore") continue;
    const key = keyOf(run, test);
    if (!byKey.has(key)) {
      byKey.set(key, {
        test, run, trials: [], current: false,
        failing: failing.get(key), regression: regressions.get(key), flaky: flaky.get(key),
      });
    }
    const record = byKey.get(key);
    record.trials.push(trial);
    record.current ||= results.has(run.id) && !removed.has(test);
  }
  const rank = (each) => (each.regression ? 0 : each.failing ? 1 : statusOf(each) === "error" ? 2 : 3);
  followed = [...byKey.values()].filter(({ current }) => current).sort((a, b) => rank(a) - rank(b));
  return followed;
}

/** `trials` has the newest run first, and within it what did not pass. */
function statusOf({ failing, trials: own }) {
  return failing ? "failed" : own[0].outcome;
}

function failedTrial({ failing, trials: own }) {
  return own.find(({ id, run }) => id === failing.trial && run.id === failing.run);
}

/** A mark for each run, oldest first, which opens the run's worst trial. */
function historyMarks({ trials: own }) {
  const byRun = [...Map.groupBy(own, ({ run }) => run)].slice(0, MOST_MARKS).reverse();
  return el("span.marks", byRun.map(([run, group]) => {
    const worst = group.find(({ outcome }) => outcome === "failed") ?? group[0];
    const passed = group.filter(({ outcome }) => outcome === "passed").length;
    const label = `Run ${run.id}, ${shortHash(run)}: ${worst.outcome}, ${passed}/${group.length} passed`;
    const mark = overlayLink({ trial: worst.key }, { passed: "✓", failed: "×", error: "!" }[worst.outcome]);
    mark.className = `mark ${toneOf(worst.outcome)}${passed && passed < group.length ? " partly" : ""}`;
    mark.title = mark.ariaLabel = visible(label);
    return mark;
  }));
}

function testStatus(record) {
  const { failing, regression, flaky } = record;
  const unsteady = flaky && [" ", badge("flaky", "warn")];
  if (!failing) {
    return [statusOf(record) === "error" ? badge("no verdict", "warn") : badge("passed"), unsteady];
  }
  const since = regression && (regression.change
    ? changeLink(regression.previous_run, regression.since_run, regression.change)
    : "same prompt");
  return [
    badge(regression ? "regression" : "failed", "bad"), unsteady,
    el("div.detail",
      failing.trials > 1 && `${failing.passed}/${failing.trials} passed · `,
      `since run ${failing.since_run}`, since && [" · ", since],
    ),
  ];
}

function testName(record) {
  const trial = record.failing ? failedTrial(record) : record.trials[0];
  return [
    el("div.name", overlayLink({ trial: trial.key }, record.test)),
    el("div.detail.clipped", gist(trial)),
  ];
}

function testedSubject({ run, failing }) {
  return subjectLabel(failing ? runsById.get(failing.run) : run);
}

function testsView(state) {
  const isFound = trialSearch(state);
  const records = followedTests().filter((record) => (
    passesFilters(record.run, state)
    && isTest(record.test, state.test)
    && (!state.outcome || statusOf(record) === state.outcome)
    && record.trials.some(isFound)
  ));
  const columns = [
    ["Test", testName, ".test"],
    ["Prompt and model", testedSubject, ".subject"],
    ["Runs, oldest first", historyMarks, ".history"],
    ["Now", testStatus, ".status"],
  ];
  return listSection("tests", plural(records.length, "test"), state,
    records.length ? table("tests", columns, records) : empty("No test matches."),
  );
}

/** On the overview, the failing rows of one data set share a line, so that they bury nothing. */
function failingSection(state) {
  const wanted = followedTests().filter(({ run }) => passesFilters(run, state));
  const failing = wanted.filter((record) => record.failing);
  const fileOf = ({ test }) => test.replace(/(\.(?:ya?ml|json))#.*/is, "$1");
  const groups = [...Map.groupBy(failing, (each) => `${each.run.subject}\n${fileOf(each)}`).values()];
  const regressed = (records) => records.filter(({ regression }) => regression).length;
  const rowsLink = ([first]) => el("a", {
    href: addressOf("tests", { test: fileOf(first), outcome: "failed", ...filtersFor(first.run) }),
  }, fileOf(first));
  const either = (alone, several) => (group) => (group.length > 1 ? several(group) : alone(group[0]));
  const columns = [
    ["Test", either(testName, (group) => [
      el("div.name", rowsLink(group)), el("div.detail", `${count(group.length)} rows fail`),
    ]), ".test"],
    ["Prompt and model", ([first]) => testedSubject(first), ".subject"],
    ["Runs, oldest first", either(historyMarks, () => ""), ".history"],
    ["Now", either(testStatus, (group) => (
      badge(regressed(group) ? plural(regressed(group), "regression") : "failed", "bad")
    )), ".status"],
  ];
  const erred = wanted.filter((record) => statusOf(record) === "error").length;
  const unjudged = erred && el("a", { href: addressOf("tests", { outcome: "error" }) },
    `${plural(erred, "test")} erred when last run, and may fail too.`);
  return section("failing", "Failing now",
    [failing.length && `${plural(failing.length, "test")}, with ${plural(regressed(failing), "regression")}. `,
      "Each test is followed by itself. A regression passed in an earlier run. ", unjudged],
    groups.length ? table("failing", columns, groups, 8) : empty("No test has a failing verdict."),
  );
}
