import { post } from "./api.js";
import { Check, Component, Field, Form, html, Loaded, notify, options } from "./ui.js";

const FORMATS = {
  markdown: ["Markdown", "A zip archive with a file for each page"],
  csv: ["CSV", "For a spreadsheet"],
  jsonl: ["JSON Lines", "A record on each line"],
  json: ["JSON", "One array of records"],
  parquet: ["Parquet", "For data tools"],
  files: ["Original files", "A zip archive of what the site sent"],
  warc: ["WARC", "A web archive"],
  "warc.gz": ["WARC, compressed", "A web archive, in gzip"],
};
const TABLES = ["csv", "jsonl", "json", "parquet"];
const ROWS = { pages: "Pages", chunks: "Chunks of text, for retrieval", broken: "Broken links", seeds: "Seeds, with where each led" };
const ITEM_ROWS = { items: "Items", history: "Items of all runs" };

// The browser saves it as it arrives, and marks it as failed if the server breaks off.
async function save(crawl, typed) {
  const fields = Object.keys(typed).filter((name) => name.startsWith("field:")).map((name) => name.slice(6));
  if (typed.rows === "pages" && !fields.length) throw new Error("Choose at least one column");
  const { url, file_name: name } = await post("downloads", {
    crawl, format: typed.format, rows: typed.rows, fields: fields.join() || null, changed: "changed" in typed, distinct: "distinct" in typed,
    byte_order_mark: "mark" in typed,
  });
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  notify(`Downloading ${name}`);
}

export class Download extends Component {
  state = this.props.crawl.spider ? { format: "csv", rows: "items" } : { format: "markdown", rows: "pages" };

  render({ crawl, isWhole }, { format, rows }) {
    const isTable = TABLES.includes(format), choose = ({ target }) => this.setState({ [target.name]: target.value });
    return html`<${Loaded} path="choices">${({ formats, fields, default_fields: usual }) => html`
      <div class="card"><${Form} verb="Download" act=${(typed) => save(crawl.name, typed)}>
        <fieldset class="formats"><legend>Format</legend>${Object.entries(FORMATS).map(([name, [label, use]]) => html`
          <label>
            <input type="radio" name="format" value=${name} checked=${name === format} disabled=${!formats[name]} onChange=${choose} />
            <span><b>${label}</b><small>${formats[name] ? use : `The server needs pgcrawl[${name.split(".")[0]}]`}</small></span>
          </label>`)}
        </fieldset>
        ${isTable && html`<${Field} label="Rows"><select name="rows" onChange=${choose}>${options({ ...(crawl.spider && ITEM_ROWS), ...ROWS }, rows)}</select><//>`}
        ${isTable && rows === "pages" && html`
          <fieldset class="columns"><legend>Columns</legend>
            ${fields.map((name) => html`<${Check} name="field:${name}" label=${name} defaultChecked=${usual.includes(name)} />`)}
          </fieldset>`}
        ${(!isTable || ["pages", "items", "chunks"].includes(rows)) && html`
          <div>
            <${Check} name="distinct" label="Leave out duplicate pages" />
            ${crawl.run > 1 && html`<${Check} name="changed" label="Only what changed in the last run" />`}
          </div>`}
        ${format === "csv" && html`<${Check} name="mark" label="Mark it as UTF-8, which Excel needs to show letters like é and я" defaultChecked />`}
        ${!isWhole && html`<p class="warn">The crawl has not finished, so the file has what is fetched so far.</p>`}
      <//></div>`}
    <//>`;
  }
}
