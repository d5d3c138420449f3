// The list of crawls, and what is said of a crawl wherever it is shown.
import { Charts } from "./charts.js";
import { Action, Bar, Box, change, Choose, html, Line, Loaded, Pill, Table, to } from "./ui.js";
import { count, counted, moment, number, plain, span } from "./words.js";

const STATES = Object.entries({ running: "Running", paused: "Paused", finished: "Finished", cancelled: "Cancelled" });
const HARMLESS = ["sites", "total_limits"];

export const isOver = ({ state }) => state === "finished" || state === "cancelled";
const toGo = ({ urls }) => urls.pending + urls.leased;
const withinLimit = (crawl) => Math.max(0, Math.min(toGo(crawl), (crawl.max_pages ?? Infinity) - crawl.urls.done));
// Beat takes a moment to see new URLs in a crawl that had finished.
const stateOf = (crawl) => (crawl.state === "finished" && toGo(crawl) ? "starting" : crawl.got_no_page ? "got no pages" : crawl.state);
const TONES = { running: "accent", starting: "accent", paused: "warn", interrupted: "warn", finished: "good", "got no pages": "bad" };

export const State = ({ crawl }) => html`<${Pill} tone=${TONES[stateOf(crawl)] ?? "quiet"}>${stateOf(crawl)}<//>`;

// A sentence, and its tone.
export function remark(crawl) {
  const { state, bottleneck, detail, reasons, urls } = crawl;
  if (bottleneck) {
    const [cause] = bottleneck.explanation.split("; another worker would not help");
    return cause !== bottleneck.explanation && HARMLESS.includes(bottleneck.code) ? [`Paced by ${cause}`, "quiet"] : [plain(bottleneck.explanation), "warn"];
  }
  if (detail) return [plain(detail), "warn"];
  if (stateOf(crawl) === "got no pages") {
    const [reason] = [...Object.keys(reasons.failed), ...(urls.done ? [] : Object.keys(reasons.skipped))];
    const cause = crawl.explanations?.[reason] ?? reason ?? (urls.done ? "the site gave only errors or redirects" : "it has no URLs");
    return [plain(`it got no page: ${cause}`), "bad"];
  }
  if (!isOver(crawl) || toGo(crawl)) return [`${counted(toGo(crawl), "URL")} waiting`, "quiet"];
  const limited = reasons.skipped.max_pages ? ", at its page limit" : "";
  return [`${state === "finished" ? "Finished" : "Cancelled"}${crawl.finished_at ? ` ${moment(crawl.finished_at)}` : ""}${limited}`, "quiet"];
}

export function Progress({ crawl }) {
  const over = crawl.urls.done + crawl.urls.failed, all = over + withinLimit(crawl);
  return html`<${Bar} share=${over / (all || 1)} tone=${TONES[stateOf(crawl)] ?? "quiet"} /> <span>${count(over)} of ${count(all)}</span>`;
}

export function speed(crawl) {
  const rate = crawl.urls_per_second, left = withinLimit(crawl);
  return crawl.state === "running" && rate > 0 && `${number(rate)}/s${left ? `, ${span(left / rate)} left` : ""}`;
}

export const PauseOrResume = ({ crawl: { name, state } }) =>
  html`<${Action} kind="toggle" act=${() => change(`crawls/${state === "running" ? "pause" : "resume"}`, { name })}>${state === "running" ? "Pause" : "Resume"}<//>`;

const COLUMNS = [
  ["Crawl", "lead", (crawl) => html`
    <a class="line strong" title=${crawl.name} href=${to("crawl", { name: crawl.name })}>${crawl.name}</a>
    <${Line} text=${remark(crawl)[0]} tone="small ${remark(crawl)[1]}" />`],
  ["State", "w3 bare", (crawl) => html`<${State} crawl=${crawl} />`],
  ["URLs", "w5 bare", (crawl) => html`<${Progress} crawl=${crawl} />`],
  ["Failed", "w2", ({ name, urls }) => urls.failed > 0 && html`<a class="bad" href=${to("crawl", { name, state: "failed" })}>${count(urls.failed)}</a>`],
  ["Speed", "w4 wide-only", speed],
  ["", "w3 act", (crawl) => !isOver(crawl) && html`<${PauseOrResume} crawl=${crawl} />`],
];

const Welcome = () => html`
  <span class="welcome">
    <strong>No crawls yet</strong>
    Give pgcrawl a site's address. It fetches the pages, and you can read, search and download them here.
    <a class="button primary" href=${to("new")}>Start your first crawl</a>
  </span>`;

export const CrawlsView = ({ query: { contains, state, after } }) => html`
  <div class="wide-only"><${Charts} /></div>
  <div class="heading">
    <h1>Crawls</h1>
    <${Box} name="contains" label="Filter by name" value=${contains} filters />
    <${Choose} name="state" label="Any state" choices=${STATES} value=${state} />
  </div>
  <${Loaded} path="crawls" query=${{ contains, state, after }} every=${2000}>${({ crawls, next }) => html`
    <${Table} name="crawls" columns=${COLUMNS} rows=${crawls} keyOf=${({ name }) => name} next=${next}
      empty=${contains || state || after ? "No crawl matches" : html`<${Welcome} />`} />`}
  <//>`;
