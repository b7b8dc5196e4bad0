// Numbers, times and names as text.

const NOTHING = "–";
const { format: count } = new Intl.NumberFormat("en");
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const CLOCK = new Intl.DateTimeFormat("en", {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});

function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Rounding never makes some into all, or into none. */
function percent(share) {
  const rounded = Math.round(share * 100);
  if (rounded === 100 && share < 1) return ">99%";
  return rounded === 0 && share > 0 ? "<1%" : `${rounded}%`;
}

function range([low, high]) {
  return `${Math.floor(low * 100)}–${Math.ceil(high * 100)}%`;
}

/** A difference between two rates, in percentage points. */
function points(difference) {
  const sign = difference > 0 ? "+" : difference < 0 ? "−" : "";
  return sign + Math.abs(difference * 100).toFixed(1);
}

function duration(ms) {
  if (ms === null) return NOTHING;
  if (ms < 1000) return `${ms} ms`;
  return ms < 120_000 ? `${(ms / 1000).toFixed(1)} s` : `${(ms / 60_000).toFixed(1)} min`;
}

/** To the cent, or to two digits if that takes more places. */
function dollars(amount) {
  return `$${amount > 0 && amount < 0.1 ? amount.toPrecision(2) : amount.toFixed(2)}`;
}

function day(iso) {
  return DAY.format(new Date(iso));
}

function clock(iso) {
  return CLOCK.format(new Date(iso));
}

function shortHash(run) {
  return run.prompt_sha256.slice(0, 7);
}

function listing(names, most = 8) {
  const rest = names.length > most ? ` and ${count(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + rest;
}

/** A change in cost. */
function relative(change) {
  return `${points(change.relative)}%`;
}

function hasVerdict(run) {
  return run.passed + run.failed > 0;
}

/** A range, if trials that erred or never ran leave the rate open. */
function rateText(run) {
  if (!hasVerdict(run)) return "no verdict";
  return [...new Set([run.rate, run.best_rate].map(percent))].join(" to ");
}

const HIDDEN = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Cs}]/u;
const SHAPED = ["Arab", "Syrc", "Nkoo", "Mong", "Deva", "Beng", "Guru", "Gujr", "Orya", "Taml",
  "Telu", "Knda", "Mlym", "Sinh", "Mymr", "Khmr"].map((name) => `\\p{scx=${name}}`).join("");
/** Format characters that are part of the spelling: in emoji, in flags, and in shaped scripts. */
const SPELLING = [
  String.raw`(?<=\p{ExtPict}[\uFE0F\p{EMod}]?)\u200D(?=\p{ExtPict})`,
  String.raw`\p{RGI_Emoji_Tag_Sequence}`,
  String.raw`(?<=[[${SHAPED}]&&[\p{L}\p{M}\p{N}]])[\u200C\u200D]`,
].join("|");
const HIDDEN_OR_SPELLING = new RegExp(`(${SPELLING})|${HIDDEN.source}`, "gv");

/** Spells out the characters that hide, or that reorder the text around them. */
function visible(text) {
  if (!HIDDEN.test(text)) return text;
  return text.replace(HIDDEN_OR_SPELLING, (character, spelling) => {
    const code = character.codePointAt(0).toString(16).toUpperCase();
    return spelling ?? `<U+${code.padStart(4, "0")}>`;
  });
}
