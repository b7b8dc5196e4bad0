// The search box: every word must be in a name or a finding, or be the start of a hash.

function searchWords(state) {
  return state.search.toLowerCase().split(/\s+/).filter(Boolean);
}

function runHas(run, word) {
  run.text ??= [
    run.prompt, run.variant, armLabels.get(run.id), run.model, run.harness, run.suite,
  ].join(" ").toLowerCase();
  if (run.text.includes(word)) return true;
  // Any shorter word would be the start of some hash by chance.
  const digits = word.replace(/^sha256:/, "");
  const hashes = [run.prompt_sha256, run.fingerprint, run.tools_sha256, run.git_commit];
  return digits.length >= 4 && hashes.some((hash) => hash?.startsWith(digits));
}

/** A predicate of trials. It asks about each run once, and not for each of its trials. */
function trialSearch(state) {
  const words = searchWords(state);
  const unmet = new Map(report.runs.map((run) => [run, words.filter((w) => !runHas(run, w))]));
  return (trial) => unmet.get(trial.run).every((word) => searchText(trial).includes(word));
}

function searchText(trial) {
  const describe = ({ type, rule, message }) => `${type} ${rule} ${message}`;
  trial.text ??= [trial.id, trial.test, ...trial.findings.map(describe)].join(" ").toLowerCase();
  return trial.text;
}

/** The name of a data set stands for all of its rows. */
function isTest(test, wanted) {
  return !wanted || test === wanted || test.startsWith(`${wanted}#`);
}
