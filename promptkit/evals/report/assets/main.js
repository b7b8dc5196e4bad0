// Wires the controls to the address, and the address to the views.

const VIEWS = new Map(Object.entries({
  analyses: analysesView, tests: testsView, runs: runsView, trials: trialsView,
}));
const THEME_KEY = "promptkit-theme";
const controls = document.querySelectorAll(".filters :is(select, input)");
const subjects = [...report.runs, ...report.analyses];

function render() {
  const state = currentState();
  // Opening or closing the dialog leaves the view as it is, with its focus.
  if (viewAddress() !== drawnAddress) {
    drawnAddress = viewAddress();
    drawControls(state);
    drawView(state);
  }
  showOverlay(state);
}

/** For a step of the history. The browser would scroll before the view is drawn, and fall short. */
function arrive() {
  render();
  scrollTo(0, history.state?.top ?? 0);
}

/** The theme is the reader's and no part of the address, so Back leaves it alone. */
function keepTheme() {
  const control = document.querySelector("[name=theme]");
  const apply = () => { document.documentElement.dataset.theme = control.value; };
  control.addEventListener("input", apply);
  try {
    control.value = localStorage.getItem(THEME_KEY) ?? "";
    control.addEventListener("input", () => localStorage.setItem(THEME_KEY, control.value));
  } catch {
    // Where the browser refuses storage, the choice lasts until a reload.
  }
  apply();
}

function drawControls(state) {
  for (const control of controls) {
    const { name } = control;
    if (FILTERS.includes(name)) replace(control, filterOptions(name, state[name]));
    if (control.value !== state[name]) control.value = state[name];
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.href = addressOf(link.dataset.view);
    link.ariaCurrent = link.dataset.view === state.view ? "page" : null;
  }
  document.getElementById("trial-filters").hidden = !["tests", "runs", "trials"].includes(state.view);
  document.getElementById("outcome").hidden = state.view === "runs";

  const shown = subjects.filter((subject) => passesFilters(subject, state));
  const notice = document.getElementById("scripted");
  notice.hidden = !shown.some(({ scripted }) => scripted);
  replace(notice,
    el("strong", shown.every(({ scripted }) => scripted) ? "Scripted data. " : "Partly scripted. "),
    "Replies from a script are not a model's, and say nothing about a prompt.",
  );
}

function filterOptions(name, chosen) {
  const values = new Set([chosen, ...subjects.map((subject) => subject[name])].filter(Boolean));
  const option = (value) => {
    const scripted = name === "model" && subjects.every((s) => s.model !== value || s.scripted);
    return el("option", { value }, value, scripted && " (scripted)");
  };
  return [el("option", { value: "" }, "All"), [...values].sort().map(option)];
}

function drawView(state) {
  const container = document.getElementById("view");
  const followedLink = container.contains(document.activeElement);
  const view = VIEWS.get(state.view) ?? overviewView;
  const start = empty("No results yet. Start with ", el("code", "promptkit eval run"), ".");
  replace(container, view === overviewView && proofsSection(state), subjects.length ? view(state) : start);
  if (followedLink) document.querySelector("main").focus({ preventScroll: true });
}

function drawFooter() {
  const { left_out: leftOut, limits } = report;
  const missing = new Set(trials.map(({ id }) => id)).size - transcripts.size;
  const omissions = [
    leftOut.runs && `${plural(leftOut.runs, "older run")} (the page holds `
      + `${count(limits.runs)} runs or ${count(limits.trials)} trials)`,
    leftOut.analyses && `${plural(leftOut.analyses, "older comparison")} `
      + `(it holds ${limits.analyses})`,
    report.proofs.filter((proof) => proof.judged_at).length === limits.proofs
      && `any older proofs (it holds ${limits.proofs}, and those in pins/proofs)`,
    missing && `${plural(missing, "transcript")} (it holds ${limits.transcript_bytes / 1e6} MB, `
      + `and ${count(limits.earlier_transcripts)} from before the newest run)`,
  ].filter(Boolean);
  replace(document.querySelector("footer"),
    el("p", `${plural(report.runs.length, "run")} and ${plural(trials.length, "trial")}, `,
      "written by promptkit on ", timeLabel(report.written_at), "."),
    omissions.length && el("p", `Left out: ${omissions.join("; ")}. The store has them all.`),
  );
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (dialog.open) {
    if (event.key === "j" || event.key === "k") stepTo(event.key === "j" ? 1 : 0);
  } else if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    if (document.getElementById("trial-filters").hidden) {
      rememberScroll();
      history.pushState(null, "", addressOf("trials"));
      arrive();
    }
    document.querySelector("input").focus();
  }
}

document.title = `${report.project}: eval results`;
replace(document.getElementById("project"), report.project);
for (const control of controls) {
  control.addEventListener("input", () => adjust({ [control.name]: control.value, pages: "" }));
}
dialog.addEventListener("close", () => {
  // Back closes it too, and has then left the overlay's address already.
  if (!dialog.open && OVERLAYS.some((name) => currentState()[name])) closeOverlay();
});
dialog.addEventListener("mousedown", (event) => event.target === dialog && dialog.close());
addEventListener("keydown", onKey);
history.scrollRestoration = "manual";
addEventListener("scrollend", rememberScroll);
addEventListener("click", rememberScroll, { capture: true });
// Only the browser's own event is a step. The page sends one when it adjusts the present step.
addEventListener("hashchange", (event) => (event.isTrusted ? arrive() : render()));
keepTheme();
drawFooter();
arrive();
