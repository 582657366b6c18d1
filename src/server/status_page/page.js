// Asks for a snapshot every few seconds, and shows it.

import { drawDiagram } from "./diagram.js";
import { Rates } from "./rates.js";
import { Streams } from "./streams.js";
import { clamped, count, element, perSecond, period, renew, size } from "./text.js";

const EVERY_MS = 2000;
/** Rates need two snapshots, so the second comes sooner. */
const FIRST_MS = 500;
const PATIENCE_MS = 10000;
const TONES = { ok: "good", behind: "warn", failing: "bad" };
const TROUBLE = { ok: 0, behind: 1, failing: 2, full: 3 };

const byId = (id) => document.getElementById(id);
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const rates = new Rates();
const streams = new Streams();
let latest = null;

function put(id, text, className) {
  // Setting it again would have a screen reader repeat it.
  if (byId(id).textContent !== text) byId(id).textContent = text;
  if (className !== undefined) byId(id).className = className;
}

function outputsOf(status) {
  return status.outputs.map((output) => {
    const { state, is_full } = output;
    const words = is_full ? `${state}, queue full` : state;
    const tone = is_full ? "bad" : TONES[state];
    return { ...output, trouble: TROUBLE[is_full ? "full" : state], state: { words, tone } };
  });
}

/** Those in the worst trouble first, and then the busiest. */
function byUrgency(a, b) {
  const lag = a.trouble && Math.floor(b.lag_seconds) - Math.floor(a.lag_seconds);
  return b.trouble - a.trouble || lag || b.received_records - a.received_records;
}

/** The title tells it to those who keep the page in a tab. */
function putVerdict(words, tone) {
  put("verdict", words, `badge ${tone}`);
  document.title = tone === "good" ? "logweir" : `${words} · logweir`;
}

function showVerdict(outputs) {
  const ailing = outputs.filter((it) => it.trouble);
  const tally = `${outputs.length}, ${ailing.length ? `${ailing.length} of them not ok` : "all ok"}`;
  put("output-count", outputs.length > 1 ? tally : "");
  if (!ailing.length) return putVerdict("all outputs ok", "good");
  const [{ name, state }, ...others] = ailing;
  const more = others.length ? `, and ${others.length} more` : "";
  putVerdict(`${name}: ${state.words}${more}`, state.tone);
}

function showTiles({ pipeline, outputs, buffer }) {
  put("received", perSecond(rates.of("received", sum(pipeline.inputs, "records"))));
  put("delivered", perSecond(rates.of("delivered", sum(outputs, "delivered_records"))));
  put("lag", period(Math.max(0, ...outputs.map((output) => output.lag_seconds))));
  put("dead-letters", count(buffer.dead_letters), buffer.dead_letters ? "warn" : "");
  const fill = buffer.limit_bytes ? buffer.bytes / buffer.limit_bytes : 0;
  put("buffer", `${Math.round(fill * 100)}%`);
  put("buffer-size", `${size(buffer.bytes)} of ${size(buffer.limit_bytes)}`);
  byId("fill").value = fill;
}

function outputRow(output, now) {
  const error = output.last_error;
  const cells = [
    perSecond(rates.of(`out of ${output.name}`, output.delivered_records)),
    count(output.queued_records),
    size(output.queued_bytes),
    period(output.lag_seconds),
    error ? `${error.kind}, ${period(now - error.time)} ago` : "none",
  ];
  return element("tr", "", element("td", "", clamped(output.name)),
    element("td", output.state.tone, output.state.words),
    ...cells.map((text) => element("td", "", text)));
}

/** What depends on the window's size and the chosen unit. */
function draw() {
  if (!latest) return;
  const quiet =
    drawDiagram(byId("diagram"), latest.pipeline, outputsOf(latest), rates, byId("all-parts").checked);
  put("left-out-words", `show quieter parts too (${quiet})`);
  byId("left-out").hidden = !quiet;
  put("no-streams", latest.volume.length
    ? "No stream has sent anything yet."
    : "Add a volume step to a route to see who logs how much. Fluentd's and Fluent Bit's files take it in a `logweir` filter.");
  byId("no-streams").hidden = latest.streams.length > 0;
  byId("volume").hidden = byId("unit").hidden = !latest.streams.length;
  streams.draw(byId("streams"), byId("chart"), byId("unit").value);
}

function show(status) {
  latest = status;
  rates.advance(status.time);
  streams.add(status, rates);
  const outputs = outputsOf(status).sort(byUrgency);
  byId("refused").hidden = !status.is_reload_refused;
  put("version", status.version);
  showVerdict(outputs);
  showTiles(status);
  renew(byId("outputs"), outputs.map((output) => outputRow(output, status.time)));
  draw();
}

async function poll() {
  const pause = latest ? EVERY_MS : FIRST_MS;
  const status = await fetch("status.json", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(poll, status ? pause : EVERY_MS);
  document.querySelector("main").classList.toggle("stale", !status);
  if (status) return show(status);
  const since = latest ? ` since ${new Date(latest.time * 1000).toLocaleTimeString()}` : "";
  putVerdict(`no answer from the server${since}`, "bad");
}

byId("unit").addEventListener("change", draw);
byId("all-parts").addEventListener("change", draw);
addEventListener("resize", draw);
poll();
