import { get, hasKey, post, setKey } from "./api.js";
import { showCharts } from "./charts.js";
import { byId } from "./dom.js";
import { addressOf, showLookup } from "./lookup.js";
import { showOverview } from "./overview.js";

const REFRESH_MS = 2000, CHARTS_MS = 10000, NOTICE_MS = 6000;
const main = document.querySelector("main");
let refreshes = 0, refreshTimer, noticeTimer, chartsDue = 0;

// One at a time, so that a slow database gets fewer questions and not more.
async function refresh() {
  clearTimeout(refreshTimer);
  const own = ++refreshes;
  let failure = null;
  try {
    const overview = await get("overview", { prefix: byId("prefix").value.trim() });
    const charts = Date.now() >= chartsDue && (await get("charts", { window: byId("window").value }));
    if (own !== refreshes) return;
    showOverview(overview);
    if (charts) {
      showCharts(charts);
      chartsDue = Date.now() + CHARTS_MS;
    }
  } catch (error) {
    if (own !== refreshes) return;
    if (error.status === 401) return askForKey();
    failure = error;
  }
  main.hidden = false;
  main.classList.toggle("stale", Boolean(failure));
  Object.assign(byId("offline"), { hidden: !failure, textContent: `Out of date: ${failure?.message}` });
  if (!document.hidden) refreshTimer = setTimeout(refresh, REFRESH_MS);
}

function openDialog(id, values = {}, complaint = "") {
  const form = byId(id).querySelector("form");
  form.reset();
  for (const [name, value] of Object.entries(values)) if (value !== undefined) form.elements[name].value = value;
  form.querySelector(".error").textContent = complaint;
  if (!byId(id).open) byId(id).showModal();
}

function askForKey() {
  main.hidden = true;
  openDialog("key-dialog", {}, hasKey() ? "That key is wrong" : "");
}

function notify(text, tone) {
  Object.assign(byId("notice"), { hidden: false, textContent: text, className: `banner ${tone}` });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").hidden = true), NOTICE_MS);
}

async function change(path, body) {
  notify((await post(path, body)).message, "good");
  refresh();
}

// A dialog stays open, with what was typed, until the server has accepted it.
function onSubmit(id, act) {
  byId(id).addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      await act(Object.fromEntries(new FormData(event.target)));
      byId(id).close();
    } catch (error) {
      event.target.querySelector(".error").textContent = error.message;
    }
  });
}

onSubmit("key-dialog", ({ key }) => {
  setKey(key.trim());
  refresh();
  showLookup();
});
onSubmit("seeds-dialog", ({ crawl, urls }) => change("seeds", { crawl, urls: urls.split("\n") }));
onSubmit("limit-dialog", ({ domain, rate, concurrency }) =>
  change("domains", { name: domain.trim(), rate_limit: rate.trim() || null, concurrency: Number(concurrency) || null }));

const actions = {
  "crawls/pause": ({ name }) => change("crawls/pause", { name }),
  "crawls/resume": ({ name }) => change("crawls/resume", { name }),
  "pause-domain": ({ name }) => change("domains", { name, paused: true }),
  "resume-domain": ({ name }) => change("domains", { name, paused: false }),
  "open-seeds": ({ name }) => openDialog("seeds-dialog", { crawl: name }),
  "open-limit": ({ name, rate, concurrency }) => openDialog("limit-dialog", { domain: name, rate, concurrency }),
  close: (_, button) => button.closest("dialog").close(),
};
document.addEventListener("click", async ({ target }) => {
  try {
    await actions[target.dataset.action]?.(target.dataset, target);
  } catch (error) {
    notify(error.message, "bad");
  }
});

byId("lookup").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = event.target.elements.text.value.trim(), chosen = event.submitter?.value ?? "auto";
  const address = addressOf(chosen !== "auto" ? chosen : /^https?:\/\//i.test(text) ? "why" : "search", text);
  if (location.hash === address) showLookup();
  else location.hash = address;
});
byId("key-dialog").addEventListener("cancel", refresh);
byId("prefix").addEventListener("input", refresh);
byId("window").addEventListener("change", () => {
  chartsDue = 0;
  refresh();
});
addEventListener("hashchange", showLookup);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
showLookup();
