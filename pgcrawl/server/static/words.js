// Numbers, times and explanations as a person reads them.

export const count = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const number = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const latency = (seconds) => (seconds < 1 ? `${number(1000 * seconds)} ms` : `${number(seconds)} s`);
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const sentence = (text) => text.replace(/^[a-z](?=[a-z]*( |$))/, (first) => first.toUpperCase());
export const rate = (limit) => (parseFloat(limit) === 0 ? "no limit" : limit);

function scaled(value, units) {
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${number(value / size)} ${unit}`;
}

export const span = (seconds) => scaled(Math.ceil(seconds), [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]]);
export const bytes = (size) => scaled(size, [["MB", 1e6], ["kB", 1e3], ["bytes", 1]]);

// Letters are shown as a browser's address bar shows them. What is invisible, or means something in a URL, stays encoded.
export const readable = (url) => url.replace(/(%[c-f][0-9a-f](%[89ab][0-9a-f])+)/gi, (encoded) => {
  try {
    const character = decodeURIComponent(encoded);
    return /^[\p{L}\p{M}\p{N}]$/u.test(character) && !/\p{DI}/u.test(character) ? character : encoded;
  } catch {
    return encoded;
  }
});

// The server explains things in the command line's terms. These say the same to someone who has only this page.
const WORDING = Object.entries({
  "--max-pages-per-domain": "its page limit",
  "--max-seconds-per-domain": "its time limit",
  "--max-pages": "its page limit",
  "--max-depth": "the depth limit",
  "--max-bytes": "the size limit",
  "--scope": "scope",
  "--timeout": "the timeout",
  "--include": "“Only paths like”",
  "--exclude": "“Skip paths like”",
  "PGCRAWL_MAX_CRAWL_DELAY": "this server",
  "PGCRAWL_CALLBACK_SECONDS": "its time limit",
  "; --allow-traps fetches it": "",
  "; --follow-unsafe fetches it": "",
  "new --cookies or credentials": "a new login",
  "; mend it and run `pgcrawl reextract`": "",
  "; see --address-rate-limit and --address-concurrency": "",
  "--allow-network permits one": "whoever runs this server can allow it",
  "start the server or the crawl with --allow-network": "whoever runs this server can allow it, by starting it with --allow-network",
  "start one with `pgcrawl up` or `pgcrawl worker`": "whoever runs this server has to start one",
  "start one with `pgcrawl worker --spider FILE`, or see the workers' logs": "whoever runs this server has to start one that has it",
  "start it with `celery -A tasks beat`": "whoever runs this server has to start it",
  "another `pgcrawl browser`": "another browser",
  "is `pgcrawl maintain` running?": "the indexer may have stopped",
  ": `pgcrawl status` lists them": "",
});
const COMMANDS = [
  [/ (Go on|Start its next run) with: pgcrawl crawl --name .*/g, ""],
  [/run `pgcrawl resume .*` first/, "resume it first"],
];
// Only where it begins a word, since a URL may hold anything.
const reword = (text, [from, to]) => text.replaceAll(from, (found, at) => (/^[;:]/.test(from) || !/\S/.test(text[at - 1] ?? "") ? to : found));
export const withoutCommands = (text) => COMMANDS.reduce((own, [from, to]) => own.replace(from, to), text);
export const plain = (text) => sentence(WORDING.reduce(reword, withoutCommands(text)));
