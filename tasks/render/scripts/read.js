// Reads a page as the browser has it.
let leavingFor = null;  // with its fragment, which the request for it lacks
window.navigation?.addEventListener("navigate", ({ destination }) => {
  if (!destination.sameDocument) leavingFor ??= destination.url;
});

// What shadow roots show is no part of outerHTML.
function shownChildren(node) {
  const assigned = node.assignedNodes?.() ?? [];
  return assigned.length ? assigned : (node.shadowRoot ?? node).childNodes;
}

const bareCopy = (node, inert) => inert.importNode(node, node.localName === "template");

function flattened(node, inert) {
  const copy = bareCopy(node, inert);
  // A document without scripts would escape the markup that a noscript holds as text.
  if (node.localName === "noscript") {
    try { return Object.assign(copy, { innerHTML: node.innerHTML }); } catch { /* the page demands Trusted Types */ }
  }
  for (const child of shownChildren(node)) copy.appendChild(flattened(child, inert));
  return copy;
}

function resolved(reference, base) {
  try { return new URL(reference, base).href; } catch { return base; }
}

// A reader of the HTML knows only the URL that was fetched, so a base says where the page has moved since.
function stateBase(top, assumed) {
  const inert = top.ownerDocument, base = top.querySelector("base[href]") ?? inert.createElement("base");
  if (!base.parentNode) (top.querySelector("head") ?? top).prepend(base);
  base.setAttribute("href", document.baseURI.split("#")[0]);
  // What was loaded before the move stays where it was found.
  const fetched = new Set(performance.getEntriesByType("resource").map((entry) => entry.name));
  for (const element of top.querySelectorAll("[src], link[href]")) {
    const name = element.localName === "link" ? "href" : "src", written = element.getAttribute(name);
    const before = resolved(written, assumed);
    if (fetched.has(before) && !fetched.has(resolved(written, document.baseURI))) element.setAttribute(name, before);
  }
}

// The HTML, or null if it is too long; whether a script stopped the parser; and where the page tried to go.
function html(most, url) {
  const assumed = resolved(document.querySelector("base[href]")?.getAttribute("href") ?? "", url);
  // Another query or fragment changes only the links to the page itself.
  const hasMoved = assumed.split(/[?#]/)[0] !== document.baseURI.split(/[?#]/)[0];
  const live = document.documentElement;
  let top = withAllRows() ?? live;
  if (live && top === live && (hasMoved || [...live.querySelectorAll("*")].some((element) => element.shadowRoot))) {
    top = flattened(live, document.implementation.createHTMLDocument());
  }
  if (top && hasMoved) stateBase(top, assumed);
  const text = (document.doctype ? `<!DOCTYPE ${document.doctype.name}>` : "") + (top?.outerHTML ?? "");
  return [text.length > most ? null : text, isLoaded() && !isParsed, leavingFor];
}
