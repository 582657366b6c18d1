// Elements and numbers. Strings only ever become text nodes: labels come from records.

export function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

/** Gives `parent` these children, but keeps the nodes that are alike, with a selection or tooltip. */
export function renew(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, at) => {
    if (!old[at]) parent.append(child);
    else if (old[at].cloneNode().isEqualNode(child.cloneNode())) renew(old[at], [...child.childNodes]);
    else old[at].replaceWith(child);
  });
  for (const surplus of old.slice(children.length)) surplus.remove();
}

/** A name of any length, in two lines at most. Its tooltip has all of it. */
export function clamped(name) {
  const node = element("bdi", "clamped", name);
  node.title = name;
  return node;
}

/** Spells out control characters, and those that reorder or hide text. */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);
}

function scaled(value, base, units) {
  let power = 0;
  for (; value >= 999.5 && power < units.length - 1; power++) value /= base;
  return Number(value.toPrecision(value < 1 ? 2 : 3)) + units[power];
}

export const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const size = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
export const perSecond = (rate, format = count) => (rate === null ? "…" : `${format(rate)}/s`);

export function period(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.max(0, Math.round(seconds / length))} ${unit}`;
}
