import { change, Check, Field, Form, html, Loaded, options, to } from "./ui.js";

export const SCOPES = { host: "The whole site", prefix: "Only under the URL's path", subdomains: "The site and its subdomains", any: "Any site that is linked" };
export const RENDERING = { auto: "When a page needs it", never: "Never", always: "Always" };

export const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
export const UrlsField = () => html`
  <${Field} label="URLs" hint="One on each line, or pasted from a list or a spreadsheet. Without a scheme, https is tried first.">
    <textarea name="urls" rows="4" required autofocus spellcheck=${false} autocapitalize="off" placeholder="https://example.com/docs/" />
  <//>`;

export const LimitFields = ({ settings }) => html`
  <div class="fields">
    <${Field} label="Page limit"><input name="max_pages" type="number" min="1" max="1000000000000" placeholder="None" defaultValue=${settings.max_pages ?? ""} /><//>
    <${Field} label="Depth limit"><input name="max_depth" type="number" min="0" max="1000000" placeholder="None" defaultValue=${settings.max_depth ?? ""} /><//>
    <${Field} label="Rate" hint="For each domain, like 5/s or 30/m."><input name="rate_limit" placeholder=${settings.rate_limit} /><//>
    <${Field} label="Requests at once" hint="For each domain."><input name="concurrency" type="number" min="1" max="256" placeholder=${settings.concurrency} /><//>
  </div>`;

export const wholeNumber = (text) => (text === "" ? null : Number(text));
export const limitsOf = (typed) => ({
  max_pages: wholeNumber(typed.max_pages),
  max_depth: wholeNumber(typed.max_depth),
  rate_limit: typed.rate_limit.trim() || null,
  concurrency: wholeNumber(typed.concurrency),
});

async function start(typed) {
  const { name } = await change("crawls", {
    ...limitsOf(typed),
    urls: lines(typed.urls),
    name: typed.name.trim() || null,
    scope: typed.scope,
    render: typed.render,
    include: lines(typed.include),
    exclude: lines(typed.exclude),
    sitemaps: "sitemaps" in typed,
  });
  location.hash = to("crawl", { name });
}

const focus = (card) => card?.querySelector("textarea").focus();

export const NewCrawlView = () => html`
  <div class="narrow">
    <div class="heading"><h1>New crawl</h1></div>
    <${Loaded} path="choices">${({ defaults }) => html`
      <div class="card" ref=${focus}><${Form} verb="Start crawl" act=${start}>
        <${UrlsField} />
        <div class="fields">
          <${Field} label="Follow links within"><select name="scope">${options(SCOPES, defaults.scope)}</select><//>
          <${Field} label="Run JavaScript"><select name="render">${options(RENDERING, defaults.render)}</select><//>
        </div>
        <${LimitFields} settings=${defaults} />
        <${Field} label="Name"><input name="name" maxlength="100" placeholder="Named after the site" /><//>
        <details>
          <summary>Paths and sitemaps</summary>
          <div class="fields">
            <${Field} label="Only paths like" hint="One on each line."><textarea name="include" rows="2" placeholder="/docs/*" /><//>
            <${Field} label="Skip paths like" hint="One on each line."><textarea name="exclude" rows="2" placeholder="*.zip" /><//>
          </div>
          <${Check} name="sitemaps" label="Also fetch the URLs in the site's sitemaps" />
        </details>
      <//></div>`}
    <//>
  </div>`;
