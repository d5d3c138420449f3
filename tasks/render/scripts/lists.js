// A virtual list holds only the rows in view. Snapshots of the page are compared to collect those that it lets go.
// A row is known by its place in what scrolls, since its node may be recycled and its text may repeat.
const MOST_LIVE_ROWS = 1000, SHIFTS_TRIED = 5, FEWEST_SWAPPED = 5;
const CHANGES = { childList: true, characterData: true, subtree: true };
const changes = new MutationObserver(() => { isStale = true; });
let snapshot = null, isStale = true, rowsCollected = 0, shortestList = Infinity;

function rectangle(node, style) {
  if (style.display !== "contents") return node.getBoundingClientRect();
  const range = document.createRange();
  range.selectNodeContents(node);
  return range.getBoundingClientRect();
}

// Copies an element, and notes its place and what it says (`key`). `scrolled` is how far its ancestors have scrolled.
function measure(node, path, scrolled, taken) {
  const style = getComputedStyle(node), { top, bottom, left, right, height } = rectangle(node, style);
  const part = {
    node, path, left, right, top: top + scrolled, bottom: bottom + scrolled, copy: bareCopy(node, taken.inert), parts: [],
    key: node.localName === "img" ? " " : node.getAttribute("href") ?? "",
    floats: /sticky|fixed/.test(style.position),
    isShown: height > 0 && bottom + scrolled > 0 && style.visibility !== "hidden",
  };
  if (node.shadowRoot) changes.observe(node.shadowRoot, CHANGES);
  if (/auto|scroll/.test(style.overflowY)) taken.panels.push(node);
  for (const child of shownChildren(node)) {
    if (child.nodeType === Node.ELEMENT_NODE && !/^(script|style|noscript)$/.test(child.localName)) {
      const own = measure(child, `${path}/${part.parts.length}`, scrolled + node.scrollTop, taken);
      part.parts.push(own);
      part.copy.append(own.copy);
      part.key += own.key;
    } else {
      part.copy.append(flattened(child, taken.inert));
      if (child.nodeType === Node.TEXT_NODE) part.key += child.data.trim();
    }
  }
  part.scrolled = scrolled + node.scrollTop;
  part.rows = part.parts.filter((row) => row.key && row.isShown && !row.floats);
  taken.byNode.set(node, part);
  taken.byPath.set(path, part);
  return part;
}

const holds = (a, b, shift) => {
  const y = (b.top + b.bottom) / 2 + shift, x = (b.left + b.right) / 2;
  return a.top <= y && y < a.bottom && a.left <= x && x <= a.right;
};
const meets = (old, row, shift = 0) => holds(old, row, shift) || holds(row, old, -shift);

// How far a list has moved its rows, as it does when it corrects their heights or drops some without leaving room.
function drift(known, rows, last) {
  const fits = (shift) => !rows.some((row) => known.some((old) => meets(old, row, shift) && old.key !== row.key));
  if (fits(last)) return last;
  const shifts = rows.flatMap((row) => known.filter((old) => old.key === row.key).map((old) => Math.round(old.top - row.top)));
  const nearest = [...new Set(shifts)].sort((a, b) => Math.abs(a - last) - Math.abs(b - last));
  return nearest.slice(0, SHIFTS_TRIED).find(fits) ?? last;
}

// Whether a column of like rows has made way for another, further down.
function isSwapped(old, rows) {
  const isColumn = (some) => new Set(some.map((row) => row.top)).size >= FEWEST_SWAPPED;
  const kinds = new Set([...old, ...rows].map((row) => row.node.localName));
  return kinds.size === 1 && isColumn(old) && isColumn(rows) && rows[0].top >= old.at(-1).bottom - 1;
}

// An element is a list once it has lost a row above the view while a like one stayed, and has gained another.
// With `hasSwapped`, it is known to be one although no row stayed.
function compare(before, part, view, hasSwapped = false) {
  Object.assign(part, { collected: before.collected, shift: before.shift ?? 0, hasGained: before.hasGained });
  if (!part.collected && (before.key === part.key || part.rows.length > MOST_LIVE_ROWS)) return;
  const known = (part.collected ?? before.rows).filter((old) => !old.isContinued);
  const shift = drift(known, part.rows, part.shift);
  const rows = part.rows.map((row) => ({ ...row, top: row.top + shift, bottom: row.bottom + shift }));
  const [top, bottom] = view.map((edge) => edge + part.scrolled + shift);
  const gained = rows.filter((row) => !known.some((old) => meets(old, row)));
  // Rows above the view may turn into placeholders. What vanishes in full view for nothing else is a spinner.
  const kept = known.filter((old) => {
    const row = rows.find((one) => meets(old, one));
    if (row) return row.bottom <= top && row.key.length < old.key.length;
    return gained.length > 0 || old.top < top || old.bottom > bottom;
  });
  if (!part.collected && !hasSwapped) {
    const isInPlace = (old, row) => !shift || (old.node === row.node && Math.abs(part.top - before.top) < 1);
    const stayed = rows.filter((row) => known.some((old) => old.key === row.key && meets(old, row) && isInPlace(old, row)));
    const isLost = (old) => old.top < top && stayed.some((row) => row.node.localName === old.node.localName);
    part.hasGained ||= stayed.length > 0 && gained.length > 0;
    if (!part.hasGained || !kept.some(isLost)) return;
  }
  for (const old of kept) old.copy.remove();  // or it would keep its whole snapshot in memory
  part.collected = [...kept, ...rows.filter((row) => !kept.some((old) => meets(old, row)))];
  part.shift = shift;
  before.isContinued = true;  // so that the element around the list does not keep it as a row
  rowsCollected += gained.length;
}

// Returns whether the page had changed. `view` is the top and bottom of what is being scrolled, in the window.
function takeSnapshot(view = [0, innerHeight]) {
  if (!isStale || !document.documentElement) return false;
  const last = snapshot, inert = document.implementation.createHTMLDocument();
  changes.observe(document, CHANGES);
  isStale = false;
  snapshot = { inert, byNode: new Map(), byPath: new Map(), panels: [] };
  snapshot.top = measure(document.documentElement, "", 0, snapshot);
  const pairs = [];
  for (const part of last ? snapshot.byNode.values() : []) {
    const replaced = last.byPath.get(part.path);
    const before = last.byNode.get(part.node) ?? (replaced?.node.isConnected ? null : replaced);
    if (before) pairs.push([before, part]);
  }
  for (const [before, part] of pairs) compare(before, part, view);
  // Only now, because the lines of a recycled row move on in the same way.
  const lists = pairs.filter(([, part]) => part.collected).map(([, part]) => part.path + "/");
  for (const [before, part] of pairs) {
    if (part.collected || before.key === part.key || !isSwapped(before.rows, part.rows)) continue;
    if (lists.some((path) => part.path.startsWith(path))) continue;
    compare(before, part, view, true);
    shortestList = Math.min(shortestList, before.rows.at(-1).bottom - before.rows[0].top);
  }
  return true;
}

function fillLists(part) {
  (part.collected ?? part.parts).forEach(fillLists);
  if (!part.collected) return;
  for (const own of part.parts) if (!own.floats) own.copy.remove();
  for (const row of part.collected.sort((a, b) => Math.round(a.top - b.top) || a.left - b.left)) part.copy.append(row.copy, "\n");
}

// A copy of the page with all the rows of its virtual lists, or null if it has none.
function withAllRows() {
  if (!rowsCollected) return null;
  isStale = true;
  takeSnapshot();
  fillLists(snapshot.top);
  return snapshot.top.copy;
}
