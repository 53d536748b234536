// Elements. Data reaches the page only as text nodes and attribute values, never as markup.
// The files of this folder, and then `page.js`, are joined into one script, which this one starts.
"use strict";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const soft = (...text) => html("span", { class: "soft" }, text);
const note = (...text) => html("p", { class: "note" }, text);
const heading = (...parts) => html("div", { class: "heading" }, parts);
const link = (href, ...text) => html("a", { href }, text);
const classes = (...names) => ({ class: names.filter(Boolean).join(" ") });

function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

function card(id, title, aside, ...body) {
  return html("section", { id, class: "card" }, heading(html("h3", {}, title), aside), body);
}

/** Each entry is a class, which gives the colour, and a name. */
function legend(entries) {
  const entry = ([color, name]) => html("span", { class: color }, name);
  return html("span", { class: "legend soft" }, entries.map(entry));
}

/** A row is a `tr` or a list of cells, and a cell is a `td` or what goes into one. */
function table(head, rows) {
  const cell = (value) => (value instanceof HTMLTableCellElement ? value : html("td", {}, value));
  const row = (cells) => (cells instanceof Node ? cells : html("tr", {}, cells.map(cell)));
  const header = html("tr", {}, head.map((name) => html("th", {}, name)));
  const whole = html("table", {}, html("thead", {}, header), html("tbody", {}, rows.map(row)));
  return html("div", { class: "scroll" }, whole);
}

const linksIn = (group) => [...group.querySelectorAll("a")];

/** Makes `stop` the only link of the group that Tab comes to. */
function setTabStop(group, stop = group.querySelector("a")) {
  for (const each of linksIn(group)) each.setAttribute("tabindex", each === stop ? 0 : -1);
}

/** Lets Tab pass a group of links in one step. The arrow keys move within it. */
function oneTabStop(group) {
  const moves = {
    ArrowDown: 1,
    ArrowRight: 1,
    ArrowUp: -1,
    ArrowLeft: -1,
    PageDown: 10,
    PageUp: -10,
    End: Infinity,
    Home: -Infinity,
  };
  group.addEventListener("keydown", (event) => {
    const links = linksIn(group);
    const at = links.indexOf(event.target);
    // With Alt or Command, an arrow is the browser's back or forward.
    if (at < 0 || !(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = links[clamp(at + moves[event.key], 0, links.length - 1)];
    setTabStop(group, next);
    next.focus();
  });
  setTabStop(group);
  return group;
}

/** Marks the group's link to `href`, if it has one, and returns it. */
function markCurrent(group, href) {
  const links = linksIn(group);
  const current = links.find((each) => each.getAttribute("href") === href);
  for (const each of links) each.setAttribute("aria-current", each === current);
  setTabStop(group, current);
  return current;
}

/** Scrolls a box until `node` is in it. Unlike `scrollIntoView`, it leaves the page where it is. */
function scrollWithin(box, node) {
  const outer = box.getBoundingClientRect();
  const inner = node.getBoundingClientRect();
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    box.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }
  if (inner.left < outer.left || inner.right > outer.right) {
    box.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
  }
}

/** A search field over a list of links. Enter follows the first, and the down arrow goes to it. */
function searchField(label, list) {
  const field = html("input", { type: "search", placeholder: label, "aria-label": label });
  field.addEventListener("keydown", (event) => {
    const first = list.querySelector("a");
    if (!first || event.isComposing) return;
    if (event.key === "Enter") first.click();
    if (event.key === "ArrowDown") {
      event.preventDefault();
      setTabStop(list, first);
      first.focus();
    }
  });
  return field;
}
