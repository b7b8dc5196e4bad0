// One trial's conversation, with each finding at the event that it is about.

const EVENTS_PER_PAGE = 200;
const LINES_UNFOLDED = 8;

function conversation(trial) {
  if (!transcripts.has(trial.id)) {
    return [
      trial.findings.map(findingNote),
      empty("This transcript did not fit in the page. The command above prints it."),
    ];
  }
  const { events, files, failure, state, verify } = JSON.parse(transcripts.get(trial.id));
  const indexes = new Set(events.map(({ index }) => index));
  // What decided the outcome stands at the top as well, where it is seen without scrolling.
  const leading = trial.findings.filter((f) => f.weight === "failed" || !indexes.has(f.event));
  const draw = (event) => el(`li.event${event.nested ? ".nested" : ""}`,
    event.index < 0 && quiet("From the test's history, and not scored"),
    event.role ? message(event) : toolCall(event),
    trial.findings.filter((finding) => finding.event === event.index).map(findingNote),
  );
  return [
    leading.map(findingNote),
    unusedSettings(trial.run),
    paged(null, events, (page) => el("ol", page.map(draw)), EVENTS_PER_PAGE),
    failure && el("p.ending", el("strong.bad", "The agent did not finish: "), failure),
    state && folded("Final state", state),
    verify && verification(verify),
    files.length && [el("h3", "Files"), paged(null, files, (page) => page.map(changedFile))],
  ];
}

function findingNote({ weight, type, rule, message: text, unsure }) {
  return el(`div.finding.${toneOf(weight)}`,
    el("div", el("strong", weight), " ", type, rule && rule !== type && quiet(` (${rule})`),
      unsure && [" ", badge("unsure", "warn")]),
    el("div.text", text),
  );
}

function unusedSettings(run) {
  return Object.entries(run.not_applied).map(([setting, why]) => (
    el("div.finding.warn", el("strong", "not applied"), ` ${setting}: ${why}`)
  ));
}

function verification({ exit, text, restored }) {
  const ending = exit === null ? badge("timed out", "warn") : badge(`exit ${exit}`, exit ? "bad" : "good");
  return el("div.card.call.verify",
    el("div.heading", el("strong", "The test's verify command"), ending),
    restored.length && el("div.detail.warn", `Put back first, as the agent had changed them: ${listing(restored)}`),
    text.trim() && folded("Output", text),
  );
}

function message({ role, text, nested, simulated }) {
  const speaker = !nested ? role : role === "user" ? "delegating agent" : "subagent";
  return [
    el("div.speaker", simulated ? "simulated user" : speaker),
    el(`div.text.${role === "user" ? "asked" : "answered"}`, text.trim()),
  ];
}

function toolCall({ tool, arguments: given, status, exit, permission, ms, text }) {
  const facts = [
    exit && `exit ${exit}`,
    ["granted", "denied"].includes(permission) && `permission ${permission}`,
    ms !== null && duration(ms),
  ];
  return el("div.card.call",
    el("div.heading",
      el("strong", el("code", tool)), badge(status), quiet(facts.filter(Boolean).join(" · ")),
    ),
    el("dl", given.map(([name, value]) => [el("dt", name), el("dd", el("pre", value))])),
    text.trim() && folded("Output", text),
  );
}

function changedFile({ path, change, text, truncated }) {
  return el("div.card.call",
    el("div.heading", el("code", path), badge(change), truncated && quiet("stored only in part")),
    text && folded("Contents", text),
  );
}

function folded(label, text) {
  const lines = text.trimEnd().split("\n").length;
  return el("details", lines <= LINES_UNFOLDED ? { open: "" } : {},
    el("summary", `${label}, ${plural(lines, "line")}`),
    el("pre", text.trimEnd()),
  );
}
