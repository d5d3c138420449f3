import { Charts } from "./charts.js";
import { Bar, Choose, html, Line, Loaded, Table, to } from "./ui.js";
import { count, number, percent, plain } from "./words.js";

const WINDOWS = [["1h", "1 hour"], ["1d", "1 day"], ["30d", "30 days"]];
const GENTLE = ["paused", "objective"];

// It is always one line high, so that what is below it never moves.
const bar = (tone, text, more) => html`
  <a id="status" class=${tone} href=${to("health")}>
    <${Line} text=${text} />${more > 0 && html`<b>and ${more} more</b>`}<span class="held">Updates wait while text is selected</span>
  </a>`;

export const StatusBar = () => html`
  <${Loaded} path="overview" every=${4000} waiting=${bar("quiet", "Connecting …")} failed=${(error) => bar("bad", `Out of date: ${error.message}`)}>
    ${({ problems }) => !problems.length ? bar("good", "Nothing needs attention")
      : bar(problems.every(({ code }) => GENTLE.includes(code)) ? "warn" : "bad", plain(problems[0].explanation), problems.length - 1)}
  <//>`;

function objective({ goal, actual, budget_left: left, detail }) {
  const tone = left == null ? "quiet" : left < 0 ? "bad" : left < 0.25 ? "warn" : "good";
  const budget = left < 0 ? `Error budget spent ${number(1 - left)} times over` : `${percent(left)} of the error budget left`;
  return html`
    <div class="card">
      <h3>${goal}</h3>
      <p><span class="figure ${tone}">${actual == null ? "No data" : percent(actual, 2)}</span> <span class="quiet">${detail}</span></p>
      <${Bar} share=${left ?? 0} tone=${tone} />
      <p class="quiet">${left == null ? "Nothing to judge yet" : budget}</p>
    </div>`;
}

const load = (share) => share != null && html`<${Bar} share=${share} tone=${share > 0.85 ? "warn" : null} /> ${percent(share)}`;
const named = ({ name }) => html`<${Line} text=${name} />`;
const WORKERS = [
  ["Worker", "lead", named],
  ["Version", "w2", (worker) => worker.version],
  ["Turns", "w2", (worker) => `${worker.turns} of ${worker.slots}`],
  ["CPU", "w3", (worker) => load(worker.cpu)],
  ["Memory", "w3", (worker) => load(worker.memory)],
  ["Short of", "w2 warn", (worker) => worker.pressure],
];
const BROWSERS = [
  ["Browser", "lead", named],
  ["Kind", "w2", (browser) => (browser.ready ? browser.kind : "not ready")],
  ["Tabs", "w3", (browser) => `${browser.open_tabs} of ${browser.tabs}`],
  ["Pages", "w2", (browser) => count(browser.pages)],
];

export const HealthView = ({ query }) => html`
  <div class="heading"><h1>Health</h1><${Choose} name="window" label="15 minutes" choices=${WINDOWS} value=${query.window} /></div>
  <${Charts} window=${query.window} />
  <${Loaded} path="overview" every=${3000}>${({ problems, objectives, workers, browsers, beat }) => html`
    ${problems.length > 0 && html`
      <h2>Needs attention</h2>
      <ul id="problems" class="card problems">${problems.map(({ explanation }) => html`<li>${plain(explanation)}</li>`)}</ul>`}
    <h2>Objectives</h2>
    <div id="objectives" class="cards">${objectives.map(objective)}</div>
    <h2>Workers ${!beat && html`<span class="bad">Beat is not running</span>`}</h2>
    <${Table} name="workers" columns=${WORKERS} rows=${workers} keyOf=${({ name }) => name} empty="No worker is running" />
    <h2>Browsers</h2>
    <${Table} name="browsers" columns=${BROWSERS} rows=${browsers} keyOf=${({ name }) => name} empty="No browser is running" />`}
  <//>`;
