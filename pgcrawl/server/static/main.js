import { get, hasKey, setKey } from "./api.js";
import { CrawlView } from "./crawl.js";
import { CrawlsView } from "./crawls.js";
import { DomainsView } from "./domains.js";
import { HealthView, StatusBar } from "./health.js";
import { NewCrawlView } from "./new_crawl.js";
import { HistoryView, PageView } from "./page.js";
import { SearchView } from "./search.js";
import { Component, Field, Form, html, isSelecting, render, route, to } from "./ui.js";

const NOTICE_MS = 6000;
// Each view's component, its title, and the part of the menu that it belongs to.
const VIEWS = new Map([
  ["", [CrawlsView, "Crawls", ""]],
  ["new", [NewCrawlView, "New crawl", ""]],
  ["crawl", [CrawlView, "Crawl", ""]],
  ["page", [PageView, "Page", ""]],
  ["history", [HistoryView, "History", "search"]],
  ["search", [SearchView, "Search", "search"]],
  ["domains", [DomainsView, "Domains", "domains"]],
  ["health", [HealthView, "Health", "health"]],
]);
const Unknown = () => html`<p class="empty">There is no such view. <a href=${to("")}>Go to the crawls</a></p>`;

// Without a scheme, `example.com/a` is a URL if a crawl knows it, and otherwise words, like `node.js`.
async function lookUp(event) {
  event.preventDefault();
  const text = event.target.elements.text.value.trim();
  const isKnown = () => get("why", { url: text }).then(({ stories }) => stories.length, () => false);
  const isUrl = /^https?:\/\//i.test(text) || (/^\S+[.:]\S+$/.test(text) && (await isKnown()));
  location.hash = isUrl ? to("history", { url: text }) : to("search", { words: text });
  event.target.reset();
}

const Header = ({ section }) => html`
  <header>
    <a class="brand" href=${to("")}><img src="static/icon.svg" alt="" />pgcrawl</a>
    <nav aria-label="Views">${["", "search", "domains", "health"].map((view) => html`
      <a href=${to(view)} aria-current=${view === section ? "page" : null}>${VIEWS.get(view)[1]}</a>`)}
    </nav>
    <form role="search" onSubmit=${lookUp}>
      <input name="text" type="search" required aria-label="A URL, or words to search for" placeholder="Words or a URL" />
    </form>
    <a class="button primary" href=${to("new")}>New crawl</a>
  </header>`;

const KeyForm = ({ done }) => html`
  <main class="narrow gate"><div class="card">
    <${Form} title="This server needs its key" verb="Open" act=${async ({ key }) => {
      setKey(key.trim());
      await get("choices").catch((error) => Promise.reject(error.status === 401 ? new Error("That key is wrong") : error));
      done();
    }}>
      <${Field} label="PGCRAWL_API_KEY" hint=${hasKey() ? "The key that this tab had is not accepted." : "It is kept until this tab is closed."}>
        <input name="key" type="password" autocomplete="current-password" required autofocus pattern="\\s*[!-~]+\\s*" />
      <//>
    <//>
  </div></main>`;

class App extends Component {
  state = route();
  showModal = (dialog) => dialog?.showModal();

  componentDidMount() {
    addEventListener("hashchange", () => {
      const next = route(), { view, query } = this.state;
      if (next.view !== view || ["after", "url", "name"].some((name) => next.query[name] !== query[name])) scrollTo(0, 0);
      this.setState({ ...next, dialog: null });
    });
    addEventListener("keyneeded", () => this.state.needsKey || this.setState({ needsKey: true }));
    addEventListener("dialog", ({ detail }) => this.setState({ dialog: detail }));
    addEventListener("notice", ({ detail }) => {
      this.setState({ notice: detail });
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.setState({ notice: null }), NOTICE_MS);
    });
    document.addEventListener("selectionchange", () => document.body.classList.toggle("selecting", Boolean(isSelecting())));
  }

  render(_, { view, query, needsKey, dialog, notice }) {
    if (needsKey) return html`<${KeyForm} done=${() => this.setState({ needsKey: false })} />`;
    const [View, title, section] = VIEWS.get(view) ?? [Unknown, "Not found"];
    const subject = query.name ?? query.url;
    document.title = `${subject ?? query.words ?? title} · pgcrawl`;
    return html`
      <${Header} section=${section} />
      <${StatusBar} />
      <main><${View} key=${JSON.stringify([view, subject])} query=${query} /></main>
      ${dialog && html`<dialog ref=${this.showModal} onClose=${() => this.setState({ dialog: null })}>${dialog}</dialog>`}
      <div id="notice" role="status">${notice && html`<p class=${notice.tone}>${notice.text}</p>`}</div>`;
  }
}

// The addresses of release 0.2.0.
const { view, query } = route();
if (!view && query.why) location.replace(to("history", { url: query.why }));
if (!view && query.search) location.replace(to("search", { words: query.search }));
render(html`<${App} />`, document.getElementById("app"));
