// The verdicts of `promptkit prove`.

const PROOF_TONES = {
  better: "good", "no-worse": "good", passing: "good", accepted: "warn", worse: "bad", failing: "bad",
};

function proofsSection(state) {
  const proofs = report.proofs.filter((proof) => proofPasses(proof, state)).reverse();
  const columns = [
    ["Prompt and fingerprints", ({ name, before, after, in_pins: isHeld }) => [
      el("div.name", name, isHeld && [" ", badge("in pins/proofs", "accent")]),
      el("div.detail", before ? digestLabel(before) : "new", " → ", digestLabel(after)),
    ], ".subject"],
    ["Verdict", ({ verdict, overrides, reason }) => [
      badge(verdict, PROOF_TONES[verdict]),
      overrides && [quiet(" over "), badge(overrides, PROOF_TONES[overrides])],
      el("div.detail.reason", reason),
    ]],
    ["Pass rate", (proof) => proof.results.map((result) => proofFigures(proof, result)), ".figures"],
    ["When", ({ judged_at: judged, tested_at: tested }) => (
      judged ? timeLabel(judged) : quiet(tested ? ["tested ", timeLabel(tested)] : "not recorded")
    ), ".nowrap"],
  ];
  return proofs.length && section("proofs", "Proofs",
    ["Each verdict of ", el("code", "promptkit prove"), ", newest first."],
    table("proofs", columns, proofs, 5),
  );
}

/** A proof belongs to its prompt, and to each agent whose tests judged it. */
function proofPasses({ name, results }, state) {
  const passes = (prompt, model) => {
    const [profile, variant = "default"] = prompt.split("@");
    return passesFilters({ profile, variant, model }, state);
  };
  return passes(name) || results.some(({ agent, model }) => passes(name, model) || passes(agent, model));
}

function proofFigures({ name, before }, { agent, model, pass_rate: rate, contrast }) {
  const where = el("div.detail", agent !== name && `tests of ${agent}, `, modelLabel({ model }));
  if (!before || !contrast) return [el("div", `${(rate * 100).toFixed(1)}% of trials passed`), where];
  return [
    el("div", estimate(contrast), quiet(` at ${percent(contrast.confidence)}`)),
    where,
    el("div.detail",
      contrast.broken.length && [el("strong.bad", `broke ${plural(contrast.broken.length, "test")}`), " · "],
      flipsLink(contrast)),
  ];
}

/** Opens the first flipped test, if the page has the comparison that it came from. */
function flipsLink({ flipped: [first], flips }) {
  if (!first) return null;
  const isSame = (flip) => Object.keys(first).every((key) => flip[key] === first[key]);
  const found = report.analyses.flatMap(flipsOf).find(isSame);
  const label = plural(flips, "flipped test");
  return found ? overlayLink({ flip: found.key }, label) : label;
}
