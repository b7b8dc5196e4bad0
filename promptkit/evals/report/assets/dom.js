// Building elements. A string only ever becomes a text node, never markup.

const PAGE_SIZE = 50;

/** `el("td.number", {title}, ...children)`. The attributes may be left out. */
function el(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, content);
}

function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

function fill(element, classes, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.classList.add(...classes);
  return replace(element, content);
}

/** Sets the children. Lists are flattened and falsy values dropped, so `flag && child` works. */
function replace(element, ...children) {
  const kept = children.flat(Infinity).filter(Boolean);
  element.replaceChildren(...kept.map((c) => (typeof c === "string" ? visible(c) : c)));
  return element;
}

function button(label, action) {
  const element = el("button", { type: "button" }, label);
  element.addEventListener("click", action);
  return element;
}

/** Makes a link open the dialog over the view as it is by then, with its pages turned. */
function opening(link, overlay) {
  link.setAttribute("href", addressWith(overlay));
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openOverlay(overlay);
  });
  return link;
}

function overlayLink(overlay, ...content) {
  return opening(el("a", content), overlay);
}

/** Unlike `disabled`, this lets a button keep the focus when it reaches the end of a list. */
function setAvailable(element, available) {
  element.setAttribute("aria-disabled", !available);
  return element;
}

/**
 * Draws one page of `items` at a time. Every list uses this, which bounds the document.
 * The address keeps the page under the list's `name`, unless that is null.
 */
function paged(name, items, draw, size = PAGE_SIZE) {
  if (items.length <= size) return el("div", draw(items));
  const body = el("div");
  const position = el("span", { role: "status" });
  const previous = button("Previous", () => turnTo(start - size));
  const next = button("Next", () => turnTo(start + size));
  const pager = el("div.pager", position, previous, next);
  let start;

  function turnTo(index) {
    if (index < 0 || index >= items.length) return;
    if (name && start !== undefined) rememberPage(name, index / size + 1);
    start = index;
    const end = Math.min(start + size, items.length);
    replace(body, draw(items.slice(start, end)));
    replace(position, `${count(start + 1)}–${count(end)} of ${count(items.length)}`);
    setAvailable(previous, start > 0);
    setAvailable(next, end < items.length);
  }

  turnTo(name ? (Math.min(pageOf(name), Math.ceil(items.length / size)) - 1) * size : 0);
  return el("div", pager, body);
}

/** A column is `[heading, cell, classes]`: `cell` maps an item to content. */
function table(name, columns, items, size = PAGE_SIZE) {
  const heading = ([title, , classes = ""]) => (
    el(`th${classes}`, { scope: "col" }, title instanceof Node ? title.cloneNode(true) : title)
  );
  const row = (item) => el("tr", columns.map(([, cell, classes = ""]) => (
    el(`td${classes}`, [cell(item)])
  )));
  const draw = (page) => el("div.card.scrolls", el("table",
    el("thead", el("tr", columns.map(heading))),
    el("tbody", page.map(row)),
  ));
  return paged(name, items, draw, size);
}
