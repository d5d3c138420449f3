import { byId, el, number, percent, span, table, toned, update } from "./dom.js";

const HARMLESS = ["sites", "total_limits"];
const bar = (share, tone) => el("progress", { max: 1, value: Math.max(0, share).toFixed(3), class: tone });
const load = (share) => (share == null ? "" : [bar(share, share > 0.85 ? "warn" : null), percent(share)]);
const wrapped = (text, tone = "") => toned(`wrap ${tone}`, text);
const button = (label, action, data) =>
  el("button", { "data-action": action, ...Object.fromEntries(Object.entries(data).map(([name, value]) => [`data-${name}`, value])) }, label);

function problems(found) {
  if (!found.length) return el("p", { class: "banner good" }, "Nothing needs attention");
  return el("div", { class: "banner bad" }, el("strong", {}, "Needs attention"), el("ul", {}, found.map((one) => el("li", {}, one.explanation))));
}

function objective({ goal, actual, budget_left: left, detail }) {
  const tone = left == null ? "quiet" : left < 0 ? "bad" : left < 0.25 ? "warn" : "good";
  const budget = left < 0 ? `Error budget spent ${number(1 - left)} times over` : `${percent(left)} of the error budget left`;
  return el("div", { class: "card" },
    el("h3", {}, goal),
    el("p", {}, toned(`figure ${tone}`, actual == null ? "No data" : percent(actual, 2)), toned("quiet", detail)),
    left != null && [bar(left, tone), el("p", { class: "quiet" }, budget)],
  );
}

function crawl({ name, state, detail, run, urls, reasons, bottleneck, urls_per_second: rate, seconds_left: left }) {
  const over = urls.done + urls.failed, toGo = urls.pending + urls.leased;
  const why = Object.entries(reasons.failed).map(([reason, count]) => `${number(count)} ${reason}`).join(", ");
  const tone = { running: "good", paused: "warn", interrupted: "warn" }[state] ?? "quiet";
  return [
    wrapped(name),
    toned(tone, run > 1 ? `${state}, run ${run}` : state),
    [bar(over / (over + toGo || 1)), `${number(over)} of ${number(over + toGo)}`],
    el("span", { class: urls.failed ? "bad" : null, title: why }, number(urls.failed)),
    state === "running" ? number(rate) : "",
    left ? span(left) : "",
    wrapped(bottleneck?.explanation ?? detail, bottleneck && !HARMLESS.includes(bottleneck.code) ? "warn" : "quiet"),
    [
      state === "running" && button("Pause", "crawls/pause", { name }),
      !["running", "finished"].includes(state) && button("Resume", "crawls/resume", { name }),
      state !== "cancelled" && button("Seeds", "open-seeds", { name }),
    ],
  ];
}

function domain(row) {
  const { name, paused } = row;
  return [
    wrapped(name),
    wrapped(row.crawl),
    [row.rate_limit === "0" ? "none" : row.rate_limit, toned("quiet", ` ${row.rate_source}`)],
    row.concurrency,
    toned(row.breaker === "open" ? "bad" : "quiet", row.breaker),
    number(row.backlog) + (row.backlog_is_more ? "+" : ""),
    wrapped(row.activity),
    [
      button("Limit", "open-limit", { name, rate: row.own_rate_limit, concurrency: row.own_concurrency }),
      button(paused ? "Resume" : "Pause", paused ? "resume-domain" : "pause-domain", { name }),
    ],
  ];
}

const worker = (w) => [wrapped(w.name), w.version, `${w.turns} of ${w.slots}`, load(w.cpu), load(w.memory), toned("warn", w.pressure)];
const browser = (b) => [wrapped(b.name), b.ready ? b.kind : toned("warn", "not ready"), [bar(b.open_tabs / (b.tabs || 1)), `${b.open_tabs} of ${b.tabs}`], number(b.pages)];

export function showOverview(found) {
  update(byId("problems"), problems(found.problems));
  update(byId("objectives"), found.objectives.map(objective));
  update(byId("crawls"),
    table(["Crawl", "State", "URLs", "Failed", "URLs/s", "Time left", "Held back by", ""], found.crawls.map(crawl), "No crawls"),
    found.more_crawls && el("p", { class: "quiet" }, `And ${number(found.more_crawls)} more, which the filter finds`),
  );
  update(byId("domains"), table(["Domain", "Crawl", "Rate limit", "At once", "Breaker", "Backlog", "Now", ""], found.domains.map(domain), "No domain has URLs waiting"));
  update(byId("workers"),
    table(["Worker", "Version", "Turns", "CPU", "Memory", "Short of"], found.workers.map(worker), "No worker is running"),
    !found.beat && el("p", { class: "quiet" }, "Beat is not running"),
  );
  update(byId("browsers"), table(["Browser", "Kind", "Tabs", "Pages"], found.browsers.map(browser), "No browser is running"));
  update(byId("crawl-names"), found.crawls.map(({ name }) => el("option", { value: name })));
}
