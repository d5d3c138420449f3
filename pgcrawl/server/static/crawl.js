// One crawl: its controls, its URLs and why some were not fetched.
import { get } from "./api.js";
import { isOver, PauseOrResume, Progress, remark, speed, State } from "./crawls.js";
import { Download } from "./download.js";
import { LimitFields, limitsOf, lines, RENDERING, SCOPES, UrlsField } from "./new_crawl.js";
import { Outcome } from "./page.js";
import { Action, Box, change, Choose, Facts, Form, html, Line, Loaded, openDialog, Steady, Table, Tabs, to } from "./ui.js";
import { count, moment, plain, rate, readable } from "./words.js";

const PAGE_SIZE = 50;
const STATES = { done: "Fetched", failed: "Failed", skipped: "Skipped", pending: "Waiting", leased: "In progress" };
const STATUSES = ["2xx", "3xx", "4xx", "5xx", "200", "301", "302", "401", "403", "404", "410", "429", "500", "502", "503"].map((code) => [code, `HTTP ${code}`]);

const addSeeds = ({ name }) => html`
  <${Form} title="Add URLs to ${name}" verb="Add" back="Close" act=${({ urls }) => change("seeds", { crawl: name, urls: lines(urls) })}><${UrlsField} /><//>`;
const runAgain = ({ name, settings }) => html`
  <${Form} title="Run ${name} again" verb="Start run" back="Close" act=${(typed) => change("crawls/rerun", { name, ...limitsOf(typed) })}>
    <p class="quiet">Its pages are fetched again, and what changed is noted.</p>
    <${LimitFields} settings=${settings} />
  <//>`;
const cancel = ({ name }) => html`
  <${Form} title="Cancel ${name}?" verb="Cancel crawl" kind="danger" back="Keep it" act=${() => change("crawls/cancel", { name })}>
    <p>What it has fetched stays. The URLs that are left are skipped, until you resume it.</p>
  <//>`;
const remove = ({ name }) => html`
  <${Form} title="Delete ${name}?" verb="Delete for good" kind="danger" back="Keep it" act=${async () => {
    const here = location.hash;
    await change("crawls/delete", { name });
    if (location.hash === here) location.replace(to(""));
  }}><p>Its URLs, pages and items are removed. This cannot be undone.</p><//>`;

function Controls({ crawl }) {
  const { name, state, urls } = crawl, opens = (dialog) => () => openDialog(dialog(crawl));
  return html`
    <div class="controls">
      ${state !== "finished" && html`<${PauseOrResume} crawl=${crawl} />`}
      ${isOver(crawl) ? html`<${Action} act=${opens(runAgain)}>Run again<//>` : html`<${Action} act=${opens(cancel)}>Cancel<//>`}
      <${Action} disabled=${!urls.failed || state === "cancelled"} act=${() => change("crawls/retry", { name })}>Retry failed<//>
      <${Action} disabled=${state === "cancelled"} act=${opens(addSeeds)}>Add URLs<//>
      <${Action} kind="bad" act=${opens(remove)}>Delete<//>
    </div>`;
}

function Counts({ crawl: { name, urls }, chosen }) {
  const all = Object.values(urls).reduce((sum, own) => sum + own);
  return html`
    <nav class="counts" aria-label="URLs by state">${[["", "All URLs"], ...Object.entries(STATES)].map(([state, label]) => html`
      <a href=${to("crawl", { name, state })} aria-current=${state === chosen ? "true" : null}>
        <span>${label}</span><b class=${state === "failed" && urls.failed ? "bad" : null}>${count(urls[state] ?? all)}</b>
      </a>`)}
    </nav>`;
}

function Reasons({ crawl: { name, reasons, explanations } }) {
  const all = ["failed", "pending", "skipped"].flatMap((state) => Object.entries(reasons[state]).sort().map((own) => [state, ...own]));
  return html`
    <aside id="reasons" class="card">
      <h3>Why URLs were not fetched</h3>
      ${!all.length && html`<p class="quiet">None has failed or been skipped.</p>`}
      <${Steady} rows=${all} keyOf=${([state, reason]) => `${state} ${reason}`}>${(shown) => shown.map(({ key, gone, row: [state, reason, urls] }) => html`
        <a key=${key} class="reason ${gone ?? ""}" href=${to("crawl", { name, state, reason })}>
          <span class=${state === "failed" ? "bad" : null}><b>${count(urls)} ${STATES[state].toLowerCase()}</b> <code>${reason}</code></span>
          <small>${plain(explanations[reason] ?? "")}</small>
        </a>`)}
      <//>
      <p class="aside quiet">A page that is missing or forbidden counts as fetched. <a href=${to("crawl", { name, status: "4xx" })}>List those</a></p>
    </aside>`;
}

// In a large crawl, each reply covers only a part, and may have few matches or none.
async function fillPage(path, query, showPart) {
  let urls = [], next = query.after;
  do {
    const part = await get(path, { ...query, after: next, limit: PAGE_SIZE - urls.length });
    [urls, next] = [[...urls, ...part.urls], part.next];
  } while (next && urls.length < PAGE_SIZE && showPart({ urls, isPart: true }));
  return { urls, next };
}

function Urls({ crawl, query: { state, status, reason, contains, after } }) {
  const reasons = [...new Set(Object.values(crawl.reasons).flatMap(Object.keys))].sort().map((own) => [own, own]);
  const about = (row) => (row.reason ? [row.reason, row.detail?.split("\n")[0]].filter(Boolean).join(": ") : row.location ? `Redirects to ${readable(row.location)}` : row.title ?? row.detail ?? "");
  const columns = [
    ["URL", "lead", (row) => html`
      <a class="line" title=${row.url} href=${to("page", { crawl: crawl.name, url: row.url, key: crawl.spider || row.method !== "GET" ? row.key : "" })}>${row.method !== "GET" && `${row.method} `}${readable(row.url)}</a>
      <${Line} text=${about(row)} tone="small ${row.state === "failed" ? "bad" : "quiet"}" />`],
    ["Outcome", "w4 bare", (row) => html`<${Outcome} ...${row} />`],
    ["Depth", "w1", (row) => row.depth],
  ];
  return html`
    <div class="filters">
      <${Box} name="contains" label="Filter by a part of the URL" value=${contains} filters />
      <${Choose} name="status" label="Any status" choices=${STATUSES} value=${status} />
      <${Choose} name="reason" label="Any reason" choices=${reasons} value=${reason} />
    </div>
    <div class="split">
      <${Loaded} path="urls" query=${{ crawl: crawl.name, state, status, reason, contains, after }} read=${fillPage} every=${2000}
        version=${JSON.stringify([crawl.run, crawl.urls, crawl.reasons])}>${({ urls, next, isPart }) => html`
        <${Table} name="urls" columns=${columns} rows=${urls} keyOf=${({ key }) => key} next=${next} empty=${isPart ? "Looking …" : "No URL matches"} />
        ${isPart && urls.length > 0 && html`<p class="empty">Looking for more …</p>`}`}
      <//>
      <${Reasons} crawl=${crawl} />
    </div>`;
}

const Settings = ({ crawl: { settings, ...crawl } }) => html`
  <div class="card"><${Facts} facts=${{
    Started: moment(crawl.started_at),
    Finished: crawl.finished_at && moment(crawl.finished_at),
    Run: count(crawl.run),
    Spider: crawl.spider,
    "Follows links within": SCOPES[settings.scope],
    "Runs JavaScript": RENDERING[settings.render],
    "Page limit": settings.max_pages ? count(settings.max_pages) : "None",
    "Depth limit": `${settings.max_depth ?? "None"}`,
    Rate: rate(settings.rate_limit),
    "Requests at once": settings.concurrency,
    "Only paths like": settings.include.join("\n") || null,
    "Skips paths like": settings.exclude.join("\n") || null,
    Sitemaps: settings.sitemaps ? "Read" : "Not read",
  }} /></div>`;

const TABS = [["", "URLs"], ["download", "Download"], ["settings", "Settings"]];

export const CrawlView = ({ query }) => html`
  <${Loaded} path="crawl" query=${{ name: query.name }} every=${1500}>${(crawl) => html`
    <div class="heading">
      <h1><span class="line" title=${crawl.name}>${crawl.name}</span><${State} crawl=${crawl} /></h1>
      <${Controls} crawl=${crawl} />
    </div>
    <p id="progress"><${Progress} crawl=${crawl} /><span class="quiet">${speed(crawl)}</span></p>
    <p id="remark" class=${remark(crawl)[1]} title=${remark(crawl)[0]}>${remark(crawl)[0]}</p>
    <${Counts} crawl=${crawl} chosen=${query.tab ? null : query.state ?? ""} />
    <div class="tabbar"><${Tabs} name="tab" tabs=${TABS} query=${query} /><a href=${to("search", { crawl: crawl.name })}>Search<span class="wide-only"> its pages</span></a></div>
    ${query.tab === "download" ? html`<${Download} crawl=${crawl} isWhole=${isOver(crawl)} />`
      : query.tab === "settings" ? html`<${Settings} crawl=${crawl} />` : html`<${Urls} crawl=${crawl} query=${query} />`}`}
  <//>`;
