// The list of trials.

function matchingTrials(state) {
  const runs = new Set(state.run.split(",").map(Number));
  const isFound = trialSearch(state);
  return trials.filter((trial) => (
    passesFilters(trial.run, state)
    && (!state.run || runs.has(trial.run.id))
    && isTest(trial.test, state.test)
    && (!state.outcome || trial.outcome === state.outcome)
    && isFound(trial)
  ));
}

function trialsView(state) {
  const matching = matchingTrials(state);
  const columns = [
    ["Outcome", (trial) => badge(trial.outcome)],
    ["Test", (trial) => [
      opening(el("a.name", trial.test || trial.id), { trial: trial.key }),
      trial.repeat > 1 && quiet(` repeat ${trial.repeat}`),
      el("div.detail.clipped", gist(trial)),
    ], ".test"],
    ["Prompt and model", (trial) => runLabel(trial.run), ".subject"],
    ["Time", (trial) => duration(trial.ms), ".number.wide"],
    ["Tokens", (trial) => (trial.tokens ? count(trial.tokens) : NOTHING), ".number.wide"],
    ["Run", (trial) => [
      el("span.narrow", "run "), count(trial.run.id), trial.reused && el("div.detail", "reused"),
      trial.extra && el("div.detail", { title: EXTRA_TRIALS }, "extra"),
    ], ".number.run"],
  ];
  return listSection("trials", plural(matching.length, "trial"), state,
    matching.length ? table("trials", columns, matching) : empty("No trial matches."),
  );
}
