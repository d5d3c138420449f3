// Runs before a page's own scripts, and tells when the page has come to rest.
const LONGEST_TIMER = 2000, DEEPEST_TIMER = 3, LONGEST_CHAIN = 1000, QUIET = 25;
const later = window.setTimeout.bind(window), request = window.fetch.bind(window);
const nextFrame = window.requestAnimationFrame.bind(window), now = performance.now.bind(performance);
const pause = (ms) => new Promise((resolve) => later(resolve, ms));
const frame = () => new Promise((resolve) => { nextFrame(resolve); later(resolve, 100); });
const timers = new Map();  // those that are waited for, each with the time when it is due
let events = 0, requests = 0, reading = 0, chain = null, isParsed = false;

// These would leave the tab, block it, or reach the network without the worker.
window.open = () => null;
window.print = () => {};
for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection", "WebTransport", "SharedWorker"]) delete window[name];

// A timer that keeps repeating is a clock or a carousel, and is waited for only at first.
for (const [set, clear] of [["setTimeout", "clearTimeout"], ["setInterval", "clearInterval"]]) {
  const start = window[set].bind(window), stop = window[clear].bind(window);
  window[set] = (callback, ms, ...values) => {
    const own = { depth: (chain?.depth ?? 0) + 1, since: chain?.since ?? now() };
    const isEarly = () => now() + (+ms || 0) < own.since + LONGEST_CHAIN;
    if (typeof callback !== "function") {
      later(() => timers.delete(id), ms);
    }
    const id = start(typeof callback !== "function" ? callback : function (...given) {
      if (timers.has(id)) events++;
      if (set === "setTimeout" || !isEarly()) timers.delete(id);
      chain = own;
      try { return callback.apply(this, given); } finally { chain = null; }
    }, ms, ...values);
    if ((own.depth <= DEEPEST_TIMER && !(ms > LONGEST_TIMER)) || isEarly()) timers.set(id, now() + (+ms || 0));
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
for (const [owner, name] of [[window, "fetch"], [XMLHttpRequest.prototype, "send"]]) {
  const send = owner[name];
  owner[name] = function (...given) { requests++; return send.apply(this, given); };
}
new MutationObserver(() => events++).observe(document, { childList: true, characterData: true, subtree: true });

addEventListener("DOMContentLoaded", () => { isParsed = true; }, true);
const isLoaded = () => document.readyState === "complete";

// The load event never comes on a page that has tried to move on.
async function loaded(ms) {
  for (const until = now() + ms; !isLoaded() && now() < until;) await pause(10);
  return isLoaded();
}

// The request for `marker` reaches the worker after those that the page made before it. Returns whether it rests.
async function rest(ms, marker) {
  const until = now() + ms;
  while (now() < until) {
    const before = events;
    await Promise.all([frame(), pause(QUIET)]);
    if (events !== before || timers.size || reading || !isLoaded()) continue;
    await request(location.origin + marker).catch(() => pause(4 * QUIET));
    if (events === before && !timers.size && !reading) return true;
  }
  return false;
}
