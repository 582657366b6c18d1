// The loudest streams, as a table and a chart. The server keeps no history, so the page does.

import { clamped, count, element, perSecond, period, renew, shape, size, visible } from "./text.js";

const ROWS = 10;
const COLOURS = [0, 1, 2, 3, 4, 5].map((number) => `var(--series-${number})`);
const SHORTEST_SPAN = 30;
const LONGEST_SPAN = 600;
const MARGIN = { left: 72, right: 8, top: 8, bottom: 20 };

function nameOf({ step, labels }, withStep) {
  const pairs = labels.map(([name, value]) =>
    name === "overflow" ? "all past max_series" : `${name}=${visible(value)}`);
  return [...(withStep ? [`${step}:`] : []), ...pairs].join(" ");
}

export class Streams {
  #history = [];
  #colours = new Map();

  /** Takes a snapshot in. */
  add({ time, streams, volume }, rates) {
    const rows = streams.map((stream) => {
      const key = JSON.stringify([stream.step, stream.labels]);
      const [records, bytes] = ["records", "bytes"].map((unit) =>
        rates.of(`${unit} ${key}`, stream.received[unit]));
      return { key, name: nameOf(stream, volume.length > 1), stream, records, bytes };
    });
    this.#history = this.#history.filter((it) => it.time < time && it.time >= time - LONGEST_SPAN);
    this.#history.push({ time, rows: new Map(rows.map((row) => [row.key, row])) });
  }

  draw(table, chart, unit) {
    const { time, rows } = this.#history.at(-1);
    const loudest = [...rows.values()].sort((a, b) => b[unit] - a[unit]).slice(0, ROWS);
    this.#assignColours(loudest.slice(0, COLOURS.length).map((row) => row.key));
    renew(table, loudest.map((row) => this.#row(row, time)));
    this.#plot(chart, unit, time);
  }

  /** A stream keeps its colour for as long as it is in the chart. */
  #assignColours(keys) {
    const kept = new Map([...this.#colours].filter(([key]) => keys.includes(key)));
    const free = COLOURS.filter((colour) => ![...kept.values()].includes(colour));
    this.#colours = new Map(keys.map((key) => [key, kept.get(key) ?? free.shift()]));
  }

  #row({ key, name, stream, records, bytes }, time) {
    const swatch = element("span", "swatch");
    swatch.style.background = this.#colours.get(key) ?? "";
    const label = element("td", "", element("div", "stream", swatch, clamped(name)));
    const lost = ({ records }) => element("td", records ? "warn" : "quiet", count(records));
    const silence = stream.last_seen === null ? null : time - stream.last_seen;
    const seen = silence === null ? "–" : silence < 2 ? "now" : `${period(silence)} ago`;
    return element("tr", "", label,
      element("td", "", perSecond(records)), element("td", "", perSecond(bytes, size)),
      lost(stream.dropped), lost(stream.dead_letters), element("td", "", seen));
  }

  #plot(chart, unit, now) {
    const { width, height } = chart.getBoundingClientRect();
    const series = [...this.#colours].map(([key, colour]) => ({
      colour,
      rates: this.#history.map(({ rows }) => rows.get(key)?.[unit] ?? null),
    }));
    const top = roundUp(Math.max(1, ...series.flatMap((it) => it.rates)), unit === "bytes" ? 1024 : 1000);
    const span = Math.max(SHORTEST_SPAN, now - this.#history[0].time);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    const x = (time) => right - ((now - time) / span) * (right - left);
    const y = (rate) => bottom - (rate / top) * (bottom - MARGIN.top);
    const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);

    const grid = [0, top / 2, top].flatMap((rate) => [
      shape("line", { x1: left, x2: right, y1: y(rate), y2: y(rate) }),
      text(left - 6, y(rate) + 4, "end", perSecond(rate, unit === "bytes" ? size : count)),
    ]);
    const lines = series.map(({ colour, rates }) => {
      // A line has a gap where its stream was not among the loudest.
      const moves = rates.map((rate, at) => {
        const point = `${x(this.#history[at].time)},${y(rate)}`;
        return rate === null ? "" : (rates[at - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      });
      const line = shape("path", { d: moves.join("") });
      line.style.stroke = colour;
      return line;
    });
    chart.replaceChildren(...grid, ...lines.reverse(),
      text(left, height - 4, "start", `${period(span)} ago`), text(right, height - 4, "end", "now"));
  }
}

/** To a number that is round in its unit, as is its half. */
function roundUp(value, base) {
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const steps = [1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base];
  return unit * (steps.find((step) => step * unit >= value) ?? base);
}
