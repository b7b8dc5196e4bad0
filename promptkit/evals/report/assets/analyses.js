// Comparisons and ablations: the answer first, then the forest plot and the flipped tests.

const BYTES_PER_TOKEN = 4;
const EXTRA_TRIALS = "Extra trials are outside the judged rounds, and count in no rate: they "
  + "ran again a test that looked broken or a trial that erred, or their round was not finished.";

function analysesView(state) {
  const analyses = report.analyses
    .filter((analysis) => subjectsOf(analysis).some((subject) => passesFilters(subject, state)))
    .reverse();
  return section("analyses", "Comparisons and ablations",
    "Changes in pass rate are from the baseline, in percentage points, with their interval. "
    + "The shaded band is the margin: a loss that is small enough to accept.",
    analyses.length
      ? paged("analyses", analyses, (page) => page.map(analysisCard), 5)
      : empty("None to show. ", el("code", "promptkit eval compare"), " and ",
        el("code", "promptkit eval ablate"), " add them."),
  );
}

function analysisCard(analysis) {
  const { kind, baseline, margin, rows, runs, tests, problems } = analysis;
  const carried = runs.filter((id) => runsById.has(id));
  const isAblation = kind === "ablate";
  const problem = ({ severity, message, remedy }) => (
    el("li", badge(severity, "warn"), " ", message, remedy && quiet(` · ${remedy}`))
  );
  return el("article.card.analysis",
    el("div.about",
      el("h3", isAblation ? `Ablation of ${baseline}` : `${rows[0].label} against ${baseline}`),
      el("p.detail",
        modelLabel(analysis),
        isAblation && wholePrompt(rows),
        ` · ${plural(tests, "test")} · margin ${points(-margin)} · `,
        timeLabel(analysis.started_at),
        // The sides can differ in profile, variant or model, so any filter might hide one.
        carried.length && [" · ", trialsLink({ ...cleared(FILTERS), run: carried.join() }, "trials")],
      ),
      isAblation ? proposalOf(analysis) : verdictOf(analysis),
      problems.length && el("ul.problems", problems.map(problem)),
    ),
    !isAblation && sidesTable(analysis),
    forestPlots(analysis),
    el("div.flips", flipsTable(analysis)),
    rows.some(hasExtraTrials) && el("p.detail.about.extra", EXTRA_TRIALS),
    !isAblation && differences(rows[0]),
    rows.some(({ flips, flipped }) => flips > flipped?.length) && el("p.detail.about",
      "Only the greatest losses are listed. ", el("code", "promptkit eval report --json"), " has all."),
    !isAblation && !rows[0].flipped && el("p.detail.about", "Flipped tests were not stored then."),
  );
}

function hasExtraTrials({ sides }) {
  return sides.some(({ measures }) => measures?.extra);
}

function wholePrompt(rows) {
  const [side] = rows.flatMap(({ sides }) => sides);
  return side && [` · ${side.harness} harness · `, hashLabel(side)];
}

function sidesTable({ baseline, rows: [row], number }) {
  const figures = (draw) => ({ run, measures }) => (measures ? draw({ ...measures, id: run }) : NOTHING);
  const columns = [
    ["Side", ({ role, label }) => [el("div.name", label), el("div.detail", role)]],
    ["sha256 and fingerprint", (side) => [
      digestLabel(side.prompt_sha256), el("div.detail", digestLabel(side.fingerprint)),
    ]],
    ["Model and harness", ({ model, scripted, harness }) => [
      modelLabel({ model, scripted }), el("div.detail", `${harness} harness`),
    ]],
    ["Pass rate", figures(rateText), ".number"],
    ["Passed", figures(tallyLabel), ".number"],
  ];
  const names = [{ role: "baseline", label: baseline }, { role: "candidate", label: row.label }];
  const sides = row.sides.map((side, index) => ({ ...side, ...names[index] }));
  return sides.length && el("div.compared", table(`sides${number}`, columns, sides));
}

function differences({ sides: [before, after], also_differ: others }) {
  if (!after) return null;
  const traced = changes.get(changeKey(before.run, after.run));
  return el("div.about.differences",
    el("h4", "What differs"),
    others?.length && el("p", `Other prompts that the agent loaded: ${listing(others)}.`),
    traced
      ? editsOf(traced, before, after)
      : el("p.detail", "The prompt under test has the same text, settings, tools and files on both sides."),
  );
}

function lead(tone, headline, ...rest) {
  return el(`div.lead.${tone}`, el("p.headline", headline), rest);
}

function estimate({ difference, low, high }) {
  return `${points(difference)} points (${points(low)} to ${points(high)})`;
}

function verdictOf({ rows: [row], tests, margin, scope }) {
  const { verdict, sequential, complete, unreached, tokens, dollars: cost, time_ms: time } = row;
  const broken = sequential?.broken.length && verdict !== "worse";
  const where = scope === "suite" ? `on these ${plural(tests, "test")}` : `on ${plural(tests, "test")}`;
  const open = verdict === "inconclusive" && scope !== "suite" && complete !== false && !unreached;
  return lead(rowTone(row),
    [verdict, unreached ? `: ${unreached}` : [broken && " on average", ` ${where}: ${estimate(row)}`]],
    unreached && el("p", "The figures below are no evidence about that change."),
    open && el("p", `That does not rule out a loss of ${Number((margin * 100).toFixed(2))} points. `,
      "For a verdict on just these tests, add ", el("code", "--decide"), "."),
    complete === false && el("p", "Some trials gave no result."),
    roundsNotes(row),
    (tokens || cost || time) && el("p.detail", [
      tokens && `${count(Math.round(tokens.baseline))} → ${count(Math.round(tokens.candidate))} tokens a trial (${relative(tokens)})`,
      cost && `cost a trial ${dollars(cost.baseline)} → ${dollars(cost.candidate)} (${relative(cost)})`,
      time && `${duration(Math.round(time.baseline))} → ${duration(Math.round(time.candidate))} a trial (${relative(time)})`,
    ].filter(Boolean).join(" · ")),
  );
}

/** What qualifies a verdict that was reached in rounds. */
function roundsNotes({ sequential, unreached }) {
  if (!sequential) return [];
  const { rounds, broken, suspects, stopped, stored, unseen } = sequential;
  const cause = stopped === "errors" ? "by trials that erred" : `at --${stopped}`;
  return [
    broken.length && el("p", el("strong.bad", "Broken outright: "), `${listing(broken)}.`),
    suspects.length && el("p", el("strong.warn", "May be broken: "), `${listing(suspects)}.`),
    stopped && el("p", `Stopped ${cause}. The same command resumes.`),
    el("p.detail", `After ${plural(rounds, "round")}. `,
      stored && `${plural(stored.trials, "baseline trial")} came from the store, the oldest of ${day(stored.oldest)}. `,
      unseen && !unreached && `On tasks that you have no test for, at 95%: ${estimate(unseen)}, ${unseen.verdict}.`),
  ];
}

function proposalOf(analysis) {
  const { proposal, rows, scripted, version, problems, stopped } = analysis;
  const proof = provenRow(analysis);
  const kept = rows.filter((row) => row.role === "screen" && row.ok && !isProposed(row, analysis));
  const keptNote = kept.length && el("p",
    `Keep ${listing(kept.flatMap(packsOf))}: droppable alone, but not shown to be with the others.`);
  if (!proof) {
    const unfinished = stopped || problems.some(({ severity }) => severity === "error")
      || rows.some((row) => row.complete === false || row.sequential?.stopped);
    const reason = unfinished ? "some results are missing" : "none was shown to be safe";
    return lead("plain", `No slimmer prompt: ${reason}.`, roundsNotes(rows.at(-1) ?? {}));
  }
  const tested = el("p", `Tested as a whole: ${estimate(proof)}.`);
  if (version === 1) {
    return lead("good", `Can go together: ${listing(packsOf(proof), 30)}`, tested, keptNote,
      el("p.detail", "The proposal and its saving were not stored then. Run it again with --reuse."));
  }
  const { omitted, omitted_tools: tools, saved_bytes: bytes, saved_tokens: tokens } = proposal;
  const figure = (value, label) => el("div", el("strong", value), el("div.detail", label));
  const file = (path, text) => el("details", el("summary", path), el("pre", text.trimEnd()));
  const names = [listing(omitted, 30), tools.length && `the tools ${listing(tools, 30)}`];
  return lead("good", `Proposal: omit ${names.filter(Boolean).join(", and ")}`,
    el("div.savings",
      figure(plural(bytes, "byte"), "saved in each request"),
      tokens === null
        ? figure(`about ${plural(Math.round(bytes / BYTES_PER_TOKEN), "token")}`, "in each request, estimated")
        : figure(plural(tokens, "token"), `saved in a mean trial${proof.tokens ? ` (${relative(proof.tokens)})` : ""}`),
      figure(`${points(proof.difference)} points`, `${points(proof.low)} to ${points(proof.high)}, tested as a whole`),
    ),
    keptNote,
    scripted && el("p", "Found with scripted replies, which say nothing about a model."),
    roundsNotes(proof),
    file(`${analysis.variant === "default" ? "Save as" : "Replace compose in"} ${proposal.path}`, proposal.yaml),
    proposal.tools_json && file(`Save as ${proposal.tools_path}`, proposal.tools_json),
  );
}

function packsOf({ packs, label }) {
  return packs.length ? packs : label.replace(/^without /, "").split(", ");
}

/** The row that tested the proposal. Version 1 has none, so there it is the largest safe set. */
function provenRow({ version, proposal, rows }) {
  if (version > 1) return proposal && rows[proposal.row];
  if (rows.some(({ complete }) => complete === false)) return null;
  const safe = rows.filter(({ ok }) => ok);
  return safe.toSorted((a, b) => packsOf(b).length - packsOf(a).length)[0];
}

function isProposed(row, analysis) {
  const proof = provenRow(analysis);
  return Boolean(proof) && packsOf(row).every((pack) => packsOf(proof).includes(pack));
}

function rowTone({ ok, verdict, sequential }) {
  if (ok) return "good";
  if (verdict === "keep") return "accent";
  return verdict === "worse" || sequential?.broken.length ? "bad" : "plain";
}

/** In an ablation only the proposal is green: packs that can each go may not go together. */
function rowLook(row, analysis) {
  if (analysis.kind !== "ablate" || !row.ok) return [row.verdict, rowTone(row)];
  if (row === provenRow(analysis)) return ["proposed", "good"];
  return [isProposed(row, analysis) ? "in proposal" : row.role === "joint" ? "drop" : "drop alone", "plain"];
}

/** One table for each level of confidence, so that the intervals in a table can be compared. */
function forestPlots(analysis) {
  const rows = byWeight(analysis);
  return [...new Set(rows.map(({ confidence }) => confidence))].map((level, place) => el("div.forest",
    forestPlot(analysis, rows.filter(({ confidence }) => confidence === level), place)));
}

function isHint({ role }, { kind, scope }) {
  return kind === "ablate" && role === "screen" && scope === "suite";
}

function changeHeading(row, analysis) {
  if (isHint(row, analysis)) return "Change, ± 2 standard errors";
  return row.confidence ? `Change, ${Number((row.confidence * 100).toFixed(2))}% interval` : "Change";
}

function forestPlot(analysis, shown, place) {
  const { kind, margin, rows, number } = analysis;
  const widest = Math.max(margin, ...rows.flatMap(({ low, high }) => [-low, high]));
  const reach = [0.1, 0.25, 0.5].find((step) => step >= widest) ?? Math.max(1, widest);
  const edge = Math.round(reach * 100);
  const size = ({ bytes, tokens, role }) => [
    bytes !== null && plural(bytes, "byte"),
    tokens && `${relative(tokens)} tokens`,
    isHint({ role }, analysis) && "a hint, with no guarantee",
  ].filter(Boolean).join(" · ");
  const columns = [
    ["Candidate", (row) => [
      el("div.name", row.label), kind === "ablate" && el("div.detail", size(row)),
    ], ".subject"],
    [axis(`−${edge}`, "0", `+${edge}`), (row) => (
      differenceMark(row, margin, reach, rowLook(row, analysis)[1])
    ), ".plot"],
    [changeHeading(shown[0], analysis), (row) => [
      el("strong", points(row.difference)), " ", quiet(`${points(row.low)} to ${points(row.high)}`),
    ], ".number.change"],
    ["Verdict", (row) => [
      badge(...rowLook(row, analysis)),
      row.complete === false && el("div.detail.warn", "incomplete"),
      row.sequential?.broken.length && el("div.detail", `broke ${plural(row.sequential.broken.length, "test")}`),
    ], ".verdict"],
  ];
  return table(`rows${number}x${place}`, columns, shown, 12);
}

/** The proposal, then the other sets of packs, then each pack alone. */
function byWeight(analysis) {
  const proof = analysis.kind === "ablate" && provenRow(analysis);
  const weight = (row) => (row === proof ? 0 : row.role === "joint" ? 1 : 2);
  return analysis.rows.toSorted((a, b) => weight(a) - weight(b));
}

function flipsOf(analysis) {
  return byWeight(analysis).flatMap((row) => (row.flipped ?? []).map((flip, place) => (
    { ...flip, row, place, key: `${analysis.number}:${row.runs[1]}:${flip.test}` }
  )));
}

/** The baseline's trial and the candidate's. Either is undefined if its run is not in the page. */
function sidesOf({ row, test, baseline_trial: before, candidate_trial: after }) {
  return [before, after].map((id, side) => trialByKey(`${row.runs[side]}:${id}:${test}`));
}

/** A flip counts pairs of trials that both gave a result. A side's run may hold more. */
function inRun({ trials: pairs, row, place }, side) {
  const own = row.sides[side]?.flipped[place];
  return own?.trials > pairs && `${own.passed}/${own.trials} in the whole run`;
}

function flipsTable(analysis) {
  const flips = flipsOf(analysis);
  const passes = (flip, side, other) => [
    el(flip[side] < flip[other] ? "strong.bad" : "span", `${flip[side]}/${flip.trials}`),
    el("div.detail", inRun(flip, side === "baseline" ? 0 : 1)),
  ];
  const columns = [
    [plural(new Set(flips.map(({ test }) => test)).size, "flipped test"), (flip) => [
      el("div.name", overlayLink({ flip: flip.key }, flip.test),
        flip.row.sequential?.broken.includes(flip.test) && [" ", badge("broken", "bad")]),
      el("div.detail.clipped", analysis.kind === "ablate"
        ? flip.row.label
        : sidesOf(flip).filter((trial) => trial?.outcome === "failed").map(gist)),
    ], ".test"],
    ["Baseline", (flip) => passes(flip, "baseline", "candidate"), ".number"],
    ["Candidate", (flip) => passes(flip, "candidate", "baseline"), ".number"],
  ];
  return flips.length && table(`flips${analysis.number}`, columns, flips, 5);
}
