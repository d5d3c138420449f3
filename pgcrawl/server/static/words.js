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

// The server explains things in the command line's terms. These are the names of the same settings in the forms.
const NAMES = {
  "--max-pages": "its page limit", "--max-depth": "the depth limit", "--scope": "scope", "--timeout": "the timeout",
  "--include": "“Only paths like”", "--exclude": "“Skip paths like”", "--max-bytes": "the size limit",
};
export const plain = (text) => sentence(text.replace(/(?<=^| )--[a-z-]+/g, (flag) => NAMES[flag] ?? flag));
