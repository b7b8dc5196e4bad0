// The data block, unpacked. Every statistic in it was worked out in Python.

const report = JSON.parse(document.getElementById("data").textContent);
const runsById = new Map(report.runs.map((run) => [run.id, run]));
const transcripts = new Map(Object.entries(report.transcripts));
const changes = new Map(Object.entries(report.changes));

for (const run of report.runs) {
  run.subject = JSON.stringify([run.prompt, run.model, run.scripted, run.harness]);
}
// Its place in the store, which stays the same when the page is written again.
for (const [index, analysis] of report.analyses.entries()) {
  analysis.number = report.left_out.analyses + index + 1;
}

/** By run id. */
const armLabels = new Map(report.analyses.flatMap(({ kind, baseline, rows }) => (
  rows.filter(({ runs }) => runs.length === 2).flatMap(({ runs: [before, after], label }) => (
    [[before, kind === "ablate" ? "baseline" : baseline], [after, label]]
  ))
)));

/** Newest run first; within a run, what did not pass comes first. */
const trials = unpackTrials(report.trials);

function unpackTrials({ rows, tests, findings }) {
  const shared = findings.map(([weight, type, rule, message, event, unsure]) => (
    { weight, type, rule, message, event, unsure }
  ));
  const unpacked = rows.map(([run, id, test, repeat, outcome, ms, tokens, reused, extra, found]) => ({
    // Two tests with the same turns can share a conversation, and so an id.
    key: `${run}:${id}:${tests[test]}`,
    run: runsById.get(run),
    test: tests[test],
    findings: found.map((index) => shared[index]),
    id, repeat, outcome, ms, tokens, reused, extra,
  }));
  const passed = (trial) => trial.outcome === "passed";
  const { compare } = new Intl.Collator("en", { numeric: true });
  const places = new Map(tests.toSorted(compare).map((test, place) => [test, place]));
  return unpacked.sort((a, b) => (
    b.run.id - a.run.id
    || passed(a) - passed(b)
    || places.get(a.test) - places.get(b.test)
    || a.repeat - b.repeat
  ));
}

let trialsByKey;

function trialByKey(key) {
  trialsByKey ??= new Map(trials.map((trial) => [trial.key, trial]));
  return trialsByKey.get(key);
}

/** A comparison can span variants and models, so it belongs to those of its runs as well. */
function subjectsOf(analysis) {
  return [analysis, ...analysis.runs.map((id) => runsById.get(id)).filter(Boolean)];
}
