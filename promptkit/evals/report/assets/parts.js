// The pieces that several views share.

const TONES = new Map(Object.entries({
  passed: "good", expected: "good", ok: "good",
  failed: "bad",
  error: "warn", denied: "warn",
  scripted: "scripted",
}));

function toneOf(word) {
  return TONES.get(word) ?? "plain";
}

function badge(word, tone = toneOf(word)) {
  return el(`span.badge.${tone}`, word);
}

function quiet(...content) {
  return el("span.quiet", content);
}

function section(id, title, explanation, ...content) {
  return el("section", { id }, el("h2", title), el("p.explanation", explanation), content);
}

/** A whole view's list, with a chip to undo each narrowing that no control shows. */
function listSection(id, title, state, content) {
  const chip = (name) => state[name] && el("a.chip", {
    href: addressWith({ [name]: "", pages: "" }),
    "aria-label": `Stop showing only ${name} ${state[name]}`,
  }, `${name} ${state[name]} ×`);
  return el("section.list", { id },
    el("div.heading", el("h2", title), chip("run"), chip("test")), content,
  );
}

function empty(...content) {
  return el("p.card.empty", content);
}

/** Every model's name goes through here, so that no script can pass for a model. */
function modelLabel({ model, scripted, harness }) {
  return el("span.model",
    (model || NOTHING).split(/(?<=\/)/).map((part) => [part, el("wbr")]),
    harness && harness !== "builtin" && quiet(` in ${harness}`),
    scripted && [" ", badge("scripted")],
  );
}

function subjectLabel(run) {
  return [el("div.name", run.prompt, " ", pinMark(run)), el("div.detail", modelLabel(run))];
}

function hashLabel(run) {
  return run.prompt_sha256 ? el("code", { title: run.prompt_sha256 }, shortHash(run)) : NOTHING;
}

function digestLabel(digest) {
  return digest ? el("code", { title: digest }, digest.slice(0, 12)) : NOTHING;
}

/** Marks a run of anything but what the lockfile pins today. */
function pinMark(run) {
  if (run.removed) return badge("removed");
  if (!run.prompt_sha256 || (run.pinned_now ?? run.pinned)) return null;
  return badge(run.pinned ? "no longer pinned" : "unpinned", "warn");
}

function notApplied(run) {
  const settings = Object.entries(run.not_applied);
  const title = visible(settings.map(([name, why]) => `${name}: ${why}`).join("\n"));
  const names = listing(settings.map(([name]) => name), 4);
  return settings.length && el("div.detail.warn", { title }, `not applied: ${names}`);
}

function filtersFor(run) {
  return Object.fromEntries(FILTERS.map((name) => [name, run[name]]));
}

/** Why the trial did not pass, or else what was noted. */
function gist({ outcome, findings }) {
  if (outcome !== "passed") return findings[0]?.message;
  const notes = findings.filter(({ weight, type }) => weight === "note" && type);
  return notes.length && `noted: ${[...new Set(notes.map(({ type }) => type))].join(", ")}`;
}

function timeLabel(iso) {
  return el("time", { datetime: iso, title: iso }, clock(iso));
}

function trialsLink(changes, ...content) {
  return el("a", { href: addressOf("trials", changes) }, content);
}

function rateLabel(run) {
  if (!hasVerdict(run)) return badge("no verdict", "warn");
  const isOpen = run.best_rate > run.rate;
  return [el(isOpen ? "strong.warn" : "strong", rateText(run)), run.interval && [" ", quiet(range(run.interval))]];
}

function tallyLabel(run) {
  const errors = trialsLink({ run: run.id, outcome: "error" }, plural(run.errors, "error"));
  return [
    `${count(run.passed)}/${count(run.trials)}`,
    run.errors && el("div.detail.warn", errors),
    run.reused && el("div.detail", `${count(run.reused)} reused`),
    run.extra && el("div.detail", `and ${count(run.extra)} extra`),
  ];
}
