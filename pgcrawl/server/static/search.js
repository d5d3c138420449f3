import { get } from "./api.js";
import { Box, Component, html, Loaded, Pager, Steady, to } from "./ui.js";
import { counted, readable } from "./words.js";

const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;
// A snippet has so many words, however long they are.
const shortened = (text) => text.replace(/(\S{60})\S{10,}(\S{60})/gu, "$1…$2");

const Hit = ({ hit: { crawl, url, title, snippet_parts: parts } }) => html`
  <h3 dir="auto" class="brief"><a href=${to("page", { crawl, url })}>${title || readable(url)}</a></h3>
  <p class="line small quiet">${readable(url)} · ${crawl}</p>
  <p dir="auto">${parts.map((part, n) => (n % 2 ? html`<mark>${part}</mark>` : shortened(part)))}</p>`;

// While pages wait for the indexer, the search is repeated until it has them all.
const Results = ({ words, crawl, after }) => html`
  <${Loaded} path="search" query=${{ words, crawl, after }} every=${({ not_indexed: waiting }) => waiting && 1500}>${({ hits, next, not_indexed: waiting }) => html`
    <p id="indexing" class="line quiet" role="status">${waiting > 0 ? `Still indexing ${counted(waiting, "page")}. The results fill in by themselves.` : "Best matches first"}</p>
    <section id="hits" class="card flush">
      <${Steady} rows=${hits} keyOf=${(hit) => JSON.stringify([hit.crawl, hit.url])}>${(shown) => html`
        ${!shown.length && html`<p class="empty">No page matches${waiting > 0 && " yet"}
          ${UNSPACED.test(words) && html`<small>Text without spaces is not split into words. Search for a whole phrase, as it stands on the page.</small>`}</p>`}
        ${shown.map(({ key, row }) => html`<article key=${key}><${Hit} hit=${row} /></article>`)}
        <${Pager} next=${next} />`}
      <//>
    </section>`}
  <//>`;

export class SearchView extends Component {
  state = { names: [] };

  suggest = async ({ target }) => {
    if (target.name !== "crawl") return;
    const contains = target.value, found = await get("crawls", { contains, limit: 15 }).catch(() => null);
    if (found && contains === target.value) this.setState({ names: found.crawls.map(({ name }) => name) });
  };

  submit = (event) => {
    event.preventDefault();
    const { words, crawl } = Object.fromEntries(new FormData(event.target)), address = to("search", { words: words.trim(), crawl });
    if (location.hash === address) dispatchEvent(new Event("changed"));
    location.hash = address;
  };

  render({ query }, { names }) {
    return html`
      <div class="narrow">
        <div class="heading"><h1>Search</h1></div>
        <form class="filters" onSubmit=${this.submit} onInput=${this.suggest} onFocusIn=${this.suggest}>
          <${Box} name="words" label="Words to find" value=${query.words} />
          <${Box} name="crawl" label="In any crawl" value=${query.crawl} list="names" />
          <datalist id="names">${names.map((name) => html`<option key=${name} value=${name} />`)}</datalist>
          <button class="primary">Search</button>
        </form>
        ${query.words ? html`<${Results} ...${query} />`
          : html`<p class="empty">Find stored pages by their text. You can write <code>"a phrase"</code>, <code>this OR that</code> and <code>-without</code>.</p>`}
      </div>`;
  }
}
