// Charts, as SVG. Horizontal positions are percentages, so they fit any width without scaling text.

const MOST_POINTS = 30;
/** Errors that leave more of a run's rate open than this keep it off the trend's line. */
const MOST_OPEN = 0.02;

function along(share) {
  return `${(share * 100).toFixed(2)}%`;
}

function upright(classes, x, y1, y2) {
  return svg(`line.${classes}`, { x1: along(x), x2: along(x), y1, y2 });
}

/** A dot within its interval, on a scale from 0 to 1. The figures stand beside it as text. */
function intervalMark(value, [low, high], tone, ...background) {
  return svg(`svg.interval.${tone}`, { "aria-hidden": true },
    background,
    svg("line.span", { x1: along(low), x2: along(high), y1: "50%", y2: "50%" }),
    value !== null && svg("circle.dot", { cx: along(value), cy: "50%", r: 4.5 }),
  );
}

function axis(...labels) {
  return el("div.axis", labels.map((label) => el("span", label)));
}

function rateMark(run) {
  const grid = [0, 0.25, 0.5, 0.75, 1].map((x) => upright("grid", x, 0, "100%"));
  if (!run.interval) return null;
  if (isKnown(run)) return intervalMark(run.rate, run.interval, run.scripted ? "scripted" : "accent", grid);
  return intervalMark(null, run.interval, "warn", grid);
}

/** Whether the rate is known closely enough to be drawn as a dot. */
function isKnown(run) {
  return hasVerdict(run) && run.best_rate - run.rate <= MOST_OPEN;
}

/** One row of a forest plot that reaches from `-reach` to `reach`. */
function differenceMark({ difference, low, high }, margin, reach, tone) {
  const place = (value) => 0.5 + value / reach / 2;
  const band = { x: along(place(-margin)), width: along(margin / reach / 2), height: "100%" };
  return intervalMark(place(difference), [place(low), place(high)], tone,
    svg("rect.margin", band),
    [0, 1].map((x) => upright("grid", x, 0, "100%")),
    upright("zero", 0.5, 0, "100%"),
  );
}

/** Pass rates by run, each a link to its trials, with a rule wherever the prompt changed. */
function trendChart(trend) {
  const shown = trend.map((point, index) => {
    const run = runsById.get(point.run);
    const x = (index + 0.5) / trend.length;
    return { ...point, run, before: trend[index - 1]?.run, x, y: trendHeight(run.rate) };
  });
  // An outage is no fall in the pass rate.
  const judged = shown.filter(({ run }) => isKnown(run));
  const [first, last] = [shown[0].run, shown.at(-1).run];
  const tone = last.scripted ? "scripted" : "accent";
  const level = (rate) => [
    svg("line.grid", { x1: 0, x2: "100%", y1: trendHeight(rate), y2: trendHeight(rate) }),
    svg("text", { x: -8, y: trendHeight(rate) + 4, "text-anchor": "end" }, percent(rate)),
  ];
  const step = (to, index) => svg("line.path", {
    x1: along(judged[index].x), y1: judged[index].y, x2: along(to.x), y2: to.y,
  });
  return svg(`svg.trend.${tone}`, { role: "group", "aria-label": `Trend of ${last.prompt}` },
    [0, 0.5, 1].map(level),
    changeMarks(shown),
    judged.slice(1).map(step),
    shown.map(trendPoint),
    svg("text", { x: 0, y: 150 }, runAndDay(first)),
    svg("text", { x: "100%", y: 150, "text-anchor": "end" }, runAndDay(last)),
  );
}

function runAndDay(run) {
  return `run ${run.id}, ${day(run.started_at)}`;
}

function trendHeight(rate) {
  return 124 - 100 * rate;
}

function changeMarks(shown) {
  // Labelled from the right, leaving out any label that would run into a newer one.
  let labelledAt = Infinity;
  const changed = shown.filter(({ change, before }) => change && before);
  return changed.reverse().map(({ run, before, change, x }) => {
    const at = x - 0.5 / shown.length;
    const fits = labelledAt - at > 0.24;
    if (fits) labelledAt = at;
    const label = change === "prompt" ? shortHash(run) + (run.pinned ? "" : "*") : change;
    const link = svg("a.pin",
      svg("title", `What changed before run ${run.id}`),
      upright("target", at, 0, trendHeight(0)),
      upright("change", at, 16, trendHeight(0)),
      fits && svg("text.hash", { x: along(at), y: 10, "text-anchor": "middle" }, label),
    );
    return opening(link, { change: changeKey(before, run.id) });
  });
}

function trendPoint({ run, change, fresh, added, removed, edited, x, y }) {
  const description = [
    `Run ${run.id}, ${clock(run.started_at)}: ${rateText(run)}`,
    hasVerdict(run) && range(run.interval),
    run.errors && plural(run.errors, "error"),
    `${shortHash(run)}${run.pinned ? "" : " unpinned"}`,
    CHANGED[change],
    added && `${plural(added, "test")} added`,
    removed && `${plural(removed, "test")} removed`,
    edited && `${plural(edited, "test")} edited`,
    !fresh && "no new conversations",
  ];
  const note = (classes, height, text) => (
    svg(`text.${classes}`, { x: along(x), y: height, "text-anchor": "middle" }, text)
  );
  const moved = [
    added && `+${count(added)}`, removed && `−${count(removed)}`, edited && `~${count(edited)}`,
  ].filter(Boolean);
  return svg("a", { href: addressOf("trials", { run: run.id }) },
    svg("title", description.filter(Boolean).join(", ")),
    isKnown(run) ? [
      upright("span", x, ...run.interval.map(trendHeight)),
      svg(`circle.dot${fresh ? "" : ".hollow"}`, { cx: along(x), cy: y, r: 4 }),
    ] : upright("span.open.warn", x, y, trendHeight(run.best_rate)),
    run.errors && note("outage", trendHeight(0) - 4, "!"),
    moved.length && note("moved", trendHeight(0) + 12, moved.join("")),
  );
}
