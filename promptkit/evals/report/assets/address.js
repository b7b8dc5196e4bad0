// What is shown lives in the URL's fragment, so a view survives a reload and can be linked to.

const FILTERS = ["profile", "variant", "model"];
const NARROWINGS = ["run", "test", "outcome", "search", "pages"];
/** Each of these opens the dialog over a view. */
const OVERLAYS = ["trial", "flip", "change"];

/** The address of the view that is on the screen, without any overlay. */
let drawnAddress = null;

function currentState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const names = ["view", ...FILTERS, ...NARROWINGS, ...OVERLAYS];
  return Object.fromEntries(names.map((name) => [name, given.get(name) ?? ""]));
}

function cleared(names) {
  return Object.fromEntries(names.map((name) => [name, ""]));
}

function addressWith(changes) {
  const entries = Object.entries({ ...currentState(), ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value))}`;
}

/** Another view, with the filters kept and the rest as `changes` says. */
function addressOf(view, changes = {}) {
  return addressWith({ ...cleared([...NARROWINGS, ...OVERLAYS]), view, ...changes });
}

function viewAddress() {
  return addressWith(cleared(OVERLAYS));
}

/** Changes the state without adding a step to the browser's history. */
function adjust(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Adds a step to the history, so that Back closes the overlay. */
function openOverlay(changes) {
  history.pushState({ overView: true, top: scrollY }, "", addressWith(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** Takes that step back. An overlay that was reached by its address has none. */
function closeOverlay() {
  if (history.state?.overView) history.back();
  else adjust(cleared(OVERLAYS));
}

/** Each step of the history keeps how far its view was scrolled. */
function rememberScroll() {
  history.replaceState({ ...history.state, top: scrollY }, "");
}

function currentPages() {
  return new Map(currentState().pages.split(".").filter(Boolean).map((each) => each.split("_")));
}

/** From 1. */
function pageOf(list) {
  return Math.max(1, Number.parseInt(currentPages().get(list), 10) || 1);
}

/** The list draws its own page, so the view is not drawn again. */
function rememberPage(list, page) {
  const turned = [...currentPages().set(list, page)].filter(([, number]) => number > 1);
  const pages = turned.map((each) => each.join("_")).join(".");
  history.replaceState(history.state, "", addressWith({ pages }));
  drawnAddress = viewAddress();
}

function passesFilters(subject, state) {
  return FILTERS.every((name) => !state[name] || subject[name] === state[name]);
}
