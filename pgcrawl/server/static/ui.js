// The parts that every view is built from. Preact makes elements and text nodes: no string is ever parsed as markup.
import { get, post, queryOf } from "./api.js";
import htm from "./vendor/htm-3.1.1/htm.mjs";
import { Component, h } from "./vendor/preact-11.3.0/preact.mjs";
import { plain, withoutCommands } from "./words.js";

export { Component, h, render } from "./vendor/preact-11.3.0/preact.mjs";
export const html = htm.bind(h);

const TYPING_MS = 250, RETRY_MS = 3000;

export const to = (view, query = {}) => `#/${view}?${queryOf(query)}`.replace(/\?$/, "");
export function route() {
  const [, view, query] = location.hash.match(/^#?(?:\/([a-z]*)\??)?(.*)$/s);
  return { view: view ?? "", query: Object.fromEntries(new URLSearchParams(query)) };
}
// The same view with other filters, from its first page.
export const withQuery = (changes) => to(route().view, { ...route().query, after: "", ...changes });

const tell = (name, detail) => dispatchEvent(new CustomEvent(name, { detail }));
export const notify = (text, tone = "good") => tell("notice", { text, tone });
export const openDialog = (form) => tell("dialog", form);
export const isSelecting = () => getSelection().anchorNode?.parentElement?.closest("main") && !getSelection().isCollapsed;

export async function change(path, body) {
  const reply = await post(path, body);
  notify(withoutCommands(reply.message));
  tell("changed");
  return reply;
}

// Gives its child function the reply of a route, and asks again `every` so many milliseconds if that is set.
// With a `version`, it asks again only once that has changed. The next request never starts before the last has ended.
export class Loaded extends Component {
  asked = 0;
  refresh = () => this.load(false);
  wake = () => document.hidden || !this.props.every || this.load(true);
  id = (props = this.props) => `${props.path}?${queryOf(props.query ?? {})}`;

  componentDidMount() {
    addEventListener("changed", this.refresh);
    document.addEventListener("visibilitychange", this.wake);
    this.refresh();
  }

  componentDidUpdate(before) {
    if (this.id(before) !== this.id()) this.refresh();
  }

  componentWillUnmount() {
    removeEventListener("changed", this.refresh);
    document.removeEventListener("visibilitychange", this.wake);
    clearTimeout(this.timer);
    this.asked++;
  }

  later(wait) {
    this.timer = setTimeout(() => {
      const isCurrent = this.version !== undefined && this.version === this.props.version;
      if (document.hidden || isCurrent || isSelecting()) this.later(wait);
      else this.load(true);
    }, wait);
  }

  async load(isRoutine) {
    clearTimeout(this.timer);
    const { path, query, every, version, read } = this.props;
    const own = ++this.asked, id = this.id(), began = Date.now();
    const show = (data) => this.setState({ data, id, error: null });
    // A `read` that makes several requests shows what it has so far, and learns whether the rest is still wanted.
    const showPart = (part) => {
      if (own === this.asked && !isRoutine) show(part);
      return own === this.asked;
    };
    let wait;
    try {
      const data = await (read ? read(path, query, showPart) : get(path, query));
      if (own !== this.asked) return;
      const isHeld = isRoutine && isSelecting();
      if (!isHeld) show(data);
      this.version = isHeld ? undefined : version;
      wait = typeof every === "function" ? (isHeld ? RETRY_MS : every(data)) : every;
    } catch (error) {
      if (own !== this.asked) return;
      const mayPass = !error.status || error.status >= 500;
      this.setState((state) => ({ error, id, data: mayPass && state.id === id ? state.data : null }));
      this.version = undefined;
      wait = mayPass && RETRY_MS;
    }
    if (wait) this.later(Math.max(wait, 2 * (Date.now() - began)));
  }

  render({ children, failed, waiting }, { data, id, error }) {
    if (error && (failed || !data)) return failed ? failed(error) : html`<p class="empty bad" role="alert">${plain(error.message)}</p>`;
    if (!data) return waiting ?? html`<p class="empty">Loading …</p>`;
    return html`<div key=${id} class=${error || id !== this.id() ? "stale" : null}>${children(data)}</div>`;
  }
}

// While the pointer or the keyboard is in a list, its rows keep their places. New ones are added at the end.
export class Steady extends Component {
  shown = new Map();
  keep = (element) => (this.element = element);

  render({ rows, keyOf, children }) {
    const fresh = new Map(rows.map((row) => [keyOf(row), row]));
    const isHeld = this.element?.matches(":hover, :has(:focus-visible)");
    this.shown = isHeld ? new Map([...new Map([...this.shown, ...fresh])].slice(0, Math.max(this.shown.size, fresh.size))) : fresh;
    const shown = [...this.shown].map(([key, row]) => ({ key, row, gone: fresh.has(key) ? null : "gone" }));
    return html`<div ref=${this.keep} onMouseLeave=${() => this.forceUpdate()}>${children(shown)}</div>`;
  }
}

// A column is [heading, class, function from a row to its cell].
export const Table = ({ name, columns, rows, keyOf, empty, next }) => html`
  <section class="card flush" id=${name}>
    <${Steady} rows=${rows} keyOf=${keyOf}>${(shown) => html`
      ${!shown.length ? html`<p class="empty">${empty}</p>` : html`
        <table>
          <thead><tr>${columns.map(([heading, kind]) => html`<th class=${kind} scope="col">${heading}</th>`)}</tr></thead>
          <tbody>${shown.map(({ key, row, gone }) => html`
            <tr key=${key} class=${gone}>${columns.map(([heading, kind, cell]) => html`<td class=${kind} data-label=${heading}>${cell(row)}</td>`)}</tr>`)}
          </tbody>
        </table>`}
      ${next !== undefined && html`<${Pager} next=${next} />`}`}
    <//>
  </section>`;

export const Pager = ({ next }) => (next || route().query.after) && html`
  <nav class="pager" aria-label="Pages">
    ${route().query.after && html`<a class="button" href=${withQuery({})}>First page</a>`}
    ${next && html`<a class="button" href=${withQuery({ after: next })}>Next page</a>`}
  </nav>`;

export const Tabs = ({ name, tabs, query }) => html`
  <nav class="tabs">${tabs.filter(Boolean).map(([value, label]) => html`
    <a key=${value} href=${withQuery({ [name]: value })} aria-current=${(query[name] ?? "") === value ? "page" : null}>${label}</a>`)}
  </nav>`;

export const Line = ({ text, tone = "" }) => html`<span class="line ${tone}" title=${text}>${text}</span>`;
export const Pill = ({ tone, children }) => html`<span class="pill ${tone}">${children}</span>`;
export const Bar = ({ share, tone }) => html`<progress max="1" value=${Math.max(0, share).toFixed(3)} class=${tone} />`;
export const Facts = ({ facts }) => html`
  <dl>${Object.entries(facts).map(([name, value]) => value && html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
export const options = (choices, chosen) =>
  Object.entries(choices).map(([value, label]) => html`<option key=${value} value=${value} defaultSelected=${value === chosen}>${label}</option>`);

// A field whose value follows the address, but is never set while the person types in it.
export class Box extends Component {
  keep = (element) => (this.element = element);

  componentDidMount() {
    this.element.value = this.props.value ?? "";
  }

  componentDidUpdate(before) {
    const value = this.props.value ?? "";
    if (value !== (before.value ?? "") && value !== this.sent) this.element.value = value;
    if (value !== (before.value ?? "")) this.sent = undefined;
  }

  componentWillUnmount() {
    clearTimeout(this.timer);
  }

  filter = () => {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => location.replace(withQuery({ [this.props.name]: (this.sent = this.element.value.trim()) })), TYPING_MS);
  };

  render({ name, label, filters, list }) {
    return html`<input type="search" ref=${this.keep} name=${name} list=${list} aria-label=${label} placeholder=${label} onInput=${filters && this.filter} />`;
  }
}

export const Choose = ({ name, label, choices, value = "" }) => html`
  <select aria-label=${label} value=${value} onChange=${(event) => (location.hash = withQuery({ [name]: event.target.value }))}>
    ${[["", label], ...choices, ...(value && !choices.some(([own]) => own === value) ? [[value, value]] : [])].map(([own, text]) => html`<option key=${own} value=${own}>${text}</option>`)}
  </select>`;

// The second click of a double click would undo the first, or hit a button that has taken this one's place.
export class Action extends Component {
  click = async (event) => {
    if (event.detail > 1 || this.state.isBusy) return;
    this.setState({ isBusy: true });
    try {
      await this.props.act();
    } catch (error) {
      notify(plain(error.message), "bad");
    }
    this.setState({ isBusy: false });
  };

  render({ children, kind, disabled }, { isBusy }) {
    return html`<button type="button" class=${kind} disabled=${disabled} aria-busy=${isBusy} onClick=${this.click}>${children}</button>`;
  }
}

// It keeps what was typed until the server has accepted it. Its fields are the browser's, so no refresh touches them.
export class Form extends Component {
  submit = async (event) => {
    event.preventDefault();
    if (this.state.isBusy) return;
    const dialog = event.target.closest("dialog");
    this.setState({ isBusy: true, error: null });
    try {
      await this.props.act(Object.fromEntries(new FormData(event.target)));
      dialog?.close();
    } catch (error) {
      this.setState({ error });
    }
    this.setState({ isBusy: false });
  };

  render({ title, children, verb, kind = "primary", back }, { isBusy, error }) {
    return html`
      <form class="form" onSubmit=${this.submit}>
        ${title && html`<h2>${title}</h2>`}
        ${children}
        <p class="bad" role="alert">${error && plain(error.message)}</p>
        <footer>
          ${back && html`<button type="button" onClick=${(event) => event.target.closest("dialog").close()}>${back}</button>`}
          <button class=${kind} aria-busy=${isBusy}>${verb}</button>
        </footer>
      </form>`;
  }
}

export const Field = ({ label, hint, children }) => html`
  <div class="field"><label><span>${label}</span>${children}</label>${hint && html`<small>${hint}</small>`}</div>`;
export const Check = ({ label, ...rest }) => html`<label class="check"><input type="checkbox" ...${rest} />${label}</label>`;
