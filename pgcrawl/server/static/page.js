// One URL: the page that a crawl stored for it, and its history.
import { get } from "./api.js";
import { Markdown } from "./markdown.js";
import { Facts, html, Loaded, Pager, Pill, Tabs, to, withQuery } from "./ui.js";
import { bytes, counted, latency, moment, plain, readable } from "./words.js";

const STATES = { done: "fetched", pending: "waiting", leased: "in progress" };

export function Outcome({ state, status }) {
  const tone = state === "failed" || status >= 400 ? "bad" : state === "done" && !(status >= 300) ? "good" : state === "leased" ? "accent" : "quiet";
  const label = state === "done" && status ? `HTTP ${status}` : `${STATES[state] ?? state}${state === "failed" && status ? `, HTTP ${status}` : ""}`;
  return html`<${Pill} tone=${tone}>${label}<//>`;
}

function Story({ story: { crawl, state, facts, fetches, parent } }) {
  const link = (url) => html`<a href=${to("page", { crawl, url })}>${readable(url)}</a>`;
  const fact = (text) => (parent && text.startsWith(`found on ${parent}`) ? ["Found on ", link(parent), text.slice(`found on ${parent}`.length)] : plain(text));
  return html`
    <div class="story">
      <p><${Outcome} state=${state} /> in <a href=${to("crawl", { name: crawl })}>${crawl}</a></p>
      <ul>${facts.map((text) => html`<li>${fact(text)}</li>`)}</ul>
      ${!fetches.length && html`<p class="quiet">It was never requested.</p>`}
      <ol class="attempts">${fetches.toReversed().map((fetch) => html`
        <li key=${fetch.id}>
          <span class=${fetch.error || fetch.status >= 400 ? "bad" : null}>
            ${[fetch.status && `HTTP ${fetch.status}`, fetch.error, fetch.rendered && "rendered"].filter(Boolean).join(", ")}
          </span>
          ${fetch.location && [" to ", link(fetch.location)]}
          <small title=${fetch.worker}>${new Date(fetch.fetched_at).toLocaleString()} · run ${fetch.run} · ${latency(fetch.seconds)}</small>
        </li>`)}
      </ol>
    </div>`;
}

export const HistoryView = ({ query: { url } }) => html`
  <div class="narrow">
    <div class="heading"><h1 class="url">${readable(url)}</h1></div>
    <${Loaded} path="why" query=${{ url }}>${({ stories, message }) => html`
      <div id="history" class="stack">
        ${message && html`<p class="card empty">${message}</p>`}
        ${stories.map((story) => html`
          <div class="card"><h3><a href=${to("page", { crawl: story.crawl, url: story.url })}>${readable(story.url)}</a></h3><${Story} story=${story} /></div>`)}
      </div>`}
    <//>
  </div>`;

const Cut = ({ is_cut: isCut }) => isCut && html`<p class="warn">This is only its start. A download has all of it.</p>`;
const Source = ({ stored }) => (stored.text ? html`<pre>${stored.text}</pre><${Cut} ...${stored} />` : html`<p class="empty">There is no text to show.</p>`);
// Parsing would round a long number, so those that are parsed keep their digits.
const exact = (_, value, context) => (typeof value === "number" && JSON.rawJSON ? JSON.rawJSON(context.source) : value);
const indented = ({ text, is_cut: isCut }) => (isCut ? `${text} …` : JSON.stringify(JSON.parse(text, exact), null, 2));

const Items = ({ wanted, after }) => html`
  <${Loaded} path="page/items" query=${{ ...wanted, after }}>${({ items, next }) => html`
    ${!items.length && html`<p class="empty">This page has no items. Those are what a crawl's spider takes from a page.</p>`}
    ${items.map((item) => html`<pre>${indented(item)}</pre>`)}
    <${Pager} next=${next} />`}
  <//>`;

const Links = ({ wanted, after, linkTo }) => html`
  <${Loaded} path="page/links" query=${{ ...wanted, after }}>${({ links, total, next }) => html`
    <p class="quiet">${counted(total, "link")}</p>
    <ul class="links">${links.map((url) => html`<li><a class="line" title=${url} href=${linkTo(url)}>${readable(url)}</a></li>`)}</ul>
    <${Pager} next=${next} />`}
  <//>`;

// An <img> could not send the key.
const bitmap = (path, query) => get(path, query, (response) => response.blob()).then(createImageBitmap);
const Screenshot = ({ wanted }) => html`
  <${Loaded} path="page/screenshot" query=${wanted} read=${bitmap}>${(image) => html`
    <canvas role="img" aria-label="Screenshot" width=${image.width} height=${image.height} ref=${(canvas) => canvas?.getContext("2d").drawImage(image, 0, 0)} />`}
  <//>`;

function Content({ page, wanted, query }) {
  const linkTo = (url) => to("page", { crawl: wanted.crawl, url }), { tab, after, whole } = query;
  if (tab === "items") return html`<${Items} wanted=${wanted} after=${after} />`;
  if (tab === "links") return html`<${Links} wanted=${wanted} after=${after} linkTo=${linkTo} />`;
  if (tab === "screenshot") return html`<${Screenshot} wanted=${wanted} />`;
  if (tab === "html") return html`<${Source} stored=${page.html} />`;
  const isText = page.markdown.text === page.html.text && !/markdown/.test(page.content_type);
  return html`
    ${page.warning && html`<p class="warn">${page.warning}</p>`}
    ${tab === "markdown" || isText || !page.markdown.text ? html`<${Source} stored=${page.markdown} />` : html`<${Markdown} text=${page.markdown.text} linkTo=${linkTo} /><${Cut} ...${page.markdown} />`}
    ${/html/.test(page.content_type) && html`<p class="aside"><a href=${withQuery({ whole: whole ? "" : "1" })}>${whole ? "Show only the main content" : "Show the whole page, with its menus"}</a></p>`}`;
}

function Stored({ page, wanted, query }) {
  const { title, description, author, published, language } = page.metadata;
  const tabs = [["", "Text"], ["markdown", "Markdown"], ["items", "Items"], ["links", "Links"], ["html", "Source"], page.has_screenshot && ["screenshot", "Screenshot"]];
  return html`
    <div class="card" id="page">
      <h2 dir="auto" class="brief" title=${title}>${title || "No title"}</h2>
      <p class="quiet">${[`HTTP ${page.status}`, page.content_type, page.size && bytes(page.size), page.rendered && "rendered", moment(page.fetched_at)].filter(Boolean).join(" · ")}</p>
      <${Facts} facts=${{ "Leads to": readable(page.url) !== readable(wanted.url) && readable(page.url), Description: description, Author: author, Published: published, Language: language }} />
      <div class="tabbar"><${Tabs} name="tab" tabs=${tabs} query=${query} /></div>
      <${Content} page=${page} wanted=${wanted} query=${query} />
    </div>`;
}

const isOpen = ({ stories }) => stories.some(({ state }) => state === "pending" || state === "leased");

export function PageView({ query }) {
  const { crawl, url = "", key, whole } = query, wanted = { crawl, url, key };
  return html`
    <p class="crumbs"><a href=${to("")}>Crawls</a> / <a href=${to("crawl", { name: crawl })}>${crawl}</a></p>
    <div class="heading">
      <h1 class="url">${readable(url)}</h1>
      ${/^https?:\/\//i.test(url) && html`<a class="button" href=${url} target="_blank" rel="noopener noreferrer">Open the original</a>`}
    </div>
    <${Loaded} path="why" query=${{ url, crawl }} every=${(found) => isOpen(found) && 2000}>${({ stories, message }) => {
      const answer = stories.flatMap(({ fetches }) => fetches).findLast(({ status }) => status);
      const history = html`
        <aside id="history" class="card">
          <h3>History</h3>
          ${message && html`<p>${message}</p>`}
          ${stories.map((story) => html`<${Story} story=${story} />`)}
          <p><a href=${to("history", { url })}>Look it up in all crawls</a></p>
        </aside>`;
      const failed = (error) => [error.status !== 400 && html`<p class="empty bad">${plain(error.message)}</p>`, history];
      return !answer ? history : html`
        <${Loaded} key=${answer.id} path="page" query=${{ ...wanted, whole_page: whole }} failed=${failed}>${(page) => html`
          <div class="split"><${Stored} page=${page} wanted=${wanted} query=${query} />${history}</div>`}
        <//>`;
    }}<//>`;
}
