import { Component, html, Loaded } from "./ui.js";
import { latency, number } from "./words.js";

const HEIGHT = 130, REFRESH_MS = 10000;
const ERROR_COLOURS = { "5xx": 3, "4xx": 2, timeout: 4, network: 5, database: 0, internal: 6, parse: 1 };
const darkness = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

class Chart extends Component {
  keep = (element) => (this.element = element);
  repaint = () => this.plot.redraw();
  data = () => [this.props.times, ...Object.values(this.props.series)];

  componentDidMount() {
    const { times, series, format, colourOf } = this.props;
    const style = times.at(-1) - times[0] > 86400 ? { month: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    const clock = new Intl.DateTimeFormat([], style);
    const axis = { stroke: colour("quiet"), font: "11px system-ui, sans-serif", ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
    this.plot = new uPlot({
      width: this.element.clientWidth,
      height: HEIGHT,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false } },
      scales: { y: { range: (_, __, most) => [0, most ? 1.1 * most : 1] } },
      axes: [
        { ...axis, size: 24, space: 70, grid: { show: false }, values: (_, ticks) => ticks.map((at) => clock.format(1000 * at)) },
        { ...axis, size: 52, space: 28, values: (_, ticks) => ticks.map(format) },
      ],
      series: [{}, ...Object.keys(series).map((name, n) => ({ stroke: colour(`series-${colourOf(name, n)}`), width: 1.75, points: { size: 4, filter: alone } }))],
      hooks: { setCursor: [({ cursor }) => this.setState({ at: cursor.idx })] },
    }, this.data(), this.element);
    this.sizes = new ResizeObserver(() => this.plot.setSize({ width: this.element.clientWidth, height: HEIGHT }));
    this.sizes.observe(this.element);
    darkness.addEventListener("change", this.repaint);
  }

  componentDidUpdate(before) {
    if (before.series !== this.props.series) this.plot.setData(this.data());
  }

  componentWillUnmount() {
    darkness.removeEventListener("change", this.repaint);
    this.sizes.disconnect();
    this.plot.destroy();
  }

  render({ title, series, format, colourOf }, { at }) {
    const lines = Object.entries(series).map(([name, values], n) => [name, values.at(at ?? -1), colourOf(name, n)]);
    return html`
      <div class="card chart">
        <h3>${title}</h3>
        <p class="legend line">${lines.length ? lines.map(([name, value, n]) => html`<span class="series-${n}">${name} <b>${value == null ? "–" : format(value)}</b></span>`) : "None"}</p>
        <div ref=${this.keep} role="img" aria-label=${title} />
      </div>`;
  }
}

// A value without neighbours makes no line, so it gets a dot.
const alone = ({ data }, line) => data[line].flatMap((value, n, all) => (value != null && all[n - 1] == null && all[n + 1] == null ? [n] : []));
const inOrder = (_, n) => n;

export const Charts = ({ window }) => html`
  <div id="charts"><${Loaded} path="charts" query=${{ window }} every=${REFRESH_MS}>${({ times, rate, latency: seconds, errors }) => html`
    <div class="cards">
      <${Chart} title="Attempts a second" times=${times} series=${rate} format=${number} colourOf=${inOrder} />
      <${Chart} title="Latency of a URL" times=${times} series=${seconds} format=${latency} colourOf=${inOrder} />
      <${Chart} key=${Object.keys(errors).join()} title="Errors a second" times=${times} series=${errors} format=${number} colourOf=${(kind) => ERROR_COLOURS[kind] ?? 7} />
    </div>`}
  <//></div>`;
