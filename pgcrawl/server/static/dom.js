// Everything on the page is built here, from elements and text nodes. No string is ever parsed as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const byId = (id) => document.getElementById(id);
export const toned = (tone, ...text) => el("span", { class: tone }, text);

// Changes only what differs, so that a refresh keeps the focus, a selection and a click that is under way.
export function update(parent, ...wanted) {
  const nodes = wanted.flat(Infinity).filter(Boolean);
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
  nodes.forEach((node, n) => {
    const old = parent.childNodes[n];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
}

export function table(header, rows, otherwise) {
  if (!rows.length) return el("p", { class: "quiet" }, otherwise);
  const row = (tag) => (cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, el("thead", {}, row("th")(header)), el("tbody", {}, rows.map(row("td"))));
}

export const number = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const latency = (seconds) => (seconds < 1 ? `${number(1000 * seconds)} ms` : `${number(seconds)} s`);

export function span(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${number(seconds / size)} ${unit}`;
}
