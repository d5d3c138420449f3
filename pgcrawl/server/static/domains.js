import { get } from "./api.js";
import { wholeNumber } from "./new_crawl.js";
import { Action, Box, change, Component, Field, Form, html, Line, Loaded, openDialog, Pill, Table, Tabs, to, withQuery } from "./ui.js";
import { count, rate, sentence } from "./words.js";

const shown = (value) => `${value ?? ""}`;

// Only what the person changed is sent, so that saving one limit never erases the other.
class LimitForm extends Component {
  state = this.props.saved;

  lookUp = async ({ target }) => {
    const prefix = target.value.trim().toLowerCase(), found = await get("domains", { prefix, limit: 1 }).catch(() => null);
    const own = found?.domains.find(({ name }) => name === prefix);
    if (prefix === target.value.trim().toLowerCase()) this.setState({ rate_limit: own?.rate_limit, concurrency: own?.concurrency });
  };

  save = async (typed) => {
    const { rate_limit: oldRate, concurrency: oldConcurrency } = this.state, newRate = typed.rate_limit.trim();
    await change("domains", {
      name: typed.name.trim(),
      ...(newRate !== shown(oldRate) && { rate_limit: newRate || null }),
      ...(typed.concurrency !== shown(oldConcurrency) && { concurrency: wholeNumber(typed.concurrency) }),
    });
    if (!this.props.saved.name) location.hash = to("domains", { show: "saved" });
  };

  render({ saved: { name } }, { rate_limit: limit, concurrency }) {
    return html`
      <${Form} title="A domain's limits" verb="Save" back="Close" act=${this.save}>
        <${Field} label="Domain"><input name="name" required placeholder="example.com" defaultValue=${name} readOnly=${Boolean(name)} onInput=${this.lookUp} /><//>
        <div class="fields">
          <${Field} label="Rate" hint="Like 5/s or 30/m, or 0 for no limit."><input name="rate_limit" defaultValue=${shown(limit)} autofocus=${Boolean(name)} /><//>
          <${Field} label="Requests at once"><input name="concurrency" type="number" min="1" max="256" defaultValue=${shown(concurrency)} /><//>
        </div>
        <p class="quiet">They hold for every crawl, at once. An empty field leaves that limit to the crawls.</p>
      <//>`;
  }
}

const edit = (saved) => () => openDialog(html`<${LimitForm} saved=${saved} />`);
const buttons = (saved) => html`
  <${Action} act=${edit(saved)}>Limits<//>
  <${Action} kind="toggle" act=${() => change("domains", { name: saved.name, paused: !saved.paused })}>${saved.paused ? "Resume" : "Pause"}<//>`;
const sourced = (value, source) => html`${value}<${Line} tone="small quiet wide-only" text=${source === "domains" ? "saved" : source} />`;

const BUSY = [
  ["Domain", "lead", (row) => html`
    <${Line} tone="strong" text=${row.name} />
    <${Line} tone="small ${row.breaker === "open" ? "bad" : row.paused ? "warn" : "quiet"}" text=${sentence(row.activity)} />`],
  ["Crawl", "w4 whole-row", ({ crawl }) => html`<a title=${crawl} href=${to("crawl", { name: crawl })}>${crawl}</a>`],
  ["Rate", "w4", (row) => sourced(rate(row.rate_limit), row.rate_source)],
  ["At once", "w4", (row) => sourced(row.concurrency, row.concurrency_source)],
  ["Waiting", "w2", (row) => count(row.backlog) + (row.backlog_is_more ? "+" : "")],
  ["", "w4 act", ({ name, paused, own_rate_limit, own_concurrency }) => buttons({ name, paused, rate_limit: own_rate_limit, concurrency: own_concurrency })],
];
const unset = html`<span class="quiet">as in the crawl</span>`;
const SAVED = [
  ["Domain", "lead", (row) => html`<${Line} tone="strong" text=${row.name} />`],
  ["Rate", "w4", (row) => (row.rate_limit === null ? unset : rate(row.rate_limit))],
  ["At once", "w4", (row) => row.concurrency ?? unset],
  ["", "w2 bare", (row) => row.paused && html`<${Pill} tone="warn">paused<//>`],
  ["", "w4 act", buttons],
];

export const DomainsView = ({ query }) => html`
  <div class="heading">
    <h1>Domains</h1>
    <${Box} name="prefix" label="Name starts with" value=${query.prefix} filters />
    <${Action} act=${edit({})}>Set a domain's limits<//>
  </div>
  <div class="tabbar"><${Tabs} name="show" tabs=${[["", "Being crawled"], ["saved", "Saved limits"]]} query=${query} /></div>
  ${query.show === "saved" ? html`
    <${Loaded} key="saved" path="domains" query=${{ prefix: query.prefix, after: query.after }} every=${5000}>${({ domains, next }) => html`
      <${Table} name="domains" columns=${SAVED} rows=${domains} keyOf=${({ name }) => name} next=${next} empty="No domain has limits of its own" />`}
    <//>` : html`
    <${Loaded} key="busy" path="overview" query=${{ prefix: query.prefix }} every=${2000}>${({ domains }) => html`
      <${Table} name="domains" columns=${BUSY} rows=${domains} keyOf=${({ name, crawl }) => `${name} ${crawl}`}
        empty=${html`No domain has URLs waiting. <a href=${withQuery({ show: "saved" })}>See the saved limits</a>`} />
      ${domains.length >= 20 && html`<p class="empty">These are the busiest. The filter finds any other.</p>`}`}
    <//>`}`;
