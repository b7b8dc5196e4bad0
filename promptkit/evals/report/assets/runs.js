// Every run that the page carries, whatever its purpose.

function runsView(state) {
  const words = searchWords(state);
  const runs = report.runs
    .filter((run) => passesFilters(run, state) && words.every((word) => runHas(run, word)))
    .reverse();
  const columns = [
    ["Run", (run) => [
      el("div.name", trialsLink({ run: run.id }, `Run ${run.id}`)),
      el("div.detail", timeLabel(run.started_at)),
    ], ".nowrap"],
    ["Prompt and model", (run) => [runLabel(run), notApplied(run)], ".subject"],
    ["Tests", (run) => (
      run.purpose === "import" ? NOTHING : [count(run.tests), el("div.detail", run.suite)]
    ), ".number.wide"],
    ["Pass rate", (run) => [
      rateLabel(run), run.stopped && el("div.detail.warn", `stopped: ${run.stopped}`),
    ], ".rate"],
    [axis("0", "50", "100%"), rateMark, ".plot.wide"],
    ["Passed", tallyLabel, ".number"],
    ["Took", (run) => duration(run.duration_ms), ".number.wide"],
    ["sha256", hashLabel, ".nowrap.wide"],
  ];
  return section("runs", "Runs",
    ["Imports, arms of comparisons and ablations, runs that stopped early and runs of removed "
      + "prompts are listed here, but stay out of the results and trends. ",
    runs.some(({ extra }) => extra) && EXTRA_TRIALS],
    runs.length ? table("runs", columns, runs) : empty("No run matches."),
  );
}

function armName(run) {
  const label = armLabels.get(run.id);
  if (run.purpose === "ablate" && label) return [run.prompt, " ", quiet(label)];
  return label ?? (run.prompt || NOTHING);
}

/** An arm carries a profile's name but maybe not its bytes, so the purpose goes with the name. */
function runLabel(run) {
  return [
    el("div.name", armName(run), run.purpose !== "run" && [" ", badge(run.purpose)],
      " ", pinMark(run)),
    el("div.detail", modelLabel(run)),
  ];
}
