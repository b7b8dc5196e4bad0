// A pin change between two runs: its fragments, their diff and the commit.

const CHANGED = { prompt: "text changed", tools: "tools changed", settings: "settings changed" };

function changeKey(before, after) {
  return `${before}-${after}`;
}

/** The edited fragments by name, or else the kind of change. */
function changeLink(before, after, kind) {
  const key = changeKey(before, after);
  const parts = changes.get(key)?.edits?.map(({ part }) => part);
  return overlayLink({ change: key }, parts?.length ? `${listing(parts, 2)} changed` : CHANGED[kind]);
}

function commitLabel({ id, subject }) {
  return [el("code", { title: id }, id.slice(0, 7)), " ", subject];
}

function changeOverlay({ change: key }) {
  const [before, after] = key.split("-").map((id) => runsById.get(Number(id)));
  if (!before || !after) return null;
  const side = (run) => [`run ${run.id} `, hashLabel(run), ` passed ${rateText(run)}`];
  const traced = changes.get(key);
  const untraced = `Only the latest ${report.limits.changes} changes are traced.`;
  return {
    title: `What changed in ${after.prompt}`,
    details: [[side(before), " → ", side(after)], modelLabel(after)],
    body: traced ? [commitNote(traced, after), editsOf(traced, before, after)] : empty(untraced),
  };
}

function commitNote({ commit, head }, after) {
  if (commit) {
    return el("p.card.call.commit", "Pinned by ", commitLabel(commit), quiet(` · ${commit.date}`));
  }
  if (!head) return empty("No commit is known: git is missing, or has no history of this project.");
  const base = after.git_commit && [" It ran on top of ", el("code", after.git_commit.slice(0, 7)), "."];
  return empty("No commit was found that pins the newer version.", base);
}

function editsOf({ edits }, before, after) {
  if (!edits) {
    const aspects = [["text", "prompt_sha256"], ["tools", "tools_sha256"], ["settings", "settings_sha256"]];
    const differ = aspects.filter(([, hash]) => before[hash] !== after[hash]).map(([name]) => name);
    return empty(`The ${differ.join(" and ") || "variables"} changed. There is no diff, because git `
      + "does not have both versions. Commit a prompt before you edit it again to keep its diff.");
  }
  const edit = ({ summary, notes, diff }) => el("div.card.call.edit",
    el("div.name", summary), notes.map((note) => el("div.detail", note)), diff && diffBlock(diff),
  );
  return paged(null, edits, (page) => page.map(edit), 20);
}

function diffBlock(diff) {
  // The diff spells out every joiner. `visible` does so again for those that join nothing.
  const joined = diff.replace(/<U\+(200[CD])>/g, (_, code) => String.fromCharCode(`0x${code}`));
  const tone = (line) => ({ "+": "good", "-": "bad", " ": "same" })[line[0]] ?? "plain";
  return el("pre.diff", joined.trimEnd().split("\n").map((line) => el(`div.${tone(line)}`, line)));
}
