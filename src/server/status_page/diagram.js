// Inputs, routes and outputs in three columns, with lines for the ways between them.

import { element, perSecond, renew, shape, visible } from "./text.js";

/** A cluster's configuration can have a route and an output for each of thousands of tenants. */
const MOST = { inputs: 12, steps: 16, outputs: 12 };

/** Lines find it by `key`. */
function part(key, name, detail, rate) {
  const cells = [element("span", "", name), element("span", "quiet", detail)];
  const node = element("div", "part", ...cells, element("span", "rate", rate));
  node.title = `${name} ${detail}`;
  node.dataset.key = key;
  return node;
}

const arrow = (targets) => (targets.length ? `→ ${targets.join(", ")}` : "");

function describe(step) {
  const words = [step.name.includes(step.kind) ? "" : step.kind, visible(step.pattern ?? "")];
  return [...words, arrow([...step.outputs, ...step.routes])].filter(Boolean).join(" ");
}

/** All if they are few. Else those in trouble and the busiest, in the order of the configuration. */
function choose(parts, most) {
  if (parts.length <= most) return parts;
  const used = parts.filter((it) => it.trouble || it.records);
  const ranked = (used.length ? used : [...parts]).sort((a, b) =>
    b.trouble - a.trouble || b.rate - a.rate || b.records - a.records);
  const chosen = new Set(ranked.slice(0, most));
  return parts.filter((it) => chosen.has(it));
}

function curve(from, to, frame) {
  const [a, b] = [from, to].map((node) => node.getBoundingClientRect());
  const [y1, y2] = [a, b].map((box) => box.top + box.height / 2 - frame.top);
  // From an output back to a route, it joins the sides that face each other.
  const isBack = a.left > b.right;
  const [x1, x2] = (isBack ? [a.left, b.right] : [a.right, b.left]).map((x) => x - frame.left);
  // From a step to a route, it goes round the left of their column.
  if (!isBack && x1 > x2) return `M${x2},${y1} C${x2 - 28},${y1} ${x2 - 28},${y2} ${x2},${y2}`;
  const middle = (x1 + x2) / 2;
  return `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`;
}

function drawWays(canvas, columns, ways) {
  const nodes = new Map([...columns.querySelectorAll(".part")].map((it) => [it.dataset.key, it]));
  const frame = canvas.getBoundingClientRect();
  const lines = ways.filter(({ to }) => nodes.has(to)).map(({ from, to, flows }) =>
    shape("path", { d: curve(nodes.get(from), nodes.get(to), frame), class: flows ? "flows" : "" }));
  canvas.replaceChildren(...lines);
}

/** Tells how many inputs, steps and outputs are left out unless it `showsAll`. */
export function drawDiagram(frame, { inputs, routes }, outputs, rates, showsAll) {
  // Every part is measured, so that it has a rate by the time that it is shown.
  const measured = (key, it, records) =>
    ({ trouble: 0, ...it, key, records, rate: rates.of(key, records) });
  // Routes and outputs share one space of names.
  const target = (name) => `target ${name}`;
  const all = {
    inputs: inputs.map((input) => measured(`input ${input.name}`, input, input.records)),
    steps: routes.flatMap(({ name, steps }) =>
      steps.map((step) => measured(`step ${step.name}`, { ...step, route: name }, step.records))),
    outputs: outputs.map((output) => measured(target(output.name), output, output.received_records)),
  };
  const shown = (kind) => (showsAll ? all[kind] : choose(all[kind], MOST[kind]));

  const ways = [];
  const source = ({ key, name, rate }, detail, targets, flows) => {
    ways.push(...targets.map((name) => ({ from: key, to: target(name), flows })));
    return part(key, name, detail, perSecond(rate));
  };
  const inputBoxes = shown("inputs").map((input) =>
    element("div", "box", source(input, arrow([input.route]), [input.route], input.rate > 0)));
  const routeBoxes = new Map();
  for (const step of shown("steps")) {
    if (!routeBoxes.has(step.route)) {
      routeBoxes.set(step.route, element("div", "box", part(target(step.route), step.route, "route", "")));
    }
    // What part of its records a stage sends to a route is not known.
    const flows = step.rate > 0 && ["to", "copy_to"].includes(step.kind);
    routeBoxes.get(step.route).append(source(step, describe(step), [...step.outputs, ...step.routes], flows));
  }
  const outputBoxes = shown("outputs").map((output) => {
    const routes = output.fallback_routes;
    const node = source(output, routes.length ? `else ${arrow(routes)}` : "", routes, false);
    return element("div", `box ${output.state.tone}`, node);
  });
  const [columns, canvas] = frame.children;
  renew(columns, [inputBoxes, [...routeBoxes.values()], outputBoxes].map((boxes) =>
    element("div", "column", ...boxes)));
  drawWays(canvas, columns, ways);

  const quiet = ([kind, parts]) => parts.length - choose(parts, MOST[kind]).length;
  return Object.entries(all).reduce((sum, entry) => sum + quiet(entry), 0);
}
