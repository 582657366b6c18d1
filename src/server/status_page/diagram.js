// Inputs, routes and outputs in three columns, with lines for the ways between them.

import { element, perSecond, shape } from "./text.js";

/** A cluster's configuration can have a route for each of thousands of tenants. */
const MOST_ROUTES = 20;

function part(name, detail, rate) {
  const cells = [element("span", "", name), element("span", "quiet", detail)];
  const node = element("div", "part", ...cells, element("span", "rate", rate));
  node.title = `${name} ${detail}`;
  return node;
}

function describe(step) {
  const targets = [...step.outputs, ...step.routes];
  const words = [step.name.includes(step.kind) ? "" : step.kind, step.pattern];
  return [...words, targets.length && `→ ${targets.join(", ")}`].filter(Boolean).join(" ");
}

/** In the order of the configuration. */
function busiest(routes) {
  const records = (route) => route.steps.reduce((most, step) => Math.max(most, step.records), 0);
  const ranked = [...routes].sort((a, b) => records(b) - records(a));
  const chosen = new Set(ranked.slice(0, MOST_ROUTES));
  return routes.filter((route) => chosen.has(route));
}

function curve(from, to, frame) {
  const [a, b] = [from, to].map((node) => node.getBoundingClientRect());
  const [y1, y2] = [a, b].map((box) => box.top + box.height / 2 - frame.top);
  const x2 = b.left - frame.left;
  // From a step to a route, it goes round the left of their column.
  if (a.right > b.left) return `M${x2},${y1} C${x2 - 28},${y1} ${x2 - 28},${y2} ${x2},${y2}`;
  const x1 = a.right - frame.left;
  const middle = (x1 + x2) / 2;
  return `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`;
}

/** Tells how many routes were left out. */
export function drawDiagram(frame, { inputs, routes }, outputs, rates) {
  // Routes and outputs share one space of names.
  const targets = new Map();
  const ways = [];
  const inputBoxes = inputs.map((input) => {
    const rate = rates.of(`input ${input.name}`, input.records);
    const node = part(input.name, "", perSecond(rate));
    ways.push({ node, target: input.route, flows: rate > 0 });
    return element("div", "box", node);
  });
  const routeBoxes = busiest(routes).map((route) => {
    const steps = route.steps.map((step) => {
      const rate = rates.of(`step ${step.name}`, step.records);
      const node = part(step.name, describe(step), perSecond(rate));
      // What part of its records a stage sends to a route is not known.
      const flows = rate > 0 && ["to", "copy_to"].includes(step.kind);
      for (const target of [...step.outputs, ...step.routes]) ways.push({ node, target, flows });
      return node;
    });
    targets.set(route.name, part(route.name, "route", ""));
    return element("div", "box", targets.get(route.name), ...steps);
  });
  const outputBoxes = outputs.map(({ name, received_records, state }) => {
    const rate = rates.of(`into ${name}`, received_records);
    targets.set(name, part(name, "", perSecond(rate)));
    return element("div", `box ${state.tone}`, targets.get(name));
  });
  const columns = [inputBoxes, routeBoxes, outputBoxes];
  frame.replaceChildren(...columns.map((boxes) => element("div", "column", ...boxes)));

  const place = frame.getBoundingClientRect();
  const lines = ways.filter(({ target }) => targets.has(target)).map(({ node, target, flows }) =>
    shape("path", { d: curve(node, targets.get(target), place), class: flows ? "flows" : "" }));
  frame.append(shape("svg", { "aria-hidden": true }, ...lines));
  return routes.length - routeBoxes.length;
}
