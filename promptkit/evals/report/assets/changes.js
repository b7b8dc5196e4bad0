// A pin change between two runs: its fragments, their diff and their commits.

const CHANGED = {
  prompt: "text changed", tools: "tools changed", files: "files changed", settings: "settings changed",
};

function changeKey(before, after) {
  return `${before}-${after}`;
}

/** The edited fragments by name, or else the kind of change. */
function changeLink(before, after, kind) {
  const key = changeKey(before, after);
  const parts = changes.get(key)?.edits?.map(({ part }) => part);
  return overlayLink({ change: key }, parts?.length ? `${listing(parts, 2)} changed` : CHANGED[kind]);
}

function commitId(id) {
  return el("code", { title: id }, id.slice(0, 7));
}

function commitLabel({ id, subject }) {
  return [commitId(id), " ", subject];
}

function rangeLabel({ start, end }) {
  return el("code", `${start.slice(0, 7)}..${end.slice(0, 7)}`);
}

/** In a few words. One commit is named only if it is the whole change. */
function spanLabel(span) {
  const { start, end, commits, start_committed: from, end_committed: to } = span;
  if (!commits) return start !== end && [" between ", rangeLabel(span)];
  if (!commits.length) return to ? !from && ", by dropping an uncommitted edit" : ", not committed";
  const rest = !(from && to) && ", and in uncommitted edits";
  if (commits.some(({ undone }) => undone)) return [" by moving from ", commitId(start), " to ", commitId(end), rest];
  if (commits.length === 1) return [" in ", commitLabel(commits[0]), rest];
  return [` in ${plural(commits.length, "commit")}, `, rangeLabel(span), rest];
}

function changeOverlay({ change: key }) {
  const [before, after] = key.split("-").map((id) => runsById.get(Number(id)));
  if (!before || !after) return null;
  const side = (run) => [`run ${run.id} `, hashLabel(run), ` passed ${rateText(run)}`];
  const traced = changes.get(key);
  const undone = !traced?.edits && undoneChange(before, after);
  const edits = () => (undone
    ? [empty(`It takes back the change that run ${before.id} tested, which was:`), editsOf({ edits: changes.get(undone).edits })]
    : editsOf(traced, before, after));
  const untraced = `Only the latest ${report.limits.changes} changes are traced.`;
  return {
    title: `What changed in ${after.prompt}`,
    details: [[side(before), " → ", side(after)], modelLabel(after)],
    body: traced ? [spanNote(traced, before, after), edits()] : empty(untraced),
  };
}

/** The change that led to `before`, if `after` takes it back and its diff is known. */
function undoneChange(before, after) {
  const isSame = (run) => run.fingerprint && run.fingerprint === after.fingerprint;
  return report.runs.filter(isSame).map(({ id }) => changeKey(id, before.id)).find((key) => changes.get(key)?.edits);
}

function spanNote({ span, head }, before, after) {
  if (!head) return empty("No commit is known: git is missing, or has no history of this project.");
  if (!span) return empty("No commit is known: one of the runs was made without git's history.");
  const { start, end, commits, start_committed: from, end_committed: to } = span;
  if (!commits) {
    return empty("The runs were made on ", commitId(start), " and ", commitId(end), ". The commits between "
      + "them cannot be listed: git lacks some, as in a shallow clone, or they are too many or unreadable.");
  }
  const uncommitted = (run, base) => el("p", `Run ${run.id} tested an uncommitted edit on top of `, commitId(base), ".");
  const line = (commit) => el("p.commit",
    commitLabel(commit), quiet(` · ${commit.date} · ${listing(commit.parts)}`),
    commit.undone && [" ", badge(`not in run ${after.id}`, "warn")],
  );
  return el("div.card.call.span",
    !from && uncommitted(before, start),
    !to && uncommitted(after, end),
    commits.length
      ? [el("p.name", `${plural(commits.length, "commit")} changed it between `, commitId(start), " and ", commitId(end)), commits.map(line)]
      : el("p.name", "No commit made this change."),
  );
}

function editsOf({ edits, span }, before, after) {
  if (!edits) {
    const aspects = [["text", "prompt_sha256"], ["tools", "tools_sha256"],
      ["files", "files_sha256"], ["settings", "settings_sha256"]];
    const differ = aspects.filter(([, hash]) => before[hash] !== after[hash]).map(([name]) => name);
    return empty(`The ${differ.join(" and ") || "variables"} changed. There is no diff, because git `
      + "does not have both versions. Commit a prompt before you edit it again to keep its diff.");
  }
  const origin = (edited) => {
    const own = span.commits.filter(({ parts }) => parts.some((part) => edited.includes(part)));
    return own.length && el("div.detail.origin", "Changed by ", own.map((commit, index) => [
      index > 0 && "; ", commit.undone && "leaving ", commitLabel(commit),
    ]));
  };
  const edit = ({ part, parts = [part], summary, notes, diff }) => el("div.card.call.edit",
    el("div.name", summary), span?.commits && origin(parts),
    notes.map((note) => el("div.detail", note)), diff && diffBlock(diff),
  );
  return paged(null, edits, (page) => page.map(edit), 20);
}

function diffBlock(diff) {
  // The diff spells out every joiner. `visible` does so again for those that join nothing.
  const joined = diff.replace(/<U\+(200[CD])>/g, (_, code) => String.fromCharCode(`0x${code}`));
  const tone = (line) => ({ "+": "good", "-": "bad", " ": "same" })[line[0]] ?? "plain";
  return el("pre.diff", joined.trimEnd().split("\n").map((line) => el(`div.${tone(line)}`, line)));
}
