import { byId, el, latency, number, svg, update } from "./dom.js";

const WIDTH = 420, HEIGHT = 130, LEFT = 52, RIGHT = 6, TOP = 8, BOTTOM = 18;
const ERROR_COLOURS = { "5xx": 3, "4xx": 2, timeout: 4, network: 5, database: 0, internal: 6, parse: 1 };

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

function chart(title, times, series, format, colourOf = (_, n) => n) {
  const lines = Object.entries(series).map(([name, values], n) => ({ name, values, colour: `series-${colourOf(name, n)}` }));
  const top = roundUp(Math.max(0, ...lines.flatMap((line) => line.values)) || 1);
  const step = (WIDTH - LEFT - RIGHT) / (times.length - 1);
  const x = (n) => (LEFT + n * step).toFixed(1);
  const y = (value) => (HEIGHT - BOTTOM - (value / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);
  const style = times.at(-1) - times[0] > 86400 ? { month: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const clock = new Intl.DateTimeFormat([], style);
  const when = (n) => clock.format(1000 * times[n]);
  const valueAt = ({ name, values }, n) => `${name} ${values.at(n) == null ? "–" : format(values.at(n))}`;
  // A step with no value breaks the line, and h0 makes a value that stands alone a dot.
  const path = (values) => values.map((v, n) => (v == null ? "" : `${values[n - 1] == null ? "M" : "L"}${x(n)} ${y(v)}h0`)).join("");
  const ticks = [[0, "start"], [times.length >> 1, "middle"], [times.length - 1, "end"]];

  return el("div", { class: "card" },
    el("h3", {}, title),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
      [0, top / 2, top].map((value) => [
        svg("line", { x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
        svg("text", { x: LEFT - 6, y: y(value), dy: 4, "text-anchor": "end" }, format(value)),
      ]),
      ticks.map(([n, anchor]) => svg("text", { x: x(n), y: HEIGHT - 3, "text-anchor": anchor }, when(n))),
      lines.toReversed().map((line) => svg("path", { class: line.colour, d: path(line.values) })),
      times.map((_, n) => svg("rect", { x: x(n - 0.5), y: TOP, width: step, height: HEIGHT - TOP - BOTTOM },
        svg("title", {}, [when(n), ...lines.map((line) => valueAt(line, n))].join("\n")))),
    ),
    el("p", { class: "legend quiet" }, lines.length ? lines.map((line) => el("span", { class: line.colour }, valueAt(line, -1))) : "None"),
  );
}

export function showCharts({ times, rate, latency: seconds, errors }) {
  update(byId("charts"),
    chart("Attempts a second", times, rate, number),
    chart("Latency of a URL", times, seconds, latency),
    chart("Errors a second", times, errors, number, (kind) => ERROR_COLOURS[kind] ?? 7),
  );
}
