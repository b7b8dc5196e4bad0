// The overview: where each prompt stands, which variant leads, what broke, and the trends.

function overviewView(state) {
  const wanted = ({ run }) => passesFilters(runsById.get(run), state);
  const groups = report.results
    .map((group) => ({ ...group, standings: group.standings.filter(wanted) }))
    .filter((group) => group.standings.length);
  const rankings = report.rankings.filter(({ best, others, missing }) => (
    [...best, ...others, ...missing].some((run) => wanted({ run }))
  ));
  if (!groups.length) {
    const runs = el("a", { href: addressOf("runs") }, "Runs");
    return empty("No finished eval run matches. All other kinds are in ", runs, ".");
  }
  return [
    resultsSection(groups),
    failingSection(state),
    trendsSection(groups),
    rankingsSection(rankings),
    flakySection(report.flaky.filter(wanted)),
  ];
}

function testSetName({ suites, tests, first_test: first, part_of: whole }) {
  const size = whole ? `${count(tests)} of ${plural(whole, "test")}` : plural(tests, "test");
  return suites.length ? `${suites.join(", ")} · ${size}` : `${size}, from ${first}`;
}

const outdatedRuns = new Set(
  report.results.flatMap(({ standings }) => standings).filter(({ outdated }) => outdated).map(({ run }) => run),
);

function testsMark(run) {
  return outdatedRuns.has(run.id) && [" ", badge("tests changed since", "warn")];
}

function resultsSection(groups) {
  const columns = [
    ["Prompt and model", (run) => [
      el("div.name", trialsLink({ run: run.id }, run.prompt), " ", pinMark(run), testsMark(run)),
      el("div.detail", modelLabel(run), el("span.narrow", ` · run ${run.id}`)),
      notApplied(run),
    ], ".subject"],
    ["Pass rate", rateLabel, ".rate"],
    [axis("0", "50", "100%"), rateMark, ".plot.wide"],
    ["Passed", tallyLabel, ".number"],
    ["Time", (run) => [
      duration(run.median_ms),
      run.p90_ms !== null && el("div.detail.wide", `p90 ${duration(run.p90_ms)}`),
    ], ".number"],
    ["Tokens", (run) => (run.median_tokens ? count(run.median_tokens) : NOTHING), ".number.wide"],
    ["Tested", (run) => [
      hashLabel(run),
      el("div.detail", `run ${run.id}, `, timeLabel(run.started_at)),
    ], ".when.wide"],
  ];
  const draw = (group) => [
    el("h3", testSetName(group)),
    table(`results${groups.indexOf(group)}`, columns, group.standings.map(({ run }) => runsById.get(run)), 20),
  ];
  return section("results", "Results",
    "The latest run of each prompt. The 95% intervals count tests, not trials, and an error is "
    + "not a pass: it makes the rate a range. Times and tokens are medians per trial.",
    paged("results", groups, (page) => page.map(draw), 4),
  );
}

function flakySection(flaky) {
  const columns = [
    ["Test", ({ test, run }) => {
      const subject = runsById.get(run);
      return [
        el("div.name", trialsLink({ test, ...filtersFor(subject) }, test)),
        el("div.detail", `${subject.prompt} on `, modelLabel(subject)),
      ];
    }],
    ["Passed", ({ passed, failed, within_run }) => [
      el("strong.warn", `${passed}/${passed + failed}`),
      el("div.detail", within_run ? "within a run" : "between runs"),
    ], ".number"],
  ];
  return section("flaky", "Flaky tests",
    "Both passed and failed on the same bytes and settings.",
    flaky.length ? table("flaky", columns, flaky, 5) : empty("None found."),
  );
}

function trendsSection(groups) {
  const trends = groups.flatMap((group) => (
    group.standings.filter(({ trend }) => trend.length > 1).map((each) => ({ ...each, group }))
  ));
  const card = ({ run, trend, group }) => el("figure.card",
    el("figcaption",
      subjectLabel(runsById.get(run)),
      el("div.detail",
        testSetName(group),
        trend.length > MOST_POINTS && ` · last ${MOST_POINTS} of ${trend.length} runs`,
      ),
    ),
    trendChart(trend.slice(-MOST_POINTS)),
    latestChanges(trend),
  );
  return section("trends", "Trends",
    "A dashed line is a new pin, or with *, an unpinned edit, and opens its diff. "
    + "+1 is a test added, and ~1 one edited. ! is a run with errors, and its amber bar the rates "
    + "that they leave open. A hollow dot only reuses conversations.",
    trends.length
      ? paged("trends", trends, (page) => el("div.cards", page.map(card)), 6)
      : empty("A trend needs two runs of a prompt on one model."),
  );
}

function latestChanges(trend) {
  const steps = trend.slice(1).map((point, index) => ({ ...point, before: trend[index].run }));
  const line = ({ before, run, change }) => {
    const span = changes.get(changeKey(before, run))?.span;
    return el("li.detail", `run ${run}: `, changeLink(before, run, change), span && spanLabel(span));
  };
  const lines = steps.filter(({ change }) => change).slice(-3).reverse().map(line);
  return lines.length && el("ul.changes", lines);
}

const DOUBTS = {
  "not-pinned": ["out of date", "warn", "Run the marked variants on their pins."],
  "other-tests": ["out of date", "warn", "Run every variant on the same, present tests."],
  errors: ["not known", "warn", "Trials that erred might have passed."],
  tie: ["tie", "plain"],
  noise: ["within noise", "plain"],
};

function rankingsSection(rankings) {
  const contests = rankings.map(({ best, others, missing, doubt }) => {
    const [leaders, rest, absent] = [best, others, missing].map((ids) => ids.map((id) => runsById.get(id)));
    return { leader: leaders[0], leaders, rest, absent, doubt };
  });
  const variants = (runs, unranked = false) => runs.map((run) => el("div",
    el("span.name", run.variant), " ", quiet(rateText(run)), " ", pinMark(run),
    unranked ? [" ", badge(`on another set of ${plural(run.tests, "test")}`, "warn")] : testsMark(run),
    hasVerdict(run) && run.errors && [" ", badge(plural(run.errors, "error"), "warn")],
  ));
  const columns = [
    ["Profile and model", ({ leader }) => [
      el("div.name", leader.profile, leader.without.length && ` without ${listing(leader.without)}`,
        " ", quiet(`· ${plural(leader.tests, "test")}`)),
      el("div.detail", modelLabel(leader)),
    ], ".subject"],
    ["Best", ({ leaders }) => variants(leaders)],
    ["Others", ({ rest, absent }) => (
      rest.length + absent.length ? [variants(rest), variants(absent, true)] : NOTHING
    )],
    ["Lead", ({ doubt }) => {
      const [word, tone, reason] = DOUBTS[doubt] ?? ["clear", "good"];
      return [badge(word, tone), el("div.detail", reason)];
    }],
  ];
  return section("rankings", "Best variant per model",
    ["A lead is clear when the intervals do not overlap. ",
      el("code", "promptkit eval compare"), " can settle a closer one."],
    contests.length
      ? table("rankings", columns, contests, 10)
      : empty("Run two variants of a profile on the same model and tests."),
  );
}
