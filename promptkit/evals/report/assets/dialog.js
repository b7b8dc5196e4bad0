// The dialog over a view: one trial, the two sides of a flipped test, or a pin change.

const dialog = document.querySelector("dialog");
/** The changes of state that lead to the previous and the next item, where there is one. */
let neighbours = [];

/** An overlay has a `title`, lines of `details`, a `body` and, in a list, its `neighbours`. */
function showOverlay(state) {
  const kinds = { trial: trialOverlay, flip: flipOverlay, change: changeOverlay };
  const kind = OVERLAYS.find((name) => state[name]);
  const overlay = kind && kinds[kind](state);
  if (!overlay) {
    dialog.close();
    return;
  }
  neighbours = overlay.neighbours ?? [];
  const stepper = (label, key, side) => (
    setAvailable(button([label, el("kbd", key)], () => stepTo(side)), Boolean(neighbours[side]))
  );
  const body = el("div.conversation", { tabindex: 0 }, overlay.body);
  dialog.className = kind;
  replace(dialog,
    el("div.trial-header",
      el("div.heading",
        el("h2", { id: "trial-title" }, overlay.title),
        el("div.pager",
          overlay.neighbours && [stepper("Previous ", "k", 0), stepper("Next ", "j", 1)],
          button(["Close ", el("kbd", "esc")], () => dialog.close()),
        ),
      ),
      overlay.details.map((line) => el("p.detail", line)),
    ),
    body,
  );
  if (!dialog.open) dialog.showModal();
  body.focus();
}

function stepTo(side) {
  if (neighbours[side]) adjust(neighbours[side]);
}

function around(items, name, key) {
  const place = items.findIndex((item) => item.key === key);
  return [items[place - 1], items[place + 1]].map((item) => place >= 0 && item && { [name]: item.key });
}

function trialOverlay(state) {
  const trial = trialByKey(state.trial);
  return trial && {
    title: [badge(trial.outcome), " ", trial.test || trial.id],
    details: trialDetails(trial),
    body: conversation(trial),
    neighbours: state.view === "trials" && around(matchingTrials(state), "trial", trial.key) || null,
  };
}

function trialDetails(trial) {
  const facts = [
    `run ${trial.run.id}${trial.run.purpose === "run" ? "" : ` (${trial.run.purpose})`}`,
    `repeat ${trial.repeat}`,
    duration(trial.ms),
    trial.tokens && plural(trial.tokens, "token"),
    trial.reused && "reused",
    trial.extra && "extra",
  ];
  return [
    [armName(trial.run), " ", hashLabel(trial.run), " ", pinMark(trial.run), " on ", modelLabel(trial.run)],
    [facts.filter(Boolean).join(" · "), " · ", el("code", `promptkit eval show ${trial.id}`)],
  ];
}

function flipOverlay({ flip: key }) {
  const analysis = report.analyses[Number.parseInt(key, 10) - report.left_out.analyses - 1];
  const flips = analysis ? flipsOf(analysis) : [];
  const flip = flips.find((each) => each.key === key);
  if (!flip) return null;
  const side = (trial, index) => {
    const [name, passed] = index ? ["Candidate", flip.candidate] : ["Baseline", flip.baseline];
    const more = inRun(flip, index);
    return el("div.side",
      el("h3", name, " ", trial && badge(trial.outcome), " ", quiet(`${passed}/${flip.trials} passed in pairs`, more && `, and ${more}`)),
      trial
        ? [trialDetails(trial).map((line) => el("p.detail", line)), conversation(trial)]
        : empty("This run did not fit in the page. The command above prints both trials."),
    );
  };
  return {
    title: flip.test,
    details: [el("code", `promptkit eval show ${flip.baseline_trial} ${flip.candidate_trial}`)],
    body: el("div.sides", sidesOf(flip).map(side)),
    neighbours: around(flips, "flip", key),
  };
}
