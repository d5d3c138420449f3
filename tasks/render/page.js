// Runs before a page's own scripts. It tells when the page has come to rest, and reads it.
(() => {
  const LONGEST_TIMER = 2000, DEEPEST_TIMER = 3, QUIET = 25, MOST_SCROLL_STEPS = 60;
  const later = window.setTimeout.bind(window), request = window.fetch.bind(window);
  const nextFrame = window.requestAnimationFrame.bind(window), now = performance.now.bind(performance);
  const pause = (ms) => new Promise((resolve) => later(resolve, ms));
  const frame = () => new Promise((resolve) => { nextFrame(resolve); later(resolve, 100); });
  const timers = new Set();
  let events = 0, depth = 0, reading = 0;

  // These would leave the tab, block it, or reach the network without the worker.
  window.open = () => null;
  window.print = () => {};
  for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection", "WebTransport", "SharedWorker"]) delete window[name];

  // A timer that keeps setting itself is a clock or a carousel, and is not waited for.
  for (const [set, clear] of [["setTimeout", "clearTimeout"], ["setInterval", "clearInterval"]]) {
    const start = window[set].bind(window), stop = window[clear].bind(window);
    window[set] = (callback, ms, ...values) => {
      const own = depth + 1;
      if (typeof callback !== "function") {
        later(() => timers.delete(id), ms);
      }
      const id = start(typeof callback !== "function" ? callback : function (...given) {
        if (timers.delete(id)) events++;
        depth = own;
        try { return callback.apply(this, given); } finally { depth = 0; }
      }, ms, ...values);
      if (own <= DEEPEST_TIMER && !(ms > LONGEST_TIMER)) timers.add(id);
      return id;
    };
    window[clear] = (id) => { timers.delete(id); stop(id); };
  }
  for (const name of ["json", "text"]) {
    const read = Response.prototype[name];
    Response.prototype[name] = function () {
      reading++;
      return read.call(this).finally(() => { reading--; events++; });
    };
  }
  new MutationObserver(() => events++).observe(document, { childList: true, characterData: true, subtree: true });

  // The load event never comes on a page that has tried to move on.
  async function loaded() {
    while (document.readyState !== "complete") await pause(10);
  }

  // The request for `marker` reaches the worker after those that the page made before it.
  async function rest(ms, marker) {
    await loaded();
    const until = now() + ms;
    while (now() < until) {
      const before = events;
      await Promise.all([frame(), pause(QUIET)]);
      if (events !== before || timers.size || reading) continue;
      await request(marker).catch(() => pause(4 * QUIET));
      if (events === before && !timers.size && !reading) return;
    }
  }

  // In steps, because content that loads lazily does so only when it comes into view.
  async function scroll() {
    const root = document.scrollingElement || document.documentElement, from = root.scrollTop, end = root.scrollHeight;
    const step = Math.max(innerHeight, (end - from) / MOST_SCROLL_STEPS);
    for (let top = from + step; top < end + step; top += step) {
      root.scrollTo({ top, behavior: "instant" });
      await frame();
    }
    return end;
  }

  // What shadow roots show is no part of outerHTML.
  function flattened(node, inert) {
    const copy = inert.importNode(node, node.localName === "template");
    const assigned = node.assignedNodes?.() ?? [];
    for (const child of assigned.length ? assigned : (node.shadowRoot ?? node).childNodes) {
      copy.appendChild(flattened(child, inert));
    }
    return copy;
  }

  function html(most) {
    let root = document.documentElement;
    if (!root) return "";
    if ([...root.querySelectorAll("*")].some((element) => element.shadowRoot)) {
      root = flattened(root, document.implementation.createHTMLDocument());
    }
    const text = (document.doctype ? `<!DOCTYPE ${document.doctype.name}>` : "") + root.outerHTML;
    return text.length > most ? null : text;
  }

  const height = () => (document.scrollingElement || document.documentElement).scrollHeight;
  Object.defineProperty(window, "__pgcrawl", { value: Object.freeze({ loaded, rest, scroll, height, html }) });
})();
