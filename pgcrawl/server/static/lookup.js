// A URL's history, and search. What is looked up is kept in the address, so it can be passed on.
import { get } from "./api.js";
import { byId, el, latency, number, table } from "./dom.js";

export const addressOf = (kind, text) => `#${new URLSearchParams({ [kind]: text })}`;
const historyLink = (url) => el("a", { href: addressOf("why", url) }, url);

function attempt(fetch) {
  const outcome = [fetch.status && `HTTP ${fetch.status}`, fetch.error, fetch.rendered && "rendered"].filter(Boolean).join(", ");
  const target = fetch.location && [" to ", historyLink(fetch.location)];
  return [new Date(fetch.fetched_at).toLocaleString(), fetch.run, [outcome, target], latency(fetch.seconds), fetch.worker];
}

async function history(url) {
  const { stories, message } = await get("why", { url });
  return message ? el("p", {}, message) : stories.map(({ headline, facts, fetches }) => el("article", {},
    el("h3", {}, headline),
    el("ul", {}, facts.map((fact) => el("li", {}, fact))),
    table(["Fetched", "Run", "Outcome", "Took", "Worker"], fetches.map(attempt), "Never requested"),
  ));
}

async function search(words) {
  const { hits, not_indexed: waiting } = await get("search", { words });
  return [
    !hits.length && el("p", {}, "No page matches"),
    hits.map((hit) => el("article", {},
      el("h3", {}, hit.title || "(no title)"),
      el("p", {}, historyLink(hit.url), el("span", { class: "quiet" }, ` in ${hit.crawl}`)),
      el("p", {}, hit.snippet_parts.map((part, n) => (n % 2 ? el("mark", {}, part) : part))),
    )),
    waiting > 0 && el("p", { class: "quiet" }, `Pages not yet indexed: ${number(waiting)}`),
  ];
}

export async function showLookup() {
  const asked = location.hash, query = new URLSearchParams(asked.slice(1)), panel = byId("found");
  const [text, title, find] = query.has("why") ? [query.get("why"), "History", history] : [query.get("search"), "Search", search];
  const show = (content) => panel.replaceChildren(
    el("div", { class: "heading" }, el("h2", {}, title), el("a", { href: "#" }, "Close")),
    el("div", {}, content),
  );
  panel.hidden = !text;
  if (!text) return;
  byId("lookup").elements.text.value = text;
  show(el("p", { class: "quiet" }, "Looking …"));
  scrollTo(0, 0);
  const content = await find(text).catch((error) => el("p", { class: "error" }, error.message));
  if (location.hash === asked) show(content);
}
